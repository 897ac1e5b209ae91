"""Recommenders from frames give what the command gives for files."""

import io
import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest

import holdall


@pytest.fixture(scope="module")
def trained(plays):
    sides = [pl.read_csv(plays / "items.csv"), (pd.read_csv(plays / "users.csv"), "user")]
    log = pd.read_csv(plays / "plays.csv")
    return holdall.train(
        log, "liked", user="user", item="item", time="day", join=sides, config={"model.dim": 16}
    )


def assert_printed(lists, command, *arguments):
    expected = pd.read_csv(
        io.StringIO(command.run(*arguments).stdout), dtype={"user": str, "score": np.float32}
    )
    pd.testing.assert_frame_equal(pd.DataFrame(lists), expected)


def test_the_calls_agree_with_the_commands(command, trained, plays, recommenders, ranker):
    folder, later = recommenders["sasrec"], plays / "later.csv"
    assert trained.settings["model.kind"] == "sasrec"
    assert_printed(trained.recommend(), command, "recommend", folder)
    assert_printed(
        trained.recommend(np.array([4, 2]), 3),
        command,
        "recommend",
        folder,
        "--user",
        4,
        "--user",
        2,
        "-k",
        3,
    )
    frame = pd.read_csv(later)
    for lists in (trained.recommend(frame, history=frame), trained.recommend(later, history=str(later))):
        assert_printed(lists, command, "recommend", folder, "--users", later, "--history", later)
    assert_printed(
        trained.recommend(7, ranker=holdall.load(ranker)),
        command,
        "recommend",
        folder,
        "--user",
        7,
        "--ranker",
        ranker,
    )
    assert_printed(trained.similar(), command, "similar", folder)
    assert trained.evaluate(frame, k=3) == command.json("eval", folder, later, "-k", 3)


def test_ids_come_in_any_container(trained, caplog):
    best = trained.recommend(history=["i1", "i7"], k=4)["item"]
    assert trained.recommend("new", 3, history=pd.Series(["i1", "i7"]), exclude=best[0])["item"] == best[1:]
    assert trained.recommend(history=("i1", "i7"), candidates=set(best[2:]))["item"] == best[2:]
    assert (
        trained.recommend(1, candidates=[])["item"]
        == trained.recommend([])["item"]
        == trained.similar([])["item"]
        == []
    )
    with caplog.at_level(logging.WARNING, "holdall"):
        assert len(trained.recommend(history=[])["item"]) == 10
    assert "gets the popular items" in caplog.text


def test_a_loaded_model_takes_a_new_side_file(plays, recommenders):
    items = pd.read_csv(plays / "items.csv")
    items.loc[len(items)] = ["twin", *items.iloc[181, 1:]]
    assert holdall.load(recommenders["sasrec"], join=items).similar("i181", 1)["neighbour"] == ["twin"]


def test_refusals(trained, model):
    for call, error, message in [
        (lambda: trained.recommend([1, 2], history=["i1"]), ValueError, "one user's"),
        (lambda: trained.recommend(1, exclude=pd.DataFrame({"item": ["i1"]})), TypeError, "takes ids"),
        (lambda: trained.recommend(k=0), ValueError, "at least 1"),
        (lambda: trained.recommend([None]), TypeError, "a string or a number"),
        (lambda: trained.recommend(config={"model.dim": 3}), ValueError, "no effect"),
        (lambda: trained.recommend(config={"search.shortlist": 3}), ValueError, "needs a ranker"),
        (lambda: trained.predict({"user": 1, "item": "i1"}), ValueError, "use recommend"),
        (lambda: holdall.load(model).similar(), ValueError, "makes no lists"),
    ]:
        with pytest.raises(error, match=message):
            call()
