"""What the engine can read: paths, data frames and dicts."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, Protocol

from holdall import _core
from holdall._checks import Path, checked_path
from holdall._values import describe


class Frame(Protocol):
    """A table of pandas, Polars, PyArrow, DuckDB or any other library with Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Row = Mapping[str, Any]
Data = Path | Frame | Row | Iterable[Path | Frame] | Iterable[Row]
#: One side file, or a list of them. Each may be a pair of the data and its key.
Joins = Path | Frame | Row | tuple[Data, str] | list[Any]


def is_sequence(value: Any) -> bool:
    is_single = isinstance(value, str | bytes | bytearray | Mapping) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Sized) and isinstance(value, Iterable) and not is_single


def _rows_of(data: Row, name: str, holds_lists: Mapping[str, bool] | None) -> Iterable[dict[str, Any]]:
    """One row, or else columns. A value that is no column is in every row."""

    def is_column(key: str, value: Any) -> bool:
        if not is_sequence(value) or (holds_lists is not None and key not in holds_lists):
            return False
        is_list = holds_lists is not None and holds_lists[key]
        is_series = hasattr(value, "__arrow_c_stream__")
        return not is_list or is_series or any(map(is_sequence, value))

    lengths = {key: len(value) for key, value in data.items() if is_column(key, value)}
    if not lengths:
        return [dict(data)]
    rows = max(lengths.values())
    for key, value in data.items():
        if key in lengths or not is_sequence(value) or len(value) != rows:
            continue
        # The label is a column too, and so are texts such as "a|b", or Nones, where lists belong.
        if holds_lists is None or key not in holds_lists or all(item is None for item in value):
            lengths[key] = rows
        else:
            raise ValueError(
                f"{name}[{key!r}] may be one list for all {rows} rows, or a value for each; "
                "give a list of lists"
            )
    for key, length in lengths.items():
        if length != rows:
            raise ValueError(f"{name}[{key!r}] has {length} values, and another column has {rows}")
    columns = [value if key in lengths else itertools.repeat(value, rows) for key, value in data.items()]
    return (dict(zip(data, values, strict=True)) for values in zip(*columns, strict=True))


def _dicts(rows: Iterable[Any], name: str) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"{name}[{number}] must be a dict, as the first item is, not {row!r:.80}")
        yield row if isinstance(row, dict) else dict(row)


def _without_objects(frame: Any) -> Any:
    """Polars would export its Python objects, such as UUIDs, as their addresses. A file has their texts."""
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(frame, polars.DataFrame) or polars.Object not in frame.dtypes:
        return frame
    return frame.with_columns(
        polars.Series(name, [None if value is None else str(value) for value in frame[name]], polars.String)
        for name, kind in frame.schema.items()
        if kind == polars.Object
    )


def as_arrow_table(frame: Any) -> Any:
    """Its columns alone, without the index of pandas."""
    import pyarrow

    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(frame, pandas.DataFrame):
        return pyarrow.Table.from_pandas(frame, preserve_index=False)
    table = pyarrow.table(_without_objects(frame))
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def inputs_of(data: Data, name: str, holds_lists: Mapping[str, bool] | None = None) -> list[_core.Input]:
    """`holds_lists` says for each of a model's features whether one row's value may be a list."""

    def input_of(item: Any, role: str) -> _core.Input:
        if hasattr(item, "__arrow_c_stream__"):
            return _core.Input.frame(_without_objects(item), f"the {type(item).__name__} given as {name}")
        if sys.executable:
            _core.set_python_for_tables(sys.executable)
        return _core.Input.path(checked_path(item, role))

    if isinstance(data, Mapping):
        return [_core.Input.rows(_rows_of(data, name, holds_lists), name, describe)]
    # A frame is iterable too, and would pass its column names off as paths.
    is_frame = hasattr(data, "__arrow_c_stream__") or hasattr(type(data), "columns")
    if is_frame or isinstance(data, str | bytes | os.PathLike) or not isinstance(data, Iterable):
        return [input_of(data, name)]
    items: list[Any] = list(data)
    if not items:
        raise ValueError(f"{name} holds no file and no row")
    if isinstance(items[0], Mapping):
        return [_core.Input.rows(_dicts(items, name), name, describe)]
    return [input_of(item, f"each item of {name}") for item in items]


def joins_of(join: Joins | None) -> list[_core.JoinInput]:
    sides: list[Any] = [] if join is None else list(join) if isinstance(join, list) else [join]
    joins = []
    for number, side in enumerate(sides):
        data, key = side if isinstance(side, tuple) and len(side) == 2 else (side, "")
        if not isinstance(key, str):
            raise TypeError(f"the key of join[{number}] must be a column's name, not {key!r:.80}")
        joins.append(_core.JoinInput(inputs_of(data, f"join[{number}]"), key))
    return joins
