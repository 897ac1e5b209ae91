"""Collectives. Each returns a handle with `async_op`, and otherwise waits and returns None."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from holdall import _core
from holdall._table import checked_size
from holdall.distributed._group import ProcessGroup, group_rank_of, resolve
from holdall.distributed._views import view_of, views_of
from holdall.distributed._work import Work


class ReduceOp(enum.Enum):
    """How values are combined. AVG is for floating-point types, and the last three for integers and bools."""

    SUM = enum.auto()
    AVG = enum.auto()
    PRODUCT = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    BAND = enum.auto()
    BOR = enum.auto()
    BXOR = enum.auto()


def _reduction(op: ReduceOp) -> _core.ProcessGroup.ReduceOp:
    # PyTorch's have the same names.
    name = getattr(op, "name", "")
    if name not in ReduceOp.__members__:
        raise TypeError(f"op must be a ReduceOp, not {op!r:.80}")
    return _core.ProcessGroup.ReduceOp[name]


def _run(group: Any, async_op: bool, start: Callable[[ProcessGroup], _core.Work]) -> Work | None:
    ranks = resolve(group)
    if ranks is None:
        return None
    work = start(ranks)
    if async_op:
        return Work(work)
    work.wait(None)
    return None


def _sizes(sizes: Sequence[int] | None) -> list[int]:
    listed: Any = sizes.tolist() if sizes is not None and hasattr(sizes, "tolist") else sizes
    return [checked_size(size, "a split size") for size in listed or ()]


def barrier(group: Any = None, async_op: bool = False) -> Work | None:
    """Completes once all ranks have called it."""
    return _run(group, async_op, lambda ranks: ranks._core.barrier())


def broadcast(
    tensor: Any,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copies one rank's array into the others'. `src` is a global rank, and `group_src` one in the group."""

    def start(ranks: ProcessGroup) -> _core.Work:
        source = group_rank_of(ranks, "src", src, group_src)
        return ranks._core.broadcast(view_of(tensor, "the tensor", filled=source != ranks.rank()), source)

    return _run(group, async_op, start)


def all_reduce(
    tensor: Any, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Combines the ranks' arrays in place, in rank order, so every rank and back end gets the same bits."""
    view = view_of(tensor, "the tensor", filled=True)
    return _run(group, async_op, lambda ranks: ranks._core.all_reduce(view, _reduction(op)))


def all_gather(
    tensor_list: Sequence[Any], tensor: Any, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fills `tensor_list[r]` with rank r's `tensor`. Their sizes may differ."""
    views = views_of(tensor_list, "tensor_list", filled=True), view_of(tensor, "the tensor", filled=False)
    return _run(group, async_op, lambda ranks: ranks._core.all_gather(*views))


def all_gather_into_tensor(
    output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fills the output with the ranks' inputs, one after the other."""
    views = (
        view_of(output_tensor, "the output", filled=True),
        view_of(input_tensor, "the input", filled=False),
    )
    return _run(group, async_op, lambda ranks: ranks._core.all_gather_into_tensor(*views))


def reduce_scatter(
    output: Any,
    input_list: Sequence[Any],
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Fills rank r's output with the combination of all ranks' `input_list[r]`."""
    views = view_of(output, "the output", filled=True), views_of(input_list, "input_list", filled=False)
    return _run(group, async_op, lambda ranks: ranks._core.reduce_scatter(*views, _reduction(op)))


def reduce_scatter_tensor(
    output: Any, input: Any, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `reduce_scatter`, with the list as one array."""
    views = view_of(output, "the output", filled=True), view_of(input, "the input", filled=False)
    return _run(group, async_op, lambda ranks: ranks._core.reduce_scatter_tensor(*views, _reduction(op)))


def all_to_all(
    output_tensor_list: Sequence[Any],
    input_tensor_list: Sequence[Any],
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Sends input r to rank r, and fills output r from rank r. Their sizes may differ."""
    outputs = views_of(output_tensor_list, "output_tensor_list", filled=True)
    inputs = views_of(input_tensor_list, "input_tensor_list", filled=False)
    return _run(group, async_op, lambda ranks: ranks._core.all_to_all(outputs, inputs))


def all_to_all_single(
    output: Any,
    input: Any,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_to_all`, with each list as one array, split along its first axis: equally, or by the sizes."""
    views = view_of(output, "the output", filled=True), view_of(input, "the input", filled=False)
    sizes = _sizes(output_split_sizes), _sizes(input_split_sizes)
    return _run(group, async_op, lambda ranks: ranks._core.all_to_all_single(*views, *sizes))
