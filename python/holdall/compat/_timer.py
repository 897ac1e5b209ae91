"""Times spans of a stream without waiting for it."""

import collections
from collections.abc import Callable
from typing import Any

from holdall._device.event import Event
from holdall.compat._errors import ArgumentError


class AsyncSeriesTimer:
    """Calls `report_functor(context, milliseconds)` for finished spans, in order, in a later start or stop.

    It times with Holdall's events, on the stream's device or else the default one. Spans cannot nest.
    """

    def __init__(self, report_functor: Callable[[Any, float], object]) -> None:
        self.report_functor = report_functor
        self._open: Event | None = None
        self._spans: collections.deque[tuple[Any, Event, Event]] = collections.deque()

    def start(self, stream: Any = None) -> None:
        if self._open is not None:
            raise ArgumentError("a span is already open; stop it first")
        self._deliver()
        self._open = _recorded(stream)

    def stop(self, context: Any, stream: Any = None) -> None:
        if self._open is None:
            raise ArgumentError("no span is open; start one first")
        self._spans.append((context, self._open, _recorded(stream)))
        self._open = None
        self._deliver()

    def recording(self, context: Any, stream: Any = None) -> "AsyncSeriesTimerRecordedContext":
        """A span around a `with` block."""
        return AsyncSeriesTimerRecordedContext(self, context, stream)

    def _deliver(self) -> None:
        while self._spans and self._spans[0][1].query() and self._spans[0][2].query():
            context, start, end = self._spans.popleft()
            self.report_functor(context, start.elapsed_time(end))


class AsyncSeriesTimerRecordedContext:
    """What `AsyncSeriesTimer.recording` returns."""

    def __init__(self, timer: AsyncSeriesTimer, context: Any, stream: Any = None) -> None:
        self._timer, self._context, self._stream = timer, context, stream

    def __enter__(self) -> None:
        self._timer.start(self._stream)

    def __exit__(self, *exception: object) -> None:
        self._timer.stop(self._context, self._stream)


def _recorded(stream: Any) -> Event:
    # PyTorch's CPU streams have no device.
    event = Event(
        enable_timing=True, device_type=None if stream is None else getattr(stream, "device", "cpu")
    )
    event.record(stream)
    return event
