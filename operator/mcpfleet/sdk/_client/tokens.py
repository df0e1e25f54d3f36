"""The bearer token for the gateway: given, read from a file, or minted for the agent's namespace."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from mcpfleet.api.names import AUDIENCE, CALLER_ACCOUNT, GROUP, PLURAL
from mcpfleet.kube.kinds import ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Kind, Object
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._token_file import PROJECTED_TOKEN, read_token

_LIFETIME_SECONDS = 3600
_REREAD_SECONDS = 60.0
_LOCAL_REVIEW = Kind("authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews")


class GatewayTokens:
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
        self._renewals: SingleFlight[str] = SingleFlight()

    @property
    def minted(self) -> bool:
        """False when the caller brings one token for every namespace."""
        return not (self._given or self._file)

    async def get(self, namespace: str) -> str:
        if self._given:
            return self._given
        token, renew_at = self._held.get(namespace, ("", 0))
        if self._clock() < renew_at:
            return token
        return await self._renewals.run(namespace, partial(self._renew, namespace))

    async def _renew(self, namespace: str) -> str:
        now = self._clock()
        if self._file:
            token, lifetime = read_token(self._file), _REREAD_SECONDS
        else:
            token, expiry = await self.mint(namespace)
            lifetime = 0.8 * (expiry.timestamp() - now)
        self._held[namespace] = token, now + lifetime
        return token

    def rejected(self, namespace: str, token: str) -> None:
        if self._held.get(namespace, ("", 0))[0] == token:
            del self._held[namespace]

    async def mint(
        self, namespace: str, account: str = CALLER_ACCOUNT, seconds: int = _LIFETIME_SECONDS
    ) -> tuple[str, datetime]:
        """A new token and its expiry. The caller account is set up on first use."""
        if not self._cluster.configured:
            raise errors.ForbiddenError(
                "The gateway wants a token, and there is no kubeconfig to mint one with."
                " Set MCPFLEET_TOKEN or MCPFLEET_TOKEN_FILE."
            )
        path = SERVICE_ACCOUNT.path(namespace, account, "token")
        request = {"spec": {"audiences": [AUDIENCE], "expirationSeconds": seconds}}
        try:
            answer = await self._cluster.request("POST", path, request)
        except errors.ForbiddenError as error:
            raise _ask_for(namespace, account, error) from None
        except errors.NotFoundError:
            if account != CALLER_ACCOUNT:
                raise
            await self._create_caller(namespace)
            answer = await self._cluster.request("POST", path, request)
        return answer["status"]["token"], datetime.fromisoformat(answer["status"]["expirationTimestamp"])

    async def _create_caller(self, namespace: str) -> None:
        try:
            for kind, body in _caller_objects(namespace):
                with suppress(errors.ConflictError), self._cluster.api() as kube:
                    await kube.create(kind, namespace, body)
        except errors.ForbiddenError as error:
            raise _ask_for(namespace, CALLER_ACCOUNT, error) from None
        await self._await_grant(namespace)

    async def _await_grant(self, namespace: str) -> None:
        """RBAC learns of a binding a moment after it is stored, and the gateway would remember a refusal."""
        right = {"namespace": namespace, "verb": "list", "group": GROUP, "resource": PLURAL}
        user = f"system:serviceaccount:{namespace}:{CALLER_ACCOUNT}"
        review = {"metadata": {"namespace": namespace}, "spec": {"user": user, "resourceAttributes": right}}
        with suppress(errors.ForbiddenError), self._cluster.api() as kube:
            for _ in range(40):
                if (await kube.create(_LOCAL_REVIEW, namespace, review))["status"]["allowed"]:
                    return
                await asyncio.sleep(0.05)


def _caller_objects(namespace: str) -> list[tuple[Kind, Object]]:
    """The account comes last, so that its presence means that the rest is there."""
    named = {"metadata": {"name": CALLER_ACCOUNT, "labels": {"app.kubernetes.io/managed-by": "mcpfleet"}}}
    rules = [
        {"apiGroups": [GROUP], "resources": [f"{PLURAL}/call"], "verbs": ["create"]},
        {"apiGroups": [GROUP], "resources": [PLURAL], "verbs": ["get", "list"]},
    ]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": CALLER_ACCOUNT},
        "subjects": [{"kind": "ServiceAccount", "name": CALLER_ACCOUNT, "namespace": namespace}],
    }
    return [
        (ROLE, {**named, "rules": rules}),
        (ROLE_BINDING, {**named, **binding}),
        (SERVICE_ACCOUNT, {**named, "automountServiceAccountToken": False}),
    ]


def _ask_for(namespace: str, account: str, cause: errors.ForbiddenError) -> errors.ForbiddenError:
    if isinstance(cause, errors.UnauthenticatedError):
        return cause
    set_up = f"  mcpfleet token -n {namespace} >/dev/null  # creates {account} and its binding\n"
    return errors.ForbiddenError(
        f"Cannot get a gateway token for {namespace}: {cause}\n"
        f"Ask an administrator of {namespace} to run:\n{set_up if account == CALLER_ACCOUNT else ''}"
        f"  kubectl create role {account}-token -n {namespace} --verb=create"
        f" --resource=serviceaccounts/token --resource-name={account}\n"
        f"  kubectl create rolebinding {account}-token -n {namespace} --role={account}-token --user=YOU\n"
        f"A Pod mounts a projected token with the audience {AUDIENCE} at {PROJECTED_TOKEN} instead."
    )
