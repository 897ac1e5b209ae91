"""Hands an operator's batches to a consumer."""

import abc
import dataclasses
from collections.abc import Sequence

from torch import Tensor

from holdall.compat._errors import ArgumentError

__all__ = ["TBEInfo", "TBEInputInfo", "TBEInputMultiplexer", "TBEInputMultiplexerConfig"]


@dataclasses.dataclass(frozen=True)
class TBEInfo:
    """An operator's tables, and for shards their place in the whole table."""

    table_names: list[str]
    table_heights: list[int]
    tbe_uuid: str
    feature_table_map: list[int]
    table_dims: list[int]
    full_table_heights: list[int]
    full_table_dims: list[int]
    row_offset: list[int]
    col_offset: list[int]


@dataclasses.dataclass(frozen=True)
class TBEInputInfo:
    """One batch: the caller's own tensors, or repaired copies of those with bad ids or offsets."""

    indices: Tensor
    offsets: Tensor
    batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None


class TBEInputMultiplexer(abc.ABC):
    """Subclass it, and return an instance from a TBEInputMultiplexerConfig."""

    @abc.abstractmethod
    def should_run(self, step: int) -> bool:
        """Whether this step's batch is wanted. The first step is 1."""

    @abc.abstractmethod
    def run(self, tbe_input_info: TBEInputInfo) -> None:
        """Receives a batch before its lookup."""


@dataclasses.dataclass(frozen=True)
class TBEInputMultiplexerConfig:
    """Makes an operator's multiplexer. This base class makes none."""

    start_batch: int = -1
    total_batch: int = 0

    def create_tbe_input_multiplexer(self, tbe_info: TBEInfo) -> TBEInputMultiplexer | None:
        if self.start_batch != -1:
            raise ArgumentError("a start_batch needs a subclass of this config, which makes a multiplexer")
        return None
