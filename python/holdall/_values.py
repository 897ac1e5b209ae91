"""The values in a dict of a row that are not None, text, flags, numbers or lists."""

import datetime
import decimal
import struct
import uuid
from collections.abc import Set
from typing import Any

import numpy as np

from holdall._core import ValueType

#: The engine's type and its bytes, or None and a plainer object that means the same.
Description = tuple[ValueType | None, Any]

_MISSING: Description = (None, None)
_EPOCH = datetime.datetime(1970, 1, 1)


def _time(kind: ValueType, seconds: int, nanoseconds: int = 0) -> Description:
    return kind, struct.pack("=qq", seconds, nanoseconds)


def _duration(seconds: float) -> Description:
    return ValueType.duration, struct.pack("=d", seconds)


def _describe_numpy(value: Any) -> Description:
    kind = value.dtype.kind
    if isinstance(value, np.ndarray):
        is_plain = kind in "biuU" or value.dtype == np.float64
        return None, value[()] if value.ndim == 0 else value.tolist() if is_plain else list(value)
    if kind in "fmM" and value != value:
        return _MISSING
    if kind == "f":
        return (ValueType.float32, struct.pack("=f", value)) if value.itemsize <= 4 else (None, float(value))
    if kind == "m":
        return _duration(value / np.timedelta64(1, "s"))
    if kind == "M":
        whole = value.astype("datetime64[s]")
        is_day = np.datetime_data(value.dtype)[0] in "YMWD"
        nanoseconds = int((value - whole) / np.timedelta64(1, "ns"))
        return _time(
            ValueType.date if is_day else ValueType.local_time, int(whole.astype(np.int64)), nanoseconds
        )
    return None, value.item()


def describe(value: Any) -> Description:
    """As the same value would be in an Arrow column."""
    name = type(value).__name__
    # pandas' own, known by name so that pandas need not be there.
    if name in ("NAType", "NaTType"):
        return _MISSING
    if name == "Interval":
        return ValueType.id_text, str(value).encode()
    if isinstance(value, np.ndarray | np.generic):
        return _describe_numpy(value)
    if isinstance(value, datetime.datetime):
        offset = value.utcoffset()
        plain = (
            datetime.datetime.combine(value.date(), value.time()) - _EPOCH - (offset or datetime.timedelta())
        )
        nanoseconds = plain.microseconds * 1000 + getattr(value, "nanosecond", 0)
        kind = ValueType.local_time if offset is None else ValueType.utc_time
        return _time(kind, plain.days * 86400 + plain.seconds, nanoseconds)
    if isinstance(value, datetime.date):
        return _time(ValueType.date, (value - _EPOCH.date()).days * 86400)
    if isinstance(value, datetime.time):
        return _duration(value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6)
    if isinstance(value, datetime.timedelta):
        return _duration(value.total_seconds())
    if isinstance(value, int | decimal.Decimal):
        number = decimal.Decimal(value)
        if not number.is_finite() or abs(number.adjusted()) > 400:
            return None, float(number)
        # With zeros after a point, a long id would look like a float that has lost digits.
        whole, _, fraction = f"{number:f}".partition(".")
        return ValueType.numeral, (f"{whole}.{fraction}" if fraction.strip("0") else whole).encode()
    if isinstance(value, uuid.UUID):
        return ValueType.uuid, value.bytes
    if isinstance(value, bytes | bytearray):
        return (ValueType.id_text, value.hex().encode()) if value else _MISSING
    if isinstance(value, range | Set):
        return None, sorted(value, key=str) if isinstance(value, Set) else list(value)
    # Tensors, and the series of pandas and Polars.
    if hasattr(value, "__array__"):
        return None, np.asarray(value)
    return ValueType.unreadable, name.encode()
