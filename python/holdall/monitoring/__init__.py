"""Passive monitors of the embedding operator.

Give one to `add_monitor` of `holdall.EmbeddingTables` or of a PyTorch module, or to `holdall.train`. None can
change a result. One that fails is reported once in the log "holdall", and the work goes on without it.

An operator's steps are its forward passes, from 1 on. In a path, `{rank}` stands for this process's rank. A
monitor replaces an earlier file of its own kind, and refuses any other.
"""

from holdall.monitoring._inputs import (
    BenchmarkParamsReporter,
    InputBatch,
    InputConsumer,
    InputMultiplexer,
    Recorder,
    Recording,
)
from holdall.monitoring._monitor import Monitor, OperatorInfo
from holdall.monitoring._stats import (
    JsonLinesReporter,
    LogReporter,
    PerfettoReporter,
    PrometheusReporter,
    StatsReporter,
    StepStats,
    TableStats,
)

__all__ = [
    "BenchmarkParamsReporter",
    "InputBatch",
    "InputConsumer",
    "InputMultiplexer",
    "JsonLinesReporter",
    "LogReporter",
    "Monitor",
    "OperatorInfo",
    "PerfettoReporter",
    "PrometheusReporter",
    "Recorder",
    "Recording",
    "StatsReporter",
    "StepStats",
    "TableStats",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
