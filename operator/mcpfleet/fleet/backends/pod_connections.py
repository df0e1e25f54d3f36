"""Spreads the calls to a server with `replicas` over its Pods.

The service's own connection goes through its Service to one Pod, and decides health and the catalogue. Each
Pod is also connected by its address, and takes calls while it lists that same catalogue. A call that no Pod
can take in this way goes on the service's own connection.
"""

import asyncio
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

from cachetools import TTLCache
from msgspec import Raw
from yarl import URL

from mcpfleet.fleet.backends.base import BackendCall, send
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.cataloguer import PROBES_PER_REREAD
from mcpfleet.fleet.supervisor.connector import terms_of
from mcpfleet.fleet.supervisor.supervisor import Supervisor
from mcpfleet.protocol import messages, tasks
from mcpfleet.protocol.errors import JsonRpcError, NotTaken, Throttled
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.budget import Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.targets import HttpTarget

_SPREAD = ("tools/call", "prompts/get", "resources/read", "completion/complete")
_CHECK_GAP_SECONDS = 5
_OPEN_INPUT_REQUESTS, _INPUT_SECONDS = 10_000, 600


@dataclass(eq=False)
class _Pod:
    """It is the Watcher of its connection."""

    target: HttpTarget
    supervisor: Supervisor
    connection: Connection | None = None
    lists: Catalogue | None = None
    """The service's catalogue, if this Pod listed the same when it was last checked."""
    checked_at: float = float("-inf")
    calls: int = 0

    def close(self) -> None:
        """Calls in flight finish."""
        if self.connection:
            self.supervisor.runtime.spawn(self.connection.close(drain=True))
        self.connection = self.lists = None

    def on_notification(self, method: str, params: Fields) -> None:
        if method.endswith("/list_changed"):
            self.lists = None

    def on_noise(self, line: bytes) -> None:
        self.supervisor.on_noise(line)

    def on_drop(self, connection: Connection) -> None:
        if connection is self.connection:
            self.close()


class PodConnections:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._pods: dict[str, _Pod] = {}
        self._checking: SingleFlight[None] = SingleFlight()
        self._asked_by: TTLCache[int, str] = TTLCache(_OPEN_INPUT_REQUESTS, _INPUT_SECONDS)
        """By `requestState`: the Pod that has asked for input, and must get the answer."""

    def follow(self, target: HttpTarget) -> None:
        before, self._pods = self._pods, {}
        headers = dict(target.headers)
        if "host" not in map(str.lower, headers):  # A server may allow only its Service's name.
            headers["Host"] = URL(target.url).raw_authority
        for url in target.pods:
            own = replace(target, url=url, headers=headers, pods=(), incarnation="")
            kept = url in before and before[url].target == own
            self._pods[url] = before.pop(url) if kept else _Pod(own, self._supervisor)
        for pod in before.values():
            pod.close()

    def close(self) -> None:
        """Calls in flight finish."""
        while self._pods:
            self._pods.popitem()[1].close()

    async def call(self, main: Connection, call: BackendCall) -> Fields | None:
        """None when no Pod has taken the call."""
        if not (pod := await self._choose(main, call)) or not pod.connection:
            return None
        reply = send(pod.connection, call)
        pod.calls += 1
        try:
            result = await reply
        except NotTaken:
            pod.close()
            return None
        except (JsonRpcError, Failure) as error:
            if not isinstance(error, JsonRpcError | Throttled):
                pod.lists = None
            self._supervisor.call_errored(None, error, call.account)
            raise
        except asyncio.CancelledError:
            if monotonic() >= call.deadline:
                pod.lists = None  # It may be frozen.
            raise
        finally:
            pod.calls -= 1
        self._supervisor.call_succeeded(None, call.account)
        if "requestState" in result:
            self._asked_by[hash(bytes(result["requestState"]))] = pod.target.url
        return result

    async def _choose(self, main: Connection, call: BackendCall) -> _Pod | None:
        params, _ = call.prepare(main)
        declared = params.get("_meta", {}).get(messages.CAPABILITIES_KEY, {})
        if call.method not in _SPREAD or tasks.has_extension(declared):
            return None  # A task lives in one Pod, and is asked for on the service's own connection.
        if isinstance(state := params.get("requestState"), Raw):
            pod = self._pods.get(self._asked_by.get(hash(bytes(state)), ""))
            if pod and not pod.connection:
                await self._checking.run(pod, partial(self._check, pod))
            return pod
        usable = [pod for pod in self._pods.values() if self._is_usable(pod)]
        return min(usable, key=lambda it: (it.calls, it.connection and it.connection.last_used), default=None)

    def _is_usable(self, pod: _Pod) -> bool:
        """Starts a check if one is due. Only calls cause checks, and none waits for one."""
        age, trusted_for = monotonic() - pod.checked_at, self._supervisor.interval * PROBES_PER_REREAD
        usable = pod.lists is not None and pod.lists is self._supervisor.catalogue and age < trusted_for
        if age > (trusted_for / 2 if usable else min(_CHECK_GAP_SECONDS, trusted_for)):
            self._checking.start(pod, partial(self._check, pod))
        return usable

    async def _check(self, pod: _Pod) -> None:
        supervisor, spec = self._supervisor, self._supervisor.desired.spec
        connection = pod.connection or Connection(pod.target, pod, terms_of(supervisor.desired))
        try:
            if connection is not pod.connection:
                await connection.open(supervisor.runtime.dialer, supervisor.budget, spec.timeouts)
                if not (connection.transport.modern and pod in self._pods.values()):
                    return
                pod.connection = connection
                connection.notifications.start()
            with closing(Reservation(supervisor.budget)) as reservation:
                listed = await checks.read(connection, spec, None, reservation)
            same = connection is pod.connection and listed == supervisor.catalogue
            pod.lists = supervisor.catalogue if same else None
        except Failure:
            pod.close()
        finally:
            pod.checked_at = monotonic()
            if connection is not pod.connection:
                await connection.close(drain=True)
