"""What the engine asks of Python: arrays and RRefs as its own, and exceptions as text and back."""

import builtins
import sys
import traceback
from typing import Any

import numpy as np

from holdall import _core
from holdall._checks import as_utf8
from holdall.distributed._views import view_of
from holdall.rpc._rref import RRef, wrap_rref
from holdall.rpc._worker import WorkerInfo

__all__ = ["RemoteError", "describe_error", "rebuild_error", "rebuild_sparse", "simplify", "wrap_rref"]


class RemoteError(RuntimeError):
    """A function raised an exception whose own type cannot be made here.

    Like every exception from another worker, it has `remote_type`, `remote_message`, `remote_traceback` and
    `remote_worker`.
    """

    remote_type: str
    remote_message: str
    remote_traceback: str
    remote_worker: WorkerInfo | None


def simplify(value: Any) -> tuple[Any, bool]:
    """Something that the engine can send, and whether that stands for a tensor. A dict is a sparse one."""
    if isinstance(value, RRef):
        return value._core, False
    if isinstance(value, bytearray | memoryview):
        return bytes(value), False
    if isinstance(value, np.generic) and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        return value.item(), False
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array cannot be sent; send its data and its mask")
    torch = sys.modules.get("torch")
    if (
        torch is not None
        and isinstance(value, torch.Tensor)
        and str(value.layout).startswith("torch.sparse_")
    ):
        return _sparse_fields(value.detach()), True
    if isinstance(value, np.ndarray) or hasattr(type(value), "__dlpack__"):
        is_tensor = torch is not None and isinstance(value, torch.Tensor)
        return view_of(value, "an array that is sent", filled=False), is_tensor
    raise TypeError(
        f"an object of type {type(value).__qualname__} cannot be sent: calls carry None, numbers, strings, "
        "bytes, lists, tuples, dicts, arrays, tensors and RRefs"
    )


def _sparse_fields(tensor: Any) -> dict[str, Any]:
    layout = str(tensor.layout).removeprefix("torch.sparse_")
    if layout == "coo":
        # A gradient is not coalesced, and only these two give its entries as they are.
        parts = [tensor._indices(), tensor._values()]
    elif layout in ("csr", "bsr"):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    else:
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    is_coalesced = layout == "coo" and tensor.is_coalesced()
    return {"layout": layout, "shape": list(tensor.shape), "parts": parts, "is_coalesced": is_coalesced}


def rebuild_sparse(layout: str, shape: list[int], parts: list[Any], is_coalesced: bool) -> Any:
    """It checks the indices, as PyTorch would otherwise read and write wherever a peer's point."""
    torch: Any = sys.modules["torch"]
    flags = {"is_coalesced": True} if is_coalesced else {}
    return getattr(torch, f"sparse_{layout}_tensor")(*parts, shape, check_invariants=True, **flags)


def describe_error(error: BaseException) -> tuple[str, str, str, int]:
    """Its type, message, traceback and error number."""
    kind = type(error)
    is_known = kind.__module__ == "builtins" or kind is _core.PeerError
    module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__
    name = kind.__name__ if is_known else f"{module}.{kind.__qualname__}"
    try:
        message = str(vars(error).get("remote_message", error))
    except Exception:
        message = "<a message that cannot be printed>"
    number = getattr(error, "errno", 0) if isinstance(error, OSError) else 0
    if type(number) is not int or not 0 < number < 4096:
        number = 0
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(kind, error, frames))
    return as_utf8(name), as_utf8(message.removeprefix(f"[Errno {number}] ")), as_utf8(trace), number


def rebuild_error(name: str, message: str, trace: str, number: int, worker: str, rank: int) -> Exception:
    info = WorkerInfo(worker, rank) if worker else None
    text = f"{message}\n\nRaised on {info or 'this worker'}" + (f":\n{trace.rstrip()}" if trace else "")
    fields = {
        "remote_type": name,
        "remote_message": message,
        "remote_traceback": trace,
        "remote_worker": info,
    }
    try:
        kind = _find_type(name)
        error = kind(number, text) if number else kind(text)
        vars(error).update(fields)
        if isinstance(error, kind) and "Raised on" in str(error):
            return error
    except Exception:
        pass
    error = RemoteError(f"{name}: {text}")
    vars(error).update(fields)
    return error


def _find_type(name: str) -> type[Exception]:
    """It imports nothing, and reads no attribute that could run code: the name is a peer's."""
    parts = name.split(".")
    found: Any = _core if name == "PeerError" else builtins
    for length in range(len(parts) - 1, 0, -1):
        if ".".join(parts[:length]) in sys.modules:
            found, parts = sys.modules[".".join(parts[:length])], parts[length:]
            break
    for part in parts:
        found = vars(found)[part]
    if not isinstance(found, type) or not issubclass(found, Exception):
        raise TypeError(name)
    return found
