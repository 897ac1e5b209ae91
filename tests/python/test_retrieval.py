"""The search index from Python, against NumPy. The C++ tests have the awkward sizes."""

import logging

import numpy as np
import pytest

from holdall.retrieval import SearchIndex

RANDOM = np.random.default_rng(0)
ITEMS, QUERIES = RANDOM.normal(size=(2000, 12)), RANDOM.normal(size=(50, 12))


def test_it_gives_the_largest_products_that_the_filters_leave():
    exclude, candidates = [RANDOM.choice(2000, size) for size in range(0, 500, 10)], np.arange(0, 2000, 3)
    scores = np.full((50, 2000), -np.inf)
    scores[:, candidates] = QUERIES @ ITEMS[candidates].T
    for row, items in zip(scores, exclude, strict=True):
        row[items] = -np.inf
    top = SearchIndex(ITEMS).search(QUERIES, 7, exclude=exclude, candidates=candidates)
    np.testing.assert_array_equal(top.items, np.argsort(-scores)[:, :7])
    np.testing.assert_allclose(top.scores, -np.sort(-scores)[:, :7], rtol=1e-5)


def test_an_approximate_index_tells_its_recall(caplog):
    with caplog.at_level(logging.INFO, "holdall"):
        index = SearchIndex(ITEMS, method="approximate", sample_queries=QUERIES)
    truth = np.argsort(-QUERIES @ ITEMS.T)[:, :10]
    found = index.search(QUERIES).items
    recall = np.mean([np.isin(ours, theirs).mean() for ours, theirs in zip(found, truth, strict=True)])
    assert index.recall == pytest.approx(recall)
    assert recall >= 0.95
    assert f"finds {100 * recall:.1f}%" in caplog.text


def test_wrong_shapes_are_refused():
    index = SearchIndex(ITEMS)
    with pytest.raises(ValueError, match=r"queries must have the shape \[count, 12\]"):
        index.search(QUERIES.reshape(100, 6))
    with pytest.raises(ValueError, match="1 lists for 50 queries"):
        index.search(QUERIES, exclude=[[1]])
    with pytest.raises(IndexError, match="candidates holds 2000"):
        index.search(QUERIES, candidates=[2000])
