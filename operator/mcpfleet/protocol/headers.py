"""The HTTP headers in which a modern request repeats its version, its method and the name of its target.

The `mcp` package has the same rules, but importing any part of it takes 30 MB. A test compares the two.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence

from mcpfleet.protocol.errors import HEADER_MISMATCH, UNSUPPORTED_VERSION, JsonRpcError
from mcpfleet.protocol.versions import MODERN_VERSIONS

ROUTING_HEADERS = ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name")
NAME_PARAMS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
"""For each method, the parameter that Mcp-Name repeats."""

_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def encode_value(text: str) -> str:
    """Text that a header cannot carry unchanged is sent in Base64."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def decode_value(sent: str) -> str | None:
    """None when it is not the canonical Base64 of UTF-8 text."""
    if not (encoded := _ENCODED.fullmatch(sent)):
        return sent
    try:
        data = b64decode(encoded[1])
        return data.decode() if b64encode(data).decode() == encoded[1] else None
    except ValueError:
        return None


def check_routing(version: str, method: str, name: str, *sent: tuple[str, ...]) -> None:
    """Raises `JsonRpcError` unless the values of `ROUTING_HEADERS` say what the body does."""
    sent_version, sent_method, sent_name = map(at_most_one, ROUTING_HEADERS, sent)
    if sent_version != version:
        raise mismatch("MCP-Protocol-Version", "does not match the protocol version in params._meta")
    if sent_method != method:
        raise mismatch("Mcp-Method", "does not match the request's method")
    if method in NAME_PARAMS and (sent_name is None or decode_value(sent_name) != name):
        raise mismatch("Mcp-Name", f"does not match params.{NAME_PARAMS[method]}")
    if version not in MODERN_VERSIONS:
        data = {"supported": list(MODERN_VERSIONS), "requested": version}
        raise JsonRpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data, 400)


def at_most_one(header: str, values: Sequence[str]) -> str | None:
    """A repeated header is refused, since proxies disagree on which value counts."""
    if len(values) > 1:
        raise mismatch(header, "appears more than once")
    return values[0] if values else None


def mismatch(header: str, fault: str) -> JsonRpcError:
    return JsonRpcError(HEADER_MISMATCH, f"The header {header} {fault}.", status=400)
