"""Operators on runs of values that lie back to back, described by their lengths or offsets."""

from collections.abc import Sequence

import torch
from torch import Tensor

from holdall.compat._errors import BatchError, UnsupportedError
from holdall.compat._ops.definitions import operator

# From this mean length on, a slice for each run costs less than an index for each value.
_LONG_RUN = 512

_PERMUTED = "Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)"

Permuted = tuple[Tensor, Tensor, Tensor | None]


def hides_values(tensor: Tensor) -> bool:
    """As on `meta`, and while a graph is being traced."""
    return tensor.is_meta or type(tensor) not in (Tensor, torch.nn.Parameter)


def positions_of(starts: Tensor, lengths: Tensor, count: int | None = None) -> Tensor:
    """The ranges from each start, of each length, one after the other, as int64."""
    lengths = lengths.long()
    shifts = (starts - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths, output_size=count)
    return shifts + torch.arange(shifts.shape[0], device=shifts.device)


def running_sum(lengths: Tensor) -> Tensor:
    """Along the last axis, in the lengths' own type."""
    if lengths.dtype not in (torch.int32, torch.int64, torch.float32, torch.float64):
        raise UnsupportedError(f"lengths of {lengths.dtype}, whose sums would overflow; give int32 or int64")
    return lengths.cumsum(-1, dtype=lengths.dtype)


@operator("(Tensor t_in) -> Tensor")
def asynchronous_complete_cumsum(lengths: Tensor) -> Tensor:
    return torch.constant_pad_nd(running_sum(lengths), (1, 0))


@operator("(Tensor t_in) -> Tensor")
def asynchronous_inclusive_cumsum(lengths: Tensor) -> Tensor:
    return running_sum(lengths.flatten()).view(lengths.shape)


@operator("(Tensor t_in) -> Tensor")
def asynchronous_exclusive_cumsum(lengths: Tensor) -> Tensor:
    return asynchronous_inclusive_cumsum(lengths) - lengths


@operator("(Tensor permute) -> Tensor")
def invert_permute(permute: Tensor) -> Tensor:
    places = torch.arange(len(permute), dtype=permute.dtype, device=permute.device)
    return torch.zeros_like(places).scatter(0, permute.long(), places)


@operator("(Tensor offsets, SymInt range_size) -> Tensor")
def offsets_range(offsets: Tensor, size: int) -> Tensor:
    """Each value's place in its run. The last run ends at `size`."""
    lengths = offsets.diff(append=offsets.new_full((1,), size))
    return torch.arange(size, dtype=offsets.dtype, device=offsets.device) - offsets.repeat_interleave(
        lengths, output_size=size
    )


@operator("(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor")
def segment_sum_csr(batch_size: int, offsets: Tensor, values: Tensor) -> Tensor:
    bounds = offsets.long() * batch_size
    if not values.is_floating_point():
        totals = asynchronous_complete_cumsum(values.long())
        return totals.index_select(0, bounds).diff().to(values.dtype)
    # Differences of a running sum would lose the small segments' digits.
    segments = torch.repeat_interleave(bounds.diff())
    summed = values.narrow(0, int(bounds[0]), len(segments))
    return values.new_zeros(len(bounds) - 1).index_add(0, segments, summed)


@operator("(Tensor permute, Tensor input_offset, Tensor output_offset, SymInt output_size) -> Tensor")
def expand_into_jagged_permute(permute: Tensor, offsets: Tensor, new_offsets: Tensor, size: int) -> Tensor:
    positions = positions_of(offsets.index_select(0, permute), new_offsets.diff())
    return padded(positions.to(permute.dtype), size, "output_size")


@operator(f"(Tensor permute, Tensor lengths, Tensor values, {_PERMUTED}")
def permute_1D_sparse_data(
    permute: Tensor, lengths: Tensor, values: Tensor, weights: Tensor | None = None, size: int | None = None
) -> Permuted:
    lengths = lengths.flatten()
    return lengths.index_select(0, permute), *_select_runs(permute, lengths, values, weights, size)


