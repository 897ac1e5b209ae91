"""Reorders the features of a pooled output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from holdall.compat._errors import ArgumentError
from holdall.compat._ops.pooled import permute_columns

__all__ = ["PermutePooledEmbeddings"]


class PermutePooledEmbeddings:
    """Takes `[batch, sum(embs_dims)]` on any device. Block i of the result is block `permute[i]` of it."""

    def __init__(
        self, embs_dims: Sequence[int], permute: Sequence[int], device: torch.device | None = None
    ) -> None:
        if sorted(permute) != list(range(len(embs_dims))):
            raise ArgumentError(f"permute must name each of {len(embs_dims)} features once, not {permute}")
        self._dims, self._order = list(embs_dims), list(permute)

    def __call__(self, pooled_embs: Tensor) -> Tensor:
        return permute_columns(pooled_embs, self._dims, self._order)
