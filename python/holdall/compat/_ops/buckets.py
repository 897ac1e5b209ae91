"""Operators that deal a batch's ids out to the ranks that hold a table's rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holdall.compat._errors import BatchError
from holdall.compat._ops.definitions import operator
from holdall.compat._ops.jagged import padded

_FIRST = (
    "Tensor lengths, Tensor indices, bool bucketize_pos, bool sequence, Tensor block_sizes, SymInt my_size"
)
_MIDDLE = "Tensor? batch_size_per_feature=None, SymInt max_B=-1, Tensor[]? block_bucketize_pos=None"
_LAST = "bool keep_orig_idx=False, Tensor? total_num_blocks=None, Tensor? keep_orig_idx_per_feature=None"

Integers = NDArray[Any]


class Buckets(NamedTuple):
    """A batch for each rank, one after the other."""

    lengths: Tensor
    indices: Tensor
    weights: Tensor | None
    #: Each id's place in the bag that it came from.
    places: Tensor | None
    #: For each of the original ids, where it went.
    destinations: Tensor | None
    #: For each of the original ids, its rank.
    ranks: Tensor | None


@operator(
    f"({_FIRST}, Tensor? weights=None, {_MIDDLE}, bool return_bucket_mapping=False, {_LAST})"
    " -> (Tensor, Tensor, Tensor?, Tensor?, Tensor?, Tensor?)",
    keys=("CPU",),
)
def block_bucketize_sparse_features_inference(
    lengths: Tensor,
    indices: Tensor,
    with_places: bool,
    with_destinations: bool,
    block_sizes: Tensor,
    world: int,
    weights: Tensor | None = None,
    batch_sizes: Tensor | None = None,
    largest_batch: int = -1,
    boundaries: Sequence[Tensor] | None = None,
    with_ranks: bool = False,
    keep_ids: bool = False,
    block_counts: Tensor | None = None,
    keep_ids_by_feature: Tensor | None = None,
) -> Buckets:
    counts, features = lengths.flatten().numpy(), block_sizes.numel()
    sizes = [len(counts) // max(features, 1)] * features if batch_sizes is None else batch_sizes.tolist()
    blocks = [world] * features if block_counts is None else block_counts.flatten().tolist()
    keep = [keep_ids] * features if keep_ids_by_feature is None else keep_ids_by_feature.tolist()
    offsets = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
    if world < 1 or any(count < 1 or count % world for count in blocks):
        raise BatchError(f"my_size must be positive and divide total_num_blocks, not {world} and {blocks}")
    if sum(sizes) != len(counts) or offsets[-1] > indices.numel():
        raise BatchError(
            f"{len(counts)} lengths with the sum {offsets[-1]} do not describe {features} features "
            f"with {indices.numel()} ids"
        )
    given = indices.flatten().numpy()
    # Hashed ids use the sign bit too.
    ids = given[: offsets[-1]].view(f"u{given.itemsize}")
    # NumPy sorts keys of up to 16 bits by counting.
    ranks, rows = np.empty(len(ids), np.min_scalar_type(world)), np.empty_like(ids)
    ends = offsets[np.cumsum([0, *sizes])].tolist()
    for feature, (block, count, kept) in enumerate(
        zip(block_sizes.flatten().tolist(), blocks, keep, strict=True)
    ):
        span = slice(ends[feature], ends[feature + 1])
        if boundaries:
            ranks[span], local = _by_boundaries(ids[span], boundaries[feature].numpy(), block, count, world)
        else:
            ranks[span], local = _by_blocks(ids[span], block, count, world)
        rows[span] = ids[span] if kept else local

    order = ranks.argsort(kind="stable")
    bags = np.arange(len(counts)).repeat(counts)
    new_lengths = np.bincount(ranks.astype(np.int64) * len(counts) + bags, minlength=world * len(counts))
    destinations = None
    if with_destinations:
        destinations = np.empty_like(order)
        destinations[order] = np.arange(len(order))

    def like_ids(values: Integers) -> Tensor:
        return padded(torch.from_numpy(values.astype(given.dtype, copy=False)), len(given), "indices")

    return Buckets(
        torch.from_numpy(new_lengths).to(lengths.dtype),
        like_ids(rows[order].view(given.dtype)),
        None if weights is None else padded(weights[torch.from_numpy(order)], len(given), "indices"),
        like_ids(order - offsets[bags[order]]) if with_places else None,
        None if destinations is None else like_ids(destinations),
        like_ids(ranks) if with_ranks and with_destinations else None,
    )


@operator(
    f"({_FIRST}, Tensor? weights=None, {_MIDDLE}, {_LAST}) -> (Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    keys=("CPU",),
)
def block_bucketize_sparse_features(*arguments: Any) -> tuple[Tensor | None, ...]:
    """It lacks the eleventh argument and the last result."""
    arguments = (*arguments[:10], False, *arguments[10:]) if len(arguments) > 10 else arguments
    return block_bucketize_sparse_features_inference(*arguments)[:5]


@operator(
    f"({_FIRST}, Tensor weights, SymInt weights_dim=1, {_MIDDLE}, {_LAST})"
    " -> (Tensor, Tensor, Tensor, Tensor?, Tensor?)",
    keys=("CPU",),
)
def block_bucketize_sparse_features_2d_weights(*arguments: Any) -> tuple[Tensor | None, ...]:
    """The weights' shape already tells the eighth argument."""
    return block_bucketize_sparse_features(*arguments[:7], *arguments[8:])


def _by_blocks(ids: Integers, block: int, blocks: int, world: int) -> tuple[Integers, Integers]:
    """Ranks and local rows. Each rank has equally many blocks, and ids beyond them all go round in turn."""
    ids, per_rank = ids.astype(np.uint64, copy=False), blocks // world
    share = np.uint64(max(block * per_rank, 1))
    ranks = ids // share
    rows = ids - ranks * share
    beyond = np.flatnonzero(ranks >= (world if block else 0))
    rows[beyond], turn = np.divmod(ids[beyond], np.uint64(blocks))
    ranks[beyond] = turn // np.uint64(per_rank)
    return ranks, rows


def _by_boundaries(
    ids: Integers, boundaries: Integers, block: int, blocks: int, world: int
) -> tuple[Integers, Integers]:
    """Likewise for uneven shards. A block size of 0 means raw ids, whose remainder picks the block."""
    if len(boundaries) != world + 1 or boundaries[0] != 0:
        raise BatchError(
            f"block_bucketize_pos needs {world + 1} boundaries from 0, not {boundaries.tolist()}"
        )
    ids, edges = ids.astype(np.uint64, copy=False), boundaries.astype(np.uint64)
    keys = ids if block else ids % np.uint64(blocks) * edges[-1] // np.uint64(blocks)
    ranks = edges.searchsorted(keys, side="right") - 1
    rows = ids - edges[ranks] if block else ids // np.uint64(blocks)
    beyond = np.flatnonzero(ranks == world)
    if block:
        rows[beyond] = ids[beyond] // np.uint64(world)
    ranks[beyond] = ids[beyond] % np.uint64(world)
    return ranks, rows
