"""Builds `holdall.config` from the settings that the C++ code declares."""

import functools
import types
from typing import Any, Literal, Optional, cast

from holdall import _core
from holdall._config import store
from holdall._config.fields import setting
from holdall._config.mixin import ConfigMixin
from holdall._config.modules import install_config_module

# C++ holds these for the whole process. It gets the others with each call.
PROCESS_KEYS = ("threads", "device", "instruction_set")

_PLAIN_TYPES = {"bool": bool, "int": int, "float": float, "string": str, "table": dict[str, Any]}


def install_declared_settings(module: types.ModuleType) -> None:
    if isinstance(module, ConfigMixin):  # It is being reloaded.
        return
    entries = _core.declared_settings()
    for entry in entries:
        *sections, name = entry["key"].split(".")
        holder: Any = module
        for section in sections:
            if not hasattr(holder, section):
                setattr(holder, section, type(section, (), {"__module__": module.__name__}))
            holder = getattr(holder, section)
        check = functools.partial(_core.check_setting, entry["key"])
        declared = setting(entry["default"], doc=entry["doc"], check=check, skip_pickle=not entry["saved"])
        setattr(holder, name, declared)
        holder.__annotations__ = {**holder.__annotations__, name: _annotation(entry["type"])}
    install_config_module("HoldallConfig", module)

    config = cast(ConfigMixin, module)
    config.__config_state__.on_change = lambda: _core.apply_to_process(
        {key: getattr(config, key) for key in PROCESS_KEYS}
    )
    for entry in entries:
        if entry["origin"] != "default":
            try:
                store.assign(config, {entry["key"]: entry["value"]}, entry["origin"])
            except ValueError as error:
                raise ValueError(f"{entry['origin']}: {error}") from None


def _annotation(description: str) -> Any:
    if description.startswith("optional "):
        return Optional[_annotation(description.removeprefix("optional "))]  # noqa: UP045
    if description.startswith("list of "):
        return types.GenericAlias(list, _annotation(description.removeprefix("list of ")))
    return _PLAIN_TYPES.get(description) or Literal[tuple(description.split("|"))]
