"""Resolves an McpService's references into the target that the fleet should connect to."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from mcpfleet.api.class_merge import keeps_host
from mcpfleet.api.credentials import Credential
from mcpfleet.api.names import GROUP, PLURAL
from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.controller.inputs import Inputs, references
from mcpfleet.controller.local import LocalServers
from mcpfleet.controller.resource import UNRESOLVED, UnusableSpec
from mcpfleet.controller.scaling.scaler import Scaler
from mcpfleet.controller.sources import Sources
from mcpfleet.controller.workloads.manager import Workloads
from mcpfleet.controller.workloads.workload import template_references
from mcpfleet.fleet.desired import Blocked, Borrowed, Desired, Key
from mcpfleet.kube.kinds import SECRET, Object
from mcpfleet.upstream.targets import HttpTarget

Lends = Callable[[Key, str], Awaitable[tuple[bool | None, float]]]
"""Whether a service's owner lends it to a namespace (None if unknown), and for how many seconds."""

_UNCONFIRMED = Blocked(
    "GrantUnconfirmed",
    "The API server cannot confirm the owner's grant. It is asked again shortly.",
    accepted=True,
)


def _not_granted(namespace: str, name: str, borrower: str) -> Blocked:
    """The message is the same whether or not the service, or its namespace, exists."""
    role = f"lend:{name}:{borrower}"
    return Blocked(
        "NotGranted",
        f"The owner of {namespace}/{name} can lend it by running: "
        f"kubectl create role {role} -n {namespace} --verb create --resource {PLURAL}.{GROUP}/borrow "
        f"--resource-name {name}; kubectl create rolebinding {role} -n {namespace} --role {role} "
        f"--group system:serviceaccounts:{borrower}",
    )


def _hiding(desired: Desired, inputs: Inputs, credentials: tuple[Credential, ...]) -> Desired:
    return replace(desired, secrets=tuple(sorted(inputs.secrets - {""})), credentials=credentials)


class Resolver:
    def __init__(
        self,
        sources: Sources,
        keyring: Keyring,
        runner: Workloads | LocalServers,
        lends: Lends,
        scaler: Scaler,
    ) -> None:
        self._sources = sources
        self._keyring = keyring
        self._runner = runner
        self._lends = lends
        self._scaler = scaler
        self._reconnects: Counter[Key] = Counter()

    async def resolve(self, desired: Desired) -> tuple[Desired, float | None]:
        """Also gives the seconds after which to resolve again. Raises `KubeError` if a read fails."""
        if desired.target is not UNRESOLVED:
            return desired, None
        if owner := desired.spec.service_ref:
            self.forget(desired.key)
            return await self._borrow(desired, (owner.namespace, owner.name))
        try:
            return await self._with_inputs(desired), None
        except UnusableSpec as error:
            return replace(desired, target=error.blocked), None

    def reconnect(self, key: Key) -> None:
        """Makes the next target of this `url` service differ from the last, which reconnects it."""
        self._reconnects[key] += 1

    def forget(self, key: Key) -> None:
        self._reconnects.pop(key, None)
        self._sources.use(key, set())
        self._keyring.forget(key)
        self._scaler.forget(key)
        self._runner.remove(key)

    async def _borrow(self, desired: Desired, owner: Key) -> tuple[Desired, float | None]:
        if owner[0] == desired.namespace:
            return replace(desired, target=Borrowed(owner)), None
        lent, seconds = await self._lends(owner, desired.namespace)
        refusal = _UNCONFIRMED if lent is None else _not_granted(*owner, desired.namespace)
        return replace(desired, target=Borrowed(owner) if lent else refusal), seconds

    async def _with_inputs(self, desired: Desired) -> Desired:
        key, spec = desired.key, desired.spec
        runs = bool(spec.command or spec.image)
        mounted = template_references(spec) if runs and isinstance(self._runner, Workloads) else []
        wanted = set(references(spec, desired.name, mounted))
        self._sources.use(key, wanted)
        found = await asyncio.gather(*(self._sources.get(desired.namespace, it) for it in wanted))
        objects = dict(zip(wanted, found, strict=True))

        if not runs:
            self._scaler.forget(key)
            self._runner.remove(key)
        if not spec.auth:
            self._keyring.forget(key)
        inputs = Inputs(spec, objects)
        try:
            inputs.read_variables()
            credentials = inputs.credentials(mounted)
            if runs:
                digest = inputs.digest(mounted)
                scaled = await self._scaler.resolve(desired, digest, self._runner.defaults)
                return self._runner.serve(_hiding(scaled, inputs, credentials), inputs, digest)
            auth_secret = objects[SECRET, spec.auth.secret_name(key[1])] if spec.auth else None
            target = self._url_target(desired, inputs, auth_secret)
        except UnusableSpec:
            self._keyring.forget(key)
            if runs:
                self._runner.lacks_inputs(desired)
            raise
        return _hiding(replace(desired, target=target), inputs, credentials)

    def _url_target(
        self, desired: Desired, inputs: Inputs, auth_secret: Object | None
    ) -> HttpTarget | Blocked:
        spec = desired.spec
        url = inputs.url()
        if desired.service_class and not keeps_host(desired.service_class.spec, url):
            message = f"A variable moves the url of the class {spec.class_name} to another host. Correct it."
            raise UnusableSpec("InvalidUrl", message, stalled=True)
        target = HttpTarget(
            url,
            desired.namespace,
            inputs.headers(),
            spec.chosen_transport,
            inputs.tls(),
            incarnation=str(self._reconnects[desired.key]),
        )
        return (
            self._keyring.authorize(desired.key, spec.auth, target, auth_secret, desired.uid)
            if spec.auth
            else target
        )
