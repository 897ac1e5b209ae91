"""Describes an operator's batches in files that hold no ids."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from holdall import _core
from holdall._arrays import as_indices
from holdall.compat._errors import ArgumentError
from holdall.compat.fbgemm_gpu.tbe.bench import TBEDataConfig

__all__ = ["TBEBenchmarkParamsReporter"]

_PREFIX = "FBGEMM_REPORT_INPUT_PARAMS_"

Sizes = Sequence[Sequence[int]]


class TBEBenchmarkParamsReporter:
    """Writes `<bucket>/<path_prefix>/tbe-<op_id>-config-estimation-<iteration>.json`, for `holdall bench`.

    With FBGEMM_TBE_REPORT_INPUT_PARAMS=1, each split or inference operator gets one from `create`.

    Args:
        report_interval: Reports one iteration in this many.
        report_iter_start: The first one.
        report_iter_end: The last one, or -1 for no end.
        bucket: An existing folder. The default is FBGEMM_TBE_REPORTING_BUCKET, or /tmp.
        path_prefix: A folder within it, which is made.
    """

    def __init__(
        self,
        report_interval: int,
        report_iter_start: int = 0,
        report_iter_end: int = -1,
        bucket: str | None = None,
        path_prefix: str | None = None,
    ) -> None:
        if report_interval <= 0:
            raise ArgumentError(f"report_interval must be above 0, not {report_interval}")
        if report_iter_start < 0 or (report_iter_end != -1 and report_iter_end < report_iter_start):
            raise ArgumentError(f"there are no iterations from {report_iter_start} to {report_iter_end}")
        self.report_interval = report_interval
        self.report_iter_start = report_iter_start
        self.report_iter_end = report_iter_end
        self.path_prefix = path_prefix
        root = Path(bucket or os.environ.get("FBGEMM_TBE_REPORTING_BUCKET") or "/tmp").absolute()
        if not root.is_dir():
            raise ValueError(f"the bucket {root} is not an existing folder")
        self._folder = root / (path_prefix or "").lstrip("/")
        self._folder.mkdir(parents=True, exist_ok=True)

    @classmethod
    def create(cls) -> "TBEBenchmarkParamsReporter":
        """From FBGEMM_REPORT_INPUT_PARAMS_ and INTERVAL, ITER_START, ITER_END, BUCKET or PATH_PREFIX."""

        def number(name: str, default: int) -> int:
            text = os.environ.get(_PREFIX + name) or str(default)
            try:
                return int(text)
            except ValueError:
                raise ArgumentError(f"{_PREFIX}{name} must be a whole number, not {text!r}") from None

        return cls(
            number("INTERVAL", 1),
            number("ITER_START", 0),
            number("ITER_END", -1),
            os.environ.get(_PREFIX + "BUCKET"),
            os.environ.get(_PREFIX + "PATH_PREFIX"),
        )

    def extract_params(
        self,
        feature_rows: Tensor,
        feature_dims: Tensor,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_size_per_feature_per_rank: Sizes | None = None,
        Es: list[int] | None = None,
        Ds: list[int] | None = None,
        embedding_specs: Sizes | None = None,
        feature_table_map: Sequence[int] | None = None,
    ) -> TBEDataConfig:
        """The parameters of one batch. `feature_rows` and `feature_dims` hold a number for each feature."""
        rows, dims = _numbers(feature_rows), _numbers(feature_dims)
        if len(rows) != len(dims):
            raise ArgumentError(f"there are {len(rows)} feature_rows and {len(dims)} feature_dims")
        sizes = batch_size_per_feature_per_rank
        text = _core.estimate_params(
            list(zip(rows, dims, strict=True)),
            list(range(len(rows))),
            as_indices(indices.detach().cpu(), "indices"),
            as_indices(offsets.detach().cpu(), "offsets"),
            None if sizes is None else as_indices(sizes, "batch_size_per_feature_per_rank", (2,)),
        )
        specs: Any = None if embedding_specs is None else [tuple(spec[:2]) for spec in embedding_specs]
        return dataclasses.replace(
            TBEDataConfig.from_json(text),
            weighted=per_sample_weights is not None,
            use_cpu=not torch.cuda.is_available(),
            Es=rows if Es is None else Es,
            Ds=dims if Ds is None else Ds,
            embedding_specs=specs,
            feature_table_map=None if feature_table_map is None else list(feature_table_map),
        )

    def report_stats(
        self,
        feature_rows: Tensor,
        feature_dims: Tensor,
        iteration: int,
        indices: Tensor,
        offsets: Tensor,
        op_id: str = "",
        per_sample_weights: Tensor | None = None,
        batch_size_per_feature_per_rank: Sizes | None = None,
        embedding_specs: Sizes | None = None,
        feature_table_map: Sequence[int] | None = None,
    ) -> None:
        """Writes the batch's file, if the iteration is a chosen one and the batch has ids."""
        if not self._is_due(iteration) or indices.numel() == 0:
            return
        config = self.extract_params(
            feature_rows,
            feature_dims,
            indices,
            offsets,
            per_sample_weights,
            batch_size_per_feature_per_rank,
            embedding_specs=embedding_specs,
            feature_table_map=feature_table_map,
        )
        path = self._folder / f"tbe-{op_id}-config-estimation-{iteration}.json"
        _core.write_atomically(path, json.dumps(config.dict(), indent=2))

    def _is_due(self, iteration: int) -> bool:
        since = iteration - self.report_iter_start
        has_ended = self.report_iter_end != -1 and iteration > self.report_iter_end
        return since >= 0 and since % self.report_interval == 0 and not has_ended


def _numbers(values: Any) -> list[int]:
    return [int(value) for value in torch.as_tensor(values).flatten().tolist()]
