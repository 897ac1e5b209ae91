"""The inference operator in a form that TorchScript can compile."""

from typing import Any, Optional

import torch
from torch import Tensor, nn


class ScriptableLookup(nn.Module):
    """It shares the operator's tensors. The arguments are those of `holdall::quantized_lookup`."""

    def __init__(self, rows: Tensor, maps: Tensor, map_starts: Tensor, *settings: Any) -> None:
        super().__init__()
        self.rows, self.maps, self.map_starts = rows, maps, map_starts
        self.tables, self.feature_tables, self.pooling_mode, self.bounds_check_mode, self.output_dtype = (
            settings
        )

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Optional[Tensor] = None,  # noqa: UP045 (older TorchScript knows no other form)
    ) -> Tensor:
        # As in FBGEMM, weights have no effect without pooling, which is mode 2.
        output: Tensor = torch.ops.holdall.quantized_lookup(
            self.rows,
            self.maps,
            self.map_starts,
            indices,
            offsets,
            None if self.pooling_mode == 2 else per_sample_weights,
            self.tables,
            self.feature_tables,
            self.pooling_mode,
            self.bounds_check_mode,
            self.output_dtype,
        )
        return output
