"""Runs the embedding model outside the event loop. It loads on first use."""

import asyncio
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import count

from mcpfleet.gateway.search.index import Document, Vector
from mcpfleet.gateway.search.model import EmbeddingModel
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.tasks import TaskSet

log = logging.getLogger(__name__)

_BATCH = 8
_LONGEST_WAIT = 600


class Embedder:
    """One thread at a time embeds queries, and one documents. Each takes namespaces in turn."""

    def __init__(self, model: str, tasks: TaskSet) -> None:
        """An empty `model` ranks by words alone."""
        self._model: EmbeddingModel | None = None
        self._queries, self._documents = asyncio.Lock(), asyncio.Lock()
        if model and find_spec("onnxruntime"):
            tasks.spawn(self._load(model))

    @property
    def loaded(self) -> bool:
        return self._model is not None

    async def query(self, text: str) -> Vector:
        assert self._model
        async with self._queries:
            return await asyncio.to_thread(self._model.embed, text)

    async def documents(self, documents: Sequence[Document]) -> None:
        """Gives a vector to each that has none."""
        missing = [each for each in documents if each.vector is None]
        for start in range(0, len(missing), _BATCH):
            async with self._documents:
                await asyncio.to_thread(self._fill, missing[start : start + _BATCH])

    def _fill(self, documents: Sequence[Document]) -> None:
        for document in documents:
            if self._model and document.vector is None:
                document.vector = self._model.embed(document.text)

    async def _load(self, model: str) -> None:
        for failures in count(1):
            try:
                self._model = await asyncio.to_thread(EmbeddingModel, model)
                return
            except Exception as error:  # The hub and the runtime each have errors of their own.
                log.warning("Searching by words alone, since the model %s does not load: %s", model, error)
                await asyncio.sleep(backoff(failures + 5, _LONGEST_WAIT))
