"""Reporters of an operator's sizes and durations."""

import abc
import dataclasses
import logging

from holdall.compat._errors import ArgumentError
from holdall.compat._timer import AsyncSeriesTimer, AsyncSeriesTimerRecordedContext

__all__ = [
    "AsyncSeriesTimer",
    "AsyncSeriesTimerRecordedContext",
    "StdLogStatsReporter",
    "StdLogStatsReporterConfig",
    "TBEStatsReporter",
    "TBEStatsReporterConfig",
]


class TBEStatsReporter(abc.ABC):
    """Subclass it, and return an instance from a TBEStatsReporterConfig's `create_reporter`."""

    @abc.abstractmethod
    def should_report(self, iteration_step: int) -> bool:
        """Whether this step's events are wanted. It is asked several times in a step."""

    @abc.abstractmethod
    def register_stats(self, stats_name: str, amplifier: int = 1) -> None:
        """Announces an event. The operator does not call it."""

    @abc.abstractmethod
    def report_duration(
        self,
        iteration_step: int,
        event_name: str,
        duration_ms: float,
        embedding_id: str = "",
        tbe_id: str = "",
        time_unit: str = "ms",
        enable_tb_metrics: bool = False,
    ) -> None:
        """Receives a duration, such as `tbe.fwd_duration` or `tbe.bwd_duration`."""

    @abc.abstractmethod
    def report_data_amount(
        self,
        iteration_step: int,
        event_name: str,
        data_bytes: int,
        embedding_id: str = "",
        tbe_id: str = "",
        enable_tb_metrics: bool = False,
    ) -> None:
        """Receives a size or a count."""


class StdLogStatsReporter(TBEStatsReporter):
    """Writes every `report_interval`-th step's events to the root logger, at level INFO."""

    def __init__(self, report_interval: int) -> None:
        if report_interval <= 0:
            raise ArgumentError(f"report_interval must be above 0, not {report_interval}")
        self.report_interval = report_interval

    def should_report(self, iteration_step: int) -> bool:
        return iteration_step % self.report_interval == 0

    def register_stats(self, stats_name: str, amplifier: int = 1) -> None:
        """A log needs no announcement."""

    def report_duration(
        self,
        iteration_step: int,
        event_name: str,
        duration_ms: float,
        embedding_id: str = "",
        tbe_id: str = "",
        time_unit: str = "ms",
        enable_tb_metrics: bool = False,
    ) -> None:
        _log(iteration_step, tbe_id, embedding_id, f"{event_name}: {duration_ms} {time_unit}")

    def report_data_amount(
        self,
        iteration_step: int,
        event_name: str,
        data_bytes: int,
        embedding_id: str = "",
        tbe_id: str = "",
        enable_tb_metrics: bool = False,
    ) -> None:
        unit = "values" if event_name.endswith("_count") else "bytes"
        _log(iteration_step, tbe_id, embedding_id, f"{event_name}: {data_bytes} {unit}")


def _log(step: int, operator: str, tables: str, event: str) -> None:
    logging.info("[Batch #%s][TBE:%s][Table:%s] %s", step, operator, tables, event)


@dataclasses.dataclass(frozen=True)
class TBEStatsReporterConfig:
    """Makes an operator's reporter. This base class makes none."""

    interval: int = -1

    def create_reporter(self) -> TBEStatsReporter | None:
        if self.interval > 0:
            raise ArgumentError(
                "an interval needs a subclass of this config, such as StdLogStatsReporterConfig"
            )
        return None


@dataclasses.dataclass(frozen=True)
class StdLogStatsReporterConfig(TBEStatsReporterConfig):
    def create_reporter(self) -> TBEStatsReporter | None:
        return StdLogStatsReporter(self.interval) if self.interval > 0 else None
