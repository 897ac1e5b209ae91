"""Times an operator's passes for its stats reporter."""

import collections
import time
from collections.abc import Iterator
from typing import Any

import torch


class Span:
    """It starts when it is made. On a GPU it spans the current stream's work, and never waits for it."""

    def __init__(self, device: torch.device, step: int, name: str) -> None:
        self.step, self.name, self._device = step, name, device
        self._start = self._end = self._now()

    def stop(self) -> None:
        self._end = self._now()

    def milliseconds(self) -> float | None:
        """None while a GPU has not got that far."""
        if self._device.type != "cuda":
            return float(self._end - self._start) * 1e3
        return float(self._start.elapsed_time(self._end)) if self._end.query() else None

    def _now(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event


class Spans:
    """Stopped spans that await their report."""

    def __init__(self) -> None:
        self._waiting: collections.deque[Span] = collections.deque()

    def stop(self, span: Span) -> None:
        span.stop()
        self._waiting.append(span)

    def finished(self) -> Iterator[tuple[Span, float]]:
        while self._waiting and (milliseconds := self._waiting[0].milliseconds()) is not None:
            yield self._waiting.popleft(), milliseconds
