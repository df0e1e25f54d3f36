"""The REST view of tool search."""

from typing import Any

import msgspec

from mcpfleet.api.names import service_name
from mcpfleet.api.search_tools import DEFAULT_RESULTS, SearchArguments
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.ports import Access, Refused, forbidden
from mcpfleet.gateway.rest.routes import AGENT, RestRequest, RestRoute, counted
from mcpfleet.gateway.search.lazy import LazySearcher
from mcpfleet.runtime.budget import OverBudget


class SearchView:
    def __init__(self, fleet: Fleet, access: Access, searcher: LazySearcher) -> None:
        self._fleet = fleet
        self._access = access
        self._searcher = searcher
        self.routes: list[RestRoute] = [("GET", f"{AGENT}/search", self._search)]

    async def _search(self, request: RestRequest, namespace: str) -> tuple[Any, str]:
        fleet, caller, query = self._fleet, request.caller, request.http.query
        granted = await self._access.permitted(caller, "call", namespace, fleet.names(namespace))
        if granted is not None and not granted:
            raise forbidden(caller, "call", namespace)
        if only := query.pop("service", None):
            granted = frozenset([only] if granted is None or only in granted else [])
        directory, budget = fleet.directory(namespace, granted, caller), fleet.runtime.budget(namespace)
        try:
            given = msgspec.convert(query, SearchArguments, strict=False)
            limit = given.limit or DEFAULT_RESULTS
            found = await self._searcher.get().search(namespace, budget, directory, given.query, limit)
        except msgspec.ValidationError as error:
            raise Refused(400, f"The parameters are query, limit and service. {str(error)[:300]}.") from None
        except OverBudget:
            raise Refused(429, "These tools are too many to index. Search one service.", 1) from None
        groups = [
            {"service_name": service_name(name, it.desired.annotations), "tools": [msgspec.Raw(definition)]}
            for name, definition in found.tools
            if (it := directory.get(name))
        ]
        return groups, counted(groups, "tool")
