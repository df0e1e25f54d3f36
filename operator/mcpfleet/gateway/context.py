"""One MCP request from an authenticated caller, parsed no deeper than routing needs."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec import Raw
from multidict import MultiMapping, istr

from mcpfleet.fleet.backends.base import ACCOUNT_HEADER, CALLER_HEADER
from mcpfleet.fleet.directory import Directory
from mcpfleet.gateway.http.bodies import RequestCharge
from mcpfleet.gateway.http.response_writer import ResponseWriter
from mcpfleet.gateway.ports import OPERATOR_UID, Caller
from mcpfleet.gateway.selection import EVERYTHING, Selection
from mcpfleet.gateway.sessions import McpSession
from mcpfleet.net.http_request import Request
from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import INVALID_PARAMS, INVALID_REQUEST, JsonRpcError
from mcpfleet.protocol.headers import NAME_PARAMS, ROUTING_HEADERS, check_routing
from mcpfleet.protocol.messages import LOG_LEVELS, Fields, Message, value
from mcpfleet.protocol.requests import decode_request
from mcpfleet.protocol.versions import LEGACY_VERSIONS

MAX_META_BYTES = 64 << 10
MAX_META_VALUES, MAX_META_CONTAINERS = 2000, 500
MAX_DECODED_BYTES = 256 << 10
"""For a parameter that the gateway itself decodes, such as a client's capabilities."""
MAX_NAME_LENGTH = 8192
MAX_ID_LENGTH = 1024

_DECODED_FACTOR = 20
"""Decoded JSON takes up to this many times its size, and `_meta` stays decoded for the whole call."""
_ROUTING_HEADERS = [istr(name) for name in ROUTING_HEADERS]
_check_routing = lru_cache(maxsize=256)(check_routing)  # Calls of one tool are all alike in this.
_NO_MESSAGE = Message()


