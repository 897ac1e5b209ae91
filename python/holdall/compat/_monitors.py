"""Calls FBGEMM's three kinds of monitor on behalf of the split operator."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from holdall.compat._batches import repair
from holdall.compat._durations import Span, Spans
from holdall.compat.fbgemm_gpu.tbe.monitoring import TBEInfo, TBEInputInfo
from holdall.compat.fbgemm_gpu.tbe.monitoring.bench_params_reporter import TBEBenchmarkParamsReporter

_DETAILED_MEMORY_REPORTS = 10


def table_label(names: Sequence[str] | None) -> str:
    distinct = sorted(set(names or ()))
    if len(distinct) <= 1:
        return distinct[0] if distinct else "<Unknown>"
    return f"<{len(distinct)} tables>: {distinct}"


def describe_tables(operator: Any, shard_info: Sequence[tuple[int, int, int, int]] | None) -> TBEInfo:
    rows, dims = ([spec[axis] for spec in operator.embedding_specs] for axis in (0, 1))
    shards = shard_info or [(height, width, 0, 0) for height, width in zip(rows, dims, strict=True)]
    full_rows, full_dims, row_offsets, column_offsets = map(list, zip(*shards, strict=True))
    return TBEInfo(
        table_names=operator.table_names or [f"table-{number}" for number in range(len(rows))],
        table_heights=rows,
        tbe_uuid=operator.uuid,
        feature_table_map=operator.feature_table_map,
        table_dims=dims,
        full_table_heights=full_rows,
        full_table_dims=full_dims,
        row_offset=row_offsets,
        col_offset=column_offsets,
    )


class Monitors:
    #: This process's environment decides it, so pickles leave it out.
    params_reporter: TBEBenchmarkParamsReporter | None

    def __init__(self) -> None:
        self._memory_reports = 0
        self._failed: set[str] = set()
        self._spans = Spans()
        self._read_environment()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("params_reporter", "_spans")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _spans=Spans())
        self._read_environment()

    def before_lookup(self, operator: Any, inputs: TBEInputInfo, weights: Tensor | None) -> Span | None:
        """Returns the start of the lookup, if its duration is wanted."""
        with self._contained("benchmark-parameters reporter"):
            self._report_params(operator, inputs, weights)
        with self._contained("stats reporter"):
            if _is_reporting(operator):
                _report(operator, _sizes("input", inputs.indices) | self._memory(operator))
        with self._contained("input multiplexer"):
            multiplexer = operator.tbe_input_multiplexer
            if multiplexer is not None and multiplexer.should_run(operator.step):
                multiplexer.run(tbe_input_info=_repaired(operator, inputs))
        with self._contained("stats reporter"):
            if operator.stats_reporter is not None:
                self._report_durations(operator)
            if _is_reporting(operator):
                return Span(inputs.indices.device, operator.step, "tbe.fwd_duration")
        return None

    def time_passes(self, operator: Any, forward: Span, output: Tensor) -> None:
        """Ends the lookup's span, and puts another around the backward pass of its own, unchanged output."""
        device, started = output.device, []

        def start(*gradients: Any) -> None:
            started.append(Span(device, forward.step, "tbe.bwd_duration"))

        def stop(span: Span) -> None:
            with self._contained("stats reporter"):
                self._spans.stop(span)
                self._report_durations(operator)

        stop(forward)
        if output.grad_fn is not None:
            output.grad_fn.register_prehook(start)
            output.grad_fn.register_hook(lambda *gradients: stop(started.pop()))

    def after_lookup(self, operator: Any, output: Tensor) -> None:
        with self._contained("stats reporter"):
            if _is_reporting(operator):
                _report(operator, _sizes("output", output))

    def _read_environment(self) -> None:
        is_on = os.environ.get("FBGEMM_TBE_REPORT_INPUT_PARAMS") == "1"
        self.params_reporter = TBEBenchmarkParamsReporter.create() if is_on else None

    def _report_durations(self, operator: Any) -> None:
        for span, milliseconds in self._spans.finished():
            operator.stats_reporter.report_duration(
                iteration_step=span.step,
                event_name=span.name,
                duration_ms=milliseconds,
                embedding_id=operator.logging_table_name,
                tbe_id=operator.uuid,
            )

    def _report_params(self, operator: Any, inputs: TBEInputInfo, weights: Tensor | None) -> None:
        iteration = operator.step - 1
        if self.params_reporter is None or not self.params_reporter._is_due(iteration):
            return
        specs = [spec[:2] for spec in operator.embedding_specs]
        rows, dims = torch.tensor([specs[table] for table in operator.feature_table_map], device="cpu").T
        inputs = _repaired(operator, inputs)
        self.params_reporter.report_stats(
            rows,
            dims,
            iteration,
            inputs.indices,
            inputs.offsets,
            operator.uuid,
            weights,
            inputs.batch_size_per_feature_per_rank,
            specs,
            operator.feature_table_map,
        )

    def _memory(self, operator: Any) -> dict[str, int]:
        # To FBGEMM, all memory that is not on a GPU is "uvm".
        total = sum(tensor.nbytes for tensor in itertools.chain(operator.parameters(), operator.buffers()))
        used, unused = ("hbm", "uvm") if operator._flat_weights().is_cuda else ("uvm", "hbm")
        events = {"tbe.total_hbm_usage": 0, "tbe.total_uvm_usage": 0, f"tbe.total_{used}_usage": total}
        self._memory_reports += 1
        if self._memory_reports <= _DETAILED_MEMORY_REPORTS:
            weights = operator._flat_weights().nbytes
            state = sum(tensor.nbytes for tensor in operator._flat_states())
            parts = {"embeddings": weights, "optimizer_states": state}
            parts |= dict.fromkeys(("cache", "cache_weights", "cache_aux"), 0)
            parts |= {"total_static_sparse": weights + state, "ephemeral": total - weights - state}
            events |= {f"tbe.{unused}.{part}": 0 for part in parts}
            events |= {f"tbe.{used}.{part}": size for part, size in parts.items()}
        return events

    @contextlib.contextmanager
    def _contained(self, monitor: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            if monitor not in self._failed:
                self._failed.add(monitor)
                message = "the %s failed. Training goes on, and its later failures are not reported"
                logging.getLogger("holdall").warning(message, monitor, exc_info=True)


def _repaired(operator: Any, inputs: TBEInputInfo) -> TBEInputInfo:
    sizes = inputs.batch_size_per_feature_per_rank
    rows = [operator.embedding_specs[table][0] for table in operator.feature_table_map]
    batch = repair(rows, inputs.indices, inputs.offsets, sizes)
    return TBEInputInfo(batch.indices, batch.offsets, sizes)


def _is_reporting(operator: Any) -> bool:
    return operator.stats_reporter is not None and operator.stats_reporter.should_report(operator.step)


def _sizes(which: str, tensor: Tensor) -> dict[str, int]:
    return {f"tbe.fwd_{which}_size": tensor.nbytes, f"tbe.fwd_{which}_count": tensor.numel()}


def _report(operator: Any, events: dict[str, int]) -> None:
    for name, amount in events.items():
        operator.stats_reporter.report_data_amount(
            iteration_step=operator.step,
            event_name=name,
            data_bytes=amount,
            embedding_id=operator.logging_table_name,
            tbe_id=operator.uuid,
        )
