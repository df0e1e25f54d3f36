"""A file that holds a token for the gateway."""

from pathlib import Path

from mcpfleet.sdk.errors import InvalidError

PROJECTED_TOKEN = Path("/var/run/secrets/mcpfleet/token")


def read_token(file: Path) -> str:
    try:
        data = file.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InvalidError(f"Cannot read the token file {file}: {error}") from None
