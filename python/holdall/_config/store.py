"""The one checked path by which a config's values change."""

import dataclasses
import difflib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from holdall._config.fields import Spec, Unset, specs_of

# Configs nest, and a change may span several, so they share one lock.
lock = threading.RLock()


@dataclasses.dataclass(eq=False)
class Covered:
    """What a patch has covered, and must uncover."""

    value: Any
    origin: str


@dataclasses.dataclass
class State:
    origins: dict[str, str] = dataclasses.field(default_factory=dict)
    forced_by: dict[str, str] = dataclasses.field(default_factory=dict)
    patches: dict[str, list[Covered]] = dataclasses.field(default_factory=dict)
    on_change: Callable[[], None] | None = None


class Node:
    """A config or one of its sections. Its values are plain attributes."""

    __config_state__: State


class Slot(NamedTuple):
    """Where a key's value is held."""

    owner: Node
    name: str

    @property
    def spec(self) -> Spec:
        return specs_of(type(self.owner))[self.name]

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.name)

    @property
    def state(self) -> State:
        return self.owner.__config_state__

    @property
    def origin(self) -> str:
        return self.state.origins.get(self.name, "code")

    def store(self, value: Any, origin: str) -> None:
        object.__setattr__(self.owner, self.name, value)
        self.state.origins[self.name] = origin


Changes = list[tuple[Slot, Any]]


def name_of(config: Node) -> str:
    cls = type(config)
    return str(getattr(cls, "__config_name__", cls.__name__))


def leaves(config: Node, prefix: str = "") -> Iterator[tuple[str, Slot]]:
    for name in specs_of(type(config)):
        value = getattr(config, name)
        if isinstance(value, Node):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, Slot(config, name)


def find(config: Node, key: str) -> Slot:
    if not isinstance(key, str):
        raise TypeError(f"a config key must be a string, not {key!r}")
    owner: Any = config
    *sections, name = key.split(".")
    for section in sections:
        known = isinstance(owner, Node) and section in specs_of(type(owner))
        owner = getattr(owner, section) if known else None
    if isinstance(owner, Node) and name in specs_of(type(owner)):
        return Slot(owner, name)
    is_whole = config.__config_state__.origins.keys() == specs_of(type(config)).keys()
    near = difflib.get_close_matches(key, [known for known, _ in leaves(config)], n=1) if is_whole else []
    hint = f"; did you mean {near[0]!r}?" if near else ""
    raise AttributeError(f"{name_of(config)}.{key} does not exist{hint}")


def initialise(slot: Slot, value: Any) -> None:
    """Stores a field's first value, unless the environment has a stronger one."""
    key = f"{name_of(slot.owner)}.{slot.name}"
    found = slot.spec.from_environment("env_name_force", key)
    if found is not None:
        slot.state.forced_by[slot.name] = found[1]
    elif isinstance(value, Unset):
        found = slot.spec.from_environment("env_name_default", key)
    if found is not None:
        if not isinstance(value, Unset) and value != declared_default(slot.spec):
            _refuse_if_forced(slot, value, found[0], key)
        slot.store(found[0], f"environment {found[1]}")
        return
    value = slot.spec.checked(value.default if isinstance(value, Unset) else value, key)
    is_default = isinstance(value, Node) or is_same(value, declared_default(slot.spec))
    slot.store(value, "default" if is_default else "code")


def declared_default(spec: Spec) -> Any:
    default = spec.make_default()
    return default.default if isinstance(default, Unset) else default


def is_same(one: Any, other: Any) -> bool:
    """Equality that tells True from 1, and survives values such as arrays, which compare by item."""
    if one is other or isinstance(one, bool) or isinstance(other, bool):
        return one is other
    return (one == other) is True


def _refuse_if_forced(slot: Slot, value: Any, forced: Any, key: str) -> None:
    variable = slot.state.forced_by.get(slot.name)
    if variable is not None and not is_same(value, forced):
        raise ValueError(f"{key} cannot be set to {value!r}: the variable {variable} forces it to {forced!r}")


def check_all(config: Node, values: Mapping[str, Any]) -> Changes:
    """Checks every value, and stores none. A section takes a mapping, or another section to copy."""
    changes: Changes = []
    for key, value in values.items():
        slot = find(config, key)
        full_key = f"{name_of(config)}.{key}"
        if slot.owner.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            raise dataclasses.FrozenInstanceError(f"{full_key} belongs to a frozen dataclass")
        if isinstance(slot.value, Node) and (isinstance(value, Mapping) or type(value) is type(slot.value)):
            items = value.items() if isinstance(value, Mapping) else ((k, s.value) for k, s in leaves(value))
            changes += check_all(config, {f"{key}.{inner}": item for inner, item in items})
        else:
            value = slot.spec.checked(value, full_key)
            _refuse_if_forced(slot, value, slot.value, full_key)
            changes.append((slot, value))
    return changes


def assign(config: Node, values: Mapping[str, Any], origin: str) -> None:
    with lock:
        changes = check_all(config, values)
        for slot, value in changes:
            slot.store(value, origin)
        _notify([slot for slot, _ in changes])


def begin_patch(config: Node, values: Mapping[str, Any]) -> list[tuple[Slot, Covered]]:
    with lock:
        layers = []
        for slot, value in check_all(config, values):
            layers.append((slot, Covered(slot.value, slot.origin)))
            slot.state.patches.setdefault(slot.name, []).append(layers[-1][1])
            slot.store(value, "patch")
        _notify([slot for slot, _ in layers])
        return layers


def end_patch(layers: list[tuple[Slot, Covered]]) -> None:
    with lock:
        for slot, covered in reversed(layers):
            stack = slot.state.patches[slot.name]
            position = stack.index(covered)
            del stack[position]
            if position == len(stack):
                slot.store(covered.value, covered.origin)
            else:
                # A later patch still holds the key, and will uncover what this one covered.
                stack[position].value, stack[position].origin = covered.value, covered.origin
        _notify([slot for slot, _ in layers])


def _notify(slots: list[Slot]) -> None:
    for callback in {slot.state.on_change for slot in slots}:
        if callback is not None:
            callback()


def is_saved(config: Node, key: str) -> bool:
    """Whether no config on the way to `key` leaves it out."""
    name, _, rest = key.partition(".")
    ignored = getattr(config, "_save_config_ignore", ())
    if any(key == other or key.startswith(f"{other}.") for other in ignored):
        return False
    if Slot(config, name).spec.field.metadata.get("skip_pickle"):
        return False
    return not rest or is_saved(getattr(config, name), rest)


def default_of(config: Node, key: str) -> Any:
    """What a new config would hold without the environment's help, or `dataclasses.MISSING`."""
    name, _, rest = key.partition(".")
    default = declared_default(Slot(config, name).spec)
    if not rest:
        return default
    if type(default) is not type(getattr(config, name)):
        return default_of(getattr(config, name), rest)
    # The field may give its section other defaults than the section's class does.
    inner = find(default, rest)
    return declared_default(inner.spec) if inner.origin.startswith("environment") else inner.value
