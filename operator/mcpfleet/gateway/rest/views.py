"""The REST views: live ServiceInfo, tools, and the connection test."""

import asyncio
from collections.abc import Iterable
from typing import Any

import msgspec

from mcpfleet.api import names
from mcpfleet.api.info import Json, service_info
from mcpfleet.api.login import login_command
from mcpfleet.api.redact import redacted
from mcpfleet.api.tools import tool_digest
from mcpfleet.fleet.catalogue.listing import Listing
from mcpfleet.fleet.directory import Directory, Unresolved
from mcpfleet.fleet.personal import PersonalService
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.fleet.supervisor.diagnosis import Step
from mcpfleet.gateway.ports import Access, Refused, Right, forbidden
from mcpfleet.gateway.rest.routes import AGENT, SERVICE, RestRequest, RestRoute, counted
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.upstream.entries import TOOLS

# Other annotations stay out: kubectl's last-applied-configuration holds the whole spec.
_ANNOTATIONS = (names.ORIGINAL_NAME, names.ORIGINAL_AGENT, names.RESTARTED_AT, names.REFRESHED_AT)
_BETWEEN_PAUSES = 20
_NO_NAMES: frozenset[str] = frozenset()
_checks: SingleFlight[list[Step]] = SingleFlight()


def routes(fleet: Fleet, access: Access) -> list[RestRoute]:
    def bound(view: Any) -> Any:
        return lambda request, **path: view(_Views(request, fleet, access), **path)

    return [(method, path, bound(view)) for method, path, view in _ROUTES]


class _Views:
    """What one request may see. Each view gives the envelope's data and message."""

    def __init__(self, rest: RestRequest, fleet: Fleet, access: Access) -> None:
        request, caller, charge = rest
        self._query = request.query
        self._form = request.query.get("as", "info")
        if self._form not in ("info", "manifest", "status"):
            raise Refused(400, "The parameter `as` is info, manifest or status.")
        self._caller = caller
        self._fleet = fleet
        self._access = access
        self._charge = charge

    async def store_services(self) -> tuple[Any, str]:
        everywhere = await self._access.permitted(self._caller, "list", "", _NO_NAMES) is None
        services: list[Service] = []
        for namespace in sorted({namespace for namespace, _ in self._fleet.services}):
            if everywhere:
                granted = None
            elif self._caller.username.startswith(f"system:serviceaccount:{namespace}:"):
                granted = await self._readable(namespace)
            else:  # Asking about each service of each other agent would flood the API server.
                granted = await self._access.permitted(self._caller, "list", namespace, _NO_NAMES)
            services += self._fleet.directory(namespace, granted)
        return await self._all(services, store_view=True)

    async def agent_services(self, namespace: str) -> tuple[Any, str]:
        granted = await self._readable(namespace)
        if granted == _NO_NAMES:
            raise forbidden(self._caller, "list", namespace)
        return await self._all(list(self._fleet.directory(namespace, granted)))

    async def service(self, namespace: str, name: str) -> tuple[Any, str]:
        service = await self._service("get", namespace, name)
        history = [{"time": time, "ms": ms, "ok": ok} for time, ms, ok in service.health.history]
        return self._one(service, history=history), f"{name} is {service.health.state}."

    async def check(self, namespace: str, name: str) -> tuple[Any, str]:
        service = await self._service("get", namespace, name)
        steps = await _checks.run(service, service.check)  # A flood of requests opens one connection.
        failed = next((step for step in steps if step.ok is False), None)
        message = f"{failed.name} failed: {failed.detail}" if failed else "The connection works."
        return {"ok": not failed, "steps": [step._asdict() for step in steps]}, message

    async def offered(self, namespace: str, name: str) -> tuple[Any, str]:
        """Withheld definitions are for a reviewer, so the right to call is not enough."""
        await self._service("get", namespace, name)
        service = await self._service("call", namespace, name)
        directory = self._fleet.directory(namespace, frozenset([name]), self._caller)
        await directory.read_own_catalogues(for_a_list=True)
        service = directory.get(name) or service
        if isinstance(service, PersonalService) and not service.has_own_catalogue:
            raise Refused(409, f"{name} lists tools for each person. Run {login_command(namespace, name)}.")
        await _known(service)
        if not service.known:
            raise Refused(503, f"{name} has not listed its tools: {service.explain(service.health.message)}")
        drifted = set(service.drifted)
        ruled = service.rules and await self._granted("update", namespace) is not None  # Editors review all.
        tools = []
        for tool, entry in sorted(service.offered.items()):
            if ruled and not all(service.policy.covering(self._caller, TOOLS, entry.key)):
                continue
            definition = entry.definition
            shown = msgspec.Raw(service.listing.masked(entry))
            digest = tool_digest(definition)
            item = {"name": tool, "digest": digest, "drifted": tool in drifted, "definition": shown}
            tools.append(self._charged(msgspec.Raw(msgspec.json.encode(item))))
            await _pause(len(tools))
        return tools, counted(tools, "tool")

    async def tools(self, namespace: str) -> tuple[Any, str]:
        if within := self._query.get("service"):
            await self._service("call", namespace, within)
            directory = self._fleet.directory(namespace, frozenset([within]), self._caller)
        else:
            directory = await self._callable(namespace)
        await directory.read_own_catalogues(for_a_list=True)
        if "name" in self._query:
            return [await _resolved(directory, self._query["name"])], "1 service"
        groups = [
            _group(service, self._charged(_listed(directory.listing(service)))) for service in directory
        ]
        return groups, counted(groups, "service")

    async def callable(self, namespace: str) -> tuple[Any, str]:
        services = [service.name for service in await self._callable(namespace)]
        return services, counted(services, "service")

    async def _callable(self, namespace: str) -> Directory:
        granted = await self._granted("call", namespace)
        if granted == _NO_NAMES:
            raise forbidden(self._caller, "call", namespace)
        return self._fleet.directory(namespace, granted, self._caller)

    async def _all(self, services: Iterable[Service], store_view: bool = False) -> tuple[Any, str]:
        items = []
        for service in services:
            items.append(self._charged(msgspec.Raw(msgspec.json.encode(self._one(service, store_view)))))
            await _pause(len(items))
        return items, counted(items, "service")

    def _charged(self, part: msgspec.Raw) -> msgspec.Raw:
        """Counts a part of the response, and its copy in the whole."""
        self._charge.add(2 * len(part))
        return part

    def _one(self, service: Service, store_view: bool = False, **live: Any) -> Json:
        """A borrower's `desired` is its own resource, so nothing here comes from the owner's."""
        desired, form = service.desired, self._form
        metadata = {
            "namespace": desired.namespace,
            "name": desired.name,
            "uid": desired.uid,
            "generation": desired.generation,
            "annotations": {
                key: desired.annotations[key] for key in _ANNOTATIONS if key in desired.annotations
            },
        }
        live["settled"] = service.settled
        manifest = {"metadata": metadata, "status": service.status().manifest(), "live": live}
        if form != "status":
            written = desired.service_class.written if desired.service_class else desired.spec
            manifest = redacted(manifest | {"spec": written.manifest()})
        if form != "info":
            return manifest
        return service_info(
            manifest, store_view=store_view, store_namespace=self._fleet.store_namespace
        ).to_dict()

    async def _service(self, right: Right, namespace: str, name: str) -> Service:
        granted = await self._granted(right, namespace)
        if granted is not None and name not in granted:
            raise forbidden(self._caller, right, namespace)
        if service := self._fleet.get((namespace, name)):
            return service
        raise Unresolved("NotFound", f"There is no service in {namespace} named {name[:63]!r}.")

    async def _granted(self, right: Right, namespace: str) -> frozenset[str] | None:
        return await self._access.permitted(self._caller, right, namespace, self._fleet.names(namespace))

    async def _readable(self, namespace: str) -> frozenset[str] | None:
        """Grants on single services usually hold `get` alone."""
        listable = await self._granted("list", namespace)
        if listable != _NO_NAMES:
            return listable
        gettable = await self._granted("get", namespace)
        return _NO_NAMES if gettable is None else gettable


