"""The one checked path by which a config's values change."""

import dataclasses
import difflib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from holdall._config.fields import Spec, Unset, specs_of, with_new_containers

# Configs nest, and a change may span several, so they share one lock.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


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


def copied_leaves(config: Node) -> list[tuple[str, Any]]:
    return [(key, with_new_containers(slot.value)) for key, slot in leaves(config)]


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
        if not isinstance(value, Unset):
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
    if type(one) is type(other) and type(one) in (list, tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    if type(one) is type(other) is dict:
        return one.keys() == other.keys() and all(is_same(item, other[key]) for key, item in one.items())
    return repr(one) == repr(other) if type(one) is type(other) is float else (one == other) is True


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
            items = value.items() if isinstance(value, Mapping) else copied_leaves(value)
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


class Lifted(NamedTuple):
    """A patch's value for one key, while it is not in force."""

    slot: Slot
    value: Any
    origin: str = "patch"
    #: The later patches that lay over it, under which it goes back.
    above: tuple[Covered, ...] = ()


Layers = list[tuple[Slot, Covered]]


def begin_patch(config: Node, values: Mapping[str, Any]) -> Layers:
    with lock:
        # A list that one use of the patch changes in place must not reach the next.
        return lay([Lifted(slot, with_new_containers(value)) for slot, value in check_all(config, values)])


def lay(lifted: list[Lifted]) -> Layers:
    with lock:
        layers = []
        for slot, value, origin, above in lifted:
            stack = slot.state.patches.setdefault(slot.name, [])
            position = next((i for i, covered in enumerate(stack) if covered in above), len(stack))
            stack.insert(position, _exchange(slot, position, Covered(value, origin)))
            layers.append((slot, stack[position]))
        _notify([slot for slot, _ in layers])
        return layers


def lift(layers: Layers) -> list[Lifted]:
    """Ends a patch, in a way that `lay` can undo."""
    with lock:
        lifted = []
        for slot, covered in reversed(layers):
            stack = slot.state.patches[slot.name]
            position = stack.index(covered)
            del stack[position]
            own = _exchange(slot, position, covered)
            lifted.append(Lifted(slot, own.value, own.origin, tuple(stack[position:])))
        _notify([slot for slot, _ in layers])
        return lifted[::-1]


def _exchange(slot: Slot, position: int, new: Covered) -> Covered:
    """Replaces what the patch at `position` covers, or past the last patch the value itself."""
    stack = slot.state.patches[slot.name]
    if position == len(stack):
        old = Covered(slot.value, slot.origin)
        slot.store(new.value, new.origin)
    else:
        old = Covered(stack[position].value, stack[position].origin)
        stack[position].value, stack[position].origin = new.value, new.origin
    return old


def _notify(slots: list[Slot]) -> None:
    for callback in {slot.state.on_change for slot in slots}:
        if callback is not None:
            callback()


def is_saved(config: Node, key: str) -> bool:
    """Whether no config on the way to `key` leaves it out."""
    name, _, rest = key.partition(".")
    ignored = getattr(config, "_save_config_ignore", ())
    if isinstance(ignored, str):
        raise TypeError(f"_save_config_ignore must be a collection of keys, not the string {ignored!r}")
    # A misspelt name here would let a secret be saved.
    for other in ignored:
        find(config, other)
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
