"""Authentication for other MCP clients. It imports only the standard library, so it loads at once."""

import os
from pathlib import Path
from typing import Any

from mcpfleet.sdk.errors import InvalidError

PROJECTED_TOKEN = Path("/var/run/secrets/mcpfleet/token")


class TokenFileAuth:
    """An `auth` for httpx, httpx2 or requests, which sends the token that a file holds at that moment.

    The kubelet replaces a projected token before it expires, so a header that is set once stops working.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("MCPFLEET_TOKEN_FILE") or PROJECTED_TOKEN)

    def __call__(self, request: Any) -> Any:
        request.headers["Authorization"] = f"Bearer {read_token(self.path)}"
        return request


def read_token(file: Path) -> str:
    try:
        data = file.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InvalidError(f"Cannot read the token file {file}: {error}") from None
