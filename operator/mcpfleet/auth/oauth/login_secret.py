"""The Secret that `mcpfleet login` makes and the leader keeps fresh."""

import asyncio
import base64
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pydantic import ValidationError

from mcpfleet.api.names import GROUP, reference_to
from mcpfleet.auth.oauth.tokens import Client, Private, Token
from mcpfleet.runtime.failure import Failure

SECRET_TYPE = f"{GROUP}/login"
LOGIN_FOR = f"{GROUP}/login-for"
_KEY = "login.json"
_API_TIMEOUT = 15

T = TypeVar("T")

Secret = dict[str, Any]
"""As the API server sends it."""


class LoginSecretStore(Protocol):
    async def read(self, namespace: str, name: str) -> Secret | None:
        """From the API server, not from a cache."""

    async def replace(self, secret: Secret) -> bool:
        """False when it was changed or deleted since it was read."""


class Conflict(Failure):
    """What holds the login has changed since it was read."""

    def __init__(self, message: str) -> None:
        super().__init__("LoginNotSaved", message)


class Claim(Private):
    """Says that one replica is sending the refresh token to the issuer."""

    holder: str
    expires_at: float


class StoredLogin(Private):
    id: str
    """Differs for each time that someone logs in."""
    serial: int = 0
    """Counts attempts to refresh, so that a late watch event cannot bring back a spent token."""
    server: str
    """The only URL to which the tokens are sent."""
    issuer: str
    token_url: str
    revocation_url: str | None = None
    resource: str | None
    extra_scopes: tuple[str, ...] = ()
    """Those that the person asked for with `--scope`."""
    client: Client
    token: Token
    lapsed: bool = False
    rotates: bool = True
    """False when the issuer kept the refresh token at the last refresh, so that it may be sent again."""
    claim: Claim | None = None

    @property
    def version(self) -> tuple[int, float]:
        return self.serial, self.claim.expires_at if self.claim else 0

    @property
    def claimed(self) -> bool:
        return self.claim is not None and time.time() < self.claim.expires_at

    @property
    def refreshable(self) -> bool:
        return bool(self.token.refresh) and not self.lapsed and not self.claimed

    def successor(self, **changes: object) -> "StoredLogin":
        """The login after an attempt to refresh it."""
        return self.model_copy(update={"serial": self.serial + 1, "claim": None, **changes})


class LoginStore(Protocol):
    """The Kubernetes object that holds one login. Both methods raise `Failure`."""

    @property
    def namespace(self) -> str: ...

    @property
    def service(self) -> str: ...

    async def read(self) -> tuple[dict[str, Any], StoredLogin]: ...

    async def write(self, read: dict[str, Any], login: StoredLogin, /) -> None:
        """Raises `Conflict` if the object has changed since it was `read`."""


@dataclass(frozen=True)
class LoginSecret:
    """The `LoginStore` of a login that all callers share."""

    secrets: LoginSecretStore
    namespace: str
    name: str
    service: str
    login_id: str

    async def read(self) -> tuple[Secret, StoredLogin]:
        secret = await self._request(self.secrets.read(self.namespace, self.name))
        stored = read_login(secret, self.service)
        if secret is None or stored is None or stored.id != self.login_id:
            raise Failure("LoginRequired", f"The Secret {self.name} no longer holds this login.")
        return secret, stored

    async def write(self, secret: Secret, login: StoredLogin) -> None:
        if not await self._request(self.secrets.replace(with_login(secret, login))):
            raise Conflict(f"The Secret {self.name} changed while its tokens were being saved.")

    async def _request(self, request: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(_API_TIMEOUT):
                return await request
        except Exception as error:  # Its text is left out, since it may quote the Secret.
            cause = getattr(error, "status", type(error).__name__)
            message = f"The Secret {self.name} could not be read or written ({cause})."
            raise Failure("LoginNotSaved", f"{message} The operator needs get and update on it.") from None


def _made_for(secret: Secret, service: str) -> bool:
    annotations = secret["metadata"].get("annotations") or {}
    return secret.get("type") == SECRET_TYPE and annotations.get(LOGIN_FOR) == service


def require_made_for(secret: Secret | None, service: str) -> None:
    if secret is not None and not _made_for(secret, service):
        raise Failure(
            "InvalidConfig",
            f"The Secret {secret['metadata']['name']} was not made by `mcpfleet login` for this service: "
            "name another in auth.login.secretName.",
        )


def read_login(secret: Secret | None, service: str) -> StoredLogin | None:
    if secret is None or not _made_for(secret, service):
        return None
    try:
        return StoredLogin.model_validate_json(base64.b64decode((secret.get("data") or {}).get(_KEY, "")))
    except ValidationError:
        return None


def with_login(secret: Secret, login: StoredLogin) -> Secret:
    encoded = base64.b64encode(login.model_dump_json().encode()).decode()
    return secret | {"data": (secret.get("data") or {}) | {_KEY: encoded}}


def empty_secret(name: str, service: dict[str, Any]) -> Secret:
    """Owned by the service, so that deleting one deletes its tokens."""
    metadata = service["metadata"]
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": SECRET_TYPE,
        "metadata": {
            "name": name,
            "namespace": metadata["namespace"],
            "annotations": {LOGIN_FOR: metadata["name"]},
            "ownerReferences": [reference_to(metadata["name"], metadata["uid"])],
        },
    }
