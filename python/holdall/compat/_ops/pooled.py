"""Operators that rearrange the rows and columns of pooled outputs."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from holdall.compat._errors import BatchError
from holdall.compat._ops.definitions import operator
from holdall.compat._ops.jagged import hides_values, positions_of

_PERMUTE = (
    "(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list,"
    " Tensor inv_permute_list) -> Tensor"
)
_GROUPING = "str[][] keys, int[][] lengths, str[][] groups"

Names = Sequence[Sequence[str]]


def permute_columns(pooled: Tensor, dims: Sequence[int], order: Sequence[int]) -> Tensor:
    """Cuts the columns into blocks of these widths, and joins them in that order."""
    if not order or pooled.numel() == 0:
        return pooled.clone()
    blocks = pooled.split(list(dims), 1)
    return torch.cat([blocks[block] for block in order], 1)


@operator(_PERMUTE, name="permute_pooled_embs_auto_grad_split")
@operator(_PERMUTE)
def permute_pooled_embs_auto_grad(pooled: Tensor, offsets: Tensor, order: Tensor, *inverse: Tensor) -> Tensor:
    if hides_values(offsets):
        return pooled.index_select(1, positions_of(offsets[order], offsets.diff()[order], pooled.shape[1]))
    return permute_columns(pooled, offsets.diff().tolist(), order.tolist())


@operator(f"(Tensor embs, {_GROUPING}) -> (Tensor, Tensor, Tensor, int[])")
def kt_regroup_arguments(
    like: Tensor, keys: Names, dims: Sequence[Sequence[int]], groups: Names
) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """The moves for `permute_multi_embedding`, the inputs' widths, and twice the outputs' widths.

    A move is: input, output, first column in each, width, link. The links chain the moves of one key. The
    first has the next one's number, or 0; later ones have its negative, and the last has minus the count.
    """
    sources = {
        key: (source, start, dim)
        for source, (its_keys, its_dims) in enumerate(zip(keys, dims, strict=True))
        for key, dim, start in zip(
            its_keys, its_dims, itertools.accumulate(its_dims, initial=0), strict=False
        )
    }
    moves: list[list[int]] = []
    uses: dict[str, list[int]] = {}
    widths = [0] * len(groups)
    for target, group in enumerate(groups):
        for key in group:
            if key not in sources:
                raise BatchError(f"groups[{target}] has the key {key!r}, which no input has")
            source, start, dim = sources[key]
            uses.setdefault(key, []).append(len(moves))
            moves.append([source, target, start, widths[target], dim, 0])
            widths[target] += dim
    for first, *later in uses.values():
        for move, following in itertools.pairwise([first, *later, len(moves)] if later else []):
            moves[move][5] = following if move == first else -following
    table, in_widths, out_widths = (
        like.new_tensor(numbers, dtype=torch.int32) for numbers in (moves, list(map(sum, dims)), widths)
    )
    return table.view(-1, 6), in_widths, out_widths, widths


@operator(
    "(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes, Tensor out_shapes, SymInt[] out_lengths)"
    " -> Tensor[]"
)
def permute_multi_embedding(
    inputs: Sequence[Tensor], moves: Tensor, in_widths: Tensor, out_widths: Tensor, widths: Sequence[int]
) -> list[Tensor]:
    if hides_values(moves):
        return _move_by_index(inputs, moves.long(), in_widths, out_widths, widths)
    rows = sorted(moves.tolist(), key=lambda move: move[3])
    # One split for each input, as each slice would get a gradient as large as the whole.
    cuts = [{0, tensor.shape[1]} for tensor in inputs]
    for source, _, start, _, dim, _ in rows:
        cuts[source] |= {start, start + dim}
    blocks = []
    for tensor, edges in zip(inputs, map(sorted, cuts), strict=True):
        pieces = tensor.split([end - start for start, end in itertools.pairwise(edges)], 1)
        blocks.append(dict(zip(edges, pieces, strict=False)))
    parts = [[inputs[0].new_empty(inputs[0].shape[0], 0)] for _ in widths]
    for source, target, start, _, dim, _ in rows:
        end = start + dim
        while start < end:
            parts[target].append(blocks[source][start])
            start += parts[target][-1].shape[1]
    outputs = [torch.cat(its_parts, 1) for its_parts in parts]
    if [output.shape[1] for output in outputs] != list(widths):
        raise BatchError(f"permutes does not fill outputs of the widths {list(widths)}")
    return outputs


def _move_by_index(
    inputs: Sequence[Tensor], moves: Tensor, in_widths: Tensor, out_widths: Tensor, widths: Sequence[int]
) -> list[Tensor]:
    """It is slower than moving blocks, but no shape in it depends on the moves' values."""
    sources = (in_widths.cumsum(0) - in_widths)[moves[:, 0]] + moves[:, 2]
    order = ((out_widths.cumsum(0) - out_widths)[moves[:, 1]] + moves[:, 3]).argsort()
    columns = positions_of(sources[order], moves[:, 4][order], sum(widths))
    joined = torch.cat(list(inputs), 1)
    return [joined.index_select(1, its) for its in columns.split(list(widths))]


@operator(f"(Tensor[] pooled_embs, {_GROUPING}) -> Tensor[]")
def regroup_keyed_tensor(
    inputs: Sequence[Tensor], keys: Names, dims: Sequence[Sequence[int]], groups: Names
) -> list[Tensor]:
    return permute_multi_embedding(inputs, *kt_regroup_arguments(inputs[0], keys, dims, groups))


@operator("(Tensor[] input_group, Tensor[] indices_group) -> Tensor[]")
def group_index_select_dim0(inputs: Sequence[Tensor], indices: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.index_select(0, rows) for tensor, rows in zip(inputs, indices, strict=True)]


@operator(
    "(Tensor inputs, Tensor indices, SymInt[] input_num_indices, SymInt[] input_rows,"
    " SymInt[] input_columns, bool permute_output_dim_0_1=False) -> Tensor"
)
def batch_index_select_dim0(
    flat: Tensor,
    indices: Tensor,
    counts: Sequence[int],
    rows: Sequence[int],
    columns: Sequence[int],
    side_by_side: bool = False,
) -> Tensor:
    """Selects rows of matrices that lie back to back. The result is flat too."""
    if not counts:
        return flat.new_empty(0)
    shapes = list(zip(rows, columns, strict=True))
    parts = flat.flatten().split([height * width for height, width in shapes])
    matrices = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
    selected = group_index_select_dim0(matrices, indices.split(list(counts)))
    if side_by_side:
        return torch.cat(selected, 1).flatten()
    return torch.cat([matrix.flatten() for matrix in selected])
