"""Narrows the outputs and gradients that ranks send each other."""

import dataclasses
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from holdall.compat._enums import member_of
from holdall.compat._errors import BatchError, UnsupportedError
from holdall.compat.fbgemm_gpu.quantize_utils import RoundingMode
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType

__all__ = ["QuantizationContext", "QuantizedCommCodec"]

_HALVES = (SparseType.FP16, SparseType.BF16)
# An INT8 row ends in its scale and its least value, both float32.
_TRAILER_BYTES = 8
# FBGEMM's FP8 is PyTorch's E4M3 with an exponent bias that is 8 higher, and without the top exponent.
_FP8_FACTOR, _FP8_LARGEST = 2.0**8, 240.0


@dataclasses.dataclass
class QuantizationContext:
    """What `encode` and `decode` share. INT8 has a scale for every `row_dim` values."""

    row_dim: int = 32
    row_dim_quant: int = -1
    mx_group_size: int = 32
    rounding_mode: RoundingMode | None = RoundingMode.even
    padded_dim_sum_per_rank: list[int] | None = None


class QuantizedCommCodec:
    """Encodes float32 as FP32, FP16, BF16, FP8 or INT8. The float formats saturate, FP8 at ±0.9375.

    As in FBGEMM, `is_fwd`, `rounding_mode` and `output_dtype` concern only MX4 and FP8 with a `row_dim`,
    which are refused.
    """

    def __init__(
        self,
        comm_precision: SparseType,
        loss_scale: float | None = None,
        row_dim: int | None = None,
        is_fwd: bool = True,
        rounding_mode: RoundingMode | None = None,
        output_dtype: SparseType | None = None,
    ) -> None:
        precision = member_of(SparseType, comm_precision, "comm_precision")
        if precision not in (SparseType.FP32, *_HALVES, SparseType.FP8, SparseType.INT8):
            raise UnsupportedError(f"comm_precision={precision.name}; it has FP32, FP16, BF16, FP8 and INT8")
        if loss_scale is not None and precision not in _HALVES:
            warnings.warn(f"loss_scale has no effect with {precision.name}, as in FBGEMM", stacklevel=2)
        self._comm_precision = precision
        self._loss_scale = loss_scale if precision in _HALVES else None
        self._refuse_fp8_rows(QuantizationContext(row_dim or -1))

    @property
    def quantized_dtype(self) -> torch.dtype:
        return self._comm_precision.as_dtype()

    def create_context(self) -> QuantizationContext:
        return QuantizationContext(-1) if self._comm_precision == SparseType.FP8 else QuantizationContext()

    def encode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        self._refuse_fp8_rows(ctx)
        if self._comm_precision == SparseType.INT8:
            return _encode_rows(input_tensor, _required(ctx))
        if self._comm_precision == SparseType.FP8:
            scaled = (input_tensor.float() * _FP8_FACTOR).clamp(-_FP8_LARGEST, _FP8_LARGEST)
            return scaled.to(torch.float8_e4m3fn).view(torch.uint8)
        if self._comm_precision == SparseType.FP32:
            return input_tensor
        values = input_tensor if self._loss_scale is None else input_tensor * self._loss_scale
        largest = torch.finfo(self.quantized_dtype).max
        return values.float().clamp(-largest, largest).to(self.quantized_dtype)

    def decode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        self._refuse_fp8_rows(ctx)
        if input_tensor.dtype != self.quantized_dtype:
            raise BatchError(f"this codec decodes {self.quantized_dtype}, not {input_tensor.dtype}")
        if self._comm_precision == SparseType.INT8:
            return _decode_rows(input_tensor, _required(ctx))
        if self._comm_precision == SparseType.FP8:
            return input_tensor.view(torch.float8_e4m3fn).float() / _FP8_FACTOR
        return (input_tensor if self._loss_scale is None else input_tensor / self._loss_scale).float()

    def calc_quantized_size(self, input_len: int, ctx: QuantizationContext | None = None) -> int:
        """The number of elements that `encode` makes of so many."""
        if self._comm_precision != SparseType.INT8:
            return input_len
        return input_len + _rows_in(input_len, _required(ctx).row_dim) * _TRAILER_BYTES

    def padded_size(
        self, input_tensor: Tensor, dim_per_rank: Sequence[int], my_rank: int, qcomm_ctx: QuantizationContext
    ) -> tuple[int, int]:
        """The width to send, and how much of it is padding. These formats need none."""
        return input_tensor.shape[0 if input_tensor.dim() == 1 else 1], 0

    def _refuse_fp8_rows(self, context: QuantizationContext | None) -> None:
        if self._comm_precision == SparseType.FP8 and context is not None and context.row_dim > 0:
            raise UnsupportedError("comm_precision=FP8 with a row_dim")


def _required(context: QuantizationContext | None) -> QuantizationContext:
    if context is None:
        raise BatchError("INT8 needs a context, from create_context")
    return context


def _rows_in(values: int, row_dim: int) -> int:
    if row_dim < 1 or values % row_dim:
        raise BatchError(f"INT8 sends rows of {row_dim} values, and {values} values are not whole rows")
    return values // row_dim


def _encode_rows(values: Tensor, context: QuantizationContext) -> Tensor:
    width = context.row_dim if context.row_dim > 0 else values.shape[-1]
    rows = values.detach().float().reshape(_rows_in(values.numel(), width), width)
    least, most = rows.aminmax(dim=1, keepdim=True)
    spread = most - least
    # `255 / tensor` would multiply by a reciprocal, and round twice.
    codes = ((rows - least) * (torch.full_like(spread, 255) / (spread + 1e-8))).round().to(torch.uint8)
    context.row_dim_quant = width + _TRAILER_BYTES
    return torch.cat([codes, torch.cat([spread / 255, least], 1).view(torch.uint8)], 1).flatten()


def _decode_rows(data: Tensor, context: QuantizationContext) -> Tensor:
    width = context.row_dim + _TRAILER_BYTES if context.row_dim > 0 else context.row_dim_quant
    codes, trailers = data.reshape(-1, width).split([width - _TRAILER_BYTES, _TRAILER_BYTES], 1)
    scale, least = trailers.clone(memory_format=torch.contiguous_format).view(torch.float32).split(1, 1)
    return torch.addcmul(least, codes.float(), scale).flatten()
