"""A `Model` in Python: several labels, shared cells, pickles, its use in place of a folder, and the bar."""

import json
import pickle
import sys
import types

import numpy as np
import pandas as pd
import pytest

import holdall

LABELS = ["click", "like", "seconds"]


@pytest.fixture(scope="module")
def rows(views):
    return pd.read_csv(views / "test.csv")


@pytest.fixture(scope="module")
def trained(views):
    more = {"weight": "weight", "join": views / "items.csv", "group": "user", "test": views / "test.csv"}
    return holdall.train(views / "train.csv", LABELS, **more)


def test_several_labels_as_from_the_command(command, views, views_model, trained, rows):
    expected = command.json("predict", views_model, views / "test.csv")["predictions"]
    assert trained.labels == LABELS
    np.testing.assert_array_equal(trained.predict(rows), pd.DataFrame(expected).to_numpy(np.float32))
    assert trained.report["test"] == json.loads((views_model / "metrics.json").read_text())["test"]
    asked = command.json("eval", views_model, views / "test.csv", "--group", "item", "--importance")
    assert trained.evaluate(views / "test.csv", group="item", importance=True) == asked
    assert trained.vectors("user").linear_weights.shape == (60, 3)


def test_shared_cells_in_every_kind_of_input(trained, rows, tmp_path):
    own = rows[["item", "noise"]].head(50)
    shared = {"user": "u7", "price": 0.25}
    expected = trained.predict(own.assign(**shared))
    (tmp_path / "day").mkdir()
    own.to_csv(tmp_path / "day/own.csv", index=False)
    for data in (
        own,
        own.to_dict("records"),
        own.to_dict("list"),
        tmp_path / "day/own.csv",
        tmp_path / "day",
    ):
        np.testing.assert_array_equal(trained.predict(data, shared=shared), expected)
    with pytest.raises(ValueError, match='"user", which is also among the shared cells'):
        trained.predict(rows, shared=shared)
    with pytest.raises(ValueError, match=r'shared\["user"\] is a'):
        trained.predict(own, shared=shared | {"user": object()})


def test_what_may_be_misread_is_not(trained, rows, views, tmp_path):
    with pytest.raises(ValueError, match=r"shared\['user'\] must be a single value"):
        trained.predict(rows.drop(columns="user"), shared={"user": ["u1", "u2"]})
    (tmp_path / "labels.toml").write_text('data.more_labels = ["like"]')
    with pytest.raises(ValueError, match="leaves out 'like'"):
        holdall.train(views / "train.csv", "click", config=tmp_path / "labels.toml")
    (tmp_path / "rows.libfm").write_text("".join(f"{n % 2} {n % 3}:1 {10 + n % 4}:1\n" for n in range(300)))
    sparse = holdall.train(tmp_path / "rows.libfm", epochs=1)
    expected = sparse.predict([{"f1": 1, "f2": 10}, {"f1": 1, "f2": 11}])
    np.testing.assert_array_equal(sparse.predict({"f1": 1, "f2": [10, 11]}), expected)


def test_a_pickle_holds_the_whole_model(trained, rows, recommenders, tmp_path):
    again = pickle.loads(pickle.dumps(trained))
    np.testing.assert_array_equal(again.predict(rows), trained.predict(rows))
    for name, its in {"first": trained, "again": again}.items():
        its.save(tmp_path / name)
    assert (tmp_path / "again/model.json").read_text() == (tmp_path / "first/model.json").read_text()
    trained.export(tmp_path / "small", "int8")
    small = holdall.load(tmp_path / "small")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(small)).predict(rows), small.predict(rows))
    lists = holdall.load(recommenders["sasrec"])
    assert list(pickle.loads(pickle.dumps(lists)).recommend("7")["item"]) == list(
        lists.recommend("7")["item"]
    )


def test_a_model_stands_for_its_folder(trained, rows, views_model, tmp_path, monkeypatch):
    later = [holdall.train(rows, init_from=start, epochs=1) for start in (trained, views_model)]
    np.testing.assert_array_equal(later[0].predict(rows), later[1].predict(rows))
    one_genre = pd.DataFrame({"item": [f"i{n}" for n in range(40)], "genre": "g0"})
    assert (
        holdall.load(trained, join=one_genre).predict(rows)[:, 1].mean()
        > 1.5 * trained.predict(rows)[:, 1].mean()
    )
    monkeypatch.chdir(tmp_path)
    assert "Importance: <bdi>like" in holdall.report(trained).read_text()
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(ValueError, match=r"mine\.html"):
        holdall.report(trained, "mine.html")


@pytest.mark.parametrize(
    ("is_notebook", "progress", "is_shown"),
    [(False, None, False), (False, True, True), (True, None, True), (True, False, False)],
)
def test_the_progress_bar(views, capsys, monkeypatch, is_notebook, progress, is_shown):
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    holdall.train(views / "train.csv", epochs=2, progress=progress)
    shown = capsys.readouterr().err
    assert ("epoch 2: " in shown, "valid auc 0." in shown) == (is_shown, is_shown)
