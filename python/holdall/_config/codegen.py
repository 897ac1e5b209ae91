"""Values as Python source."""

import ast
import enum
import math
import pathlib
from collections.abc import Mapping
from typing import Any

from holdall._config.names import name_of


def assignments(name: str, values: Mapping[str, Any]) -> str:
    """One line for each value, after the imports that they need."""
    imports: set[str] = set()
    lines = []
    for key, value in values.items():
        try:
            lines.append(f"{name}.{key} = {_source(value, imports)}")
        except (TypeError, RecursionError) as error:
            raise TypeError(f"{key} cannot be written as code: {error}") from None
    return "\n".join([f"import {module}" for module in sorted(imports)] + lines)


def _source(value: Any, imports: set[str]) -> str:
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if kind is dict:
        pairs = (f"{_source(key, imports)}: {_source(item, imports)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if kind in (list, tuple, set, frozenset):
        return _collection(kind, [_source(item, imports) for item in value])
    if isinstance(value, pathlib.Path):
        imports.add("pathlib")
        return f"pathlib.Path({str(value)!r})"
    if isinstance(value, enum.Enum):
        return f"{_reference(kind, imports)}({_source(value.value, imports)})"
    if callable(value):
        return _reference(value, imports)
    try:
        if type(ast.literal_eval(repr(value))) is kind:
            return repr(value)
    except (ValueError, SyntaxError):
        pass
    raise TypeError(f"a {kind.__name__} has no literal")


def _collection(kind: type, items: list[str]) -> str:
    if kind is list:
        return f"[{', '.join(items)}]"
    if kind is tuple:
        return f"({', '.join(items)}{',' if len(items) == 1 else ''})"
    braces = "{" + ", ".join(sorted(items)) + "}" if items else ""
    return braces if kind is set and items else f"{kind.__name__}({braces})"


def _reference(value: Any, imports: set[str]) -> str:
    module, path = name_of(value)
    imports.add(module)
    return f"{module}.{path}"
