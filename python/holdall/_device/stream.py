"""Streams on the CPU, and the native event that goes with them."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from holdall import _core
from holdall._config.typecheck import conform
from holdall._device.name import DeviceName
from holdall._exit import at_exit

if TYPE_CHECKING:
    from holdall._device.event import Event

_LONGEST_TIMEOUT = 1e9
_MOST_EXIT_ROUNDS = 16


class _Entered(threading.local):
    def __init__(self) -> None:
        self.streams: list[Stream] = []


_entered = _Entered()
# Queued work keeps its stream alive, and so in here.
_live: "weakref.WeakSet[Stream]" = weakref.WeakSet()


def checked_timeout(timeout: float | None) -> float | None:
    seconds: float | None = None if timeout is None else conform(timeout, float, "timeout")
    if seconds is not None and not seconds >= 0:
        raise ValueError(f"timeout must be at least 0 seconds, not {timeout}")
    return None if seconds is None else min(seconds, _LONGEST_TIMEOUT)


class Stream:
    """An ordered queue of work on the CPU, which runs beside the caller and other streams.

    Inside `with stream:` it is this thread's current stream. Other devices have PyTorch's streams.

    Example:
        >>> stream = holdall.Stream()
        >>> stream.enqueue(print, "from another thread")
        >>> stream.synchronize()
    """

    device: str = DeviceName("cpu:0")

    def __init__(self) -> None:
        self._core = _core.Stream(is_default=False)
        _live.add(self)

    def enqueue(self, work: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Returns at once. If work raises, what follows is skipped until `synchronize` has raised it too."""
        call = functools.partial(work, *args, **kwargs)
        vars(call)["stream"] = self
        at_exit(_finish_streams)
        self._core.enqueue(call)

    def query(self) -> bool:
        """Whether all work is done."""
        return self._core.query()

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work queued so far. After `timeout` seconds it raises TimeoutError."""
        self._core.synchronize(checked_timeout(timeout))

    def wait_event(self, event: "Event") -> None:
        """The same as `event.wait(self)`."""
        event.wait(self)

    def __enter__(self) -> "Stream":
        _entered.streams.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.streams.pop()

    def __repr__(self) -> str:
        return f"<holdall.Stream {self.device}, {'idle' if self.query() else 'busy'}>"


@functools.cache
def _default_stream() -> Stream:
    stream = Stream()
    stream._core = _core.Stream(is_default=True)
    return stream


def current_stream() -> Stream:
    """The CPU stream of this thread's innermost `with stream:`, or else the default one."""
    return _entered.streams[-1] if _entered.streams else _default_stream()


def _finish_streams() -> None:
    """Work ends before the interpreter does. It may queue more, but daemon threads may do so for ever."""
    for _ in range(_MOST_EXIT_ROUNDS):
        streams = list(_live)
        were_idle = all(stream.query() for stream in streams)
        for stream in streams:
            stream._core.finish()
        if were_idle:
            return


class CpuEvent:
    """The CPU's native event, with the methods of PyTorch's."""

    def __init__(self, core: _core.Event) -> None:
        self._core = core

    def record(self, stream: Any = None) -> None:
        self._core.record(_core_of(_idle_stream() if _is_pytorchs(stream) else stream))

    def wait(self, stream: Any = None) -> None:
        if _is_pytorchs(stream):
            self.synchronize()
        else:
            self._core.wait(_core_of(stream))

    def query(self) -> bool:
        return self._core.query()

    def synchronize(self, timeout: float | None = None) -> None:
        self._core.synchronize(checked_timeout(timeout))

    def elapsed_time(self, end_event: "CpuEvent") -> float:
        return self._core.elapsed_time(end_event._core)

    def ipc_handle(self) -> bytes:
        return self._core.ipc_handle()


class GpuEvent(CpuEvent):
    """Holdall's own event on a GPU. It marks the stream that `holdall.EmbeddingTables` works on there."""

    def record(self, stream: Any = None) -> None:
        _refuse_stream(stream)
        self._core.record_on_default()

    def wait(self, stream: Any = None) -> None:
        _refuse_stream(stream)
        self._core.wait_on_default()


def _refuse_stream(stream: Any) -> None:
    if stream is not None:
        raise TypeError(
            f"without PyTorch on this device there is one stream, so give none, not {stream!r:.80}"
        )


def _is_pytorchs(stream: object) -> bool:
    """Whether it is a CPU stream of PyTorch's. Those queue nothing: their work runs in the caller."""
    torch = sys.modules.get("torch")
    if stream is None or torch is None:
        return False
    if isinstance(stream, torch.Stream):
        return bool(stream.device.type == "cpu")
    return isinstance(stream, torch.cpu.Stream)


@functools.cache
def _idle_stream() -> Stream:
    """It never gets work, so a mark on it is reached at once."""
    return Stream()


def _core_of(stream: Stream | None) -> _core.Stream:
    if not isinstance(stream, Stream | None):
        raise TypeError(
            f"a CPU event needs a holdall.Stream or a CPU stream of PyTorch's, not {stream!r:.80}"
        )
    return (stream or current_stream())._core
