"""Data frames and Parquet give what the same rows give as CSV."""

import datetime
import decimal
import os
import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import holdall


@pytest.fixture(scope="module")
def frame():
    rng = random.Random(0)
    rows = [
        {
            "label": rng.random() < 0.4,
            "user": rng.choice(["NA", None, 'a,"b"\nc', "a long name, past twelve bytes", "é"]),
            "item_id": 2**63 + rng.randrange(5),
            "price": rng.choice([None, rng.random()]),
            "when": datetime.datetime(2024, 1, 1) + datetime.timedelta(minutes=rng.randrange(10**5)),
            "tags": rng.sample("abc", rng.randrange(3)),
            "new": rng.random() < 0.5,
        }
        for _ in range(900)
    ]
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def trained(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "rows.csv"
    frame.assign(tags=frame.tags.str.join("|")).to_csv(path, index=False)
    model = holdall.train(path, epochs=2)
    return model, model.predict(path)


def in_chunks(frame):
    table = pa.Table.from_pandas(pd.concat([frame[:3], frame]), preserve_index=False)
    return pa.Table.from_batches(table.slice(3).to_batches(100))


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda frame: frame, id="pandas"),
        pytest.param(lambda frame: frame.astype({"user": "category", "new": "int8"}), id="categorical"),
        pytest.param(pl.from_pandas, id="polars"),
        pytest.param(in_chunks, id="arrow"),
        pytest.param(lambda frame: [frame[:400], pl.from_pandas(frame[400:])], id="several"),
    ],
)
def test_a_frame_trains_and_predicts_as_its_csv_does(frame, trained, convert):
    model, expected = trained
    np.testing.assert_array_equal(model.predict(convert(frame)), expected)
    own = holdall.train(convert(frame), epochs=2, test=convert(frame))
    assert (own.columns, own.report["test"]["rows"]) == (model.columns, 900)
    np.testing.assert_array_equal(own.predict(frame), expected)


def test_every_type_of_number_and_time_keeps_its_value():
    values, day = [-2, 0, 3, None], datetime.date(1969, 12, 30)
    days = [None if value is None else day + datetime.timedelta(value) for value in values]
    rows = pa.table({"label": [0, 1, 2, 3] * 30, "price": values * 30, "day": days * 30})
    model = holdall.train(rows, epochs=3)
    expected = model.predict(rows)
    assert len(set(expected)) == 4
    decimals = pa.array([None if value is None else decimal.Decimal(value) for value in values] * 30)
    prices = [
        rows["price"].cast(kind) for kind in ("int8", "int16", "int32", "float16", "float32", "duration[s]")
    ]
    for price in [*prices, decimals.cast(pa.decimal128(9, 3)), rows["price"].dictionary_encode()]:
        np.testing.assert_array_equal(model.predict(rows.set_column(1, "price", price)), expected)
    for kind in (pa.date64(), pa.timestamp("ns"), pa.timestamp("ms", "UTC"), pa.large_string()):
        np.testing.assert_array_equal(
            model.predict(rows.set_column(2, "day", rows["day"].cast(kind))), expected
        )


def test_decimals_are_the_ids_that_their_text_would_be():
    ids = ["17", "0", "-3", "0.05", "-12.25"]
    rows = pa.table({"label": [0, 1, 2, 3, 4] * 30, "item_id": ids * 30})
    model = holdall.train(rows, epochs=3)
    decimals = rows.set_column(1, "item_id", rows["item_id"].cast(pa.decimal128(12, 2)))
    assert len(set(model.predict(rows))) == 5
    np.testing.assert_array_equal(model.predict(decimals), model.predict(rows))


def test_faults_name_the_row_and_each_row_gets_a_prediction():
    model = holdall.train(pl.DataFrame({"label": [0, 1] * 20, "price": [0.5, 1.5] * 20}), epochs=1)
    assert len(model.predict(pl.DataFrame({"price": [None, 1.0, None]}))) == 3
    bad = pl.DataFrame({"note": ["a\nb", "", ""], "price": ["1", "2", "cheap"]})
    with pytest.raises(ValueError, match='the DataFrame given as data, row 2: column "price"'):
        model.predict(bad)
    assert np.isnan(model.predict(bad, config={"read.skip_bad_lines": True})).tolist() == [False, False, True]
    with pytest.raises(ValueError, match="is one column"):
        model.predict(pl.Series([1.0]))

    def batches():
        yield pa.record_batch({"price": [1.0]})
        raise RuntimeError("the source broke")

    with pytest.raises(ValueError, match="the source broke"):
        model.predict(pa.RecordBatchReader.from_batches(pa.schema({"price": pa.float64()}), batches()))


def test_parquet_and_arrow_files(command, frame, trained, tmp_path):
    model, expected = trained
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=200)
    pyarrow.feather.write_feather(frame, tmp_path / "rows.arrow")
    np.testing.assert_array_equal(model.predict(tmp_path / "rows.arrow"), expected)
    model.save(tmp_path / "run")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = command.json("predict", tmp_path / "run", tmp_path / "rows.parquet", env=path)["predictions"]
    np.testing.assert_array_equal(np.float32(printed), expected)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "rows.parquet").read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"cut\.parquet cannot be read: .*Parquet"):
        model.predict(tmp_path / "cut.parquet")
