"""The operator with which TorchRec quantises a table."""

import torch
from torch import Tensor

from holdall._row_formats import RowFormat, quantize_rows
from holdall.compat._errors import BatchError
from holdall.compat._ops.definitions import operator

_FORMATS: dict[int, RowFormat] = {8: "int8", 4: "int4", 2: "int2"}
_HEADER_BYTES = 4


@operator(
    "(Tensor input, int bit_rate) -> Tensor",
    name="FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf",
    keys=("CPU", "Meta"),
)
def quantize_table(table: Tensor, bits: int) -> Tensor:
    """Each row's codes, and then its fp16 scale and bias."""
    if bits not in _FORMATS:
        raise BatchError(f"bit_rate must be 8, 4 or 2, not {bits}")
    if table.dim() != 2 or table.shape[1] * bits % 8:
        raise BatchError(
            f"the input must be rows that fill whole bytes, not {list(table.shape)} of {bits} bits"
        )
    if table.is_meta:
        return table.new_empty(table.shape[0], table.shape[1] * bits // 8 + _HEADER_BYTES, dtype=torch.uint8)
    rows = quantize_rows(table.detach().float().numpy(), _FORMATS[bits])
    return torch.from_numpy(rows).roll(-_HEADER_BYTES, 1)
