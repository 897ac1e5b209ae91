"""Collectives of Python objects. As in RPC, an object is data, and nothing that is received can run code."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from holdall import _core
from holdall.distributed._collectives import broadcast, checked_together
from holdall.distributed._group import ProcessGroup, resolve, root_of
from holdall.distributed._p2p import recv, send


def _check_list(objects: Any, name: str, length: int | None = None) -> None:
    if not isinstance(objects, list):
        raise TypeError(f"{name} must be a list, not {type(objects).__name__}")
    if length is not None and len(objects) != length:
        raise ValueError(f"{name} must have {length} items, and has {len(objects)}")


def _check_device(device: Any) -> None:
    if device is not None and str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be the CPU or a CUDA device, not {device!r:.80}")


def _as_array(data: bytes) -> Any:
    return np.frombuffer(data, np.uint8)


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Replaces the items of each rank's list with those of the source, by default rank 0.

    Objects are None, numbers, strings, bytes, lists, tuples, dicts, arrays and tensors on the CPU. They
    travel through the host's memory, whatever `device` is.
    """
    if (ranks := resolve(group)) is None:
        return

    def encode(_: ProcessGroup) -> tuple[int, bytes]:
        _check_list(object_list, "object_list")
        _check_device(device)
        root = root_of(ranks, "src", src, group_src)
        return root, _core.encode_data(object_list) if root == ranks.rank() else b""

    root, own = checked_together(ranks, encode)
    size = np.array([len(own)])
    ranks._core.agree(
        f"broadcast_object_list(pg={ranks.group_name}, group_src={root}, objects={len(object_list)})"
    )
    broadcast(size, group=ranks, group_src=root)
    data = _as_array(own) if root == ranks.rank() else np.empty(size[0], np.uint8)
    broadcast(data, group=ranks, group_src=root)
    if root != ranks.rank():
        object_list[:] = cast(list[Any], _core.decode_data(data.tobytes()))


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Sets `object_list[r]` to rank r's object."""
    if (ranks := resolve(group)) is None:
        return

    def encode(_: ProcessGroup) -> bytes:
        _check_list(object_list, "object_list", ranks.size())
        return _core.encode_data(obj)

    own = checked_together(ranks, encode)
    parts = ranks._core.all_gather_bytes(f"all_gather_object(pg={ranks.group_name})", own)
    object_list[:] = map(_core.decode_data, parts)


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    """As `all_gather_object`, but only the destination, by default rank 0, gives a list."""
    if (ranks := resolve(group)) is None:
        return

    def encode(_: ProcessGroup) -> tuple[int, list[bytes]]:
        root = root_of(ranks, "dst", dst, group_dst)
        if root == ranks.rank():
            _check_list(object_gather_list, "object_gather_list", ranks.size())
        elif object_gather_list:
            raise ValueError("object_gather_list must be None on every rank but the destination")
        return root, [_core.encode_data(obj) if rank == root else b"" for rank in range(ranks.size())]

    root, own = checked_together(ranks, encode)
    parts = ranks._core.all_to_all_bytes(f"gather_object(pg={ranks.group_name}, group_dst={root})", own)
    if root == ranks.rank() and object_gather_list is not None:
        object_gather_list[:] = map(_core.decode_data, parts)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Sets the first item of rank r's output to item r of the input of the source, by default rank 0."""
    if (ranks := resolve(group)) is None:
        return

    def encode(_: ProcessGroup) -> tuple[int, list[bytes]]:
        _check_list(scatter_object_output_list, "scatter_object_output_list")
        if not scatter_object_output_list:
            raise ValueError("scatter_object_output_list must have at least one item")
        root = root_of(ranks, "src", src, group_src)
        if root != ranks.rank():
            return root, [b""] * ranks.size()
        _check_list(scatter_object_input_list, "scatter_object_input_list", ranks.size())
        return root, [_core.encode_data(item) for item in scatter_object_input_list or ()]

    root, own = checked_together(ranks, encode)
    parts = ranks._core.all_to_all_bytes(f"scatter_object_list(pg={ranks.group_name}, group_src={root})", own)
    scatter_object_output_list[0] = _core.decode_data(parts[root])


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Any = None,
    device: Any = None,
    group_dst: int | None = None,
) -> None:
    """Sends a list of objects to a rank that calls `recv_object_list`. It takes two messages with tag 0."""
    _check_list(object_list, "object_list")
    _check_device(device)
    data = _core.encode_data(object_list)
    for array in (np.array([len(data)]), _as_array(data)):
        send(array, dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
) -> int:
    """Replaces the items of a list, which has as many as were sent. Returns the sender's global rank."""
    _check_list(object_list, "object_list")
    _check_device(device)
    size = np.zeros(1, np.int64)
    sender = recv(size, src, group, group_src=group_src)
    if sender >= 0:
        recv(data := np.empty(size[0], np.uint8), sender, group)
        objects = cast(list[Any], _core.decode_data(data.tobytes()))
        _check_list(object_list, f"the list for the objects of rank {sender}", len(objects))
        object_list[:] = objects
    return sender
