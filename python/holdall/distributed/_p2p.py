"""Sends and receives."""

from collections.abc import Callable
from typing import Any

from holdall._checks import checked_size
from holdall.distributed._group import ProcessGroup, group_rank_of, resolve, resolve_member
from holdall.distributed._views import view_of
from holdall.distributed._work import Work


def _tag(tag: int) -> int:
    return tag if type(tag) is int and 0 <= tag < 2**31 else checked_size(tag, "the tag", 32)


def _source(group: ProcessGroup, src: int | None, group_src: int | None) -> int | None:
    return None if src is None and group_src is None else group_rank_of(group, "src", src, group_src)


def isend(
    tensor: Any, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Starts to send an array, which must not change until that is complete. Outside the group it gives None.

    Messages with one pair of ranks and one tag arrive in order. `dst` is a global rank, and `group_dst` one
    within the group.
    """
    ranks = resolve(group)
    if ranks is None:
        return None
    peer = group_rank_of(ranks, "dst", dst, group_dst)
    return Work(ranks._core.isend(view_of(tensor, "the tensor", filled=False), peer, _tag(tag)), [tensor])


def irecv(
    tensor: Any, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Starts to fill an array, from any rank if none is named. Outside the group it gives None.

    A message of another size or dtype is dropped, and `wait` raises ValueError.
    """
    ranks = resolve(group)
    if ranks is None:
        return None
    view = view_of(tensor, "the tensor", filled=True)
    return Work(ranks._core.irecv(view, _source(ranks, src, group_src), _tag(tag)), [tensor])


def send(
    tensor: Any, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """As `isend`, but it returns once the array may change again. A rank cannot `send` to itself."""
    ranks = resolve(group)
    if ranks is not None:
        peer = group_rank_of(ranks, "dst", dst, group_dst)
        ranks._core.send(view_of(tensor, "the tensor", filled=False), peer, _tag(tag))


def recv(
    tensor: Any, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> int:
    """As `irecv`, but it waits. Returns the sender's global rank, or -1 outside the group."""
    ranks = resolve(group)
    if ranks is None:
        return -1
    view = view_of(tensor, "the tensor", filled=True)
    return ranks._core.recv(view, _source(ranks, src, group_src), _tag(tag))


class P2POp:
    """Describes one send or receive, for `batch_isend_irecv`.

    It prints as `P2POp(isend pg=0, group_src=0, group_dst=1, shape=[2, 3], dtype=float32, tag=7)`, with ranks
    within the group, and the tag only if it is not 0. Time-outs list pending operations in that form.

    Args:
        op: `isend` or `irecv`.
        tensor: What to send or fill.
        peer: A global rank.
        group: The default is the default group.
        tag: Pairs a send with a receive.
        group_peer: A rank within the group. Give this or `peer`, and the other follows.
    """

    def __init__(
        self,
        op: Callable[..., Work | None],
        tensor: Any,
        peer: int | None = None,
        group: Any = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        self.op = op
        self.tensor = tensor
        self.group = resolve_member(group)
        self.tag = tag
        self.group_peer = group_rank_of(self.group, "peer", peer, group_peer)
        self._describe()
        self.peer = self.group._core.global_rank(self.group_peer)

    def __repr__(self) -> str:
        try:
            return self._describe()
        except (AttributeError, TypeError, ValueError):
            return super().__repr__()

    def _describe(self) -> str:
        """Raises whatever would keep it from starting."""
        if self.op is not isend and self.op is not irecv:
            raise ValueError(f"op must be holdall.distributed.isend or irecv, not {self.op!r:.80}")
        view = view_of(self.tensor, "the tensor", filled=self.op is irecv)
        return self.group._core.describe(self.op is isend, view, self.group_peer, _tag(self.tag))


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    """Starts operations of one group, and returns a handle for each, in order.

    The order of sends relative to receives does not matter. Those with one peer, direction and tag pair up in
    the list's order. If one is faulty, none starts.
    """
    if not isinstance(p2p_op_list, list) or not all(isinstance(op, P2POp) for op in p2p_op_list):
        raise ValueError(f"p2p_op_list must be a list of holdall.distributed.P2POp, not {p2p_op_list!r:.200}")
    for op in p2p_op_list:
        op._describe()
        if op.group is not p2p_op_list[0].group:
            raise ValueError(f"a batch needs one group, but holds {p2p_op_list[0]} and {op}")
    messages = [
        (op.op is isend, view_of(op.tensor, "the tensor", filled=op.op is irecv), op.group_peer, _tag(op.tag))
        for op in p2p_op_list
    ]
    works = p2p_op_list[0].group._core.batch(messages) if messages else []
    return [Work(work, [op.tensor]) for work, op in zip(works, p2p_op_list, strict=True)]
