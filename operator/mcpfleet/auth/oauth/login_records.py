"""One service's McpLogins, which hold people's tokens in encrypted form."""

from base64 import b64decode, b64encode
from collections.abc import Awaitable
from dataclasses import dataclass
from hashlib import sha256
from typing import TypeVar

from mcpfleet.api.login_spec import McpLoginSpec
from mcpfleet.api.names import GROUP, reference_to
from mcpfleet.auth.oauth.login_secret import Conflict, StoredLogin
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError, ignoring
from mcpfleet.kube.informer import Informer, OnChange
from mcpfleet.kube.kinds import MCP_LOGIN, Object
from mcpfleet.runtime.failure import Failure

_SERVICE_UID = f"{GROUP}/service-uid"

T = TypeVar("T")


def unavailable(error: KubeError) -> Failure:
    return Failure(
        "LoginNotSaved",
        f"The operator cannot read or write McpLogins (API server status {error.code or 'unknown'}). "
        "It needs their CRD, and the chart's rights on them.",
    )


@dataclass(frozen=True)
class LoginRecords:
    """Its requests raise `Failure`."""

    kube: Kube
    seal: Seal
    namespace: str
    service: str
    uid: str
    server: str
    """Where the tokens are sent. They cannot be decrypted for any other server."""

    @property
    def binding(self) -> str:
        return repr((self.namespace, self.uid, self.server))

    def informer(self, changed: OnChange) -> Informer:
        return Informer(self.kube, MCP_LOGIN, self.namespace, changed, labels=f"{_SERVICE_UID}={self.uid}")

    def name(self, person: str) -> str:
        digest = sha256(f"{self.uid} {person}".encode(errors="surrogatepass")).hexdigest()
        return f"{self.service[:30]}-{digest[:32]}"

    def open(self, person: str, sealed: str) -> StoredLogin | None:
        """None when it was made for another person, service or server, or under another key."""
        try:
            return StoredLogin.model_validate_json(
                self.seal.decrypt(b64decode(sealed), self._purpose(person))
            )
        except ValueError:
            return None

    async def read(self, person: str) -> Object | None:
        return await self._request(self.kube.find(MCP_LOGIN, self.namespace, self.name(person)))

    async def write(self, person: str, login: StoredLogin, old: Object | None) -> Object:
        """Raises `Conflict` if the record is no longer `old`."""
        sealed = b64encode(self.seal.encrypt(login.model_dump_json().encode(), self._purpose(person)))
        spec = McpLoginSpec(service=self.service, caller=person, sealed_tokens=sealed.decode()).manifest()
        metadata = {
            "name": self.name(person),
            "labels": {_SERVICE_UID: self.uid},
            "ownerReferences": [reference_to(self.service, self.uid)],
        }

        async def write() -> Object:
            with ignoring(409, *([404] if old else [])):
                if old:
                    return await self.kube.replace(MCP_LOGIN, old | {"spec": spec})
                return await self.kube.create(MCP_LOGIN, self.namespace, {"metadata": metadata, "spec": spec})
            raise Conflict("The login changed while its tokens were being saved.")

        return await self._request(write())

    async def delete(self, person: str) -> None:
        await self._request(self.kube.delete(MCP_LOGIN, self.namespace, self.name(person)))

    def _purpose(self, person: str) -> str:
        return f"McpLogin {self.binding} {person!a}"

    async def _request(self, request: Awaitable[T]) -> T:
        try:
            return await self.kube.promptly(request)
        except KubeError as error:
            raise unavailable(error) from None


@dataclass(frozen=True)
class LoginRecord:
    """The `LoginStore` of one person's login."""

    records: LoginRecords
    person: str
    login_id: str

    @property
    def namespace(self) -> str:
        return self.records.namespace

    @property
    def service(self) -> str:
        return self.records.service

    async def read(self) -> tuple[Object, StoredLogin]:
        record = await self.records.read(self.person)
        stored = self.records.open(self.person, record["spec"]["sealedTokens"]) if record else None
        if record is None or stored is None or stored.id != self.login_id:
            raise Failure("LoginRequired", "This login has been removed or replaced.")
        return record, stored

    async def write(self, record: Object, login: StoredLogin) -> None:
        await self.records.write(self.person, login, record)
