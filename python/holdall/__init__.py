"""Holdall: fast embedding tables for recommender systems.

`holdall.EmbeddingTables` is the operator on NumPy arrays, and `holdall.train` trains a model from files.
PyTorch modules are in `holdall.torch`, and FBGEMM's operators in `holdall.compat.fbgemm_gpu`. Only those two
import PyTorch.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from holdall import _core, config, distributed, monitoring, optim, retrieval, rpc
from holdall._config.decorator import ContextDecorator
from holdall._config.fields import setting
from holdall._config.mixin import BoundDict, ConfigMixin
from holdall._config.modules import install_config_module, make_config_dataclass
from holdall._device.event import Event, get_default_event
from holdall._device.kinds import DeviceKind, device_kinds, register_device_kind
from holdall._device.stream import Stream, current_stream
from holdall._embedding import EmbeddingTables, Lookup
from holdall._model import Model, Vectors, load, report
from holdall._open import OpenVocabularies
from holdall._remote import ParameterServer, RemoteEmbeddingTables
from holdall._row_formats import dequantize_rows, quantize_rows
from holdall._sharding import Placement, Shard, ShardedEmbeddingTables
from holdall._table import Table
from holdall._training import train

__version__: str = _core.version()

__all__ = [
    "BoundDict",
    "ConfigMixin",
    "ContextDecorator",
    "DeviceKind",
    "EmbeddingTables",
    "Event",
    "Lookup",
    "Model",
    "OpenVocabularies",
    "ParameterServer",
    "Placement",
    "RemoteEmbeddingTables",
    "Shard",
    "ShardedEmbeddingTables",
    "Stream",
    "Table",
    "Vectors",
    "config",
    "current_stream",
    "dequantize_rows",
    "device_kinds",
    "distributed",
    "get_default_event",
    "get_num_threads",
    "install_config_module",
    "instruction_set",
    "load",
    "make_config_dataclass",
    "monitoring",
    "optim",
    "quantize_rows",
    "register_device_kind",
    "report",
    "retrieval",
    "rpc",
    "set_num_threads",
    "setting",
    "train",
]

# Pickles and messages then use the public names, which stay.
for _name in __all__:
    if isinstance(globals().get(_name), type):
        globals()[_name].__module__ = __name__


def set_num_threads(threads: int) -> None:
    """Sets how many threads Holdall uses; 0 restores the default. No result depends on the count.

    It is `holdall.config.threads`. PyTorch modules follow `torch.set_num_threads`, up to this count.
    """
    config.update(threads=threads)


def get_num_threads() -> int:
    """The count in use: the one that was set, or OMP_NUM_THREADS, or the cores that the process may use."""
    return _core.get_num_threads()


def instruction_set() -> str:
    """The kernels in use, such as "avx2". `holdall.config.instruction_set` pins them."""
    return _core.instruction_set()


if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("torch", "compat", "sklearn"):
            return _importlib.import_module(f"holdall.{name}")
        raise AttributeError(f"module 'holdall' has no attribute {name!r}")
