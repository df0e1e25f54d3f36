"""The SDK's entry point."""

import asyncio
import os
import weakref
from contextlib import ExitStack
from typing import Any, Self

from mcpfleet.sdk import _sync
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._embedded import embedded_cluster
from mcpfleet.sdk._views.agent import AgentView, Shared
from mcpfleet.sdk._views.store import StoreView
from mcpfleet.sdk.context import Context


class MCPStore:
    """The services of one cluster. Share it freely among threads, tasks and event loops."""

    def __init__(self, shared: Shared, cleanup: ExitStack) -> None:
        self._shared = shared
        self._store_view = StoreView(shared)
        # Tied to what the contexts hold, since a program may keep a context and drop the store.
        self._close = weakref.finalize(shared, _close, shared.clients, cleanup, os.getpid())

    @classmethod
    def setup_store(
        cls,
        *,
        embedded: bool = False,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        url: str | None = None,
        token: str | None = None,
        token_file: str | None = None,
        ca_file: str | None = None,
        store_namespace: str | None = None,
    ) -> Self:
        """Each option falls back to its `MCPFLEET_*` variable. `embedded` starts a private `mcpfleet dev`."""
        with ExitStack() as cleanup:
            if embedded:
                path = str(cleanup.enter_context(embedded_cluster()))
                shared = Shared(lambda: FleetClient(path, store_namespace=store_namespace, environ={}))
            else:
                file = None if kubeconfig is None else os.fspath(kubeconfig)
                shared = Shared(
                    lambda: FleetClient(file, context, url, token, token_file, ca_file, store_namespace)
                )
            return cls(shared, cleanup.pop_all())

    @classmethod
    async def setup_store_async(cls, **options: Any) -> Self:
        return await asyncio.to_thread(cls.setup_store, **options)

    def for_store(self) -> Context:
        """Sees every namespace that the user may read, and adds to the store's own."""
        return Context(self._store_view)

    def for_agent(self, agent_id: str) -> Context:
        """Sees and adds to that agent's namespace alone."""
        return Context(AgentView(self._shared, agent_id))

    def close(self) -> None:
        """Closes the connections and stops an embedded cluster. The program's end does so too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(clients: dict[int, FleetClient], cleanup: ExitStack, creator: int) -> None:
    if client := clients.get(os.getpid()):
        closed = _sync.submit(client.close())
        if not _sync.on_own_thread():  # The garbage collector may call this anywhere.
            closed.result(10)
    if os.getpid() == creator:
        cleanup.close()
