"""torch.distributed's collectives for one of Holdall's groups."""

import contextlib
import ctypes
import datetime
import sys
import threading
from typing import Any

#: The names of an operation and of a dtype.
Reduction = tuple[str, str]

# Holdall's own limit comes first, and can say what the ranks wait for.
_NO_LIMIT = datetime.timedelta(days=20)
_WAIT_STEP = datetime.timedelta(milliseconds=50)
# Sums and products of unsigned integers have the bits of the signed ones.
_SIGNED = {"uint32": "int32", "uint64": "int64"}
_INTEGERS = ("uint8", "int8", "int32", "int64")


class TorchCollectives:
    """It has a Gloo group of its own, as the program's calls on a shared one would mix with these.

    PyTorch cannot give up a collective. So it works on copies, which it may keep after the job has failed.
    """

    def __init__(self, name: str, rank: int, size: int, closed: threading.Event) -> None:
        self._torch: Any = sys.modules["torch"]
        self._dist: Any = self._torch.distributed
        store = self._dist.PrefixStore(name, self._dist.distributed_c10d._get_default_store())
        self._group = self._dist.ProcessGroupGloo(store, rank, size, _NO_LIMIT)
        self._closed = closed
        self.rank = rank
        self._size = size

    def supports(self, reduction: Reduction) -> bool:
        op, dtype = reduction
        # Its minimum and maximum drop NaN.
        return dtype in _INTEGERS or (op in ("SUM", "PRODUCT") and dtype not in ("int16", "uint16"))

    def broadcast(self, values: memoryview, root: int) -> None:
        tensor = self._copy_of(values)
        self._wait(self._group.broadcast([tensor], self._options("BroadcastOptions", root=root)))
        if self.rank != root:
            self._fill(values, tensor)

    def all_reduce(self, values: memoryview, reduction: Reduction) -> None:
        tensor = self._copy_of(values, reduction)
        self._wait(self._group.allreduce([tensor], self._options("AllreduceOptions", reduction=reduction)))
        self._fill(values, tensor)

    def reduce(self, values: memoryview, root: int, reduction: Reduction) -> None:
        tensor = self._copy_of(values, reduction)
        self._wait(self._group.reduce([tensor], self._options("ReduceOptions", root, reduction)))
        if self.rank == root:
            self._fill(values, tensor)

    def all_gather(self, parts: memoryview, sizes: list[int]) -> None:
        start = sum(sizes[: self.rank])
        own, tensor = self._copy_of(parts[start : start + sizes[self.rank]]), self._room_for(parts)
        if len(set(sizes)) == 1:
            self._wait(self._group.allgather([list(tensor.split(sizes))], [own]))
        else:
            # Gloo's groups gather only parts of one size.
            self._wait(
                self._group.alltoall_base(tensor, own.repeat(self._size), sizes, [len(own)] * self._size)
            )
        self._fill(parts, tensor)

    def gather(self, parts: memoryview, own: memoryview, root: int) -> None:
        tensor = self._room_for(parts)
        outputs = [list(tensor.split(len(own)))] if self.rank == root else []
        self._wait(self._group.gather(outputs, [self._copy_of(own)], self._options("GatherOptions", root)))
        self._fill(parts, tensor)

    def scatter(self, own: memoryview, parts: memoryview, root: int) -> None:
        tensor = self._room_for(own)
        inputs = [list(self._copy_of(parts).split(len(own)))] if self.rank == root else []
        self._wait(self._group.scatter([tensor], inputs, self._options("ScatterOptions", root)))
        self._fill(own, tensor)

    def all_to_all(
        self, output: memoryview, output_sizes: list[int], input: memoryview, input_sizes: list[int]
    ) -> None:
        tensor = self._room_for(output)
        self._wait(self._group.alltoall_base(tensor, self._copy_of(input), output_sizes, input_sizes))
        self._fill(output, tensor)

    def _options(self, kind: str, root: int | None = None, reduction: Reduction | None = None) -> Any:
        options = getattr(self._dist.distributed_c10d, kind)()
        if root is not None:
            options.rootRank = root
        if reduction is not None:
            options.reduceOp = getattr(self._dist.ReduceOp, reduction[0])
        return options

    def _room_for(self, data: memoryview) -> Any:
        return self._torch.empty(len(data), dtype=self._torch.uint8, device="cpu")

    def _copy_of(self, data: memoryview, reduction: Reduction = ("", "uint8")) -> Any:
        tensor = self._room_for(data)
        memoryview(tensor.numpy())[:] = data
        return tensor.view(getattr(self._torch, _SIGNED.get(reduction[1], reduction[1])))

    def _fill(self, data: memoryview, tensor: Any) -> None:
        data[:] = memoryview(tensor.view(self._torch.uint8).numpy())

    def _wait(self, work: Any) -> None:
        while not work.is_completed():
            if self._closed.is_set():
                # The group's end would wait for this collective, so it must never come.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._group))
                raise RuntimeError("the process group was closed")
            with contextlib.suppress(RuntimeError):
                work.wait(_WAIT_STEP)
        work.wait()
