"""Gateway tokens on disk, so that short commands share one McpToken."""

import hashlib
import json
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from mcpfleet.api.tokens import LONGEST_SECONDS


class TokenCache:
    """One identity's token for one namespace of one cluster. Without a writable home it holds nothing."""

    def __init__(self, *identity: object) -> None:
        from platformdirs import user_state_path

        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        self._path = user_state_path("mcpfleet") / "gateway-tokens" / name

    def read(self) -> tuple[str, float]:
        """The token, and when to renew it."""
        with suppress(OSError, ValueError):
            token, renew_at = self._path.read_text().split()
            return token, float(renew_at)
        return "", 0

    def write(self, token: str, renew_at: float) -> None:
        folder = self._path.parent
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=folder)  # Only its owner can read it.
            with os.fdopen(descriptor, "w") as file:
                file.write(f"{token} {renew_at}")
            Path(draft).replace(self._path)
            for other in folder.iterdir():
                if other.stat().st_mtime < time.time() - LONGEST_SECONDS:
                    other.unlink()
