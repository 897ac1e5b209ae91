"""Results that are still to come."""

import logging
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from holdall import _core

T = TypeVar("T")
U = TypeVar("U")

_UNSET: Any = object()
_first_value = threading.Lock()


class Future(Generic[T]):
    """The result of `rpc_async`, or one that you complete yourself."""

    __slots__ = ("__weakref__", "_core", "_error", "_value")

    def __init__(self) -> None:
        self._core = _core.RpcFuture()
        self._value: T = _UNSET
        #: The engine has only its text.
        self._error: BaseException | None = None

    def done(self) -> bool:
        """Whether it has its value or its exception."""
        return self._core.done()

    def wait(self, timeout: float | None = None) -> T:
        """Returns the value, or raises the exception. If `timeout` passes, the future is still pending."""
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"the timeout must be None or at least 0, not {timeout}")
        if not self._core.wait_for(math.inf if timeout is None else timeout):
            raise TimeoutError(f"the future is still pending after {timeout:g} s")
        return self.value()

    def value(self) -> T:
        """As `wait`, but it raises RuntimeError if the future is not done."""
        if self._error is not None and self.done():
            self._core.mark_read()
            raise self._error
        if self._value is _UNSET:
            value: Any = self._core.value()
            with _first_value:
                if self._value is _UNSET:
                    self._value = value
        return self._value

    def add_done_callback(self, callback: Callable[["Future[T]"], object]) -> None:
        """Calls `callback(self)` once it is done, and logs what that raises."""
        _check_callable(callback)

        def run() -> None:
            try:
                callback(self)
            except Exception:
                logging.getLogger("holdall").exception("a future's callback failed")

        # The engine would swallow a KeyboardInterrupt.
        if self.done():
            run()
        else:
            self._core.add_done_callback(run)

    def then(self, callback: Callable[["Future[T]"], U]) -> "Future[U]":
        """The future of `callback(self)`, which runs once this one is done."""
        _check_callable(callback)
        chained: Future[U] = Future()

        def run() -> U:
            try:
                return callback(self)
            except BaseException as error:
                chained._error = error
                raise

        chained._core = self._core.then(run)
        if isinstance(chained._error, KeyboardInterrupt):
            raise chained._error
        return chained

    def set_result(self, result: T) -> None:
        """Completes it. Raises RuntimeError if it is done already."""
        self._core.set_result(result)

    def set_exception(self, result: BaseException) -> None:
        """Completes it with an exception. Raises RuntimeError if it is done already."""
        if not isinstance(result, BaseException):
            raise TypeError(f"set_exception needs an exception, not {type(result).__name__}")
        with _first_value:
            if self._error is None and not self.done():
                self._error = result
        self._core.set_exception(result)

    def __reduce__(self) -> Any:
        raise TypeError("a Future cannot be copied or pickled")


def wrap_future(core: _core.RpcFuture) -> Future[Any]:
    future: Future[Any] = Future.__new__(Future)
    future._core = core
    future._value = _UNSET
    future._error = None
    return future


def wait_all(futures: Iterable[Future[T]]) -> list[T]:
    """Waits for all of them, and returns their values or raises the first one's exception."""
    listed = list(futures)
    for future in listed:
        future._core.wait_for(math.inf)
    return [future.value() for future in listed]


def _check_callable(callback: object) -> None:
    if not callable(callback):
        raise TypeError(f"the callback must be callable, not {type(callback).__name__}")
