"""The inference operator's storage: all tables' rows in one tensor of bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, UnsupportedError
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType
from holdall.compat.fbgemm_gpu.tbe.config import EmbeddingLocation, round_up
from holdall.torch._tensors import allocate

HEADER_BYTES = 4
_TYPES = (SparseType.FP32, SparseType.FP16, SparseType.FP8, SparseType.INT8, SparseType.INT4, SparseType.INT2)


def unpadded_row_size_in_bytes(dim: int, weight_ty: SparseType, scale_bias_size_in_bytes: int = 4) -> int:
    """The values, and for an integer type the scale and bias before them."""
    kind = member_of(SparseType, weight_ty, "weight_ty")
    return dim * kind.bit_rate() // 8 + (0 if kind.is_float() else scale_bias_size_in_bytes)


def rounded_row_size_in_bytes(
    dim: int, weight_ty: SparseType, row_alignment: int, scale_bias_size_in_bytes: int = 4
) -> int:
    """The distance between rows."""
    return round_up(unpadded_row_size_in_bytes(dim, weight_ty, scale_bias_size_in_bytes), row_alignment)


def align_to_cacheline(a: int) -> int:
    """Rounds up to 128 bytes."""
    return round_up(a, 128)


class PackedTable(NamedTuple):
    name: str
    rows: int
    dim: int
    kind: SparseType
    stride: int
    #: In the tensor of all tables.
    start: int
    #: For that type, the bits and the bias of the exponent.
    fp8: tuple[int, int] | None = None

    @property
    def end(self) -> int:
        return self.start + self.rows * self.stride

    def rows_in(self, storage: Tensor) -> Tensor:
        """A live view, with the padding."""
        return storage.detach()[self.start : self.end].view(self.rows, self.stride)

    def to_plain(self) -> tuple[str | int, ...]:
        """As pickles and graphs hold it."""
        numbers = self.stride, self.start, *(self.fp8 or ())
        return self.name, int(self.rows), int(self.dim), self.kind.value, *map(int, numbers)

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> "PackedTable":
        name, rows, dim, kind, stride, start, *fp8 = plain
        return cls(name, rows, dim, SparseType(kind), stride, start, (fp8[0], fp8[1]) if fp8 else None)


def _fp8_format(bits: int | None, bias: int | None) -> tuple[int, int]:
    bits, bias = 4 if bits is None else bits, 7 if bias is None else bias
    if bits not in range(1, 8) or bias not in range(128):
        raise ArgumentError(
            f"fp8_exponent_bits must be from 1 to 7 and its bias from 0 to 127, not {bits} and {bias}"
        )
    return int(bits), int(bias)


def location_of(specs: Sequence[Sequence[Any]], device: torch.device) -> EmbeddingLocation:
    """The one that all tables have. On `meta`, which stores nothing, they may stand for a GPU's."""
    host, gpu = EmbeddingLocation.HOST, EmbeddingLocation.DEVICE
    locations = set()
    for number, spec in enumerate(specs):
        place = f"embedding_specs[{number}]"
        if len(spec) != 5:
            raise ArgumentError(f"{place} must be (name, rows, dim, type, location), not {spec}")
        location = member_of(EmbeddingLocation, spec[4], f"the location of {place}")
        if location != host and (location != gpu or device.type != "meta"):
            raise UnsupportedError(
                f"EmbeddingLocation.{location.name}, in {place}; it has HOST, and on meta also DEVICE"
            )
        locations.add(location.name)
        if len(locations) > 1:
            raise ArgumentError(f"{place} has another EmbeddingLocation than the first")
    return gpu if gpu.name in locations else host


