"""Finding the cluster, and putting its refusals into the SDK's errors."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import ConfigError, KubeError, NoConfig
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk import errors

LOG_IN_AGAIN = "The API server does not accept your credentials. Log in again."
_NO_CLUSTER = (
    "With no cluster at hand, run `mcpfleet dev` in another terminal."
    " In a program, MCPStore.setup_store(embedded=True) starts its own."
    " To call tools only, MCPFLEET_URL and a token are enough."
)


class Cluster:
    """The API server. There may be none, since a gateway's URL and a token are enough to call tools."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._loaded: Kube | ConfigError | None = None

    def _load(self) -> Kube | ConfigError:
        """The kubeconfig is read on first use, so that those who bring a URL and a token do not pay."""
        if self._loaded is None:
            try:
                self._loaded = _connect(self._kubeconfig, self._context)
            except ConfigError as error:
                self._loaded = error
        return self._loaded

    @property
    def configured(self) -> bool:
        return isinstance(self._load(), Kube)

    @property
    def from_kubeconfig(self) -> bool:
        return self.configured and not self.kube.login.in_cluster

    @property
    def options(self) -> dict[str, str]:
        """The kubeconfig and context that lead another program here, whatever its folder and environment."""
        files = (self._kubeconfig or os.environ.get("KUBECONFIG", "")).split(os.pathsep)
        paths = os.pathsep.join(str(Path(file).expanduser().absolute()) for file in files if file)
        options = {"kubeconfig": paths, "context": self.kube.login.context if self.configured else None}
        return {name: value for name, value in options.items() if value}

    @property
    def kube(self) -> Kube:
        if isinstance(loaded := self._load(), ConfigError):
            raise errors.UnavailableError(loaded.message)
        return loaded

    @contextmanager
    def api(self) -> Iterator[Kube]:
        """The client, with whatever it raises in the block turned into the SDK's errors."""
        try:
            yield self.kube
        except KubeError as error:
            raise _typed(error) from None

    async def request(self, method: str, path: str, json: Any = None) -> Object:
        with self.api() as kube:
            return await kube.request(method, path, json)

    async def close(self) -> None:
        if isinstance(self._loaded, Kube):
            await self._loaded.close()


def _connect(kubeconfig: str | None, context: str | None) -> Kube:
    try:
        return Kube(kubeconfig, context)
    except NoConfig as error:
        if kubeconfig or context:
            raise
        if dev := _running_dev():
            return dev
        raise NoConfig(f"{error.message}\n{_NO_CLUSTER}") from None


def _running_dev() -> Kube | None:
    from platformdirs import user_state_path

    with suppress(NoConfig, OSError):  # One that was killed leaves its file behind.
        kube = Kube(str(user_state_path("mcpfleet") / "dev" / "kubeconfig"))
        server = urlsplit(kube.login.server)
        socket.create_connection((server.hostname, server.port or 443), timeout=2).close()
        return kube
    return None


def _typed(error: KubeError) -> errors.McpFleetError:
    match error.code:
        case 401:
            return errors.UnauthenticatedError(LOG_IN_AGAIN)
        case 403:
            return errors.ForbiddenError(error.message)
        case 404 if not error.status.get("details"):
            return errors.UnavailableError("This cluster has no McpService resource. Install mcpfleet in it.")
        case 404:
            return errors.NotFoundError(error.message)
        case 409:
            return errors.ConflictError(error.message)
        case 400 | 413 | 422:
            causes = error.status.get("details", {}).get("causes", [])
            fields = {cause["field"]: cause.get("message", "") for cause in causes if "field" in cause}
            fields.pop("<nil>", None)  # Only says that the rules were skipped.
            return errors.InvalidError(error.message, fields)
    return errors.UnavailableError(error.message)
