"""The bearer token for the gateway: given, read from a file, or minted for the kubeconfig's user."""

import shlex
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from mcpfleet.api.names import AUDIENCE, CALLER_ROLE, short_hash
from mcpfleet.api.tokens import LONGEST_SECONDS, new_token, token_manifest
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_TOKEN, SELF_REVIEW, SERVICE_ACCOUNT, Object, created_at
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.token_cache import TokenCache
from mcpfleet.sdk._token_file import PROJECTED_TOKEN, read_token

_REREAD_SECONDS = 60.0


class GatewayTokens:
    signed_in = False
    """Whether the token comes from company sign-in."""

    def __init__(
        self,
        cluster: Cluster,
        token: str | None = None,
        token_file: str | None = None,
        projected: Path = PROJECTED_TOKEN,
        clock: Callable[[], float] = time.time,  # The monotonic clock stops while a laptop sleeps.
    ) -> None:
        self._cluster = cluster
        self._clock = clock
        self._given = token and token.strip()
        self._file = Path(token_file) if token_file else None
        # A kubeconfig may name another cluster, whose gateway must not get this Pod's token.
        if self.minted and projected.exists() and not cluster.from_kubeconfig:
            self._file = projected
        self._held: dict[str, tuple[str, float]] = {}
        self._rejected: dict[str, str] = {}
        self._renewals: SingleFlight[str] = SingleFlight()

    @property
    def minted(self) -> bool:
        """False when the caller brings one token for every namespace."""
        return not (self._given or self._file)

    async def prepare(self, namespace: str) -> None:
        """Does what may wait for a person, so that no request's time limit counts that wait."""

    async def get(self, namespace: str) -> str:
        if self._given:
            return self._given
        token, renew_at = self._held.get(namespace, ("", 0))
        if self._clock() < renew_at:
            return token
        return await self._renewals.run(namespace, partial(self._renew, namespace))

    async def _renew(self, namespace: str) -> str:
        if self._file:
            token, renew_at = read_token(self._file), self._clock() + _REREAD_SECONDS
        else:
            token, renew_at = await self._cached_or_minted(namespace)
        self._held[namespace] = token, renew_at
        return token

    def rejected(self, namespace: str, token: str) -> None:
        if self._held.get(namespace, ("", 0))[0] == token:
            del self._held[namespace]
            self._rejected[namespace] = token

    async def mint(self, namespace: str, seconds: int) -> tuple[str, datetime]:
        """A new token for the kubeconfig's own user, and its expiry."""
        return await self._create(namespace, await self._user_info(), seconds)

    async def mint_for(self, namespace: str, account: str, seconds: int) -> tuple[str, datetime]:
        """A new token for a ServiceAccount, and its expiry."""
        path = SERVICE_ACCOUNT.path(namespace, account, "token")
        request = {"spec": {"audiences": [AUDIENCE], "expirationSeconds": seconds}}
        status = (await self._cluster.request("POST", path, request))["status"]
        return status["token"], datetime.fromisoformat(status["expirationTimestamp"])

    async def _cached_or_minted(self, namespace: str) -> tuple[str, float]:
        """The API server is asked who we are each time, since a plugin or a kubeconfig can change that."""
        user = await self._user_info()
        identity = user["username"], user.get("uid"), sorted(user.get("groups", ()))
        cache = TokenCache(self._cluster.kube.login.server, namespace, identity)
        token, renew_at = cache.read()
        if self._clock() >= renew_at or token == self._rejected.get(namespace):
            renew_at = self._clock() + 0.8 * LONGEST_SECONDS
            token, _ = await self._create(namespace, user, LONGEST_SECONDS)
            cache.write(token, renew_at)
        return token, renew_at

    async def _user_info(self) -> Object:
        if not self._cluster.configured:
            raise errors.ForbiddenError(
                "The gateway wants a token, and there is no kubeconfig to mint one with."
                " Set MCPFLEET_TOKEN or MCPFLEET_TOKEN_FILE."
            )
        with self._cluster.api() as kube:
            user: Object = (await kube.create(SELF_REVIEW, "", {}))["status"]["userInfo"]
            return user

    async def _create(self, namespace: str, user: Object, seconds: int) -> tuple[str, datetime]:
        token = new_token(namespace, user["username"])
        with self._cluster.api() as kube:
            try:
                made = await kube.create(MCP_TOKEN, namespace, token_manifest(token, user, seconds))
            except KubeError as error:
                if error.code == 403:
                    raise _ask_for(namespace, user["username"], error) from None
                if error.code == 404 and not error.status.get("details"):
                    raise errors.UnavailableError(
                        "This cluster has no McpToken resource. Upgrade mcpfleet in it, with its CRDs."
                    ) from None
                raise
        return token, datetime.fromtimestamp(created_at(made) + seconds, UTC)


def _ask_for(namespace: str, user: str, cause: KubeError) -> errors.ForbiddenError:
    binding = f"{CALLER_ROLE}-{short_hash(user)}"
    return errors.ForbiddenError(
        f"Cannot get a gateway token for {namespace}: {cause}\n"
        f"Ask an administrator of {namespace} to run:\n"
        f"  kubectl create rolebinding {binding} -n {namespace} --clusterrole={CALLER_ROLE}"
        f" --user={shlex.quote(user)}\n"
        f"A Pod mounts a projected token with the audience {AUDIENCE} at {PROJECTED_TOKEN} instead."
    )
