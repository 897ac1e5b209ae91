"""Random tables give the same kinds and predictions by every route, however they are split and ordered."""

import csv
import datetime
import itertools
import random
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from servers import serving

import holdall

START = datetime.datetime(2024, 1, 1)
WORDS = ["ann", "Ann", "zoé", "Иван", 'a,"b"', "two words", "a name of more than twelve bytes", "x17"]
UUIDS = [str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in range(9)]

# By the column's name: its type, its kind, and how to draw a value.
COLUMNS = {
    "word": (pa.string(), "category", lambda rng: rng.choice(WORDS)),
    "item_id": (pa.int64(), "category", lambda rng: rng.randrange(40) * 977),
    "long_id": (pa.uint64(), "category", lambda rng: 2**63 + rng.randrange(9)),
    "zip": (pa.string(), "category", lambda rng: f"{rng.randrange(20) * 4099:05}"),
    "device": (pa.string(), "category", lambda rng: rng.choice(UUIDS)),
    "unclear": (pa.int32(), "category", lambda rng: 100 + rng.randrange(30)),
    "new": (pa.bool_(), "category", lambda rng: rng.random() < 0.3),
    "price": (pa.float32(), "number", lambda rng: rng.randrange(1, 60) - 0.01),
    "ratio": (pa.float64(), "number", lambda rng: rng.gauss(0, 1) * 10 ** rng.randrange(-9, 9)),
    "num_views": (pa.int16(), "number", lambda rng: int(rng.expovariate(0.05))),
    "day": (pa.date32(), "number", lambda rng: START.date() + datetime.timedelta(rng.randrange(99))),
    "seen": (pa.timestamp("us"), "number", lambda rng: START + datetime.timedelta(0, rng.randrange(10**7))),
    "tags": (pa.list_(pa.string()), "list", lambda rng: rng.sample(WORDS, rng.randrange(4))),
    "recent_ids": (pa.list_(pa.int64()), "list", lambda rng: rng.sample(range(30), rng.randrange(5))),
    "taste": (pa.list_(pa.float32()), "vector", lambda rng: [rng.randrange(-99, 99) / 8 for _ in range(3)]),
}


def random_table(rng):
    names, count = rng.sample(sorted(COLUMNS), rng.randrange(4, len(COLUMNS))), rng.randrange(400, 900)
    columns = {"label": [rng.randrange(2) for _ in range(count)]}
    for name in names:
        missing, start = rng.choice([0, 0, 0.2]), rng.choice([0, 0, count // 2])
        draw = COLUMNS[name][2]
        columns[name] = [None if row < start or rng.random() < missing else draw(rng) for row in range(count)]
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return rows, pa.schema([("label", pa.int8()), *((name, COLUMNS[name][0]) for name in names)])


def pieces(rng, rows):
    cuts = [0, *sorted(rng.sample(range(1, len(rows)), rng.randrange(4))), len(rows)]
    return [rows[start:end] for start, end in itertools.pairwise(cuts)]


def write_csv(rng, table, rows, path):
    as_list = rng.choice([str, lambda items: "|".join(map(str, items))])
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=rng.choice(",\t"))
        writer.writerow(table.column_names)
        for row in rows:
            values = [row[name] for name in table.column_names]
            writer.writerow([as_list(value) if isinstance(value, list) else value for value in values])


def as_pandas(table):
    # Whole numbers become floats where one is missing, which the longest would not survive.
    return table.to_pandas(types_mapper={pa.uint64(): pd.UInt64Dtype()}.get)


WRITERS = {
    "csv": write_csv,
    "pandas.csv": lambda rng, table, rows, path: as_pandas(table).to_csv(path, index=False),
    "parquet": lambda rng, table, rows, path: pa.parquet.write_table(table, path, rng.randrange(50, 500)),
}
FRAMES = {"pandas": as_pandas, "polars": pl.from_arrow, "arrow": lambda table: table}


def routes(rng, rows, schema, folder):
    """The rows in their order by each route, in pieces, and after the first with the columns in any order."""

    def tables():
        for number, piece in enumerate(pieces(rng, rows)):
            names = schema.names if number == 0 else rng.sample(schema.names, len(schema))
            yield pa.Table.from_pylist(piece, schema).select(names), piece

    for name, writers in [*((name, [name]) for name in WRITERS), ("mixed", sorted(WRITERS))]:
        (folder / name).mkdir(parents=True)
        for number, (table, piece) in enumerate(tables()):
            WRITERS[rng.choice(writers)](rng, table, piece, folder / name / f"part-{number}")
        yield name, folder / name
    for name, convert in FRAMES.items():
        yield name, [convert(table) for table, _ in tables()]
    yield "dicts", rows
    yield "columns", {name: [row[name] for row in rows] for name in schema.names}


def as_json(row):
    return {name: str(value) if isinstance(value, datetime.date) else value for name, value in row.items()}


@pytest.mark.parametrize("seed", range(6))
def test_every_route_gives_the_same_kinds_and_predictions(command, tmp_path, seed):
    rng = random.Random(seed)
    rows, schema = random_table(rng)
    kinds = {"label": "label"} | {name: COLUMNS[name][1] for name in schema.names[1:]}
    model = holdall.train(rows, epochs=1)
    expected = model.predict(rows)
    assert len(set(expected)) > len(rows) / 2

    for name, data in routes(rng, rows, schema, tmp_path / "in order"):
        np.testing.assert_array_equal(model.predict(data), expected, err_msg=name)
        np.testing.assert_array_equal(holdall.train(data, epochs=1).predict(rows), expected, err_msg=name)

    order = rng.sample(range(len(rows)), len(rows))
    shuffled = [rows[index] for index in order]
    for name, data in routes(rng, shuffled, schema, tmp_path / "shuffled"):
        np.testing.assert_array_equal(model.predict(data), expected[order], err_msg=name)
        assert holdall.train(data, model="linear", epochs=1).columns == model.columns == kinds, name

    model.save(tmp_path / "run")
    with serving(command, tmp_path / "run") as server:
        served = [
            value for piece in pieces(rng, shuffled) for value in server.predict(list(map(as_json, piece)))
        ]
    np.testing.assert_array_equal(np.float32(served), expected[order])
