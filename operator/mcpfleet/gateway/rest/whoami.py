"""The REST view that says who the gateway takes a caller for, and what it may use."""

import asyncio
from typing import Any

import msgspec

from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.ports import Access
from mcpfleet.gateway.rest.routes import AGENT, RestRequest, RestRoute
from mcpfleet.upstream.entries import TOOLS


class WhoAmIView:
    def __init__(self, fleet: Fleet, access: Access) -> None:
        self._fleet = fleet
        self._access = access
        self.routes: list[RestRoute] = [
            ("GET", path, self._whoami) for path in ("/whoami", f"{AGENT}/whoami")
        ]

    async def _whoami(self, request: RestRequest, namespace: str = "") -> tuple[Any, str]:
        caller, fleet = request.caller, self._fleet
        only = namespace or caller.namespace
        agents = []
        for each in [only] if only else sorted({namespace for namespace, _ in fleet.services}):
            # Asking about each service of each other agent would flood the API server.
            by_name = only or caller.username.startswith(f"system:serviceaccount:{each}:")
            names = fleet.names(each) if by_name else frozenset()
            granted = await self._access.permitted(caller, "call", each, names)
            if granted is not None and not granted:
                continue
            directory, services = fleet.directory(each, granted, caller), []
            for service in list(directory):
                tools = [] if service.listing.hidden else list(directory.listing(service).names(TOOLS))
                services.append(msgspec.Raw(msgspec.json.encode({"name": service.name, "tools": tools})))
                request.charge.add(2 * len(services[-1]))
                await asyncio.sleep(0)
            agents.append({"namespace": each, "services": services})
        return {
            "user": caller.username,
            "groups": caller.groups,
            "agents": agents,
        }, f"You are {caller.username}."
