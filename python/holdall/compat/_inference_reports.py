"""Shows the inference operator's batches to the benchmark-parameters reporter."""

import itertools
import types
from typing import Any

import torch
from torch import Tensor

from holdall.compat._monitors import Monitors
from holdall.compat.fbgemm_gpu.tbe.monitoring import TBEInputInfo


class InputReports:
    """This process's environment says whether there are any, so pickles leave it out."""

    def __init__(self) -> None:
        self._monitors = Monitors()
        self._steps = itertools.count(1)

    def add(self, operator: Any, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> None:
        """Counts a batch that has been looked up, and describes it if it is due."""
        reporter = self._monitors.params_reporter
        if reporter is None:
            return
        step = next(self._steps)
        if not reporter._is_due(step - 1):
            return
        # The ids of a pruned table are those from before the pruning.
        sizes = operator.index_remappings_array_offsets.diff().tolist()
        pairs = itertools.zip_longest(operator._tables, sizes)
        as_in_training = types.SimpleNamespace(
            embedding_specs=[(size or table.rows, table.dim) for table, size in pairs],
            feature_table_map=operator.feature_table_map,
            uuid=operator.uuid,
            step=step,
            stats_reporter=None,
            tbe_input_multiplexer=None,
        )
        self._monitors.before_lookup(as_in_training, _without_gaps(indices.long(), offsets.long()), weights)


def _without_gaps(indices: Tensor, offsets: Tensor) -> TBEInputInfo:
    """The id -1 reads no row."""
    is_kept = indices != -1
    kept_before = torch.cat([offsets.new_zeros(1), is_kept.cumsum(0)])
    return TBEInputInfo(indices[is_kept], kept_before[offsets.clamp(0, len(indices))], None)
