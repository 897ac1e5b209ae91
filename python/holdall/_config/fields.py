"""What a config class declares about its fields."""

import copy
import dataclasses
import inspect
import os
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from holdall._config import typecheck

T = TypeVar("T")

_CONTAINERS = (list, tuple, set, dict)


@dataclasses.dataclass(frozen=True)
class Unset:
    """Marks a default that the caller left alone, so that the environment may replace it."""

    default: Any


def fresh(value: Any) -> Any:
    """A shallow copy that also shares no plain container, so that a change in place stays its own."""
    return with_new_containers(value) if type(value) in _CONTAINERS else copy.copy(value)


def with_new_containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: with_new_containers(item) for key, item in value.items()}
    return type(value)(map(with_new_containers, value)) if type(value) in _CONTAINERS else value


def setting(
    default: T,
    *,
    doc: str = "",
    check: Callable[[T], T] | None = None,
    env_name_default: str | Sequence[str] = (),
    env_name_force: str | Sequence[str] = (),
    skip_pickle: bool = False,
) -> T:
    """Declares a field of a config dataclass or module with more than a default.

    Args:
        default: Each config gets its own copy of it.
        doc: What the field means.
        check: Gets each new value after its type is checked. It returns the value to store, or raises.
        env_name_default: Variables that replace the default. The first one that is set wins.
        env_name_force: Variables that fix the value. Assigning another is then a ValueError.
        skip_pickle: Leaves the field out of pickles, `to_dict`, `save_config` and `codegen_config`.
    """
    defaulting, forcing = (
        (names,) if isinstance(names, str) else tuple(names) for names in (env_name_default, env_name_force)
    )
    metadata = {
        "doc": doc,
        "check": check,
        "env_name_default": defaulting,
        "env_name_force": forcing,
        "skip_pickle": skip_pickle,
    }

    def make_default() -> Any:
        return Unset(fresh(default)) if defaulting or forcing else fresh(default)

    return typing.cast(T, dataclasses.field(default_factory=make_default, metadata=metadata))


@dataclasses.dataclass(frozen=True)
class Spec:
    """A field with its annotation resolved."""

    field: dataclasses.Field[Any]
    annotation: Any

    def make_default(self) -> Any:
        """What the constructor would store, or `dataclasses.MISSING`."""
        factory = self.field.default_factory
        return self.field.default if factory is dataclasses.MISSING else factory()

    def checked(self, value: Any, key: str) -> Any:
        value = typecheck.conform(value, self.annotation, key)
        check = self.field.metadata.get("check")
        return value if check is None else check(value)

    def from_environment(self, kind: str, key: str) -> tuple[Any, str] | None:
        """The value and name of the first variable that is set, among those listed under `kind`."""
        for variable in self.field.metadata.get(kind, ()):
            if variable in os.environ:
                try:
                    return self.checked(typecheck.parse(os.environ[variable], self.annotation), key), variable
                except ValueError as error:
                    raise ValueError(f"environment variable {variable}, for {key}: {error}") from None
        return None


def specs_of(cls: type) -> dict[str, Spec]:
    specs: dict[str, Spec] | None = cls.__dict__.get("__config_specs__")
    if specs is None:
        is_undecorated = "__dataclass_fields__" not in vars(cls) and inspect.get_annotations(cls)
        if not dataclasses.is_dataclass(cls) or is_undecorated:
            raise TypeError(f"{cls.__name__} must be a dataclass to use ConfigMixin")
        fields = [field for field in dataclasses.fields(cls) if field.name != "_save_config_ignore"]
        specs = {field.name: Spec(field, _annotation_of(cls, field)) for field in fields}
        type.__setattr__(cls, "__config_specs__", specs)
    return specs


def resolve_annotation(name: str, annotation: Any, global_names: dict[str, Any], local_names: Any) -> Any:
    holder = type("Holder", (), {"__annotations__": {name: annotation}})
    try:
        return typing.get_type_hints(holder, global_names, dict(local_names))[name]
    except NameError as error:
        raise TypeError(f"the type of the config field {name} cannot be found: {error}") from None


def _annotation_of(cls: type, field: dataclasses.Field[Any]) -> Any:
    owner = next(base for base in cls.__mro__ if field.name in getattr(base, "__annotations__", ()))
    # A section's class may be local to a function, where only its use as the factory reveals it.
    nearby = [*vars(owner).values(), field.default_factory]
    classes = {item.__name__: item for item in nearby if isinstance(item, type)}
    module = sys.modules.get(owner.__module__)
    return resolve_annotation(field.name, field.type, vars(module) if module else {}, classes)
