"""Turning a caller's arrays into the forms that the operator takes. One that already fits is not copied."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

# DLPack's numbers for the host's memory: ordinary, and pinned by CUDA or ROCm.
_HOST = (1, 3, 11)
_IN_ORDER: Final = ("C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY")


def as_numpy(array: Any, name: str) -> NDArray[Any]:
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise ValueError(f"{name} has masked values; fill or drop them")
    if isinstance(array, np.ndarray):
        return array
    try:
        if not hasattr(array, "__dlpack__"):
            return np.asarray(array)
        if not hasattr(array, "__dlpack_device__") or array.__dlpack_device__()[0] in _HOST:
            return np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from error
    raise ValueError(f"{name} is on the device {getattr(array, 'device', '')}, and the tables are on the CPU")


def as_indices(array: Any, name: str, dimensions: tuple[int, ...] = (1,)) -> NDArray[Any]:
    values = as_numpy(array, name)
    if values.ndim not in dimensions:
        raise ValueError(
            f"{name} must have {' or '.join(map(str, dimensions))} axes, not the shape {values.shape}"
        )
    if values.dtype.kind not in "iu" and values.size != 0:
        raise TypeError(f"{name} must hold integers, not {values.dtype}")
    if values.dtype.kind == "u" and values.size != 0 and int(values.max()) >= 2**63:
        raise IndexError(f"{name} holds {values.max()}, which is outside every table")
    return np.require(values, np.int32 if values.dtype == np.int32 else np.int64, _IN_ORDER)


def as_batch_sizes(array: Any, features: int) -> NDArray[Any]:
    """`[features]` or `[features, ranks]`."""
    sizes = as_indices(array, "batch_sizes", (1, 2))
    if len(sizes) != features or sizes.size == 0:
        raise ValueError(f"batch_sizes has the shape {sizes.shape} for {features} features")
    return sizes


def as_floats(array: Any, name: str, shape: tuple[int, ...] | None = None) -> NDArray[np.float32]:
    values = as_numpy(array, name)
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    if shape is not None and values.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {values.shape}")
    return np.require(values, np.float32, _IN_ORDER)
