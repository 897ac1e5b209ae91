"""What FBGEMM's split and dense operators share: flat storage, its description in buffers, and the lookup."""

import itertools
import math
import uuid
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from holdall._table import BoundsCheck, Layout, Pooling, Table
from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, BatchError, UnsupportedError
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType
from holdall.compat.fbgemm_gpu.tbe.config import PoolingMode
from holdall.torch._autograd import is_compiling, look_up
from holdall.torch._engine import Engine, MonitoredModule
from holdall.torch._tensors import PRECISIONS

POOLINGS: dict[PoolingMode, Pooling] = {
    PoolingMode.SUM: "sum",
    PoolingMode.MEAN: "mean",
    PoolingMode.NONE: "none",
}


#: In the order of their making.
live_operators: "weakref.WeakValueDictionary[str, FlatOperator]" = weakref.WeakValueDictionary()


def float_dtype(value: Any, argument: str) -> torch.dtype:
    precision = member_of(SparseType, value, argument)
    if precision not in (SparseType.FP32, SparseType.FP16, SparseType.BF16):
        raise UnsupportedError(f"{argument}={precision.name}; it has FP32, FP16 and BF16")
    return precision.as_dtype()


def starts_of(shapes: Sequence[Sequence[int]]) -> list[int]:
    """Where each array starts in a flat tensor, and then where the last one ends."""
    return list(itertools.accumulate(map(math.prod, shapes), initial=0))


def views_of(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    values, starts = flat.detach().view(-1), starts_of(shapes)
    return [values[starts[i] : starts[i + 1]].view(shape) for i, shape in enumerate(shapes)]


class FlatOperator(nn.Module, MonitoredModule):
    _engine: Engine

    def _describe(
        self,
        shapes: Sequence[Sequence[int]],
        feature_table_map: Sequence[int] | None,
        *,
        weights_precision: SparseType,
        pooling_mode: PoolingMode,
        output_dtype: SparseType,
        device: torch.device,
        names: Sequence[str] | None = None,
        bounds_check: BoundsCheck = "error",
        stochastic_rounding: bool = True,
    ) -> Layout:
        """Checks the tables, and sets the attributes and buffers that both operators have."""
        self._dtype = float_dtype(weights_precision, "weights_precision")
        self._output_dtype = float_dtype(output_dtype, "output_dtype")
        self._descriptions: dict[str, list[int]] = {}
        try:
            layout = Layout.of(
                [Table(rows, dim, precision=PRECISIONS[self._dtype]) for rows, dim in shapes],
                feature_table_map,
                pooling=POOLINGS[member_of(PoolingMode, pooling_mode, "pooling_mode")],
                bounds_check=bounds_check,
                stochastic_rounding=bool(stochastic_rounding),
            ).named(names)
            layout.check()
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        self.uuid = str(uuid.uuid4())
        live_operators[self.uuid] = self
        self.weights_precision = weights_precision
        self._pooling_mode = pooling_mode
        self.output_dtype = member_of(SparseType, output_dtype, "output_dtype").as_int()
        self.use_mtia = False
        self.current_device = device
        self.feature_table_map = list(layout.feature_tables)
        dims = self._by_feature([table.dim for table in layout.tables])
        self.total_D, self.max_D = sum(dims), max(dims)
        first_rows = starts_of([(table.rows,) for table in layout.tables])
        self.dims = tuple(table.dim for table in layout.tables)
        self.total_hash_size = first_rows[-1]
        self._register_description("D_offsets", starts_of([(dim,) for dim in dims]), torch.int32)
        self._register_description("hash_size_cumsum", self._by_feature(first_rows) + first_rows[-1:])
        self._register_description("feature_dims", dims)
        return layout

    @property
    def pooling_mode(self) -> PoolingMode:
        """Assigning to it takes effect."""
        return self._pooling_mode

    @pooling_mode.setter
    def pooling_mode(self, mode: PoolingMode) -> None:
        self._engine.change_layout(pooling=POOLINGS[member_of(PoolingMode, mode, "pooling_mode")])
        self._pooling_mode = mode

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        was_meta = self._flat_weights().is_meta
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        if was_meta and not self._flat_weights().is_meta:
            self._fill_in()
        self._engine.let_go_if_moved(iter([self._flat_weights()]))
        return self

    def _fill_in(self) -> None:
        """After `to_empty`, sets all but the weights, which are all that users initialise."""
        self.current_device = self._flat_weights().device
        for name, values in self._descriptions.items():
            self.get_buffer(name).copy_(torch.tensor(values, device="cpu"))

    def _by_feature(self, by_table: Sequence[int]) -> list[int]:
        return [by_table[table] for table in self.feature_table_map]

    def _register_description(self, name: str, values: list[int], dtype: torch.dtype = torch.int64) -> None:
        self.register_buffer(name, torch.tensor(values, dtype=dtype, device=self.current_device))
        self._descriptions[name] = values

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # Other tables with the same total size would otherwise load, and have their rows scrambled.
        for name, values in self._descriptions.items():
            saved = state_dict.get(prefix + name)
            if isinstance(saved, Tensor) and not saved.is_meta and saved.tolist() != values:
                raise RuntimeError(
                    f"the state_dict is for other tables, or another device: its {prefix + name} is "
                    f"{saved.tolist()!s:.200}, and this module's is {values!s:.200}"
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _flat_weights(self) -> Tensor:
        raise NotImplementedError

    def split_embedding_weights(self) -> list[Tensor]:
        """A live `[rows, dim]` view of each table."""
        return views_of(
            self._flat_weights(), [(table.rows, table.dim) for table in self._engine.layout.tables]
        )

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        """Draws each table in turn from PyTorch's generator."""
        for weights in self.split_embedding_weights():
            weights.uniform_(min_val, max_val)

    def _look_up(
        self,
        tensors: list[Tensor],
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        feature_requires_grad: Tensor | None,
        batch_sizes: Sequence[Sequence[int]] | None,
    ) -> Tensor:
        """The float32 output."""
        if isinstance(weights, Tensor):
            weights = None if weights.numel() == 0 and indices.numel() != 0 else weights.flatten()
        if weights is not None and self._engine.layout.pooling == "none":
            if not is_compiling():
                warnings.warn("per_sample_weights have no effect without pooling, as in FBGEMM", stacklevel=2)
            weights = None
        features = len(self.feature_table_map)
        if feature_requires_grad is not None and feature_requires_grad.shape != (features,):
            raise BatchError(f"feature_requires_grad must hold one flag for each of the {features} features")
        try:
            return look_up(
                self._engine,
                tensors,
                indices,
                offsets,
                weights,
                batch_sizes=batch_sizes,
                weight_features=feature_requires_grad,
                anchor=self._parameters.get("placeholder_autograd_tensor"),
            )
        except ValueError as error:
            raise BatchError(str(error)) from None

    def _narrowed(self, output: Tensor) -> Tensor:
        return output if self._output_dtype == torch.float32 else output.to(self._output_dtype)
