"""Handles of operations in progress."""

import datetime
import numbers
import sys
import threading
from collections.abc import Sequence
from typing import Any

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

    __slots__ = ("_core", "_future", "_outputs")

    def __init__(self, core: _core.Work, outputs: Sequence[Any] = ()) -> None:
        self._core = core
        self._outputs = list(outputs)
        self._future: Any = None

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

    def get_future(self) -> Any:
        """A future of the list of the operation's output arrays, or of its error.

        It is a `torch.futures.Future` if PyTorch is imported, and otherwise a `holdall.rpc.Future`.
        """
        if self._future is None:
            # holdall.rpc imports this package.
            from holdall.rpc import Future

            torch: Any = sys.modules.get("torch")
            devices = {array.device for array in self._outputs if getattr(array, "is_cuda", False)}
            self._future = Future() if torch is None else torch.futures.Future(devices=list(devices))
            if self.is_completed():
                self._complete_future()
            else:
                threading.Thread(target=self._complete_future, daemon=True).start()
        return self._future

    def _complete_future(self) -> None:
        try:
            self.wait()
        except Exception as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(self._outputs)
