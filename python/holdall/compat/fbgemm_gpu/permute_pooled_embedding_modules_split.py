"""Reorders the features of a pooled output, as a module."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from holdall.compat._ops.pooled import permute_columns
from holdall.compat.fbgemm_gpu.permute_pooled_embedding_modules import PermutePooledEmbeddings

__all__ = ["PermutePooledEmbeddingsSplit"]


class PermutePooledEmbeddingsSplit(nn.Module):
    """`PermutePooledEmbeddings` with FBGEMM's `state_dict`. Loading one sets the order."""

    _offset_dim_list: Tensor
    _permute: Tensor

    def __init__(
        self, embs_dims: Sequence[int], permute: Sequence[int], device: torch.device | None = None
    ) -> None:
        super().__init__()
        PermutePooledEmbeddings(embs_dims, permute)  # It checks the arguments.
        buffers = {
            "_offset_dim_list": itertools.accumulate(embs_dims, initial=0),
            "_permute": permute,
            "_inv_permute": sorted(range(len(permute)), key=permute.__getitem__),
            "_inv_offset_dim_list": itertools.accumulate((embs_dims[i] for i in permute), initial=0),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(list(values), dtype=torch.int64, device=device))

    def forward(self, pooled_embs: Tensor) -> Tensor:
        return _permuted(pooled_embs, self._offset_dim_list, self._permute)


def _permuted(pooled: Tensor, offsets: Tensor, order: Tensor) -> Tensor:
    if pooled.is_meta:
        return pooled.clone()
    return permute_columns(pooled, offsets.diff().tolist(), order.tolist())


torch.fx.wrap("_permuted")
