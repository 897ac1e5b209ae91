"""Collectives. Each returns a handle with `async_op`, and otherwise waits and returns None."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from holdall import _core
from holdall._checks import checked_size
from holdall.distributed._group import ProcessGroup, group_rank_of, resolve, root_of
from holdall.distributed._views import view_of, views_of
from holdall.distributed._work import Timeout, Work, seconds_of

_Core = _core.ProcessGroup
_T = TypeVar("_T")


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


def checked_together(group: ProcessGroup, check: Callable[[ProcessGroup], _T]) -> _T:
    """If `check` refuses a collective's arguments, the other ranks fail in that collective too."""
    try:
        return check(group)
    except (TypeError, ValueError) as error:
        group._core.refuse(ascii(error))
        raise


def _run(
    group: Any,
    async_op: bool,
    start: Callable[..., _core.Work],
    arguments: Callable[[ProcessGroup], tuple[Any, ...]],
    outputs: Sequence[Any] = (),
) -> Work | None:
    ranks = resolve(group)
    if ranks is None:
        return None
    work = start(ranks._core, *checked_together(ranks, arguments))
    if async_op:
        return Work(work, outputs)
    work.wait(None)
    return None


def _sizes(sizes: Sequence[int] | None) -> list[int]:
    listed: Any = sizes.tolist() if sizes is not None and hasattr(sizes, "tolist") else sizes
    return [checked_size(size, "a split size") for size in listed or ()]


def barrier(group: Any = None, async_op: bool = False) -> Work | None:
    """Completes once all ranks have called it."""
    return _run(group, async_op, _Core.barrier, lambda _: ())


def monitored_barrier(group: Any = None, timeout: Timeout = None, wait_all_ranks: bool = False) -> None:
    """A barrier with its own time limit. If that passes, the job fails with a TimeoutError on every rank.

    The error always names all ranks that are late, as `wait_all_ranks` asks of PyTorch.
    """
    if (ranks := resolve(group)) is not None:
        ranks._core.monitored_barrier(checked_together(ranks, lambda _: seconds_of(timeout)))


def broadcast(
    tensor: Any,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copies one rank's array into the others'. `src` is a global rank, and `group_src` one in the group."""

    def arguments(ranks: ProcessGroup) -> tuple[Any, ...]:
        source = group_rank_of(ranks, "src", src, group_src)
        return view_of(tensor, "the tensor", filled=source != ranks.rank()), source

    return _run(group, async_op, _Core.broadcast, arguments, [tensor])


def all_reduce(
    tensor: Any, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Combines the ranks' arrays in place. All ranks get the same values."""
    return _run(
        group,
        async_op,
        _Core.all_reduce,
        lambda _: (view_of(tensor, "the tensor", filled=True), _reduction(op)),
        [tensor],
    )


def all_reduce_coalesced(
    tensors: Sequence[Any], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `all_reduce` on each array of a list, in one call. They have one dtype."""
    listed = tensors if isinstance(tensors, list | tuple) else [tensors]
    return _run(
        group,
        async_op,
        _Core.all_reduce_coalesced,
        lambda _: (views_of(listed, "tensors", filled=True), _reduction(op)),
        listed,
    )


def reduce(
    tensor: Any,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combines the ranks' arrays into that of one rank. The others' stay as they are."""

    def arguments(ranks: ProcessGroup) -> tuple[Any, ...]:
        root = group_rank_of(ranks, "dst", dst, group_dst)
        return view_of(tensor, "the tensor", filled=root == ranks.rank()), root, _reduction(op)

    return _run(group, async_op, _Core.reduce, arguments, [tensor])


def gather(
    tensor: Any,
    gather_list: Sequence[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fills `gather_list[r]` with rank r's `tensor`. Only the destination, by default 0, gives a list."""
    outputs = () if gather_list is None else gather_list
    return _run(
        group,
        async_op,
        _Core.gather,
        lambda ranks: (
            views_of(outputs, "gather_list", filled=True),
            view_of(tensor, "the tensor", filled=False),
            root_of(ranks, "dst", dst, group_dst),
        ),
        outputs,
    )


def scatter(
    tensor: Any,
    scatter_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fills rank r's `tensor` with `scatter_list[r]`. Only the source, by default rank 0, gives a list."""
    return _run(
        group,
        async_op,
        _Core.scatter,
        lambda ranks: (
            view_of(tensor, "the tensor", filled=True),
            views_of(() if scatter_list is None else scatter_list, "scatter_list", filled=False),
            root_of(ranks, "src", src, group_src),
        ),
        [tensor],
    )


def all_gather(
    tensor_list: Sequence[Any], tensor: Any, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fills `tensor_list[r]` with rank r's `tensor`. Their sizes may differ."""
    return _run(
        group,
        async_op,
        _Core.all_gather,
        lambda _: (
            views_of(tensor_list, "tensor_list", filled=True),
            view_of(tensor, "the tensor", filled=False),
        ),
        tensor_list,
    )


def all_gather_coalesced(
    output_tensor_lists: Sequence[Sequence[Any]],
    input_tensor_list: Sequence[Any],
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Fills `output_tensor_lists[r][i]` with rank r's `input_tensor_list[i]`. They have one dtype."""
    outputs: list[Any] = []

    def arguments(_: ProcessGroup) -> tuple[Any, ...]:
        lists = [views_of(its, "a list of outputs", filled=True) for its in output_tensor_lists]
        outputs.extend(array for its in output_tensor_lists for array in its)
        return lists, views_of(input_tensor_list, "input_tensor_list", filled=False)

    return _run(group, async_op, _Core.all_gather_coalesced, arguments, outputs)


def all_gather_into_tensor(
    output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fills the output with the ranks' inputs, one after the other."""
    return _run(
        group,
        async_op,
        _Core.all_gather_into_tensor,
        lambda _: (
            view_of(output_tensor, "the output", filled=True),
            view_of(input_tensor, "the input", filled=False),
        ),
        [output_tensor],
    )


def reduce_scatter(
    output: Any,
    input_list: Sequence[Any],
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Fills rank r's output with the combination of all ranks' `input_list[r]`."""
    return _run(
        group,
        async_op,
        _Core.reduce_scatter,
        lambda _: (
            view_of(output, "the output", filled=True),
            views_of(input_list, "input_list", filled=False),
            _reduction(op),
        ),
        [output],
    )


def reduce_scatter_tensor(
    output: Any, input: Any, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `reduce_scatter`, with the list as one array."""
    return _run(
        group,
        async_op,
        _Core.reduce_scatter_tensor,
        lambda _: (
            view_of(output, "the output", filled=True),
            view_of(input, "the input", filled=False),
            _reduction(op),
        ),
        [output],
    )


def all_to_all(
    output_tensor_list: Sequence[Any],
    input_tensor_list: Sequence[Any],
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Sends input r to rank r, and fills output r from rank r. Their sizes may differ."""
    return _run(
        group,
        async_op,
        _Core.all_to_all,
        lambda _: (
            views_of(output_tensor_list, "output_tensor_list", filled=True),
            views_of(input_tensor_list, "input_tensor_list", filled=False),
        ),
        output_tensor_list,
    )


def all_to_all_single(
    output: Any,
    input: Any,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_to_all`, with each list as one array, split along its first axis: equally, or by the sizes."""
    return _run(
        group,
        async_op,
        _Core.all_to_all_single,
        lambda _: (
            view_of(output, "the output", filled=True),
            view_of(input, "the input", filled=False),
            _sizes(output_split_sizes),
            _sizes(input_split_sizes),
        ),
        [output],
    )
