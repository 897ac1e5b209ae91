"""Arrays and tensors for the engine. A strided one is packed to be sent, and refused to be filled."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from holdall import _core
from holdall._arrays import as_numpy


def view_of(array: Any, name: str, *, filled: bool) -> _core.ArrayView:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _tensor_view(torch, array, name, filled)
    values = array if type(array) is np.ndarray else _as_array(array, name)
    if values.dtype.kind not in "biufc" or not values.dtype.isnative or values.dtype.char in "gG":
        raise TypeError(f"{name} must hold bools or numbers in this machine's byte order, not {values.dtype}")
    flags = values.flags
    if not flags.c_contiguous:
        if filled:
            raise ValueError(f"{name} is not contiguous, so it cannot be filled in place; give a copy")
        values = values.copy()
    return _core.ArrayView(values, values, flags.writeable)


def views_of(arrays: Sequence[Any], name: str, *, filled: bool) -> list[_core.ArrayView]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{name} must be a list of arrays, not {type(arrays).__name__}")
    return [view_of(array, f"{name}[{rank}]", filled=filled) for rank, array in enumerate(arrays)]


def _as_array(array: Any, name: str) -> Any:
    if isinstance(array, np.ndarray) or hasattr(array, "__dlpack__"):
        return np.asarray(as_numpy(array, name))
    try:
        return np.asarray(memoryview(array))
    except TypeError:
        raise TypeError(f"{name} must be an array or a tensor, not {type(array).__name__}") from None


def _tensor_view(torch: Any, tensor: Any, name: str, filled: bool) -> _core.ArrayView:
    stream = _stream_of(torch, tensor, name)
    if tensor.layout != torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise TypeError(f"{name} must be an ordinary dense tensor")
    # This keeps the memory, whatever becomes of the caller's tensor.
    kept = tensor.detach()
    if not kept.is_contiguous() or kept.is_conj() or kept.is_neg():
        if filled:
            raise ValueError(f"{name} is not contiguous, so it cannot be filled in place; give a copy")
        kept = kept.resolve_conj().resolve_neg().contiguous()
    return _core.ArrayView(torch.utils.dlpack.to_dlpack(kept), kept, True, stream)


def _stream_of(torch: Any, tensor: Any, name: str) -> int | None:
    if tensor.is_cuda:
        return int(torch.cuda.current_stream(tensor.device).cuda_stream)
    if not tensor.is_cpu:
        raise ValueError(
            f"{name} is on the device {tensor.device}; the back ends work on the CPU, and nccl on CUDA"
        )
    return None
