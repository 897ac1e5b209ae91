"""The lookup in PyTorch's own operations, so that an exported graph runs without Holdall."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from holdall._table import Layout
from holdall.torch._tensors import Batch


def is_exporting() -> bool:
    # Some releases take `torch.compiler.is_exporting()` for true in every compiled graph.
    return getattr(torch.compiler, "_is_exporting_flag", False)


def portable_lookup(layout: Layout, tables: Sequence[Tensor], batch: Batch) -> Tensor:
    if batch.batch_sizes is not None:
        raise NotImplementedError("a lookup with batch_sizes cannot be exported")
    indices, offsets = batch.indices.long(), batch.offsets.long()
    size = (offsets.shape[0] - 1) // len(layout.feature_tables)
    ends = offsets[1:]
    # An id's bag is the number of bags that end before it.
    bags = offsets.new_zeros(indices.shape[0] + 1).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
    factors = torch.ones_like(indices, dtype=torch.float32) if batch.weights is None else batch.weights
    if layout.pooling == "mean":
        factors = factors / (ends - offsets[:-1]).index_select(0, bags)
    outputs = []
    for feature, table in enumerate(layout.feature_tables):
        places = ((bags >= feature * size) & (bags < (feature + 1) * size)).nonzero()[:, 0]
        weight, ids = tables[table], indices.index_select(0, places)
        # Some runtimes count a negative id from the end, so it becomes one that all of them refuse.
        substitute = weight.shape[0] if layout.bounds_check == "error" else 0
        ids = torch.where((ids >= 0) & (ids < weight.shape[0]), ids, substitute)
        rows = nn.functional.embedding(ids, weight).float() * factors.index_select(0, places)[:, None]
        if layout.pooling != "none":
            targets = (bags.index_select(0, places) - feature * size)[:, None].expand_as(rows)
            rows = rows.new_zeros(size, weight.shape[1]).scatter_add(0, targets, rows)
        outputs.append(rows)
    return torch.cat(outputs, 0 if layout.pooling == "none" else 1)
