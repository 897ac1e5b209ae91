"""Functions and classes by name. Nothing here imports a module."""

import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args, get_origin


def name_of(value: Any) -> tuple[str, str]:
    """The module, and the path within it that leads back to this very object."""
    module = getattr(value, "__module__", None) or ""
    for path in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        found = functools.reduce(
            lambda at, name: getattr(at, name, None), path.split("."), sys.modules.get(module)
        )
        if found is value:
            return module, path
    raise TypeError(f"{value!r} cannot be imported by its name")


def checked_allowed(allow: Iterable[Any]) -> list[Any]:
    """Functions and classes, with each module replaced by its public ones."""
    allowed = []
    for item in [allow] if callable(allow) or isinstance(allow, str | types.ModuleType) else allow:
        if isinstance(item, types.ModuleType):
            allowed += [value for name, value in vars(item).items() if not name.startswith("_")]
        elif callable(item):
            allowed.append(item)
        else:
            raise TypeError(f"allow takes functions, classes and modules, not {item!r:.80}")
    return allowed


def declared_by(annotation: Any) -> Iterator[Any]:
    """The choices of each `Literal`, and for each `type[Base]` the classes of that kind that exist by now."""
    for argument in get_args(annotation):
        if get_origin(annotation) is Literal:
            yield argument
        elif get_origin(annotation) is type:
            for base in get_args(argument) if get_origin(argument) is not None else (argument,):
                if isinstance(base, type) and base not in (object, Any):
                    yield from _with_subclasses(base)
        else:
            yield from declared_by(argument)


def by_name(values: Iterable[Any]) -> dict[tuple[str, str], Any]:
    """The functions and classes among the values, and within the plain containers there."""
    found: dict[tuple[str, str], Any] = {}
    for value in values:
        if type(value) in (list, tuple, set, frozenset, dict):
            found |= by_name(value.items() if type(value) is dict else value)
        elif callable(value):
            try:
                found[name_of(value)] = value
            except (TypeError, AttributeError):
                continue
    return found


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)