class RequestContext:
    __slots__ = (
        *("body", "caller", "charge", "directory", "headers", "hops", "http", "message", "meta", "method"),
        *(
            "modern",
            "name",
            "namespace",
            "only",
            "writer",
            "params",
            "parked",
            "recorded",
            "result_bytes",
            "selection",
            "session",
        ),
    )
    directory: Directory
    """The services that the caller may use here."""
    charge: RequestCharge
    """What the request holds of its namespace's memory budget."""
    params: Fields
    meta: dict[str, Any]

    def __init__(
        self,
        http: Request,
        caller: Caller,
        namespace: str,
        only: str | None,
        selection: Selection = EVERYTHING,
    ) -> None:
        self.selection = selection
        self.http = http
        self.headers: MultiMapping[str] = http.headers
        self.caller = caller
        self.namespace = namespace
        self.only = only
        """The service, at one service's endpoint."""
        self.writer = ResponseWriter(http)
        self.hops = 0
        """How many replicas have forwarded it."""
        self.body = b""
        self.message = _NO_MESSAGE
        self.method = self.name = ""
        self.modern = False
        self.session: McpSession | None = None
        self.parked: asyncio.Future[Fields] | None = None
        """Its call, when that goes on after the response."""
        self.recorded = False
        self.result_bytes = 0
        """The size of the server's result, before any member was left out for this caller."""

    @property
    def holder(self) -> str:
        """The endpoint and the caller that a session id or other sealed state is bound to."""
        return f"{self.namespace}/{self.only or ''} {self.caller.uid} {self.caller.username}"

    @property
    def user(self) -> str:
        """The client, as closely as it is known: a session, or else a Pod, or else an account."""
        return self.session.id if self.session else f"{self.caller.username} {self.caller.pod}"

    @property
    def owner(self) -> str:
        """Like `user`, but in a bridge it also tells the operator's clients apart."""
        return f"{self.user}\n{self.headers.get(CALLER_HEADER, '')}"

    @property
    def account(self) -> str:
        """The authenticated caller. In a bridge, that is the operator's caller."""
        return (
            self.caller.username if self.caller.uid != OPERATOR_UID else self.headers.get(ACCOUNT_HEADER, "")
        )

    @property
    def capabilities(self) -> dict[str, Any]:
        if self.modern:
            declared: dict[str, Any] = self.meta[messages.CAPABILITIES_KEY]
            return declared
        return self.session.capabilities if self.session else {}

    def parse(self) -> None:
        """Raises `JsonRpcError` or `Refused`."""
        message = decode_request(self.body)
        if isinstance(message.id, str) and len(message.id) > MAX_ID_LENGTH:
            raise JsonRpcError(INVALID_REQUEST, f"The id is over {MAX_ID_LENGTH} characters.", status=400)
        self.message = message
        if message.jsonrpc != "2.0" or not (message.method or message.is_reply):
            raise JsonRpcError(INVALID_REQUEST, 'A message needs "jsonrpc": "2.0" and a method.', status=400)
        self.method = method = message.method or ""
        self.params = params = messages.as_fields(message.params)
        if len(params.get("_meta", b"")) > MAX_META_CONTAINERS:
            _check_meta(params["_meta"])
            self.charge.add(_DECODED_FACTOR * len(params["_meta"]))
        self.meta = messages.exact_object(params, "_meta")
        version = self.headers.get("MCP-Protocol-Version")
        self.modern = messages.VERSION_KEY in self.meta or not (version is None or version in LEGACY_VERSIONS)
        if key := NAME_PARAMS.get(method):
            self.name = self.text(key)
        if self.modern and method and message.id is not None:
            self._check_envelope()

    def unwrap(self, tool: str, arguments: Raw) -> None:
        """Makes the search endpoint's `call_tool` the call that it carries, before that is routed."""
        self.name, self.params["arguments"] = tool, arguments

    def text(self, key: str) -> str:
        """A parameter that must be there."""
        found: str | None = value(self.params, key, str)
        if not found or len(found) > MAX_NAME_LENGTH:
            raise invalid(f"{self.method} needs params.{key}, a string of 1 to {MAX_NAME_LENGTH} characters.")
        return found

    def decoded(self, key: str, kind: Any) -> Any:
        """A parameter, or None when it is absent or not of that type."""
        if len(self.params.get(key, b"")) > MAX_DECODED_BYTES:
            raise invalid(f"params.{key} is over the limit of {MAX_DECODED_BYTES >> 10} KiB.")
        return value(self.params, key, kind)

    def _check_envelope(self) -> None:
        meta, given = self.meta, self.headers.getall
        version, capabilities = meta.get(messages.VERSION_KEY), meta.get(messages.CAPABILITIES_KEY)
        if type(version) is not str or type(capabilities) is not dict:
            keys = f"{messages.VERSION_KEY}, a string, and {messages.CAPABILITIES_KEY}, an object"
            raise invalid(f"params._meta needs {keys}.", 400)
        _check_routing(version, self.method, self.name, *map(tuple, map(given, _ROUTING_HEADERS, repeat(()))))
        if self.meta.get(messages.LOG_LEVEL_KEY, "debug") not in LOG_LEVELS:
            raise invalid(f"{messages.LOG_LEVEL_KEY} is one of {', '.join(LOG_LEVELS)}.", 400)


def _check_meta(meta: Raw) -> None:
    if len(meta) > MAX_META_BYTES:
        raise invalid(f"_meta is over the limit of {MAX_META_BYTES >> 10} KiB.", 400)
    count = bytes(meta).count
    if count(b",") > MAX_META_VALUES or count(b"[") + count(b"{") > MAX_META_CONTAINERS:
        limits = f"{MAX_META_VALUES} values, or {MAX_META_CONTAINERS} objects and arrays"
        raise invalid(f"_meta has over {limits}.", 400)


def invalid(message: str, status: int = 200) -> JsonRpcError:
    return JsonRpcError(INVALID_PARAMS, message, status=status)


Recheck = Callable[[RequestContext], Awaitable[Directory]]
"""Authenticates a request anew, and gives the services that its caller may use now. Raises `Refused`."""
