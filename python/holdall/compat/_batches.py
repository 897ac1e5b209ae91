"""A batch as FBGEMM's `prepare_inputs` gives it: repaired, and with its variable sizes described."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from holdall.compat._errors import BatchError
from holdall.compat._ops.jagged import positions_of
from holdall.torch._tensors import BatchSizes, checked_batch_sizes


class Repaired(NamedTuple):
    """A tensor that needed no repair is the caller's own."""

    indices: Tensor
    offsets: Tensor
    #: The feature of each id.
    features: Tensor
    #: Which of the given ids and offsets were wrong.
    bad_ids: Tensor
    bad_offsets: Tensor


class VBEMetadata(NamedTuple):
    """The places of a variable batch's parts. For a fixed batch size it holds only None and -1."""

    B_offsets: Tensor | None = None
    output_offsets_feature_rank: Tensor | None = None
    B_offsets_rank_per_feature: Tensor | None = None
    max_B_feature_rank: int = -1
    max_B: int = -1
    output_size: int = -1
    vbe_output: Tensor | None = None
    vbe_output_offsets: Tensor | None = None


def repair(rows: Sequence[int], indices: Tensor, offsets: Tensor, sizes: BatchSizes | None) -> Repaired:
    """The batch as it will be looked up, given the rows of each feature's table."""
    if sizes is None:
        bags = [(len(offsets) - 1) // len(rows)] * len(rows)
    else:
        bags = list(map(sum, checked_batch_sizes(sizes, len(rows))))
    if len(offsets) == 0 or sum(bags) != len(offsets) - 1:
        raise BatchError(f"{len(offsets)} offsets do not fit the batch sizes of {len(rows)} features")
    bounds = offsets.clamp(0, len(indices))
    bounds[0], bounds[-1] = 0, len(indices)
    bounds = bounds.cummax(0).values
    counts = bounds[list(itertools.accumulate(bags, initial=0))].long().diff()
    features = torch.repeat_interleave(counts)
    if len(features) != len(indices):
        raise BatchError(f"a batch without bags cannot have {len(indices)} ids")
    bad_ids, bad_offsets = (indices < 0) | (indices >= counts.new_tensor(rows)[features]), bounds != offsets
    return Repaired(
        indices.masked_fill(bad_ids, 0) if bad_ids.any() else indices,
        bounds if bad_offsets.any() else offsets,
        features,
        bad_ids,
        bad_offsets,
    )


def describe(dims: Sequence[int], sizes: BatchSizes | None, device: torch.device) -> VBEMetadata:
    if sizes is None:
        return VBEMetadata()
    table = torch.tensor(checked_batch_sizes(sizes, len(dims)), device="cpu")
    blocks = (table.T * table.new_tensor(dims)).flatten()

    def starts(lengths: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.constant_pad_nd(lengths.cumsum(-1), (1, 0)).to(device, dtype)

    return VBEMetadata(
        starts(table.sum(1), torch.int32),
        starts(blocks, torch.int64),
        starts(table, torch.int32),
        int(table.max()),
        int(table.sum(1).max()),
        int(blocks.sum()),
    )


def places_in(
    shared: Tensor | None,
    starts: Tensor | None,
    dims: Sequence[int],
    sizes: BatchSizes | None,
    dtype: torch.dtype,
) -> Tensor:
    """Where each value of a variable batch's output belongs in `vbe_output`."""
    if shared is None or starts is None or sizes is None:
        raise BatchError("vbe_output, vbe_output_offsets and batch_size_per_feature_per_rank go together")
    table = torch.tensor(checked_batch_sizes(sizes, len(dims)), device="cpu").T
    if shared.dim() != 1 or shared.dtype != dtype:
        raise BatchError(f"vbe_output must be flat and {dtype}, not {list(shared.shape)} and {shared.dtype}")
    if starts.shape != table.shape or starts.is_floating_point():
        raise BatchError(f"vbe_output_offsets must be integers, [ranks, features] = {list(table.shape)}")
    lengths, firsts = (table * table.new_tensor(dims)).flatten(), starts.flatten().cpu()
    end = 0
    for first, length in sorted(
        zip(firsts[lengths > 0].tolist(), lengths[lengths > 0].tolist(), strict=True)
    ):
        if first < end or first + length > len(shared):
            raise BatchError(
                f"vbe_output_offsets has a block at {first} that overlaps or is outside vbe_output"
            )
        end = first + length
    return positions_of(firsts.to(shared.device), lengths.to(shared.device))
