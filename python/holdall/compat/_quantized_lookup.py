"""The inference operator's way to the kernels, for its own calls and for those of graphs."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from holdall import _core
from holdall.compat._arguments import bounds_check_mode_for, bounds_check_of
from holdall.compat._errors import BatchError, BoundsError, UnsupportedError
from holdall.compat._operator import POOLINGS
from holdall.compat._packed_rows import HEADER_BYTES, PackedTable
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType
from holdall.compat.fbgemm_gpu.tbe.config import PoolingMode
from holdall.torch._tensors import PRECISIONS, adopt, checked_ids, checked_weights, export

_CODES_IN_A_BYTE = {torch.uint8: 1, torch.quint4x2: 2}

# A lookup holds a copy of its batch, and serves any operator.
_this_thread = threading.local()


class Settings(NamedTuple):
    """The numbers are those of FBGEMM's enums."""

    tables: Sequence[PackedTable]
    feature_tables: Sequence[int]
    pooling_mode: int
    bounds_check_mode: int
    output_dtype: int

    @property
    def is_pooled(self) -> bool:
        return self.pooling_mode != PoolingMode.NONE

    @property
    def dtype(self) -> torch.dtype:
        return SparseType.from_int(self.output_dtype).as_dtype()

    @property
    def width(self) -> int:
        if self.is_pooled:
            return sum(self.tables[table].dim for table in self.feature_tables)
        return self.tables[0].dim + HEADER_BYTES * _CODES_IN_A_BYTE.get(self.dtype, 0)

    @property
    def copied_bytes(self) -> int:
        """For an integer output, which copies rows, the size of one. Otherwise 0."""
        return self.width // _CODES_IN_A_BYTE[self.dtype] if self.dtype in _CODES_IN_A_BYTE else 0

    def check(self) -> None:
        output = SparseType.from_int(self.output_dtype)
        can_copy = not self.is_pooled and all(table.kind == output for table in self.tables)
        if output.as_dtype() not in PRECISIONS and not (
            output in (SparseType.INT8, SparseType.INT4) and can_copy
        ):
            raise UnsupportedError(
                f"output_dtype={output.name} here; it has FP32, FP16, BF16, and without pooling "
                "INT8 or INT4 for tables of that type"
            )


class BoundLookup:
    """It reads each table's `[rows, stride]` bytes and the maps in place, and keeps their memory alive."""

    def __init__(
        self, settings: Settings, rows: Sequence[Tensor], maps: Tensor, map_starts: Sequence[int]
    ) -> None:
        self._dtype, self._width = settings.dtype, settings.width
        starts = map_starts or [0] * (len(settings.tables) + 1)
        arrays = []
        for number, its_rows in enumerate(rows):
            remapping = maps.detach()[starts[number] : starts[number + 1]]
            arrays += [export(its_rows, "weights_host"), export(remapping, "index_remapping")]
        self._core = _core.make_quantized(
            [
                (table.name, table.rows, table.dim, table.kind.value, table.stride)
                for table in settings.tables
            ],
            arrays,
            POOLINGS[PoolingMode(settings.pooling_mode)],
            list(settings.feature_tables),
            bounds_check_of(bounds_check_mode_for(settings.bounds_check_mode)),
        )

    def __call__(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> tuple[Tensor, int]:
        """The output, and how many ids and offsets were repaired."""
        if not hasattr(_this_thread, "lookup"):
            _this_thread.lookup = _core.Lookup()
        lookup, threads, dtype = _this_thread.lookup, torch.get_num_threads(), self._dtype
        try:
            batch = (
                export(checked_ids(indices, "indices"), "indices"),
                export(checked_ids(offsets, "offsets"), "offsets"),
                export(None if weights is None else checked_weights(weights, indices), "per_sample_weights"),
            )
            if dtype == torch.float32:
                output = adopt(self._core.forward(lookup, *batch, None, threads))
            else:
                pairs, size = _core.forward_narrow(self._core, lookup, *batch, PRECISIONS[dtype], threads)
                output = adopt(pairs).view(dtype)[:size].view(size // self._width, self._width)
        except ValueError as error:
            raise BatchError(str(error)) from None
        except IndexError as error:
            raise BoundsError(str(error)) from None
        return output, lookup.bounds_violations()
