"""Keeps fused tables out of data-parallel wrappers, which never see their gradients."""

import weakref
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

_ADVICE = (
    "Each rank would update its own copy from its own batch, and the copies would drift apart. Build the "
    "module without a fused optimizer, so that its gradients are averaged. Or use "
    "holdall.torch.ShardedEmbeddingTables, or OpenEmbeddingTables with sharding='auto', which all ranks "
    "train together. If each rank is meant to hold different tables, keep the module outside the wrapper, "
    "or have that ignore its parameters and buffers"
)

_fused_modules: "weakref.WeakSet[Any]" = weakref.WeakSet()
_hook: Any = None


def guard(module: nn.Module) -> None:
    """From now on, wrapping the module in DistributedDataParallel is an error."""
    global _hook
    _fused_modules.add(module)
    _hook = _hook or nn.modules.module.register_module_module_registration_hook(_check_wrapping)


def refuse_fsdp(module: nn.Module) -> None:
    if "_is_fsdp_managed_module" in module.__dict__:
        raise RuntimeError(f"FSDP cannot manage {type(module).__name__} with a fused optimizer. {_ADVICE}")


def _check_wrapping(parent: nn.Module, attribute: str, wrapped: nn.Module | None) -> None:
    if not isinstance(parent, DistributedDataParallel) or wrapped is None:
        return
    fused = {
        id(tensor)
        for module in _fused_modules
        for tensor in module._engine_tensors()
        if tensor.is_floating_point()
    }
    ignored = getattr(wrapped, "_ddp_params_and_buffers_to_ignore", ())
    # It would also overwrite each rank's buffers with rank 0's.
    for name, tensor in [*wrapped.named_parameters(), *wrapped.named_buffers()]:
        if id(tensor) in fused and name not in ignored:
            raise RuntimeError(
                f"DistributedDataParallel cannot replicate {name}, which has a fused optimizer. {_ADVICE}"
            )
