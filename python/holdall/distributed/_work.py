"""Handles of operations in progress."""

import datetime
import numbers

from holdall import _core

Timeout = datetime.timedelta | float | None

_LONGEST = 1e8


def seconds_of(timeout: Timeout) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, datetime.timedelta | numbers.Real):
        raise TypeError(f"the timeout must be a timedelta or seconds, not {timeout!r:.80}")
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else float(timeout)
    if not seconds >= 0:
        raise ValueError(f"the timeout must not be negative, and is {seconds} s")
    return min(seconds, _LONGEST)


class Work:
    """An operation that goes on in the background and keeps its arrays, also if this is dropped."""

    __slots__ = ("_core",)

    def __init__(self, core: _core.Work) -> None:
        self._core = core

    def wait(self, timeout: Timeout = None) -> bool:
        """Returns True once it is complete, or raises its error.

        If `timeout` passes, it raises TimeoutError and can be waited for again. With None or, as in PyTorch,
        zero, the group's time limit counts, and its passing fails the whole job.
        """
        self._core.wait(seconds_of(timeout) or None)
        return True

    def is_completed(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._core.is_completed()

    def source_rank(self) -> int:
        """For a completed receive, the sender's global rank."""
        return self._core.source_rank()
