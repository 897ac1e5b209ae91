"""Operators that bring the outputs of an inference model's shards to one device."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from holdall.compat._ops.definitions import operator


@operator("(Tensor[] input_tensors, Device target_device) -> Tensor[]")
def all_to_one_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    # An ordinal means nothing on the CPU, and would cost a copy.
    return [tensor if tensor.is_cpu and device.type == "cpu" else tensor.to(device) for tensor in tensors]


@operator("(Tensor[] input_tensors, Device target_device) -> Tensor")
def sum_reduce_to_one(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    return functools.reduce(torch.add, all_to_one_device(tensors, device))


@operator(
    "(Tensor[] pooled_embeddings, SymInt uncat_dim_size, Device target_device, SymInt cat_dim=1) -> Tensor"
)
def merge_pooled_embeddings(
    tensors: Sequence[Tensor], other_size: int, device: torch.device, axis: int = 1
) -> Tensor:
    return torch.cat(all_to_one_device(tensors, device), axis)


@operator("(Tensor t) -> bool")
def is_uvm_tensor(tensor: Tensor) -> bool:
    """Holdall allocates no managed memory."""
    return False
