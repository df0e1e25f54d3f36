"""Runs an ASGI application on one small request of the gateway's HTTP server."""

from urllib.parse import urlencode

from starlette.types import ASGIApp, Message

from mcpfleet.net.http_request import Request, Response


async def call_asgi(app: ASGIApp, request: Request, body: bytes) -> Response:
    """The response is collected whole, and keeps one value of each header."""
    scope = {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": urlencode(request.query, errors="replace").encode(),
        "headers": [
            (name.lower().encode(), value.encode(errors="replace")) for name, value in request.headers.items()
        ],
    }
    sent: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        sent.append(message)

    await app(scope, receive, send)
    start, *parts = sent
    headers = {name.decode(): value.decode("latin-1") for name, value in start["headers"]}
    headers.pop("content-length", None)
    return Response(b"".join(part.get("body", b"") for part in parts), start["status"], headers)
