"""The MCP methods that describe an endpoint. They are answered from memory, and reach no server."""

import asyncio
from contextlib import ExitStack
from typing import Protocol

from msgspec import Raw

from mcpfleet.fleet.directory import Directory
from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.http.response_writer import Pieces
from mcpfleet.net.http_request import Response
from mcpfleet.protocol import apps, revisions, tasks
from mcpfleet.protocol.messages import Params, encode
from mcpfleet.protocol.versions import MODERN_VERSIONS
from mcpfleet.upstream.entries import KINDS

Answer = Params | Pieces | Response
"""A result, a result's JSON in pieces, or the whole response."""

CAPABILITIES: Params = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "extensions": {apps.EXTENSION: apps.SETTINGS},
}
"""Fixed, since a client reads them once and services come and go."""
_BY_ERA = {False: CAPABILITIES | {"tasks": tasks.LEGACY_CAPABILITY}, True: tasks.with_extension(CAPABILITIES)}
MAX_INSTRUCTIONS = 64 << 10
_LISTED_IN_ONE_GO = 64 << 10
_NO_CURSOR = [Raw(b"null"), Raw(b'""')]
_KINDS = {kind.method: kind for kind in KINDS}
_MODERN_LIST_END = b"]," + encode(revisions.for_modern(dict(revisions.CACHEABLE), ""))[1:]


class CatalogueMethods(Protocol):
    async def discover(self, context: RequestContext) -> Answer: ...

    async def list(self, context: RequestContext) -> Answer: ...


class CachedCatalogues:
    async def discover(self, context: RequestContext) -> Answer:
        versions: Params = {"supportedVersions": MODERN_VERSIONS}
        return versions | revisions.CACHEABLE | describe(context.directory, modern=True)

    async def list(self, context: RequestContext) -> Answer:
        if context.params.get("cursor", _NO_CURSOR[0]) not in _NO_CURSOR:
            raise invalid("Lists come whole here, so no cursor is valid.")
        kind, directory = _KINDS[context.method], context.directory
        pieces: Pieces = [b'{"%b":[' % kind.field.encode()]
        size = charged = 0
        with ExitStack() as held:
            for service in directory:
                if size > _LISTED_IN_ONE_GO:  # Encoding a list that is not cached takes time and memory.
                    held.enter_context(context.charge.budget.sending_buffers(pieces[charged:]))
                    size, charged = 0, len(pieces)
                    await asyncio.sleep(0)
                listing, qualified = directory.listing(service), directory.contested(service, kind)
                as_tasks = service.runs_tasks and tasks.has_extension(service.capabilities)
                if entries := listing.encoded(kind, directory.prefixed, context.modern, qualified, as_tasks):
                    pieces += (b",", entries) if len(pieces) > 1 else (entries,)
                    size += len(entries)
        return [*pieces, _MODERN_LIST_END if context.modern else b"]}"]


def describe(directory: Directory, modern: bool) -> Params:
    """The capabilities and instructions of an endpoint."""
    parts, room = [], MAX_INSTRUCTIONS
    for service in directory:
        if (text := service.instructions) and len(text) <= room and directory.listing(service).fingerprints:
            room -= len(text)
            heading = f"## {service.name} (its tools start with {service.name}_)\n"
            parts.append(heading + text if directory.prefixed else text)
    return {"capabilities": _BY_ERA[modern]} | ({"instructions": "\n\n".join(parts)} if parts else {})
