"""An index of tools, and their ranking for a query: BM25 on words, blended with the cosine of embeddings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcpfleet.gateway.search.words import parameter_texts, spaced, terms

Vector = NDArray[np.float32]

_MAX_DESCRIPTION, _MAX_PARAMETERS = 4000, 2000
"""The characters of each that are indexed."""
_NAME_WEIGHT, _PARAMETER_WEIGHT = 2.0, 0.3
_K1, _B = 1.5, 0.75
_WORDS_WEIGHT = 0.1
"""Of the best BM25 score, against a cosine."""
_WORDS_WEIGHT_IN_OTHER_SCRIPTS = 1.0
"""The default model reads only English well."""


class Document:
    """What is indexed of one definition. Services that serve the same definition share it."""

    __slots__ = ("__weakref__", "counts", "term_ids", "text", "vector")

    def __init__(self, definition: dict[str, Any]) -> None:
        name, description = definition["name"], definition.get("description", "")[:_MAX_DESCRIPTION]
        title = definition.get("title") or definition.get("annotations", {}).get("title", "")
        parameters = " ".join(parameter_texts(definition.get("inputSchema")))[:_MAX_PARAMETERS]
        counts: Counter[str] = Counter()
        for text, weight in (
            (name, _NAME_WEIGHT),
            (title[:200], 1),
            (description, 1),
            (parameters, _PARAMETER_WEIGHT),
        ):
            for term in terms(text):
                counts[term] += weight  # type: ignore[assignment]
        self.term_ids = np.fromiter(map(hash, counts), np.int64)
        self.counts = np.fromiter(counts.values(), np.float32)
        self.text = f"{spaced(name)}: {description}"[:1000]
        """What is embedded."""
        self.vector: Vector | None = None

    @property
    def size(self) -> int:
        """Bytes, with its place in one index."""
        return 4000 + 28 * len(self.term_ids) + len(self.text)


class SearchIndex:
    """The tools that one caller may see. Each is a document, and the name of its service."""

    def __init__(self, documents: Sequence[Document], services: Sequence[str]) -> None:
        self.documents = documents
        self._vectors: Vector | None = None
        service_terms = {name: np.fromiter(map(hash, terms(name)), np.int64) for name in set(services)}
        term_ids = np.concatenate([it.term_ids for it in documents] + [service_terms[it] for it in services])
        sizes = [len(it.term_ids) for it in documents] + [len(service_terms[it]) for it in services]
        rows = np.repeat(np.tile(np.arange(len(documents), dtype=np.int32), 2), sizes)
        counts = np.concatenate([it.counts for it in documents])
        counts = np.concatenate([counts, np.ones(len(rows) - len(counts), np.float32)])
        lengths = np.bincount(rows, counts, len(documents))
        damping = _K1 * (1 - _B + _B * lengths / max(lengths.mean(), 1))
        order = np.argsort(term_ids)
        self._term_ids, self._rows = term_ids[order], rows[order]
        self._weights = (counts / (counts + damping[rows])).astype(np.float32)[order]

    @property
    def has_vectors(self) -> bool:
        if self._vectors is None and all(it.vector is not None for it in self.documents):
            self._vectors = np.stack([it.vector for it in self.documents if it.vector is not None])
        return self._vectors is not None

    def rank(self, query: str, meaning: Vector | None, limit: int) -> list[int]:
        """Documents' positions, best first. By words alone, each shares a word with the query."""
        scores = self._by_words(query)
        if meaning is not None and self._vectors is not None:
            is_latin = len(query.encode()) < 1.3 * len(query)
            weight = _WORDS_WEIGHT if is_latin else _WORDS_WEIGHT_IN_OTHER_SCRIPTS
            # einsum uses one thread, where a matrix product would start one for each core.
            scores = 2 + np.einsum("ij,j->i", self._vectors, meaning) + weight * scores / (scores.max() or 1)
        best = np.argsort(-scores, kind="stable")[:limit]
        return [int(row) for row in best if scores[row] > 0]

    def _by_words(self, query: str) -> NDArray[np.float64]:
        total = len(self.documents)
        scores = np.zeros(total)
        for term_id in set(map(hash, terms(query))):
            start, end = np.searchsorted(self._term_ids, [term_id, term_id + 1])
            if start < end:
                weights = np.bincount(self._rows[start:end], self._weights[start:end], total)
                having = np.count_nonzero(weights)
                scores += weights * np.log(1 + (total - having + 0.5) / (having + 0.5))
        return scores
