"""The public methods of a config."""

import copy
import dataclasses
import hashlib
import inspect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from holdall._config import codegen, copying, names, saving, store
from holdall._config.decorator import ContextDecorator
from holdall._config.fields import specs_of
from holdall._config.patch import Patch
from holdall._config.typecheck import alternatives

Config = TypeVar("Config", bound="ConfigMixin")

_NOT_GIVEN: Any = ...


class BoundDict(dict[str, Any]):
    """A config's values by dotted key, as they were when it was made. Assigning to it changes the config."""

    def __init__(self, config: "ConfigMixin", values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self._config = config

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, values: Any = (), /, **more: Any) -> None:
        self._config.update(dict(values, **more))
        super().update(self._config.to_dict())

    def __ior__(self, values: Any) -> "BoundDict":  # type: ignore[override,misc]
        self.update(values)
        return self

    def setdefault(self, key: str, default: Any = None) -> Any:
        return store.find(self._config, key).value

    def _refuse_removal(self, *arguments: Any) -> NoReturn:
        """Refused: a config has all of its keys at all times."""
        raise TypeError("a config's keys cannot be removed; dict(...) gives a detached copy")

    __delitem__ = pop = popitem = clear = _refuse_removal

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ConfigMixin(store.Node):
    """Gives a dataclass checked assignment, dotted keys, patches, saving and generated code.

    A field that holds another ConfigMixin is a section. Every change is checked against the field's
    annotation, is seen by all threads, and takes effect for all of its keys or for none.

    Example:
        >>> @dataclasses.dataclass
        ... class Shop(holdall.ConfigMixin):
        ...     port: int = 8080
        >>> shop = Shop()
        >>> with shop.patch(port=9000):
        ...     print(shop.codegen_config("shop"))
        shop.port = 9000
    """

    def __new__(cls: type[Config], *args: Any, **kwargs: Any) -> Config:
        for name, spec in specs_of(cls).items():
            if name in vars(ConfigMixin):
                raise TypeError(f"the field {name} of {cls.__name__} would hide the config's method {name}")
            members = list(alternatives(spec.annotation))
            if len(members) > 1 and any(isinstance(m, type) and store.Node in m.__mro__ for m in members):
                raise TypeError(
                    f"the section {name} of {cls.__name__} must have one class, and cannot be optional"
                )
            reads_environment = any(
                spec.field.metadata.get(f"env_name_{how}") for how in ("default", "force")
            )
            if reads_environment and cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
                raise TypeError(f"{cls.__name__} is frozen, so its field {name} cannot read the environment")
        config = super().__new__(cls)
        object.__setattr__(config, "__config_state__", store.State())
        return config

    def __post_init__(self, *arguments: Any) -> None:
        # A frozen dataclass's constructor goes around `__setattr__`.
        for name in specs_of(type(self)).keys() - self.__config_state__.origins.keys():
            if hasattr(self, name):
                store.initialise(store.Slot(self, name), getattr(self, name))

    # A type checker that saw these would accept any misspelt name.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            is_special = name.startswith("__") or name == "_save_config_ignore"
            is_submodule = inspect.ismodule(value) and value.__name__ == f"{store.name_of(self)}.{name}"
            if is_special or is_submodule or isinstance(getattr(type(self), name, None), property):
                object.__setattr__(self, name, value)
            elif name in specs_of(type(self)) and name not in self.__config_state__.origins:
                store.initialise(store.Slot(self, name), value)
            else:
                store.assign(self, {name: value}, "code")

        def __getattr__(self, name: str) -> Any:
            if isinstance(getattr(type(self), name, None), property):
                return object.__getattribute__(self, name)  # Its own error is the one to show.
            if name.startswith("_") or name in specs_of(type(self)):
                raise AttributeError(f"{store.name_of(self)}.{name} does not exist")
            return store.find(self, name).value

        def __delattr__(self, name: str) -> None:
            if name in specs_of(type(self)):
                raise AttributeError(f"{store.name_of(self)}.{name} is a setting, and cannot be deleted")
            object.__delattr__(self, name)

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Sets several keys. Nested ones are dotted."""
        store.assign(self, {**(values or {}), **more}, "code")

    def patch(self, key: Any = _NOT_GIVEN, value: Any = _NOT_GIVEN, /, **values: Any) -> ContextDecorator:
        """Changes keys for a `with` block, a decorated function or a decorated `unittest.TestCase`.

        Call it as `patch("key", value)`, `patch({"key": value})` or `patch(key=value)`. The values hold for
        the whole process. Overlapping patches may end in any order: each takes away only its own.
        """
        if isinstance(key, str) and value is not _NOT_GIVEN and not values:
            return Patch(self, {key: value})
        if isinstance(key, Mapping) and value is _NOT_GIVEN and not values:
            return Patch(self, key)
        if key is _NOT_GIVEN:
            return Patch(self, values)
        raise AssertionError('call patch("key", value), patch({"key": value}) or patch(key=value), unmixed')

    def to_dict(self) -> BoundDict:
        """The saved keys in one flat dict, which writes through to the config."""
        return BoundDict(self, _saved_values(self))

    def get_config_copy(self) -> dict[str, Any]:
        """Every key, unsaved ones too, in one flat dict that shares nothing with the config."""
        with store.lock:
            return {key: copy.deepcopy(slot.value) for key, slot in store.leaves(self)}

    def save_config(self) -> bytes:
        """The saved keys as JSON, with functions and classes by name.

        Any other value that is not plain data is a TypeError that names its key.
        """
        return saving.dump(_saved_values(self), self.get_type)

    def load_config(
        self: Config, content: bytes | str | Mapping[str, Any], *, allow: Iterable[Any] = ()
    ) -> Config:
        """Sets the keys in the output of `save_config`, or in a mapping, and no others. It imports nothing.

        Args:
            allow: The functions and classes that the saved text may name. A module stands for its public
                ones. A key may always get those of its default and its present value, and those that its
                annotation declares with `Literal` or `type[Base]`. Any other is a ValueError.
        """
        allowed = names.checked_allowed(allow)

        def allowed_for(key: str) -> list[Any]:
            slot = store.find(self, key)
            return [
                *allowed,
                slot.value,
                store.default_of(self, key),
                *names.declared_by(slot.spec.annotation),
            ]

        values = content if isinstance(content, Mapping) else saving.load(content, self.get_type, allowed_for)
        store.assign(self, values, "load_config")
        return self

    def codegen_config(self, name: str | None = None) -> str:
        """One line, `<name>.<key> = <value>`, for each saved key that differs from its default.

        `name` defaults to a config module's own, or else to "config".
        """
        changed = {}
        for key, value in _saved_values(self).items():
            default = store.default_of(self, key)
            if default is dataclasses.MISSING or not store.is_same(value, default):
                changed[key] = value
        return codegen.assignments(name or getattr(type(self), "__config_name__", "config"), changed)

    def get_hash(self) -> bytes:
        """16 bytes that change when a saved value does."""
        return hashlib.blake2b(self.save_config(), digest_size=16).digest()

    def get_type(self, key: str) -> Any:
        """The key's annotation."""
        return store.find(self, key).spec.annotation

    def get_doc(self, key: str) -> str:
        """What the key means, if its declaration says."""
        return str(store.find(self, key).spec.field.metadata.get("doc", ""))

    def get_origin(self, key: str) -> str:
        """What set the key: "default", "environment NAME", "code", "load_config" or "patch"."""
        return store.find(self, key).origin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        with store.lock:
            return copying.rebuild, (
                copying.take(self, lambda key: store.is_saved(self, key), for_pickle=True),
            )

    def __copy__(self) -> Any:
        with store.lock:
            return copying.rebuild(copying.take(self, lambda key: True, for_pickle=False))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        with store.lock:
            return copying.rebuild(
                copy.deepcopy(copying.take(self, lambda key: True, for_pickle=False), memo)
            )


def _saved_values(config: ConfigMixin) -> dict[str, Any]:
    with store.lock:
        return {key: slot.value for key, slot in store.leaves(config) if store.is_saved(config, key)}
