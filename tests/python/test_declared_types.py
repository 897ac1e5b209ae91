"""What a frame's or a dict's types say about its values holds."""

import datetime
import decimal
import logging
import random
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import holdall


def tells_apart(values, kind="category"):
    """A model of one column, which must give each of its values its own prediction."""
    count = len(values)
    rows = pa.table({"label": list(range(count)) * 40, "x": pa.concat_arrays([values] * 40)})
    model = holdall.train(rows, epochs=3)
    assert model.columns["x"] == kind
    expected = model.predict(rows[:count])
    assert len(set(expected)) == count
    return model, expected


def as_csv(folder, cells):
    pd.DataFrame({"x": cells, "other": 1}).to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def test_a_dictionary_is_a_category_whatever_it_holds():
    for values in ([0.5, 1.5, 2.5], ["a|b", "a", "b"], ["2024-01-01", "2024-01-02", "2024-01-03"]):
        tells_apart(pa.array(values).dictionary_encode())


def test_uuids_are_those_of_their_text(tmp_path):
    ids = [uuid.UUID(int=7919**9 + n) for n in range(4)]
    model, expected = tells_apart(pa.array([its.bytes for its in ids], pa.uuid()))
    for data in (as_csv(tmp_path, [str(its).upper() for its in ids]), {"x": ids}, pl.DataFrame({"x": ids})):
        np.testing.assert_array_equal(model.predict(data), expected)


def test_integers_of_128_bits_keep_every_digit(tmp_path):
    ids = [2**100 + n for n in range(4)]
    model, expected = tells_apart(pa.array(map(decimal.Decimal, ids), pa.decimal128(38, 0)))
    for data in (pl.DataFrame({"x": pl.Series(ids, dtype=pl.Int128)}), as_csv(tmp_path, ids), {"x": ids}):
        np.testing.assert_array_equal(model.predict(data), expected)


def test_the_intervals_of_pandas_are_categories(tmp_path):
    frame = pd.DataFrame({"label": [0, 1, 2] * 40, "x": pd.cut([1, 15, 25] * 40, [0, 10, 20, 30])})
    model = holdall.train(frame, epochs=3)
    expected = model.predict(frame[:3])
    assert (model.columns["x"], len(set(expected))) == ("category", 3)
    frame[:3].to_feather(tmp_path / "rows.arrow")
    for data in (as_csv(tmp_path, frame.x[:3]), frame[:3].to_dict("records"), tmp_path / "rows.arrow"):
        np.testing.assert_array_equal(model.predict(data), expected)


def test_durations_are_their_seconds_in_any_unit(tmp_path):
    spans = [datetime.timedelta(seconds=seconds) for seconds in (5, 3600, 200_000)]
    model, expected = tells_apart(pa.array(spans, pa.duration("ms")), "number")
    for data in (
        pd.DataFrame({"x": spans}),
        as_csv(tmp_path, spans),
        {"x": spans},
        {"x": [5, 3600, 200_000]},
    ):
        np.testing.assert_array_equal(model.predict(data), expected)


def test_a_lists_items_stay_whole():
    lists = [["a|b"], ["a", "b"], ["a, b"]]
    model, expected = tells_apart(pa.array(lists), "list")
    np.testing.assert_array_equal(model.predict([{"x": items} for items in lists]), expected)


@pytest.mark.parametrize("kind", ["linear", "fm", "deepfm", "dlrm", "dcnv2"])
def test_every_model_learns_from_a_vector_what_logistic_regression_does(kind):
    rng = np.random.default_rng(0)
    vectors = (1000 + rng.normal(size=(8000, 16)) * 50).astype(np.float32)
    labels = (vectors - 1000) @ rng.normal(size=16) / 100 + rng.logistic(size=8000) > 0
    rows = pa.table({"label": labels, "x": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 16)})
    model = holdall.train(rows[:6000], model=kind)
    scaled = (vectors - 1000) / 50
    oracle = LogisticRegression().fit(scaled[:6000], labels[:6000]).decision_function(scaled[6000:])
    assert model.columns["x"] == "vector"
    assert model.evaluate(rows[6000:])["auc"] > roc_auc_score(labels[6000:], oracle) - 0.02
    assert (
        model.predict({"x": vectors[0]}) == model.predict({"x": vectors[:2]})[:1] == model.predict(rows[:1])
    )


def test_a_partitioned_folder_is_its_table_and_takes_one_process(tmp_path, monkeypatch):
    rng = random.Random(0)
    shops = sorted(rng.choice(["a b", "c/d", "é", *"fghijklmn"]) for _ in range(600))
    rows = pa.table(
        {"label": [shop < "g" for shop in shops], "user": rng.choices("uvw", k=600), "shop": shops}
    )
    model = holdall.train(rows, epochs=2)
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\necho >>"$0.starts"\nexec {subprocess.list2cmdline([sys.executable])} "$@"\n'
    )
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    for kind in ("parquet", "csv"):
        pa.dataset.write_dataset(
            rows, tmp_path / kind, format=kind, partitioning=["shop"], partitioning_flavor="hive"
        )
        assert sorted(model.predict(tmp_path / kind)) == sorted(model.predict(rows))
    assert (tmp_path / "python.starts").read_text() == "\n"
    assert holdall.train(tmp_path / "csv", epochs=1).columns == model.columns


@pytest.fixture(scope="module")
def shop():
    rows = [
        {"label": n % 2, "user_id": 2**60 + n % 40, "tags": ["ab"[n % 2]], "price": n / 4} for n in range(800)
    ]
    return rows, holdall.train(rows, epochs=2)


def test_a_dict_is_a_row_or_columns(shop):
    rows, model = shop
    expected = model.predict(pa.Table.from_pylist(rows[:3]))
    assert model.predict(rows[1]).tolist() == [expected[1]]
    np.testing.assert_array_equal(
        model.predict({name: [row[name] for row in rows[:3]] for name in rows[0]}), expected
    )
    series = {name: pd.Series([row[name] for row in rows[:3]]) for name in rows[0]}
    np.testing.assert_array_equal(model.predict(series | {"tags": series["tags"].str.join("|")}), expected)
    candidates = [rows[0] | {"price": price} for price in (1, 90, 150)]
    np.testing.assert_array_equal(
        model.predict(rows[0] | {"price": np.array([1, 90, 150])}), model.predict(candidates)
    )


def test_a_bad_dict_is_named_with_its_field(shop):
    rows, model = shop
    for row, words in [
        ({"user_id": 1, "tags": []}, r'data\[1\]\["price"\] is missing'),
        (rows[0] | {"price": "cheap"}, r'data\[1\]\["price"\]: "cheap" is not a number'),
        (rows[0] | {"price": object()}, r'data\[1\]\["price"\]: no column can hold a value of type object'),
    ]:
        with pytest.raises(ValueError, match=words):
            model.predict([rows[0], row])
    with pytest.raises(ValueError, match="has 2 values, and another column has 3"):
        model.predict(rows[0] | {"price": [1, 2], "user_id": [1, 2, 3]})


def test_long_ids_that_have_passed_through_floats_draw_a_warning(shop, caplog):
    rows, model = shop
    with caplog.at_level(logging.WARNING, "holdall"):
        model.predict(pd.DataFrame(rows))
        assert not caplog.text
        model.predict(pd.DataFrame(rows).astype({"user_id": float}))
    assert 'column "user_id"' in caplog.text
    assert "held as a float" in caplog.text
