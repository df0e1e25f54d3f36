"""The errors of requests to the API server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class KubeError(Exception):
    """A refusal by the API server, with its Status. `code` is 0 when there was no answer."""

    def __init__(self, code: int, message: str, status: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status or {}

    @property
    def reason(self) -> str:
        """NotFound, AlreadyExists, Conflict, Forbidden, Invalid, ..."""
        return str(self.status.get("reason", ""))

    @property
    def transient(self) -> bool:
        """The same request may work later."""
        return self.code in (0, 401, 408, 429) or self.code >= 500


@contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if error.code not in codes:
            raise


class ConfigError(KubeError):
    """There is no usable kubeconfig or in-cluster account."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)


class NoConfig(ConfigError):
    """Nothing names a cluster at all."""
