"""The benchmark parameters as dataclasses."""

import builtins
import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from holdall.compat._errors import ArgumentError

__all__ = ["BatchParams", "IndicesParams", "PoolingParams", "TBEDataConfig"]

Self = TypeVar("Self", bound="_Params")


@dataclasses.dataclass(frozen=True)
class _Params:
    @classmethod
    def from_dict(cls: type[Self], data: Mapping[str, Any]) -> Self:
        return cls(**cls._decode(dict(data)))

    @classmethod
    def from_json(cls: type[Self], data: str) -> Self:
        return cls.from_dict(json.loads(data))

    def dict(self) -> builtins.dict[str, Any]:
        """Plain data, in the order of the fields."""
        return {field.name: _encode(getattr(self, field.name)) for field in dataclasses.fields(self)}

    def json(self, format: bool = False) -> str:
        return json.dumps(self.dict(), indent=2 if format else None, sort_keys=True)

    @classmethod
    def _decode(cls, values: builtins.dict[str, Any]) -> builtins.dict[str, Any]:
        return values

    def _require(self, *names: str, above_zero: bool = True) -> None:
        for name in names:
            value = getattr(self, name)
            for number in value if isinstance(value, list | tuple) else [value]:
                if number is not None and not (number > 0 if above_zero else number >= 0):
                    raise ArgumentError(
                        f"{name} must be {'positive' if above_zero else 'at least 0'}: {value}"
                    )


def _encode(value: Any) -> Any:
    if isinstance(value, _Params):
        return value.dict()
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Tensor):
        return value.tolist()
    return str(value) if isinstance(value, torch.dtype) else value


@dataclasses.dataclass(frozen=True)
class BatchParams(_Params):
    """The bags of each feature: `B` on average, `Bs` by feature. `sigma_B` is set for a variable batch."""

    B: int
    sigma_B: int | None = None
    vbe_distribution: str | None = "normal"
    vbe_num_ranks: int | None = None
    Bs: list[int] | None = None

    def validate(self) -> "BatchParams":
        self._require("B", "Bs", "vbe_num_ranks")
        self._require("sigma_B", above_zero=False)
        return self


@dataclasses.dataclass(frozen=True)
class IndicesParams(_Params):
    """The probabilities of the commonest ids. Each later rank j has one proportional to (q + j)^-s."""

    heavy_hitters: Tensor
    zipf_q: float
    zipf_s: float
    index_dtype: torch.dtype | None = None
    offset_dtype: torch.dtype | None = None

    def validate(self) -> "IndicesParams":
        self._require("zipf_q", "zipf_s")
        for dtype in (self.index_dtype, self.offset_dtype):
            if dtype not in (None, torch.int32, torch.int64):
                raise ArgumentError(f"ids and offsets are torch.int32 or torch.int64, not {dtype}")
        return self

    @classmethod
    def _decode(cls, values: dict[str, Any]) -> dict[str, Any]:
        dtypes = {"torch.int32": torch.int32, "torch.int64": torch.int64, "None": None}
        for name in values.keys() & {"index_dtype", "offset_dtype"}:
            values[name] = dtypes.get(values[name], values[name])
        hitters = torch.as_tensor(values["heavy_hitters"], dtype=torch.float64, device="cpu")
        return values | {"heavy_hitters": hitters}


@dataclasses.dataclass(frozen=True)
class PoolingParams(_Params):
    """Bag lengths: their mean `L` and deviation `sigma_L`, both rounded up, and `Ls`, each feature's mean."""

    L: int
    sigma_L: int | None = None
    length_distribution: str | None = "normal"
    Ls: list[float] | None = None

    def validate(self) -> "PoolingParams":
        self._require("L")
        self._require("sigma_L", "Ls", above_zero=False)
        return self


@dataclasses.dataclass(frozen=True)
class TBEDataConfig(_Params):
    """`T` features with tables of `E` rows and width `D`, or by feature `Es` and `Ds`, and their traffic."""

    T: int
    E: int
    D: int
    mixed_dim: bool
    weighted: bool
    batch_params: BatchParams
    indices_params: IndicesParams
    pooling_params: PoolingParams
    use_cpu: bool = False
    Es: list[int] | None = None
    Ds: list[int] | None = None
    max_indices: int | None = None
    embedding_specs: list[tuple[int, int]] | None = None
    feature_table_map: list[int] | None = None
    indices_params_list: list[IndicesParams] | None = None

    def validate(self) -> "TBEDataConfig":
        self._require("T", "E", "D", "Es", "Ds")
        by_feature = {"Bs": self.batch_params.Bs, "Ls": self.pooling_params.Ls, "Es": self.Es, "Ds": self.Ds}
        lists = by_feature | {
            "feature_table_map": self.feature_table_map,
            "indices_params_list": self.indices_params_list,
        }
        for name, values in lists.items():
            if isinstance(values, list | tuple) and len(values) != self.T:
                raise ArgumentError(f"{name} has {len(values)} items for T = {self.T} features")
        self.batch_params.validate()
        self.pooling_params.validate()
        for ids in (self.indices_params, *(self.indices_params_list or ())):
            ids.validate()
        return self

    def variable_B(self) -> bool:
        return self.batch_params.sigma_B is not None

    def variable_L(self) -> bool:
        return self.pooling_params.sigma_L is not None

    @classmethod
    def _decode(cls, values: dict[str, Any]) -> dict[str, Any]:
        known = {field.name: values[field.name] for field in dataclasses.fields(cls) if field.name in values}
        known["batch_params"] = BatchParams.from_dict(values["batch_params"])
        known["indices_params"] = IndicesParams.from_dict(values["indices_params"])
        known["pooling_params"] = PoolingParams.from_dict(values["pooling_params"])
        if values.get("indices_params_list") is not None:
            known["indices_params_list"] = list(map(IndicesParams.from_dict, values["indices_params_list"]))
        return known
