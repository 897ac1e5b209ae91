"""FBGEMM's write-back mode, in which a step of SGD assigns a row, so that only one gradient may reach it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from holdall._table import Layout
from holdall.compat._batches import repair
from holdall.compat._errors import ArgumentError, BatchError
from holdall.compat.fbgemm_gpu.split_embedding_configs import EmbOptimType
from holdall.torch._tensors import uncompiled


def writing_features(config: Any, kind: EmbOptimType, features: int) -> int:
    """How many of the first features write back under this `extra_optimizer_config`. 0 turns it off."""
    if config is None:
        return 0
    if not config.use_writeback_bwd_prehook:
        if config.writeback_first_feature_only:
            raise ArgumentError("writeback_first_feature_only needs use_writeback_bwd_prehook")
        return 0
    if kind != EmbOptimType.EXACT_SGD:
        raise ArgumentError(f"use_writeback_bwd_prehook needs optimizer=EXACT_SGD, not {kind.name}")
    return 1 if config.writeback_first_feature_only else features


@uncompiled
def first_uses_only(output: Tensor, layout: Layout, writers: int, indices: Tensor, offsets: Tensor) -> Tensor:
    """The same values. Only a row's first use by one of the first `writers` features passes on a gradient."""
    tables = [layout.tables[table] for table in layout.feature_tables]
    batch = repair([table.rows for table in tables], indices, offsets, None)
    keep = _is_first(batch.indices, batch.features, layout.feature_tables) & (batch.features < writers)
    if layout.pooling == "none":
        return torch.where(keep[:, None], output, output.detach())
    lengths = batch.offsets.diff()
    if (lengths > 1).any():
        raise BatchError(f"use_writeback_bwd_prehook needs bags of at most one id, not {int(lengths.max())}")
    bags = torch.zeros_like(lengths, dtype=torch.bool).masked_scatter(lengths == 1, keep)
    dims = batch.features.new_tensor([table.dim for table in tables])
    return torch.where(
        bags.view(len(tables), len(output)).T.repeat_interleave(dims, 1), output, output.detach()
    )


def _is_first(ids: Tensor, features: Tensor, feature_tables: Sequence[int]) -> Tensor:
    keys = ids.long() * len(feature_tables) + features.new_tensor(feature_tables)[features]
    ordered, order = keys.sort(stable=True)
    is_new = ordered.diff(prepend=ordered.new_full((1,), -1)) != 0
    return torch.empty_like(is_new).scatter_(0, order, is_new)
