"""A connection test that shows how far it got."""

from contextlib import closing, suppress
from time import monotonic
from typing import NamedTuple

from mcpfleet.fleet.desired import Blocked
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.connector import terms_of
from mcpfleet.fleet.supervisor.supervisor import Supervisor
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.budget import Reservation
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.entries import KINDS
from mcpfleet.upstream.targets import HttpTarget

STEPS = ("dns", "connect", "tls", "authorization", "handshake", "catalogue")
_STEP_OF = {
    "DnsFailure": "dns",
    "TlsError": "tls",
    **dict.fromkeys(("AddressNotAllowed", "AddressLookupFailed", "InvalidConfig", "ProxyError"), "connect"),
    **dict.fromkeys(("ConnectionRefused", "ConnectionFailed", "CommandNotFound", "ProcessExited"), "connect"),
    **dict.fromkeys(("Unauthorized", "Forbidden", "HostNotAllowed"), "authorization"),
}


class Step(NamedTuple):
    name: str
    ok: bool | None
    """None when it does not apply, or was not reached."""
    detail: str
    ms: float | None = None


class _NoWatcher:
    def on_notification(self, method: str, params: Fields) -> None: ...

    def on_noise(self, line: bytes) -> None: ...

    def on_drop(self, connection: Connection) -> None: ...


async def diagnose(supervisor: Supervisor) -> list[Step]:
    """An HTTP server gets a connection of its own. A process is tested as it runs: a second might clash."""
    if supervisor.desired.demand:
        with suppress(Failure, TimeoutError):
            await within(supervisor.acquire(), supervisor.desired.spec.timeouts.startup)
    target, spec = supervisor.desired.target, supervisor.desired.spec
    if isinstance(target, Blocked) or supervisor.desired.suspended:
        return [Step("config", False, f"{supervisor.health.reason}: {supervisor.health.message}")]
    fresh = (
        Connection(target, _NoWatcher(), terms_of(supervisor.desired))
        if isinstance(target, HttpTarget) and not target.bridged
        else None
    )
    passed = {"connect": "The process is running."}
    if fresh and isinstance(target, HttpTarget):
        passed = {
            "dns": "The name resolves.",
            "connect": "It accepts connections.",
            "authorization": "Not refused.",
        }
        passed |= {"tls": "Its certificate is trusted."} if target.url.lower().startswith("https") else {}
    done: dict[str, Step] = {}
    at, began = "handshake", monotonic()
    try:
        if fresh:
            await fresh.open(supervisor.runtime.dialer, supervisor.budget, spec.timeouts)
        connection = fresh or await supervisor.acquire()
        await checks.probe(connection, spec.health, supervisor.catalogue)
        server_info = connection.server_info
        who = " ".join(server_info.implementation.values()).strip() or "The server"
        said = f"{who} speaks MCP {server_info.version} over {connection.transport_type}."
        done[at] = Step(at, True, said, _since(began))
        at, began = "catalogue", monotonic()
        with closing(Reservation(supervisor.budget)) as reservation:
            catalogue = await checks.read(connection, spec, None, reservation)
        if catalogue.problem:
            raise catalogue.problem
        counts = ", ".join(_counted(len(catalogue.of(kind)), kind.field) for kind in KINDS[:3])
        done[at] = Step(at, True, f"{counts}.", _since(began))
        await supervisor.acquire()  # What works now should not wait for its backoff.
    except Failure as failure:
        if failure.reason == "Unauthorized" and spec.personal_logins:
            at = "handshake"
            done[at] = Step(at, True, "It answers, and asks for each caller's own login.", _since(began))
        elif at not in done:
            at = (
                at
                if done
                else _STEP_OF.get(failure.reason, "authorization" if "OAuth" in failure.reason else at)
            )
            done[at] = Step(at, False, str(failure), _since(began))
            if not fresh and at != "catalogue":
                passed = {}  # A process that has not answered may not be running.
            # No answer at all shows only that the name resolves.
            passed = {"dns": passed["dns"]} if fresh and failure.reason == "Timeout" else passed
    finally:
        supervisor.check_soon()
        if fresh:
            await fresh.close()
    reached = STEPS[: STEPS.index(at)]
    return [
        done.get(name)
        or (Step(name, True, passed[name]) if name in reached and name in passed else Step(name, None, ""))
        for name in STEPS
    ]


def _counted(number: int, plural: str) -> str:
    return f"{number} {plural.removesuffix('s') if number == 1 else plural}"


def _since(began: float) -> float:
    return round((monotonic() - began) * 1000, 2)
