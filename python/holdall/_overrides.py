"""The `config` argument: settings that hold for one call."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import holdall.config
from holdall import _core
from holdall._checks import Path, checked_path
from holdall._config import store
from holdall._config.mixin import ConfigMixin
from holdall._settings import PROCESS_KEYS

Overrides = Mapping[str, Any] | ConfigMixin | Path | None

_config: Any = holdall.config


def overrides_of(config: Overrides) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    if isinstance(config, ConfigMixin):
        return config.get_config_copy()
    # As for the command, the environment is stronger than a file.
    values = _core.read_settings(checked_path(config, "config"))
    return {
        key: value for key, value in values.items() if not _config.get_origin(key).startswith("environment")
    }


def process_patch(overrides: Mapping[str, Any]) -> Any:
    changes = {key: value for key, value in overrides.items() if key in PROCESS_KEYS}
    return _config.patch(changes) if changes else contextlib.nullcontext()


@functools.cache
def _default_setting(key: str) -> Any:
    """Working one out takes longer than predicting a row."""
    return store.default_of(_config, key)


def read_settings_of(config: Overrides, overrides: Mapping[str, Any]) -> dict[str, Any]:
    source: Any = config if isinstance(config, ConfigMixin) else _config
    # Loading a saved config sets every key, so only a value that differs shows a wish.
    default_of = _default_setting if source is _config else functools.partial(store.default_of, source)
    values = {
        key: slot.value for key, slot in store.leaves(source.read, "read.") if slot.value != default_of(key)
    }
    for slot, value in store.check_all(_config, overrides):
        if slot.owner is _config.read and source is not config:
            values[f"read.{slot.name}"] = value
        # A file may also hold the settings for training.
        elif isinstance(config, Mapping) and not (slot.owner is _config and slot.name in PROCESS_KEYS):
            raise ValueError(f"{store.name_of(slot.owner)}.{slot.name} has no effect on a trained model")
    return values
