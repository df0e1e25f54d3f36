"""The tools of the search endpoint. `call_tool` becomes an ordinary call, and takes the pipeline."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from mcpfleet.api import search_tools
from mcpfleet.api.names import GROUP
from mcpfleet.api.search_tools import CALL_TOOL, SEARCH_TOOLS, SearchArguments
from mcpfleet.gateway.context import MAX_NAME_LENGTH, RequestContext, invalid
from mcpfleet.gateway.mcp.catalogue_methods import Answer
from mcpfleet.gateway.pipeline.pipeline import Pipeline
from mcpfleet.gateway.pipeline.refusals import ERROR_KEY
from mcpfleet.gateway.pipeline.route import Unroutable
from mcpfleet.gateway.search.lazy import LazySearcher
from mcpfleet.protocol import revisions
from mcpfleet.protocol.messages import Params
from mcpfleet.runtime.budget import OverBudget

RANKING_KEY = f"{GROUP}/ranking"
_NONE = Raw(b"{}")


class _CallArguments(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    arguments: Raw = _NONE


_decode_search = msgspec.json.Decoder(SearchArguments).decode
_decode_call = msgspec.json.Decoder(_CallArguments).decode


class SearchMethods:
    def __init__(self, pipeline: Pipeline, searcher: LazySearcher) -> None:
        self._pipeline = pipeline
        self._searcher = searcher

    async def list(self, context: RequestContext) -> Answer:
        self._searcher.get()  # The model loads while the caller's model thinks.
        annotations = {"annotations": {"readOnlyHint": True}} if context.selection.read_only else {}
        return {"tools": [SEARCH_TOOLS, CALL_TOOL | annotations]} | (
            revisions.CACHEABLE if context.modern else {}
        )

    async def call(self, context: RequestContext) -> Answer:
        """A mistake gets an error result, which the model sees and can correct."""
        arguments = context.params.get("arguments", _NONE)
        try:
            if context.name == SEARCH_TOOLS["name"]:
                return await self._search(context, _decode_search(arguments))
            if context.name != CALL_TOOL["name"]:
                raise invalid(
                    f"This endpoint has search_tools and call_tool. Give {context.name[:200]!r} to call_tool."
                )
            call = _decode_call(arguments)
            if (start := memoryview(call.arguments)[0]) not in b"{n":
                raise msgspec.ValidationError("`arguments` is a JSON object")
        except msgspec.ValidationError as error:
            return _error(
                "InvalidArguments", f"The arguments of {context.name} are wrong: {str(error)[:300]}."
            )
        context.unwrap(call.name, call.arguments if start == ord("{") else _NONE)
        try:
            return await self._pipeline.serve(context)
        except Unroutable as error:
            return _error(error.reason, f"{error.message} Use search_tools to find the name.")

    async def _search(self, context: RequestContext, given: SearchArguments) -> Params:
        where = context.namespace, context.charge.budget, context.directory
        try:
            found = await self._searcher.get().search(
                *where, given.query, given.limit or search_tools.DEFAULT_RESULTS
            )
        except OverBudget as failure:
            return _error(
                failure.reason, "These tools are too many to index. Narrow the URL with ?services=."
            )
        tools = b'{"tools":[%b]}' % b",".join(definition for _, definition in found.tools)
        return {
            "content": [{"type": "text", "text": tools.decode()}],
            "structuredContent": Raw(tools),
            "_meta": Raw(
                msgspec.json.encode({RANKING_KEY: "words and meaning" if found.by_meaning else "words"})
            ),
        }


def _error(reason: str, message: str) -> Params:
    facts = {"reason": reason, "mayHaveRun": False}
    return {"content": [{"type": "text", "text": message}], "isError": True, "_meta": {ERROR_KEY: facts}}