_ROUTES: list[tuple[str, str, Any]] = [
    ("GET", SERVICE, _Views.service),
    ("GET", f"{AGENT}/services", _Views.agent_services),
    ("GET", f"{AGENT}/tools", _Views.tools),
    ("GET", f"{AGENT}/callable", _Views.callable),
    ("GET", f"{SERVICE}/tools", _Views.offered),
    ("POST", f"{SERVICE}/check", _Views.check),
    ("GET", "/store/services", _Views.store_services),
]


async def _pause(done: int) -> None:
    """A long listing takes turns with other callers."""
    if done % _BETWEEN_PAUSES == 0:
        await asyncio.sleep(0)


def _listed(listing: Listing) -> msgspec.Raw:
    return msgspec.Raw(b"[%b]" % listing.encoded(TOOLS, prefixed=True, modern=True))


def _group(service: Service, tools: Any) -> Json:
    return {"service_name": names.service_name(service.name, service.desired.annotations), "tools": tools}


async def _known(service: Service) -> None:
    """Like a call, a look-up makes one attempt to connect."""
    if service.known:
        return
    try:
        await within(service.backend.connect(), service.settings.timeouts.call)
    except TimeoutError:
        raise Refused(503, f"The tools of {service.name} are not known: it is still starting.") from None
    except Failure as failure:
        cause = f"it is {service.health.state} ({failure.reason}). {service.explain(failure.message)}"
        raise Refused(503, f"The tools of {service.name} are not known: {cause}") from None


async def _resolved(directory: Directory, name: str) -> Json:
    prefix, underscore, _ = name.partition("_")
    if underscore and (named := directory.get(prefix)):
        await _known(named)
    service, own = directory.resolve(TOOLS, name)
    if service.listing.hidden:
        raise Unresolved("NotFound", f"{service.name} is suspended, so its tools are not served.")
    listing = directory.listing(service)
    if own not in service.listing.for_models().of(TOOLS):
        raise Unresolved("NotFound", f"Only the apps of {service.name} are shown {name[:200]!r}.")
    if own not in listing.of(TOOLS):
        raise Refused(403, f"No rule in the spec.access of {service.name} lets you use {name[:200]!r}.")
    position = list(listing.names(TOOLS).values()).index(own)
    return _group(service, [msgspec.json.decode(_listed(listing), type=list[msgspec.Raw])[position]])
