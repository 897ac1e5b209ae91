"""Other libraries' interfaces on Holdall's operator.

`holdall.compat.fbgemm_gpu` has FBGEMM's modules under their own names. `install` serves code whose imports
cannot be changed, such as TorchRec.
"""

import importlib
import importlib.util
import pkgutil
import sys
import types
import warnings
from collections.abc import Collection
from typing import Any

__all__ = ["install", "operators", "uninstall"]

_PACKAGE = "fbgemm_gpu"
_OURS = f"{__name__}.{_PACKAGE}"
_TRAINING = "split_table_batched_embeddings_ops_training"
_INFERENCE = "split_table_batched_embeddings_ops_inference"
#: Each class's module.
_OPERATORS = {
    "SplitTableBatchedEmbeddingBagsCodegen": _TRAINING,
    "DenseTableBatchedEmbeddingBagsCodegen": _TRAINING,
    "IntNBitTableBatchedEmbeddingBagsCodegen": _INFERENCE,
}

#: A module's name, and the name of one of its globals.
Place = tuple[str, str]

# FBGEMM's classes by name, while Holdall's stand in for them.
_replaced: dict[str, type] = {}
# Where Holdall's classes were imported by their own path. `uninstall` leaves these alone.
_own_users: dict[str, set[Place]] = {}
_aliases: list[str] = []


def install(*, inference: bool = False) -> None:
    """Makes code that imports `fbgemm_gpu` use Holdall's operators. Call it before building the model.

    Where FBGEMM is installed, this replaces its two training operators and nothing else, also in modules that
    have already imported them. Where it is not, `fbgemm_gpu` becomes a name for `holdall.compat.fbgemm_gpu`,
    and `torch.ops.fbgemm` gets the operators that TorchRec needs. Then call it before `import torchrec`.

    Args:
        inference: Also replaces the quantised inference operator.
    """
    if _aliases:
        return
    importlib.import_module(_OURS)
    if sys.modules.get(_PACKAGE) is None and importlib.util.find_spec(_PACKAGE) is None:
        importlib.import_module(f"{__name__}._ops").register("fbgemm")
        _alias_package()
        return
    for name, module in _OPERATORS.items():
        if name in _replaced or (module == _INFERENCE and not inference):
            continue
        ours = _operator_in(_OURS, name)
        _replaced[name] = _operator_in(_PACKAGE, name)
        _own_users[name] = _places_of(ours)
        _rebind(_replaced[name], ours)


def uninstall() -> None:
    """Undoes `install`. Operators that were built meanwhile stay Holdall's, as does `torch.ops.fbgemm`."""
    while _aliases:
        del sys.modules[_aliases.pop()]
    while _replaced:
        name, real = _replaced.popitem()
        _rebind(_operator_in(_OURS, name), real, keep=_own_users.pop(name))


def operators() -> list[Any]:
    """The operators that were built in this process and still exist, oldest first.

    TorchRec keeps them out of `modules()`, so this is how to reach their `add_monitor`.
    """
    module = sys.modules.get(f"{__name__}._operator")
    built = [] if module is None else module.live_operators.values()
    return [operator for operator in built if hasattr(operator, "_engine")]


def _operator_in(package: str, name: str) -> type:
    operator: type = getattr(importlib.import_module(f"{package}.{_OPERATORS[name]}"), name)
    return operator


def _rebind(old: type, new: type, keep: Collection[Place] = ()) -> None:
    for module, name in _places_of(old):
        if (module, name) not in keep and not module.startswith("holdall."):
            vars(sys.modules[module])[name] = new


def _places_of(cls: type) -> set[Place]:
    modules = [item for item in list(sys.modules.items()) if issubclass(type(item[1]), types.ModuleType)]
    return {
        (module_name, name)
        for module_name, module in modules
        # Ordinary attribute access would make a lazy module load.
        for name, value in list(object.__getattribute__(module, "__dict__").items())
        if value is cls
    }


def _alias_package() -> None:
    package = importlib.import_module(_OURS)
    names = [_OURS, *(module.name for module in pkgutil.walk_packages(package.__path__, f"{_OURS}."))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        for name in names:
            _aliases.append(name.removeprefix(f"{__name__}."))
            sys.modules[_aliases[-1]] = importlib.import_module(name)
