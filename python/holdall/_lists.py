"""The arguments and results of a recommender's calls."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from holdall import _core
from holdall._frames import Data, inputs_of

Id = str | int
Ids = Id | Iterable[Id]
#: Columns of equal length, which pandas, Polars and PyArrow take as they are.
Lists = dict[str, Any]

DEFAULT_LENGTH = 10


def checked_length(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, numbers.Integral):
        raise TypeError(f"k must be a whole number, not {k!r:.80}")
    if int(k) < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return min(int(k), 2**31 - 1)


def _is_data(value: Any) -> bool:
    return hasattr(type(value), "columns") or isinstance(value, os.PathLike | Mapping)


def _text_of(value: Any, name: str) -> str:
    is_no_id = (
        value is None
        or isinstance(value, bool | os.PathLike)
        or (isinstance(value, float) and math.isnan(value))
    )
    if is_no_id or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise TypeError(f"an id in {name} must be a string or a number, not {value!r:.80}")
    return str(value)


def texts_of(ids: Any, name: str) -> list[str]:
    if _is_data(ids):
        raise TypeError(f"{name} takes ids, such as a column of a frame, and not a {type(ids).__name__}")
    is_single = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
    return [_text_of(value, name) for value in ([ids] if is_single else ids)]


def ids_or_inputs(value: Any, name: str) -> tuple[list[str] | None, list[_core.Input]]:
    """A string is an id, so a file needs a Path."""
    if value is None:
        return None, []
    if _is_data(value):
        return None, inputs_of(value, name)
    is_single = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    items: list[Any] = [value] if is_single else list(value)
    if items and _is_data(items[0]):
        return None, inputs_of(items, name)
    return texts_of(items, name), []


def items_or_inputs(value: Ids | Data | None, name: str) -> tuple[list[str] | None, list[_core.Input]]:
    """A string alone is a file, as items come in a list."""
    return (None, inputs_of(value, name)) if isinstance(value, str) else ids_or_inputs(value, name)


def lists_of(owner: str, entry: str, columns: tuple[Any, Any, Any, Any] = ((), (), (), ())) -> Lists:
    owners, ranks, entries, scores = columns
    return {
        owner: owners or [],
        "rank": np.asarray(ranks, np.int64),
        entry: entries or [],
        "score": np.asarray(scores, np.float32),
    }
