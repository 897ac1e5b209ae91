"""Inference lookups that have no kernel of their own: those of FP8 tables, and those into integers.

The kernels still check, repair, prune and pool. In between, PyTorch gathers the rows of the batch.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from holdall.compat._errors import UnsupportedError
from holdall.compat._packed_rows import PackedTable
from holdall.compat._quantized_lookup import BoundLookup, Settings
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType
from holdall.compat.fbgemm_gpu.tbe.config import BoundsCheckMode, PoolingMode

#: Takes ids, offsets and weights, and returns the output and the number of repairs.
AnyLookup = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, int]]

# The bits of the normal floats, which a sum with zero leaves as they are.
_NORMAL_BITS = range(0x0080_0000, 0x7F80_0000)


def bind(settings: Settings, storage: Tensor, maps: Tensor, map_starts: Sequence[int]) -> AnyLookup:
    """The lookup that serves these settings. It reads the tensors in place."""
    settings.check()
    if settings.copied_bytes:
        return _CopyingLookup(settings, storage, maps, map_starts)
    if any(table.fp8 for table in settings.tables):
        return _DecodingLookup(settings, storage, maps, map_starts)
    return BoundLookup(settings, [table.rows_in(storage) for table in settings.tables], maps, map_starts)


class _RowFinder:
    """Tells which row each id reads, by a lookup in tables whose rows hold their own numbers."""

    def __init__(self, settings: Settings, maps: Tensor, map_starts: Sequence[int]) -> None:
        heights = [table.rows for table in settings.tables]
        firsts = list(itertools.accumulate(heights, initial=_NORMAL_BITS.start))
        if firsts[-1] > _NORMAL_BITS.stop:
            raise UnsupportedError(f"FP8 tables or integer outputs with over {len(_NORMAL_BITS)} rows in all")
        #: The number of each table's first row, and then the end. Rows are numbered through all tables.
        self.firsts = firsts
        numbers = torch.arange(firsts[0], firsts[-1], dtype=torch.int32, device="cpu")
        plain = settings._replace(
            tables=[
                PackedTable(table.name, table.rows, 1, SparseType.FP32, 4, 0) for table in settings.tables
            ],
            pooling_mode=PoolingMode.NONE,
            output_dtype=SparseType.FP32.as_int(),
        )
        self._lookup = BoundLookup(
            plain, numbers.view(torch.uint8).view(-1, 4).split(heights), maps, map_starts
        )

    def __call__(self, indices: Tensor, offsets: Tensor) -> tuple[Tensor, int]:
        """The number of each id's row, or 0 for a pruned id; and how many repairs there were."""
        output, repairs = self._lookup(indices, offsets, None)
        return output.view(torch.int32).flatten().long(), repairs


class _CopyingLookup:
    """Gives each id's bytes, with the scale and bias. All tables have rows of one size."""

    def __init__(self, settings: Settings, storage: Tensor, maps: Tensor, map_starts: Sequence[int]) -> None:
        self._find = _RowFinder(settings, maps, map_starts)
        self._stride = settings.tables[0].stride
        self._row_at = storage.detach().unfold(0, settings.copied_bytes, 1)
        self._dtype, self._width = settings.dtype, settings.width
        self._firsts = torch.tensor(self._find.firsts, device="cpu")
        # Where row number 0 would lie: for pruned ids, and then in each table.
        pairs = zip(settings.tables, self._find.firsts, strict=False)
        self._origins = self._firsts.new_tensor(
            [0, *(its.start - first * its.stride for its, first in pairs)]
        )

    def __call__(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> tuple[Tensor, int]:
        numbers, repairs = self._find(indices, offsets)
        origins = self._origins.index_select(0, torch.bucketize(numbers, self._firsts, right=True))
        output = self._row_at.index_select(0, origins.add_(numbers, alpha=self._stride))
        output[(numbers == 0).nonzero().flatten()] = 0
        if self._dtype == torch.uint8:
            return output, repairs
        # PyTorch has four bits only as a quantised type. FBGEMM leaves its scale at 1 too.
        codes = torch._empty_affine_quantized(len(output), self._width, dtype=self._dtype, device="cpu")
        output.new_empty(0).set_(codes.untyped_storage()).copy_(output.flatten())
        return codes, repairs


class _DecodingLookup:
    """Pools from float32 copies of the FP8 rows that the batch reads, and from the other tables in place."""

    def __init__(self, settings: Settings, storage: Tensor, maps: Tensor, map_starts: Sequence[int]) -> None:
        self._settings = settings
        self._rows = [table.rows_in(storage) for table in settings.tables]
        self._find = _RowFinder(settings, maps, map_starts)
        self._values = {table.fp8: _fp8_values(*table.fp8) for table in settings.tables if table.fp8}

    def __call__(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> tuple[Tensor, int]:
        unsorted, repairs = self._find(indices, offsets)
        numbers, order = unsorted.sort()
        starts = torch.searchsorted(numbers, numbers.new_tensor(self._find.firsts)).tolist()
        ids = torch.full_like(numbers, -1)
        tables, arrays = [], []
        for number, (table, rows) in enumerate(zip(self._settings.tables, self._rows, strict=True)):
            span = slice(starts[number], starts[number + 1])
            places, chosen = order[span], numbers[span] - self._find.firsts[number]
            if table.fp8 is None:
                ids[places] = chosen
                tables.append(table)
                arrays.append(rows)
                continue
            distinct, ids[places] = chosen.unique_consecutive(return_inverse=True)
            # A table cannot be empty.
            codes = (rows.index_select(0, distinct) if len(distinct) else rows[:1])[:, : table.dim]
            values = self._values[table.fp8].index_select(0, codes.int().flatten()).view(codes.shape)
            tables.append(PackedTable(table.name, len(codes), table.dim, SparseType.FP32, 4 * table.dim, 0))
            arrays.append(values.view(torch.uint8))
        # The finder has reported any bad offsets, which get the same repair here.
        settings = self._settings._replace(tables=tables, bounds_check_mode=BoundsCheckMode.IGNORE)
        return BoundLookup(settings, arrays, ids[:0], ())(ids, offsets, weights)[0], repairs


def _fp8_values(exponent_bits: int, bias: int) -> Tensor:
    """What each byte stands for. The format has subnormal numbers, and no infinity or NaN."""
    steps = 2 ** (7 - exponent_bits)
    sizes = [
        (min(exponent, 1) + fraction / steps) * 2.0 ** (max(exponent, 1) - bias)
        for exponent in range(2**exponent_bits)
        for fraction in range(steps)
    ]
    return torch.tensor([*sizes, *(-size for size in sizes)], dtype=torch.float32, device="cpu")
