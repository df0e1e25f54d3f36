"""Starts the searcher on first use, since numpy alone takes 20 MB."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpfleet.gateway.search.searcher import Searcher


class LazySearcher:
    def __init__(self, model: str) -> None:
        self._model = model
        self._searcher: Searcher | None = None

    def get(self) -> "Searcher":
        if not self._searcher:
            from mcpfleet.gateway.search.searcher import Searcher

            self._searcher = Searcher(self._model)
        return self._searcher

    async def close(self) -> None:
        if self._searcher:
            await self._searcher.close()
