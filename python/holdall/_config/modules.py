"""Config objects made from a module's globals."""

import __future__

import copy
import dataclasses
import enum
import functools
import importlib
import inspect
import logging
import pathlib
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from holdall._config import copying, store
from holdall._config.fields import Unset, fresh, resolve_annotation, specs_of
from holdall._config.mixin import ConfigMixin

_PLAIN_TYPES = (bool, int, float, str, bytes, list, tuple, set, frozenset, dict)


class _Reference(NamedTuple):
    """Stands for a generated class in a pickle, as no module has it under its name."""

    module: str
    classname: str
    section: tuple[str, ...]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _generated_class, tuple(self)


_generated: dict[_Reference, type[ConfigMixin]] = {}


def _generated_class(module: str, classname: str, section: tuple[str, ...]) -> type[ConfigMixin]:
    reference = _Reference(module, classname, section)
    if reference not in _generated:
        make_config_dataclass(classname, importlib.import_module(module))
    return _generated[reference]


def make_config_dataclass(classname: str, module: types.ModuleType) -> type[ConfigMixin]:
    """A dataclass with ConfigMixin whose fields are the module's globals.

    Classes that the module defines become sections. Functions, imported modules and classes, enums,
    loggers and double-underscore names are skipped. A global without an annotation has the type of its value,
    or with None any type. One that is not plain data needs an annotation, or it is an AssertionError.
    """
    if isinstance(module, ConfigMixin):
        return copying.plain_class(module)
    return _make_class(_Reference(module.__name__, classname, ()), module, module)


def install_config_module(classname: str | types.ModuleType, module: types.ModuleType | None = None) -> None:
    """Turns a module, in place, into a config object whose fields are its globals.

    End the module with `install_config_module("MyConfig", sys.modules[__name__])`. The name is optional.
    """
    if isinstance(classname, types.ModuleType) and module is None:
        return install_config_module("Config", classname)
    if not isinstance(classname, str) or not isinstance(module, types.ModuleType):
        raise TypeError("install_config_module takes a class name and a module, or a module alone")
    cls = _make_class(_Reference(module.__name__, classname, ()), module, module)
    for name in vars(module).keys() & vars(ConfigMixin).keys():
        if not name.startswith("_"):
            raise TypeError(f"{module.__name__}.{name} would hide the config's method {name}")
    values = cls()
    members: dict[str, Any] = {
        "__config_dataclass__": cls,
        "__module__": module.__name__,
        "__hash__": object.__hash__,
    }
    members["__config_specs__"] = specs_of(cls)
    vars(module).update(vars(values))
    module.__class__ = type(classname, (cls, types.ModuleType), members)


def _make_class(reference: _Reference, source: Any, module: types.ModuleType) -> type[ConfigMixin]:
    members = {
        "__module__": module.__name__,
        "__doc__": source.__doc__,
        "__config_reference__": reference,
        "__config_name__": ".".join([module.__name__, *reference.section]),
        "__eq__": _equal,
        "_save_config_ignore": vars(source).get("_save_config_ignore", ()),
    }
    if reference.section:
        members |= {name: item for name, item in vars(source).items() if _is_method(name, item, source)}
    name = reference.section[-1] if reference.section else reference.classname
    fields = list(_fields_of(reference, source, module))
    cls = dataclasses.make_dataclass(name, fields, bases=(ConfigMixin,), namespace=members, eq=False)
    _generated[reference] = cls
    return cls


def _fields_of(
    reference: _Reference, source: Any, module: types.ModuleType
) -> Iterator[tuple[str, Any, Any]]:
    place = ".".join([module.__name__, *reference.section])
    annotations = inspect.get_annotations(source)
    for name in annotations.keys() - vars(source).keys():
        raise AssertionError(f"{place}.{name} has a type but no default")
    for name, value in list(vars(source).items()):
        if name.startswith("__") or name == "_save_config_ignore":
            continue
        if name in annotations:
            annotation = resolve_annotation(name, annotations[name], vars(module), {})
            yield name, annotation, _field_for(value)
        elif _is_section(value, module):
            section = _make_class(reference._replace(section=(*reference.section, name)), value, module)
            yield name, section, dataclasses.field(default_factory=section)
        elif not _is_code(name, value):
            yield name, _type_of(value, f"{place}.{name}"), _field_for(value)


def _type_of(value: Any, key: str) -> Any:
    """For a global without an annotation."""
    if isinstance(value, dataclasses.Field):
        value = value.default if value.default_factory is dataclasses.MISSING else value.default_factory()
        value = value.default if isinstance(value, Unset) else value
    if value is None:
        return Any
    if isinstance(value, pathlib.Path):
        return pathlib.Path
    if type(value) not in _PLAIN_TYPES and not isinstance(value, enum.Enum):
        raise AssertionError(f"{key} needs a type annotation to be a setting, as it is not plain data")
    return type(value)


def _field_for(value: Any) -> Any:
    if isinstance(value, dataclasses.Field):
        return copy.copy(value)
    return dataclasses.field(default_factory=functools.partial(fresh, fresh(value)))


def _is_section(value: Any, module: types.ModuleType) -> bool:
    if type(value) is not type or value.__bases__ != (object,) or dataclasses.is_dataclass(value):
        return False
    # A class that its own module does not hold was not imported, whatever module it names.
    home = sys.modules.get(value.__module__)
    return home is module or getattr(home, value.__name__, None) is not value


def _is_method(name: str, value: Any, section: type) -> bool:
    is_plain = not name.startswith("__") and name not in inspect.get_annotations(section)
    return is_plain and inspect.isroutine(value)


def _is_code(name: str, value: Any) -> bool:
    kinds = (types.ModuleType, type, types.GenericAlias, types.UnionType, type(__future__.annotations))
    from_typing = type(value).__module__ in ("typing", "typing_extensions") or name == "TYPE_CHECKING"
    is_logger = isinstance(value, logging.Logger | logging.LoggerAdapter)
    return is_logger or isinstance(value, kinds) or callable(value) or inspect.isroutine(value) or from_typing


def _equal(config: ConfigMixin, other: object) -> bool:
    if not isinstance(other, ConfigMixin) or copying.plain_class(config) is not copying.plain_class(other):
        return NotImplemented  # type: ignore[no-any-return]
    return all(store.is_same(getattr(config, name), getattr(other, name)) for name in specs_of(type(config)))
