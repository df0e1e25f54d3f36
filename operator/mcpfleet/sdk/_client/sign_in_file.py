"""A person's sign-in to one gateway, in a file that only they can read."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from platformdirs import user_state_path

from mcpfleet.sdk import errors


class SavedToken(msgspec.Struct):
    access: str
    renew_at: float
    refresh: str | None = None
    expires_at: float | None = None


class _Saved(msgspec.Struct):
    token: SavedToken


class SignInFile:
    """It holds a `StoredLogin`. Reading its token imports no OAuth library, which would slow each command."""

    def __init__(self, url: str, folder: Path | None = None) -> None:
        folder = folder or user_state_path("mcpfleet") / "sign-ins"
        self.path = folder / f"{sha256(url.encode()).hexdigest()[:32]}.json"

    def token(self) -> SavedToken | None:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self.path.read_bytes(), type=_Saved).token
        return None

    def lock_path(self) -> Path:
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unwritable(error) from None
        return self.path.with_suffix(".lock")

    def write(self, text: str) -> None:
        """Call it with the lock held. Readers take no lock, so the file is replaced whole."""
        draft = self.path.with_suffix(".new")
        try:
            with open(
                draft, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(text)
            draft.replace(self.path)
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> errors.UnavailableError:
        return errors.UnavailableError(f"Cannot keep a sign-in in {self.path.parent}: {error.strerror}.")