@operator(f"(Tensor permute, Tensor lengths, Tensor values, {_PERMUTED}")
def permute_2D_sparse_data(
    permute: Tensor, lengths: Tensor, values: Tensor, weights: Tensor | None = None, size: int | None = None
) -> Permuted:
    if lengths.dim() != 2:
        raise BatchError(f"lengths must be [features, batch size], not {list(lengths.shape)}")
    return lengths.index_select(0, permute), *_select_runs(permute, lengths.sum(1), values, weights, size)


@operator(f"(Tensor permute, Tensor lengths, Tensor values, SymInt stride, {_PERMUTED}")
def permute_2D_sparse_data_input1D(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    weights: Tensor | None = None,
    size: int | None = None,
) -> Permuted:
    if stride == 0:
        permute, rows = permute[:0], lengths.view(0, 0)
    else:
        rows = lengths.reshape(-1, stride)
    rows, values, weights = permute_2D_sparse_data(permute, rows, values, weights, size)
    return rows.flatten(), values, weights


@operator(
    "(Tensor values, Tensor lengths, Tensor offsets, Tensor indices, SymInt batch_size,"
    " Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]"
)
def keyed_jagged_index_select_dim1(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    size: int | None = None,
) -> list[Tensor]:
    """The same bags of every feature."""
    bags = torch.arange(len(lengths), device=lengths.device).view(-1, batch_size).index_select(1, indices)
    lengths, values, weights = permute_1D_sparse_data(bags.flatten(), lengths, values, weights, size)
    return [values, lengths] if weights is None else [values, lengths, weights]


@operator(
    "(Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets,"
    " int? num_dense_output_rows=None) -> Tensor"
)
def jagged_index_select_2d_forward_v2(
    values: Tensor, indices: Tensor, ends: Tensor, new_ends: Tensor, size: int | None = None
) -> Tensor:
    """Both kinds of offsets lack the leading 0."""
    starts = torch.constant_pad_nd(ends, (1, 0)).index_select(0, indices)
    positions = positions_of(starts, torch.constant_pad_nd(new_ends, (1, 0)).diff())
    return padded(values.index_select(0, positions), size, "num_dense_output_rows")


@operator("(Tensor values, Tensor[] offsets, SymInt[] max_lengths, float padding_value=0.) -> Tensor")
def jagged_to_padded_dense(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[int], padding: float = 0.0
) -> Tensor:
    if len(offsets) != 1 or len(max_lengths) != 1:
        raise UnsupportedError("jagged_to_padded_dense with other than one jagged axis")
    bounds = offsets[0].long()
    positions = bounds[:-1, None] + torch.arange(max_lengths[0], device=bounds.device)
    positions = positions.masked_fill(positions >= bounds[1:, None], values.shape[0])
    return torch.cat([values, values.new_full((1, *values.shape[1:]), padding)])[positions]


@operator("(Tensor values, Tensor offsets, SymInt max_sequence_length) -> Tensor")
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    return jagged_to_padded_dense(values, [offsets], [max_length])


def _select_runs(
    runs: Tensor, lengths: Tensor, values: Tensor, weights: Tensor | None, size: int | None
) -> tuple[Tensor, Tensor | None]:
    starts = asynchronous_exclusive_cumsum(lengths.long()).index_select(0, runs)
    lengths = lengths.index_select(0, runs)
    arrays = [values] if weights is None else [values, weights]
    if hides_values(lengths):
        positions = positions_of(starts, lengths, size)
        arrays = [array.index_select(0, positions) for array in arrays]
        size = None
    # Each slice would get a gradient as large as the whole.
    elif 0 < len(runs) * _LONG_RUN <= len(values) and not any(array.requires_grad for array in arrays):
        spans = list(zip(starts.tolist(), lengths.tolist(), strict=True))
        arrays = [torch.cat([array.narrow(0, *span) for span in spans]) for array in arrays]
    else:
        positions = positions_of(starts, lengths)
        arrays = [array.index_select(0, positions) for array in arrays]
    arrays = [padded(array, size, "permuted_lengths_sum") for array in arrays]
    return arrays[0], None if weights is None else arrays[1]


def padded(values: Tensor, size: int | None, argument: str) -> Tensor:
    """The caller may ask for room to spare, which holds zeros."""
    if size is None or size == len(values):
        return values
    if size < len(values):
        raise BatchError(f"{argument} is {size}, but the lengths select {len(values)} values")
    return torch.cat([values, values.new_zeros(size - len(values), *values.shape[1:])])
