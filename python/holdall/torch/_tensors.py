"""Tensors on their way to and from the operator. They cross by DLPack, so no PyTorch version is linked."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from holdall import _core
from holdall._table import Precision

Device = torch.device | str | int | None
Layouts = Sequence[tuple[tuple[int, ...], torch.dtype]]
BatchSizes = Sequence[int] | Sequence[Sequence[int]] | Tensor

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
PRECISIONS = {dtype: precision for precision, dtype in DTYPES.items()}

_CPU = torch.device("cpu")

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """Keeps `torch.compile` out of a function. It would also enter those that autograd calls."""
    return cast(Function, torch.compiler.disable(function))


class Batch(NamedTuple):
    indices: Tensor
    offsets: Tensor
    weights: Tensor | None = None
    batch_sizes: Tensor | None = None
    #: A flag for each feature: whether its weights get a gradient.
    weight_features: Tensor | None = None


def check_tensor(tensor: Tensor, name: str) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be an ordinary dense tensor, not a sparse or nested one")


def checked_ids(tensor: Tensor, name: str, *, flat: bool = True) -> Tensor:
    check_tensor(tensor, name)
    if flat and tensor.dim() != 1:
        raise ValueError(f"{name} must have 1 axis, not the shape {tuple(tensor.shape)}")
    dtype = tensor.dtype
    if dtype in (torch.int64, torch.int32):
        return tensor
    if (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool) and tensor.numel() != 0:
        raise TypeError(f"{name} must hold integers, not {dtype}")
    return tensor.long()


def checked_weights(weights: Tensor, indices: Tensor) -> Tensor:
    check_tensor(weights, "per_sample_weights")
    if weights.shape != indices.shape:
        raise ValueError(
            f"per_sample_weights has the shape {tuple(weights.shape)}, and the ids {tuple(indices.shape)}"
        )
    if weights.dtype.is_complex:
        raise TypeError(f"per_sample_weights must hold real numbers, not {weights.dtype}")
    return weights if weights.dtype == torch.float32 else weights.float()


def checked_batch_sizes(sizes: BatchSizes, features: int) -> list[list[int]]:
    """`[features][ranks]`."""
    items: Any = sizes.tolist() if isinstance(sizes, Tensor) else sizes
    rows = [list(item) if isinstance(item, Sequence) else [item] for item in items]
    if len(rows) != features or any(len(row) != len(rows[0]) or not row for row in rows):
        raise ValueError(f"the batch sizes must be {features} features x ranks, not {rows}")
    if any(isinstance(size, float) for row in rows for size in row):
        raise TypeError(f"the batch sizes must be integers, not {rows}")
    return rows


def export_on(device: torch.device, tensor: Tensor | None, name: str) -> Any:
    """What the operator can read: the tensor's own memory if that is in order, or else a copy."""
    if tensor is None:
        return None
    if tensor.device != device:
        place = "the CPU" if device == _CPU else device
        raise ValueError(f"{name} is on the device {tensor.device}, and Holdall's tables are on {place}")
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        # A subclass need not have memory of its own.
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=device).copy_(tensor.detach())
    return to_dlpack(tensor.contiguous())


def export(tensor: Tensor | None, name: str) -> Any:
    return export_on(_CPU, tensor, name)


def adopt(array: Any) -> Tensor:
    return from_dlpack(array.__dlpack__())


def prefer_huge_pages(tensor: Tensor) -> None:
    """Random rows miss the TLB on nearly every access otherwise. Untouched memory changes over for free."""
    if tensor.is_cpu and tensor.is_contiguous() and type(tensor) in (Tensor, torch.nn.Parameter):
        _core.prefer_huge_pages(export(tensor, "a table"))


def require_cuda() -> None:
    _core.device_for_tables("cuda:0")
    if not torch.cuda.is_available():
        raise ValueError("this PyTorch finds no CUDA device")


def check_fits(layouts: Layouts, device: Device) -> None:
    if isinstance(device, int) or (device is not None and torch.device(device).type == "cuda"):
        require_cuda()
    place = torch.empty(0, device=device).device
    if place.type not in ("cpu", "cuda", "meta"):
        raise ValueError(f"Holdall's tables live on the CPU or CUDA, not on the device {place}")
    needed = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts)
    # The kernel would grant more than there is, and kill the process once it was used.
    if place.type == "cpu" and needed > _core.memory_limit():
        size = _core.format_bytes(min(needed, 2**63))
        limit = _core.format_bytes(_core.memory_limit())
        raise ValueError(
            f"the tables need {size} with their optimizer state, and this process may use {limit}"
        )


def allocate(layouts: Layouts, device: Device) -> list[Tensor]:
    """Uninitialised tensors for tables and their state."""
    check_fits(layouts, device)
    tensors = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in layouts]
    for tensor in tensors:
        prefer_huge_pages(tensor)
    return tensors
