"""Checking values against annotations, and reading them from text."""

import ast
import collections.abc
import enum
import numbers
import pathlib
import types
from collections.abc import Iterator
from typing import Annotated, Any, Final, Literal, Union, get_args, get_origin, is_typeddict

_FLAGS = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(["0", "false", "no", "off"], False)


def alternatives(annotation: Any) -> Iterator[Any]:
    """The members of a union, without the wrappers that say nothing about values."""
    if get_origin(annotation) in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    elif get_origin(annotation) in (Annotated, Final):
        yield from alternatives(get_args(annotation)[0])
    elif hasattr(annotation, "__supertype__"):
        yield from alternatives(annotation.__supertype__)
    else:
        yield type(None) if annotation is None else annotation


def matches(value: Any, annotation: Any) -> bool:
    return any(_matches_one(value, member) for member in alternatives(annotation))


def _matches_one(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool)
    if origin is Any or not isinstance(origin, type):
        return True
    try:
        if origin is type and arguments and isinstance(arguments[0], type) and arguments[0] is not Any:
            return isinstance(value, type) and issubclass(value, arguments[0])
        if not isinstance(value, dict if is_typeddict(origin) else origin):
            return False
    except TypeError:  # A protocol, which Python cannot test for.
        return True
    return not arguments or _items_match(value, origin, arguments)


def _items_match(value: Any, origin: type, arguments: tuple[Any, ...]) -> bool:
    if origin is tuple and arguments[-1] is not Ellipsis:
        return len(value) == len(arguments) and all(map(matches, value, arguments))
    if issubclass(origin, collections.abc.Mapping) and len(arguments) == 2:
        return all(matches(key, arguments[0]) and matches(item, arguments[1]) for key, item in value.items())
    if issubclass(origin, collections.abc.Collection):
        return all(matches(item, arguments[0]) for item in value)
    return True


def type_name(annotation: Any) -> str:
    plain = isinstance(annotation, type) and not get_args(annotation)
    return annotation.__name__ if plain else str(annotation).replace("typing.", "")


def conform(value: Any, annotation: Any, key: str) -> Any:
    """`value` as a field of this type holds it: any kind of number becomes the declared one."""
    members = list(alternatives(annotation))
    if not isinstance(value, bool | enum.Enum):
        if int in members and isinstance(value, numbers.Integral):
            return int(value)
        if float in members and isinstance(value, numbers.Real):
            return float(value)
    if matches(value, annotation):
        return value
    choices = [choice for member in members if get_origin(member) is Literal for choice in get_args(member)]
    if any(type(choice) is type(value) for choice in choices):
        raise ValueError(f"{key} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    raise TypeError(f"{key} must be {type_name(annotation)}, not {value!r:.200}")


def parse(text: str, annotation: Any) -> Any:
    """Reads an environment variable's text as the first type that fits it. Raises ValueError if none does."""
    members = list(alternatives(annotation))
    if type(None) in members and not text:
        return None
    for member in members:
        try:
            return _parse_one(text, member)
        except (ValueError, KeyError, SyntaxError, TypeError):
            continue
    raise ValueError(f"{text!r} is not {type_name(annotation)}")


def _parse_one(text: str, annotation: Any) -> Any:
    if annotation is bool:
        return _FLAGS[text.strip().lower()]
    if annotation in (str, int, float, pathlib.Path):
        return annotation(text)
    if get_origin(annotation) is Literal:
        return {str(choice): choice for choice in get_args(annotation)}[text]
    if isinstance(annotation, enum.EnumMeta):
        return annotation[text]
    value = ast.literal_eval(text.strip())
    if not matches(value, annotation):
        raise ValueError(text)
    return value
