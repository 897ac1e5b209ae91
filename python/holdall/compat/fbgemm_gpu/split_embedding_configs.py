"""Optimizer kinds and number formats."""

import dataclasses

import torch

from holdall.compat._enums import SharedEnum

__all__ = ["EmbOptimType", "FP8QuantizationConfig", "SparseType", "sparse_type_to_int"]


class EmbOptimType(SharedEnum):
    SGD = "sgd"
    EXACT_SGD = "exact_sgd"
    LAMB = "lamb"
    ADAM = "adam"
    EXACT_ADAGRAD = "exact_adagrad"
    EXACT_ROWWISE_ADAGRAD = "exact_row_wise_adagrad"
    LARS_SGD = "lars_sgd"
    PARTIAL_ROWWISE_ADAM = "partial_row_wise_adam"
    PARTIAL_ROWWISE_LAMB = "partial_row_wise_lamb"
    ROWWISE_ADAGRAD = "row_wise_adagrad"
    ROWWISE_RMSPROP_AR = "row_wise_rmsprop_ar"
    SHAMPOO = "shampoo"
    SHAMPOO_V2 = "shampoo_v2"
    MADGRAD = "madgrad"
    EXACT_ROWWISE_WEIGHTED_ADAGRAD = "exact_row_wise_weighted_adagrad"
    ENSEMBLE_ROWWISE_ADAGRAD = "ensemble_row_wise_adagrad"
    EMAINPLACE_ROWWISE_ADAGRAD = "ema_in_place_row_wise_adagrad"
    NONE = "none"

    def __str__(self) -> str:
        return self.value


class SparseType(SharedEnum):
    # In the order of `as_int`.
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT4 = "int4"
    INT2 = "int2"
    BF16 = "bf16"
    FP8 = "fp8"
    MX4 = "mx4"
    NFP8 = "nfp8"

    def __str__(self) -> str:
        return self.value

    def as_int(self) -> int:
        return list(SparseType).index(self)

    @staticmethod
    def from_int(ty: int) -> "SparseType":
        """FBGEMM's C++ code skips the number 7, and this follows that code."""
        members = {member.as_int() + (member.as_int() >= 7): member for member in SparseType}
        if ty not in members:
            raise ValueError(f"no SparseType has the number {ty}")
        return members[ty]

    def as_dtype(self) -> torch.dtype:
        return _FORMATS[self.value][0]

    @staticmethod
    def from_dtype(dtype: torch.dtype, is_mx: bool = False) -> "SparseType":
        if dtype in (torch.int8, torch.uint8):
            return SparseType.MX4 if is_mx else SparseType.INT8
        for member in SparseType:
            if member.as_dtype() == dtype:
                return member
        raise ValueError(f"no SparseType is stored as {dtype}")

    def bit_rate(self) -> int:
        return _FORMATS[self.value][1]

    def align_size(self) -> int:
        """How many values fill four bytes."""
        return 32 // self.bit_rate()

    def is_float(self) -> bool:
        return not self.value.startswith(("int", "mx"))


_FORMATS = {
    "fp32": (torch.float32, 32),
    "fp16": (torch.float16, 16),
    "bf16": (torch.bfloat16, 16),
    "fp8": (torch.uint8, 8),
    "nfp8": (torch.float8_e4m3fn, 8),
    "int8": (torch.uint8, 8),
    "int4": (torch.quint4x2, 4),
    "mx4": (torch.uint8, 4),
    "int2": (torch.quint2x4, 2),
}


def sparse_type_to_int(sparse_type: SparseType) -> int:
    return SparseType(sparse_type.value).as_int()


@dataclasses.dataclass
class FP8QuantizationConfig:
    exponent_bits: int
    exponent_bias: int
