"""The start of a rank's log lines."""

from holdall import _core


def rank_prefix() -> str:
    rank = _core.log_rank()
    return "" if rank is None else f"[rank {rank}] "
