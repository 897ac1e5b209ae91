"""Checks of the operators' arguments that concern neither the tables' shapes nor the optimizer."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from holdall._table import BoundsCheck
from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, UnsupportedError
from holdall.compat.fbgemm_gpu.tbe.config import BoundsCheckMode, ComputeDevice, EmbeddingLocation
from holdall.torch._tensors import require_cuda

_MODE_VARIABLE = "FBGEMM_TBE_BOUNDS_CHECK_MODE"

# FBGEMM's lookup raises on a bad id even when it is told not to check.
_BOUNDS_CHECKS: dict[str, BoundsCheck] = {
    "FATAL": "error",
    "NONE": "error",
    "WARNING": "warn",
    "IGNORE": "ignore",
}


def refuse_if_set(**arguments: Any) -> None:
    """An options object with all its defaults counts as unset."""
    for name, value in arguments.items():
        is_options = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if value and not (is_options and value == type(value)()):
            raise UnsupportedError(f"the argument {name}")


def device_for(specs: Sequence[Sequence[Any]], device: torch.device | str | int | None) -> torch.device:
    for number, spec in enumerate(specs):
        if len(spec) != 4:
            raise ArgumentError(
                f"embedding_specs[{number}] must be (rows, dim, location, device), not {spec}"
            )
        compute = member_of(ComputeDevice, spec[3], f"the device of embedding_specs[{number}]")
        location = member_of(EmbeddingLocation, spec[2], f"the location of embedding_specs[{number}]")
        if compute not in (ComputeDevice.CPU, ComputeDevice.CUDA):
            raise UnsupportedError(
                f"ComputeDevice.{compute.name}, in embedding_specs[{number}]; it has CPU and CUDA"
            )
        if compute != specs[0][3]:
            raise ArgumentError(f"embedding_specs[{number}] has another ComputeDevice than the first")
        if compute == ComputeDevice.CUDA and location == EmbeddingLocation.HOST:
            raise ArgumentError(f"embedding_specs[{number}] is on CUDA, so it needs DEVICE, not HOST")
        if compute == ComputeDevice.CUDA and location != EmbeddingLocation.DEVICE:
            raise UnsupportedError(
                f"EmbeddingLocation.{location.name}, in embedding_specs[{number}]; it has DEVICE"
            )
        if compute == ComputeDevice.CPU and location != EmbeddingLocation.HOST:
            raise ArgumentError(
                f"embedding_specs[{number}] is on the CPU, so it needs HOST, not {location.name}"
            )
    return cuda_or_meta(device) if specs and specs[0][3] == ComputeDevice.CUDA else cpu_or_meta(device)


def cuda_or_meta(device: torch.device | str | int | None) -> torch.device:
    place = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    if place.type == "meta":
        return place
    if place.type != "cuda":
        raise ArgumentError(f"device={device!r} does not go with ComputeDevice.CUDA")
    try:
        require_cuda()
    except ValueError as error:
        raise ArgumentError(f"the tables are to be on CUDA, but {error}") from None
    return torch.empty(0, device=place).device


def cpu_or_meta(device: torch.device | str | int | None) -> torch.device:
    if isinstance(device, int) or torch.device(device or "cpu").type not in ("cpu", "meta"):
        raise UnsupportedError(f"device={device!r}; tables on the CPU have cpu and meta")
    return torch.device(device or "cpu")


def bounds_check_mode_for(argument: Any) -> BoundsCheckMode:
    """The mode in force: without the V2 prefix, and from the environment unless that would weaken FATAL."""
    mode = plain_mode(argument, "bounds_check_mode")
    text = os.environ.get(_MODE_VARIABLE)
    if text is None:
        return mode
    chosen = plain_mode(int(text) if text.strip().isdecimal() else text, _MODE_VARIABLE)
    if mode == BoundsCheckMode.FATAL and chosen != mode:
        warnings.warn(f"{_MODE_VARIABLE} does not overrule bounds_check_mode=FATAL", stacklevel=3)
        return mode
    return chosen


def bounds_check_of(mode: BoundsCheckMode) -> BoundsCheck:
    return _BOUNDS_CHECKS[mode.name]


def check_index_types(**arguments: torch.dtype) -> None:
    for name, dtype in arguments.items():
        if dtype not in (torch.int32, torch.int64):
            raise ArgumentError(f"{name} must be torch.int32 or torch.int64, not {dtype}")


def check_one_for_each_table(tables: int, **arguments: Sequence[Any] | None) -> None:
    for name, items in arguments.items():
        if items and len(items) != tables:
            raise ArgumentError(f"{name} has {len(items)} items for {tables} tables")


def checked_buffers(
    buffers: Mapping[str, torch.Tensor],
    layouts: Mapping[str, tuple[tuple[int], torch.dtype]],
    device: torch.device,
) -> dict[str, torch.Tensor]:
    """The caller's own memory for some of the arrays that have these shapes and types."""
    for name, tensor in buffers.items():
        if name not in layouts:
            raise ArgumentError(
                f"preallocated_host_buffers has {name!r}, but this optimizer has only {list(layouts)}"
            )
        shape, dtype = layouts[name]
        for what, actual, wanted in (
            ("shape", tuple(tensor.shape), shape),
            ("dtype", tensor.dtype, dtype),
            ("device", tensor.device.type, device.type),
        ):
            if actual != wanted:
                raise ArgumentError(
                    f"preallocated_host_buffers[{name!r}] needs the {what} {wanted}, not {actual}"
                )
        if not tensor.is_contiguous():
            raise ArgumentError(f"preallocated_host_buffers[{name!r}] must be contiguous")
    spans = sorted(
        (tensor.data_ptr(), tensor.nbytes, name) for name, tensor in buffers.items() if tensor.is_cpu
    )
    for (start, size, name), (following, _, other) in itertools.pairwise(spans):
        if start + size > following:
            raise ArgumentError(f"preallocated_host_buffers has {name!r} and {other!r} in the same memory")
    return {name: tensor.detach() for name, tensor in buffers.items()}


def plain_mode(mode: Any, name: str) -> BoundsCheckMode:
    return BoundsCheckMode[member_of(BoundsCheckMode, mode, name).name.removeprefix("V2_")]