def lay_out(
    specs: Sequence[Sequence[Any]],
    row_alignment: int,
    cacheline_alignment: bool,
    fp8: tuple[int | None, int | None],
) -> tuple[list[PackedTable], int]:
    """The tables, and the bytes of them all."""
    if row_alignment < 1:
        raise ArgumentError(f"row_alignment must be at least 1, not {row_alignment}")
    tables, size = [], 0
    for number, spec in enumerate(specs):
        place = f"embedding_specs[{number}]"
        name, rows, dim = spec[:3]
        kind = member_of(SparseType, spec[3], f"the type of {place}")
        if kind not in _TYPES:
            raise UnsupportedError(
                f"{kind.name} tables, in {place}; it has FP32, FP16, FP8, INT8, INT4 and INT2"
            )
        if dim * kind.bit_rate() % 8 != 0:
            raise ArgumentError(f"{place}: {dim} values of {kind.name} do not fill whole bytes")
        stride = rounded_row_size_in_bytes(dim, kind, row_alignment)
        start = round_up(size, -(-kind.bit_rate() // 8))
        its_fp8 = _fp8_format(*fp8) if kind == SparseType.FP8 else None
        tables.append(PackedTable(str(name), rows, dim, kind, stride, start, its_fp8))
        size = align_to_cacheline(tables[-1].end) if cacheline_alignment else tables[-1].end
    return tables, size


class PackedRows(nn.Module):
    """FBGEMM's ways to reach the bytes. They lie in `weights_host`, which is no part of `state_dict`."""

    current_device: torch.device
    host_size: int
    weight_initialized: bool
    weights_host: Tensor
    _tables: list[PackedTable]

    def initialize_weights(self) -> None:
        """Allocates zeroed storage, once."""
        if not self.weight_initialized:
            self.weights_host = allocate([((self.host_size,), torch.uint8)], self.current_device)[0].zero_()
            self.weight_initialized = True

    def fill_random_weights(self) -> None:
        """Fills the values' bytes at random, and leaves each scale and bias as it is."""
        self.initialize_weights()
        for values, _ in self.split_embedding_weights():
            values.copy_(torch.randint(256, values.shape, dtype=torch.uint8, device=values.device))

    def split_embedding_weights(self, split_scale_shifts: bool = True) -> list[tuple[Tensor, Tensor | None]]:
        """Live views of each table: its values and its `[rows, 4]` headers, or else its whole padded rows."""
        return [views[:2] for views in self.split_embedding_weights_with_scale_bias(int(split_scale_shifts))]

    def split_embedding_weights_with_scale_bias(
        self, split_scale_bias_mode: int = 1
    ) -> list[tuple[Tensor, Tensor | None, Tensor | None]]:
        """Live views. Mode 0 has padded rows, 1 values and headers, and 2 values, scales and biases."""
        if split_scale_bias_mode not in (0, 1, 2):
            raise ArgumentError(f"split_scale_bias_mode must be 0, 1 or 2, not {split_scale_bias_mode}")
        views: list[tuple[Tensor, Tensor | None, Tensor | None]] = []
        for table in self._tables:
            rows = self._padded_rows(table)
            if split_scale_bias_mode != 0:
                rows = rows[:, : unpadded_row_size_in_bytes(table.dim, table.kind)]
            if split_scale_bias_mode == 0 or table.kind.is_float():
                views.append((rows, None, None))
            elif split_scale_bias_mode == 1:
                views.append((rows[:, HEADER_BYTES:], rows[:, :HEADER_BYTES], None))
            else:
                scales, biases = rows[:, :2].view(torch.float16), rows[:, 2:4].view(torch.float16)
                views.append((rows[:, HEADER_BYTES:], scales, biases))
        return views

    def assign_embedding_weights(self, q_weight_list: Sequence[tuple[Tensor, Tensor | None]]) -> None:
        """Copies each table's bytes: its values, and for an integer type its headers."""
        if len(q_weight_list) != len(self._tables):
            raise ArgumentError(f"there are weights for {len(q_weight_list)} of {len(self._tables)} tables")
        copies = []
        for number, views in enumerate(self.split_embedding_weights()):
            for part, view, given in zip(("values", "header"), views, q_weight_list[number], strict=True):
                _check_bytes(given, None if view is None else view.shape, f"the {part} of table {number}")
                copies.append((view, given))
        for view, given in copies:
            if view is not None and given is not None:
                view.copy_(given)

    def embedding_inplace_update(
        self,
        update_table_indices: Sequence[int],
        update_row_indices: Sequence[Sequence[int]],
        update_weights: Sequence[Tensor],
    ) -> None:
        """For each listed table, writes whole rows of bytes, with or without their padding."""
        writes = []
        for number, listed, given in zip(
            update_table_indices, update_row_indices, update_weights, strict=True
        ):
            table = self._tables[number]
            rows = torch.as_tensor(listed, dtype=torch.int64)
            if len(rows) == 0:
                continue
            if rows.min() < 0 or rows.max() >= table.rows:
                raise IndexError(f"a row to update is outside table {number}, which has {table.rows} rows")
            is_padded = given.shape[-1] == table.stride
            width = table.stride if is_padded else unpadded_row_size_in_bytes(table.dim, table.kind)
            _check_bytes(given, (len(rows), width), f"the new rows of table {number}")
            writes.append((self._padded_rows(table)[:, :width], rows, given))
        for view, rows, given in writes:
            view[rows] = given

    def _padded_rows(self, table: PackedTable) -> Tensor:
        return table.rows_in(self._storage())

    def _storage(self) -> Tensor:
        if not self.weight_initialized:
            raise ArgumentError("the tables have no weights yet; call initialize_weights first")
        return self.weights_host


def _check_bytes(given: Tensor | None, shape: Sequence[int] | None, name: str) -> None:
    # A plain copy would broadcast a single row, or cut floats down to bytes.
    expected = "None" if shape is None else f"torch.uint8 {list(shape)}"
    actual = "None" if given is None else f"{given.dtype} {list(given.shape)}"
    if actual != expected:
        raise ArgumentError(f"{name} must be {expected}, not {actual}")
