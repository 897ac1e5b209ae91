"""Detached copies of a config, for `copy` and `pickle`. Stored pickles name `Snapshot` and `rebuild`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from holdall._config import store
from holdall._config.fields import specs_of, with_new_containers


class Snapshot(NamedTuple):
    # The class, or for a generated one an object that unpickles as that class.
    cls: Any
    values: dict[str, Any]
    sections: dict[str, "Snapshot"]


def plain_class(config: store.Node) -> type:
    """A module's copies are of the dataclass alone."""
    return vars(type(config)).get("__config_dataclass__", type(config))  # type: ignore[no-any-return]


def take(config: store.Node, keep: Callable[[str], bool], *, for_pickle: bool, prefix: str = "") -> Snapshot:
    cls = plain_class(config)
    snapshot = Snapshot(vars(cls).get("__config_reference__", cls) if for_pickle else cls, {}, {})
    for name in specs_of(cls):
        value = getattr(config, name)
        if isinstance(value, store.Node):
            snapshot.sections[name] = take(value, keep, for_pickle=for_pickle, prefix=f"{prefix}{name}.")
        elif keep(prefix + name):
            snapshot.values[name] = with_new_containers(value)
    if "_save_config_ignore" in vars(config):
        snapshot.values["_save_config_ignore"] = vars(config)["_save_config_ignore"]
    return snapshot


def rebuild(snapshot: Snapshot, defaults: Any = None) -> Any:
    """What the snapshot lacks comes from `defaults`, an outer config's choice, or else from the class."""
    config = snapshot.cls.__new__(snapshot.cls)
    if "_save_config_ignore" in snapshot.values:
        vars(config)["_save_config_ignore"] = snapshot.values["_save_config_ignore"]
    for name, spec in specs_of(snapshot.cls).items():
        slot = store.Slot(config, name)
        if name in snapshot.values:
            # It has been checked, and a field's own check may change a value each time.
            value = snapshot.values[name]
            slot.store(value, "default" if store.is_same(value, store.declared_default(spec)) else "code")
            continue
        default = getattr(defaults, name) if type(defaults) is snapshot.cls else spec.make_default()
        if name in snapshot.sections:
            store.initialise(slot, rebuild(snapshot.sections[name], default))
        elif default is not dataclasses.MISSING:
            store.initialise(slot, default)
    return config
