"""Values as versioned JSON. Loading it imports nothing and runs no code."""

import base64
import enum
import functools
import json
import math
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

import numpy as np

from holdall._config import names

_VERSION = 1
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class _NotAllowedError(Exception):
    """It holds the name of a function or class."""


def dump(values: Mapping[str, Any], type_of: Callable[[str], Any]) -> bytes:
    encoded = {}
    for key, value in values.items():
        try:
            encoded[key] = _encode(value, _enums_in(type_of(key)))
        except (TypeError, RecursionError) as error:
            raise TypeError(f"{key} cannot be saved: {error}. Mark the field skip_pickle") from None
    return json.dumps({"holdall_config": _VERSION, "values": encoded}, indent=1).encode()


def load(
    content: bytes | str, type_of: Callable[[str], Any], allowed_for: Callable[[str], Iterable[Any]]
) -> dict[str, Any]:
    """A key gets only those functions and classes that `allowed_for` gives for it."""

    @functools.cache
    def allowed_by_name(key: str) -> dict[tuple[str, str], Any]:
        return names.by_name(allowed_for(key))

    try:
        document = json.loads(content)
        version, encoded = document["holdall_config"], dict(document["values"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(f"this is not the output of save_config: {error!r}") from None
    if version != _VERSION:
        raise ValueError(f"the saved config has version {version!r}, and this release reads {_VERSION}")
    values = {}
    for key, item in encoded.items():
        enums = _enums_in(type_of(key))
        try:
            values[key] = _decode(item, enums, functools.partial(allowed_by_name, key))
        except _NotAllowedError as error:
            raise ValueError(
                f"the saved value of {key} names {error!s:.200}, which this program has not allowed; "
                "give it, or its module, to load_config(content, allow=[...])"
            ) from None
        except (ValueError, TypeError, KeyError, RecursionError):
            raise ValueError(f"the saved value of {key} is malformed: {item!r:.200}") from None
    return values


def _enums_in(annotation: Any) -> dict[str, Any]:
    def walk(part: Any) -> Iterator[Any]:
        if isinstance(part, enum.EnumMeta):
            yield part
        for argument in get_args(part):
            yield from walk(type(argument) if get_origin(part) is Literal else argument)

    return {cls.__name__: cls for cls in walk(annotation)}


def _encode(value: Any, enums: dict[str, Any]) -> Any:
    # Exact types only: a subclass would come back as its base.
    value = value.item() if isinstance(value, np.float64) else value
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [_encode(item, enums) for item in value]
    if kind in _COLLECTIONS.values():
        items = [_encode(item, enums) for item in value]
        return {kind.__name__: items if kind is tuple else sorted(items, key=json.dumps)}
    if kind is dict:
        return {"dict": [_encode(list(pair), enums) for pair in value.items()]}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, pathlib.Path):
        return {"path": str(value)}
    if enums.get(kind.__name__) is kind and value.name in kind.__members__:
        return {"enum": [kind.__name__, value.name]}
    if callable(value):
        return {"code": list(names.name_of(value))}
    raise TypeError(f"a {kind.__name__} is not plain data")


def _decode(item: Any, enums: dict[str, Any], allowed: Callable[[], Mapping[tuple[str, str], Any]]) -> Any:
    if isinstance(item, list):
        return [_decode(part, enums, allowed) for part in item]
    if not isinstance(item, dict):
        return item
    ((tag, content),) = item.items()
    if tag == "enum":
        return enums[content[0]][content[1]]
    if tag == "code":
        module, path = content
        if (module, path) not in allowed():
            raise _NotAllowedError(f"{module}.{path}")
        return allowed()[module, path]
    makers: dict[str, Callable[[Any], Any]] = {
        "dict": dict,
        "float": float,
        "bytes": base64.b64decode,
        "path": pathlib.Path,
        **_COLLECTIONS,
    }
    return makers[tag](_decode(content, enums, allowed))
