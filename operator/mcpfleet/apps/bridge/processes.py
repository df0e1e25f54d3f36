"""The server's processes: the shared one, and one for each key that the operator asks for."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from mcpfleet.api.spec import CallerLimits, Limits, McpServiceSpec
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.ports import Refused
from mcpfleet.protocol.capabilities import Capabilities
from mcpfleet.upstream.connection import Dialer
from mcpfleet.upstream.targets import Launcher, StdioTarget

NAMESPACE = "bridge"
MAX_PROCESSES = 256
LINGER_SECONDS = 120
"""How long a key's process outlives its last request. Each connection of the operator keeps one open."""

# Quotas are the operator's to enforce.
_UNLIMITED = Limits(calls_in_flight=10_000, per_caller=CallerLimits(calls_in_flight=10_000))


@dataclass
class _Keyed:
    key: str
    service: Service
    requests: int = 0
    released: bool = False
    expiry: asyncio.TimerHandle | None = None


class Processes:
    """Each is a service of `fleet`. Only the shared one is restarted, so a caller learns of lost state."""

    def __init__(self, launcher: Launcher, spec: McpServiceSpec) -> None:
        self.fleet = Fleet(Dialer())
        self._spec = spec.model_copy(update={"limits": _UNLIMITED})
        self._launcher = launcher
        self._numbers = count(1)
        self._keyed: dict[str, _Keyed] = {}
        self.shared = self._start("shared")
        self.fleet.on_change(self._changed)

    @contextmanager
    def use(
        self, key: str, claim: bool, release: bool, declared: Capabilities | None = None
    ) -> Iterator[Service | None]:
        """The key's process, for one request. `claim` starts it if there is none, and tells it `declared`.

        A borrower's process serves every replica, so one's `release` waits for the others' open requests.
        """
        if claim and key not in self._keyed:
            if len(self._keyed) >= MAX_PROCESSES:
                raise Refused(429, f"This Pod already runs {MAX_PROCESSES} processes of its server.", 10)
            self._keyed[key] = _Keyed(key, self._start(f"caller-{next(self._numbers)}", declared))
        if not (process := self._keyed.get(key)):
            yield None
            return
        process.released = release
        process.requests += 1
        self._set_expiry(process)
        try:
            yield process.service
        finally:
            process.requests -= 1
            self._set_expiry(process)

    def _start(self, name: str, declared: Capabilities | None = None) -> Service:
        self.fleet.apply(Desired(NAMESPACE, name, self._spec, StdioTarget(self._launcher, declared)))
        return self.fleet.services[NAMESPACE, name]

    def _changed(self, service: Service) -> None:
        if service.settled and not service.health.ready:
            for process in [each for each in self._keyed.values() if each.service is service]:
                del self._keyed[process.key]
                process.released = True  # Its open requests still get the reason.
                self._set_expiry(process)

    def _set_expiry(self, process: _Keyed) -> None:
        if process.expiry:
            process.expiry.cancel()
        if not process.requests:
            delay = 0 if process.released else LINGER_SECONDS
            process.expiry = asyncio.get_running_loop().call_later(delay, self._stop, process)

    def _stop(self, process: _Keyed) -> None:
        if self._keyed.get(process.key) is process:
            del self._keyed[process.key]
        self.fleet.remove(process.service.desired.key)
