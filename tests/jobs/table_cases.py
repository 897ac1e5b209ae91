"""The sharded operator and the trainer from Python, without PyTorch, on three ranks."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import holdall
from holdall import Placement, Table, optim

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def a_row_wise_mean_divides_by_the_whole_bag(world):
    tables = holdall.ShardedEmbeddingTables([Table(9, 2)], optim.SGD(1), sharding="row", pooling="mean")
    whole = np.arange(18, dtype=np.float32).reshape(9, 2)
    tables.write_rows(0, 0, whole)
    bag = [0, 3, 6, 1]
    lookup = holdall.Lookup()
    tables.prefetch(bag, [0, 4], lookup=lookup)
    np.testing.assert_array_equal(tables.forward(bag, [0, 4], lookup=lookup), [whole[bag].mean(0)])
    tables.backward(np.ones((1, 2)), lookup=lookup)
    whole[bag] -= world.size() / 4
    np.testing.assert_array_equal(tables.read_rows(0), whole)
    np.testing.assert_array_equal(tables.weights(0), whole[tables.shard(0).rows])


@case
def a_bad_batch_on_one_rank_fails_on_all_and_changes_nothing(world):
    tables = holdall.ShardedEmbeddingTables([Table(9, 2)], optim.SGD(1), sharding="row")
    before, odd_one, lookup = tables.read_rows(0), world.rank() == 1, holdall.Lookup()
    for bad, text in [
        (([99], [0, 1]), "99"),
        (([0.5], [0, 1]), "indices"),
        ((np.array([2**63], np.uint64), [0, 1]), "indices"),
        (([1], [0, 1], [1, 2]), "weights"),
    ]:
        with pytest.raises((IndexError, TypeError, ValueError), match=text):
            tables.forward(*(bad if odd_one else ([1], [0, 1])))
    tables.prefetch([1], [0, 1], lookup=lookup)
    with pytest.raises(ValueError, match="prefetched with another batch"):
        tables.forward([2 if odd_one else 1], [0, 1], lookup=lookup)
    with pytest.raises(ValueError, match=r"disagree.*write_rows"):
        tables.write_rows(0, 0, np.full((9, 2), world.rank()))
    np.testing.assert_array_equal(tables.forward([4], [0, 1]), before[[4]])
    tables.backward(np.ones((1, 2)))
    before[4] -= world.size()
    np.testing.assert_array_equal(tables.read_rows(0), before)


@case
def wishes_that_cannot_be_met_are_refused_on_all_ranks(world):
    for message, options in [
        ("needs whole rows", {"sharding": "column", "optimizer": optim.RowwiseAdagrad()}),
        ("at least 4 ranks", {"memory_limit": 8000}),
        ("2 items for 1 tables", {"sharding": ["row", "row"]}),
        ("for the planner", {"sharding": Placement("table", [0]), "memory_limit": 10**6}),
        ("disagree", {"seed": world.rank()}),
    ]:
        with pytest.raises(ValueError, match=message):
            holdall.ShardedEmbeddingTables([Table(1000, 8)], **options)


@case
def train_and_load_spread_a_model_over_the_ranks(world):
    ratings, folder = os.environ["RATINGS"], Path(os.environ["FOLDER"])
    alone = holdall.train(ratings, "rating>=4", epochs=1, config={"distributed.backend": "local"})
    shared = holdall.train(ratings, "rating>=4", epochs=1, out=folder, config={"sharding.kind": "row"})
    assert len(list(folder.glob("weights-*"))) == world.size()
    with pytest.raises((FileNotFoundError, ValueError), match=r"typo\.csv"):
        shared.evaluate("typo.csv" if world.rank() == 1 else ratings)
    with pytest.raises(ValueError, match=r"disagree.*save"):
        shared.save(f"{folder}{world.rank()}")
    for config, message in [
        ({"read.decimal": "bad"}, "read.decimal"),
        ({3: 4}, "3"),
        ({"read.quotes": False}, "disagree.*read"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            shared.predict(ratings, config=config if world.rank() == 1 else None)
    expected = shared.predict(ratings)
    np.testing.assert_allclose(expected, alone.predict(ratings), atol=1e-3)
    for loaded in (holdall.load(folder), holdall.load(folder, group=world)):
        np.testing.assert_allclose(loaded.predict(ratings), expected, atol=1e-6)
        assert loaded.evaluate(ratings) == pytest.approx(shared.evaluate(ratings), abs=1e-6)


@case
def side_files_and_shared_cells_must_be_the_same_on_all_ranks(world):
    rows = {"label": [0, 1, 1, 0] * 50, "user": ["a", "b", "c", "d"] * 50, "item": ["x", "y"] * 100}
    same, own = (
        [pd.DataFrame({"user": list("abcd"), "age": [1, 2, 3, last]})] for last in (4, 4 + world.rank())
    )
    folder = Path(os.environ["FOLDER"] + "-joined")
    model = holdall.train(pd.DataFrame(rows), "label", epochs=1, join=same, out=folder)
    with pytest.raises(ValueError, match=r"disagree.*shared cells"):
        model.predict(pd.DataFrame({"item": ["x", "y"]}), shared={"user": "abc"[world.rank()]})
    with pytest.raises(ValueError, match="read different data"):
        holdall.load(folder, group=world, join=own)
    # That fails the job, so it comes last.
    with pytest.raises((ValueError, holdall.distributed.PeerError), match="read different data"):
        holdall.train(pd.DataFrame(rows), "label", epochs=1, join=own)
