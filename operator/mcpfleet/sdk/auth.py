"""Authentication for other MCP clients. It imports only httpx2, which they have already loaded."""

import os
from collections.abc import Generator
from pathlib import Path

import httpx2

from mcpfleet.sdk._token_file import PROJECTED_TOKEN, read_token


class TokenFileAuth(httpx2.Auth):
    """Reads the token for each request, because the kubelet replaces a projected token before it expires."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("MCPFLEET_TOKEN_FILE") or PROJECTED_TOKEN)

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        request.headers["Authorization"] = f"Bearer {read_token(self.path)}"
        yield request
