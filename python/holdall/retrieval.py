"""The items with the largest dot products, over plain arrays. See docs/search.md."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from holdall import _core
from holdall._arrays import as_floats, as_indices
from holdall._config.typecheck import conform

__all__ = ["SearchIndex", "TopK"]


class TopK(NamedTuple):
    """Both are `[queries, k]`, with the best first. A list with too few items ends in -1 and -infinity."""

    items: NDArray[np.int64]
    scores: NDArray[np.float32]


class SearchIndex:
    """Finds each query's best items. It keeps a copy of them, and threads may search it at once.

    Args:
        items: `[items, dim]`.
        method: "auto" is approximate from 200,000 items on.
        recall: The share of the true top ten that an approximate search must find. If it cannot, it is exact.
        sample_queries: Typical ones, on which that is measured. Without any, some items stand in for them.

    Example:
        >>> index = holdall.retrieval.SearchIndex([[1, 0], [0, 1], [1, 1]])
        >>> index.search([[2, 1]], k=2, exclude=[[2]]).items
        array([[0, 1]])
    """

    def __init__(
        self,
        items: Any,
        *,
        method: Literal["auto", "exact", "approximate"] = "auto",
        recall: float = 0.95,
        sample_queries: Any = None,
    ) -> None:
        vectors = _vectors(items, "items")
        dim = vectors.shape[1]
        samples = vectors[:0] if sample_queries is None else _vectors(sample_queries, "sample_queries", dim)
        self._core = _core.SearchIndex(
            vectors, dim, conform(method, str, "method"), conform(recall, float, "recall"), samples
        )

    def search(
        self, queries: Any, k: int = 10, *, exclude: Sequence[Any] | None = None, candidates: Any = None
    ) -> TopK:
        """The k best items for each of the `[queries, dim]`.

        Args:
            queries: Their vectors.
            k: The length of each list.
            exclude: For each query, the numbers of the items that it must not get.
            candidates: If given, all queries choose among these items alone, and the search is exact.
        """
        vectors = _vectors(queries, "queries", self.dim)
        if exclude is not None and len(exclude) != len(vectors):
            raise ValueError(f"exclude has {len(exclude)} lists for {len(vectors)} queries")
        lists = [] if exclude is None else [as_indices(its, "each of exclude") for its in exclude]
        excluded = np.concatenate([np.empty(0, np.int64), *lists])
        offsets = np.cumsum([0, *map(len, lists)] if lists else [], dtype=np.int64)
        among = None if candidates is None else as_indices(candidates, "candidates").astype(np.int64)
        items, scores = self._core.search(vectors, conform(k, int, "k"), excluded, offsets, among)
        return TopK(np.asarray(items).reshape(len(vectors), k), np.asarray(scores).reshape(len(vectors), k))

    @property
    def dim(self) -> int:
        """The width of an item."""
        return self._core.dim()

    @property
    def recall(self) -> float | None:
        """As it was measured, or None if the search is exact."""
        return self._core.recall()

    def __len__(self) -> int:
        return self._core.size()


def _vectors(array: Any, name: str, dim: int | None = None) -> NDArray[np.float32]:
    values = as_floats(array, name)
    if values.ndim != 2 or dim not in (None, values.shape[1]):
        raise ValueError(f"{name} must have the shape [count, {dim or 'dim'}], not {values.shape}")
    return values
