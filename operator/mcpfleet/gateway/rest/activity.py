"""The REST views of an agent's recent calls, and of a server's stderr under `--local`."""

import math
import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from mcpfleet.api.calls import MOST_ITEMS, SLOW_SECONDS, USUAL_CALLS, USUAL_LINES
from mcpfleet.api.info import Json
from mcpfleet.fleet.directory import Unresolved
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.peers.questions import PeerQuestions
from mcpfleet.gateway.pipeline.record import Recorder
from mcpfleet.gateway.ports import Access, Refused, Replicas, Right, forbidden
from mcpfleet.gateway.recent_calls import NOT_FAILED, CallRecord, RecentCalls
from mcpfleet.gateway.rest.routes import AGENT, SERVICE, RestRequest, RestRoute, counted
from mcpfleet.gateway.seal import Seal
from mcpfleet.net.http_request import Request, Response
from mcpfleet.runtime.single_flight import SingleFlight

PEER_PATH = "/replica/calls"
_PEER_SECONDS = 2
_CALL_BYTES = 1500
_Gathered = tuple[list[CallRecord], list[CallRecord], int]


class ActivityViews:
    def __init__(self, fleet: Fleet, access: Access, replicas: Replicas, recorder: Recorder) -> None:
        self._fleet = fleet
        self._access = access
        self._recent = recorder.recent = RecentCalls(fleet)
        self._peers = PeerQuestions(replicas, Seal(replicas.key), PEER_PATH, _PEER_SECONDS)
        self._gathering: SingleFlight[_Gathered] = SingleFlight()
        self.routes: list[RestRoute] = [
            ("GET", f"{AGENT}/calls", self._calls),
            ("GET", f"{SERVICE}/calls", self._calls),
            ("GET", f"{SERVICE}/logs", self._logs),
        ]

    def answer_peer(self, request: Request) -> Response:
        return self._peers.answer(request, lambda agent: msgspec.msgpack.encode(self._recent.of(agent)))

    async def _calls(self, request: RestRequest, namespace: str, name: str = "") -> tuple[Any, str]:
        slow, failed = _flag(request, "slow"), _flag(request, "failed")
        limit = _number(request, "limit", USUAL_CALLS, MOST_ITEMS)
        visible = await self._visible(request, namespace, name)
        *lists, missing = await self._gathering.run(namespace, partial(self._gather, namespace))
        latest, notable = ([it for it in records if (it.service, it.uid) in visible] for records in lists)
        calls = sorted({*latest, *notable}, key=lambda it: it.time)
        failures = [it for it in calls if it.outcome not in NOT_FAILED]
        chosen = [it for it in (failures if failed else calls) if not slow or it.total >= SLOW_SECONDS]
        chosen = chosen[-limit:] if limit else []
        request.charge.add(_CALL_BYTES * len(chosen))
        # A refusal takes no time, and would make a failing service look quick.
        times = sorted(it.total for it in latest if it.outcome not in ("refused", "throttled"))
        summary = {
            "count": len(latest),
            "failed": sum(it.outcome not in NOT_FAILED for it in latest),
            "medianMs": _percentile(times, 0.5),
            "p95Ms": _percentile(times, 0.95),
            "lastFailure": _shown(failures[-1]) if failures else None,
        }
        data = {"calls": list(map(_shown, chosen)), "summary": summary, "missingReplicas": missing}
        return data, counted(chosen, "call")

    async def _visible(self, request: RestRequest, namespace: str, name: str) -> set[tuple[str | None, str]]:
        """The names and uids of the services whose calls the asker may see."""
        if name:
            return {(name, (await self._service(request, "get", namespace, name)).desired.uid)}
        granted = await self._access.permitted(request.caller, "get", namespace, self._fleet.names(namespace))
        if granted is not None and not granted:
            raise forbidden(request.caller, "get", namespace)
        services = self._fleet.directory(namespace, granted)
        unrouted = [(None, "")] if granted is None else []
        return {*unrouted, *((service.name, service.desired.uid) for service in services)}

    async def _gather(self, namespace: str) -> _Gathered:
        answers = await self._peers.ask(namespace)
        latest, notable = self._recent.of(namespace)
        for answer in filter(None, answers):
            theirs = msgspec.msgpack.decode(answer, type=tuple[list[CallRecord], list[CallRecord]])
            latest += theirs[0]
            notable += theirs[1]
        return latest, notable, answers.count(None)

    async def _logs(self, request: RestRequest, namespace: str, name: str) -> tuple[Any, str]:
        """Masking misses some encodings, so this is for those who could make the server print a Secret."""
        previous, tail = _flag(request, "previous"), _number(request, "tail", USUAL_LINES, MOST_ITEMS)
        after = _number(request, "after", 0, 1 << 63)
        service = await self._service(request, "update", namespace, name)
        if not (log := service.desired.stderr):
            raise Refused(409, f"The gateway has no log of {name}, since it runs no process for it.")
        runs = [log.previous, log.current] if after else [log.previous if previous else log.current]
        new = [it for run in runs for it in run or () if it[0] > after]
        shown = [line for _, line in new[-tail:]] if tail else []
        text = b"\n".join(shown).decode(errors="replace")
        request.charge.add(8 * len(text))
        lines = service.backend.redactor.text(text).split("\n") if shown else []
        note = "The server has not been restarted." if previous and log.previous is None else None
        data = {"lines": lines, "note": note, "cursor": str(log.stamp)}
        return data, counted(lines, "line")

    async def _service(self, request: RestRequest, right: Right, namespace: str, name: str) -> Service:
        granted = await self._access.permitted(request.caller, right, namespace, self._fleet.names(namespace))
        if granted is not None and name not in granted:
            raise forbidden(request.caller, right, namespace)
        if service := self._fleet.get((namespace, name)):
            return service
        raise Unresolved("NotFound", f"There is no service in {namespace} named {name!r}.")


def _flag(request: RestRequest, name: str) -> bool:
    if (text := request.http.query.get(name, "false")) not in ("true", "false"):
        raise Refused(400, f"The parameter `{name}` is true or false.")
    return text == "true"


def _number(request: RestRequest, name: str, default: int, most: int) -> int:
    text = request.http.query.get(name, str(default))
    if not re.fullmatch("[0-9]{1,19}", text) or int(text) > most:
        raise Refused(400, f"The parameter `{name}` is a whole number from 0 to {most}.")
    return int(text)


def _ms(seconds: float) -> float:
    return round(max(seconds, 0) * 1000, 3)


def _percentile(ordered: list[float], share: float) -> float | None:
    return _ms(ordered[math.ceil(share * len(ordered)) - 1]) if ordered else None


def _shown(call: CallRecord) -> Json:
    return {
        "id": f"{int(call.time * 1e6):x}-{int(call.total * 1e9):x}",
        "time": datetime.fromtimestamp(call.time, UTC),
        "service": call.service,
        "method": call.method,
        "name": call.name,
        "caller": call.caller,
        "outcome": call.outcome,
        "reason": call.reason,
        "failed": call.outcome not in NOT_FAILED,
        "totalMs": _ms(call.total),
        "waitingMs": _ms(call.waiting),
        "serverMs": _ms(call.server),
        "gatewayMs": _ms(call.total - call.waiting - call.server),
    }
