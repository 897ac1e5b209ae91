"""FBGEMM's quantised inference operator."""

import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from holdall._table import Layout, Table
from holdall.compat._arguments import (
    bounds_check_mode_for,
    check_index_types,
    check_one_for_each_table,
    cpu_or_meta,
)
from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, UnsupportedError
from holdall.compat._gathered_lookup import AnyLookup, bind
from holdall.compat._inference_reports import InputReports
from holdall.compat._operator import POOLINGS, starts_of
from holdall.compat._packed_rows import HEADER_BYTES, PackedRows, PackedTable, lay_out, location_of
from holdall.compat._quantized_graph import describe, is_recorded
from holdall.compat._quantized_lookup import Settings
from holdall.compat._scriptable import ScriptableLookup
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType
from holdall.compat.fbgemm_gpu.tbe.cache import CacheAlgorithm
from holdall.compat.fbgemm_gpu.tbe.config import (
    BoundsCheckMode,
    EmbeddingLocation,
    PoolingMode,
    RecordCacheMetrics,
)
from holdall.torch._tensors import checked_ids, uncompiled

Remappings = Sequence[Tensor | None]

_PICKLE_VERSION = 1
_NOT_PICKLED = ("_bound", "_reports", "_tables_for_graphs")
_DESCRIPTIONS = ("D_offsets", "rows_per_table", "weights_tys")


class IntNBitTableBatchedEmbeddingBagsCodegen(PackedRows):
    """Looks up tables of FP32, FP16, FP8, INT8, INT4 and INT2 rows, with FBGEMM's arguments and bytes.

    The arguments for GPU caches have no effect, as on FBGEMM's CPU path.
    """

    bounds_check_warning: Tensor
    index_remappings_array: Tensor
    index_remappings_array_offsets: Tensor
    _bound: tuple[tuple[int, ...], AnyLookup] | None

    def __init__(
        self,
        embedding_specs: Sequence[tuple[str, int, int, SparseType, EmbeddingLocation]],
        feature_table_map: Sequence[int] | None = None,
        index_remapping: Remappings | None = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        weight_lists: Sequence[tuple[Tensor, Tensor | None]] | None = None,
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
        output_dtype: SparseType = SparseType.FP16,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        enforce_hbm: bool = False,
        record_cache_metrics: RecordCacheMetrics | None = None,
        gather_uvm_cache_stats: bool | None = False,
        row_alignment: int | None = None,
        fp8_exponent_bits: int | None = None,
        fp8_exponent_bias: int | None = None,
        cache_assoc: int = 32,
        scale_bias_size_in_bytes: int = HEADER_BYTES,
        cacheline_alignment: bool = True,
        uvm_host_mapped: bool = False,
        reverse_qparam: bool = False,
        feature_names_per_table: Sequence[Sequence[str]] | None = None,
        indices_dtype: torch.dtype = torch.int32,
    ) -> None:
        super().__init__()
        if scale_bias_size_in_bytes != HEADER_BYTES:
            raise UnsupportedError(f"scale_bias_size_in_bytes={scale_bias_size_in_bytes}; it has 4")
        if reverse_qparam:
            raise UnsupportedError("the argument reverse_qparam")
        check_index_types(indices_dtype=indices_dtype)
        self.current_device = cpu_or_meta(device)
        location = location_of(embedding_specs, self.current_device)
        self.use_cpu = location == EmbeddingLocation.HOST
        self.row_alignment = (1 if self.use_cpu else 16) if row_alignment is None else row_alignment
        self._tables, self.host_size = lay_out(
            embedding_specs, self.row_alignment, cacheline_alignment, (fp8_exponent_bits, fp8_exponent_bias)
        )
        formats = [table.fp8 for table in self._tables if table.fp8]
        self.fp8_exponent_bits, self.fp8_exponent_bias = formats[0] if formats else (-1, -1)
        try:
            layout = Layout.of(
                [Table(table.rows, table.dim) for table in self._tables],
                feature_table_map,
                pooling=POOLINGS[member_of(PoolingMode, pooling_mode, "pooling_mode")],
            )
            layout.check()
        except ValueError as error:
            raise ArgumentError(str(error)) from None

        self.uuid = str(uuid.uuid4())
        self.embedding_specs = list(embedding_specs)
        self.feature_table_map = list(layout.feature_tables)
        self.feature_names = [table.name for table in self._tables]
        self.feature_names_per_table = feature_names_per_table
        self.pooling_mode = int(pooling_mode)
        self.bounds_check_mode_int = int(bounds_check_mode_for(bounds_check_mode))
        self.output_dtype = member_of(SparseType, output_dtype, "output_dtype").as_int()
        self._settings().check()
        self.indices_dtype = indices_dtype
        self.scale_bias_size_in_bytes = HEADER_BYTES
        self.weight_initialized = False
        self._start_in_process()
        self._describe(location)
        if weight_lists:
            self.initialize_weights()
            self.assign_embedding_weights(weight_lists)
        if index_remapping:
            self.set_index_remappings_array(index_remapping)

    def forward(self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None) -> Tensor:
        """`[batch size, total_D]`, or `[ids, dim]` without pooling."""
        return self._forward_impl(indices, offsets, per_sample_weights)

    def _forward_impl(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """TorchRec's subclass that takes lengths calls this, with these keywords."""
        if per_sample_weights is not None and self.pooling_mode == PoolingMode.NONE:
            warnings.warn("per_sample_weights have no effect without pooling, as in FBGEMM", stacklevel=1)
            per_sample_weights = None
        if not self.weights_host.is_meta and not is_recorded(indices, offsets, per_sample_weights):
            return self._look_up(indices, offsets, per_sample_weights)
        output: Tensor = torch.ops.holdall.quantized_lookup(
            *self._graph_tensors(), indices, offsets, per_sample_weights, *self._graph_settings()
        )
        return output

    def __prepare_scriptable__(self) -> ScriptableLookup:
        if type(self).forward is not IntNBitTableBatchedEmbeddingBagsCodegen.forward:
            raise UnsupportedError(f"TorchScript of {type(self).__name__}; trace through it with torch.fx")
        return ScriptableLookup(*self._graph_tensors(), *self._graph_settings())

    def _graph_tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.weights_host if self.weights_host.is_meta else self._storage()
        return rows, self.index_remappings_array, self.index_remappings_array_offsets

    def _graph_settings(self) -> tuple[str, list[int], int, int, int]:
        modes = int(self.pooling_mode), int(self.bounds_check_mode_int), self.output_dtype
        return self._tables_for_graphs, self.feature_table_map, *modes

    @uncompiled
    def _look_up(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
        output, repairs = self._bind()(indices, offsets, weights)
        if self.bounds_check_mode_int == BoundsCheckMode.WARNING and repairs != int(
            self.bounds_check_warning
        ):
            self.bounds_check_warning = self._tensor([repairs])
        self._reports.add(self, indices, offsets, weights)
        return output

    def set_index_remappings(
        self,
        index_remapping: Remappings,
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
    ) -> None:
        """Holdall always uses arrays, which give the same results."""
        self.set_index_remappings_array(index_remapping)

    def set_index_remappings_array(self, index_remapping: Remappings) -> None:
        """For each table None, or each id's row, where -1 prunes the id."""
        check_one_for_each_table(len(self._tables), index_remapping=index_remapping)
        given = index_remapping or [None] * len(self._tables)
        maps = [torch.empty(0) if its is None else checked_ids(its, "index_remapping") for its in given]
        for number, (its, table) in enumerate(zip(maps, self._tables, strict=True)):
            if len(its) and not its.is_meta and (its.min() < -1 or its.max() >= table.rows):
                raise ArgumentError(f"index_remapping[{number}] must hold rows from -1 to {table.rows - 1}")
        self.index_remappings_array = torch.cat(
            [its.to(self.current_device, self.indices_dtype) for its in maps]
        )
        self.index_remappings_array_offsets = self._tensor(starts_of([its.shape for its in maps]))
        sizes = [len(its) or table.rows for its, table in zip(maps, self._tables, strict=True)]
        self.original_rows_per_table = self._tensor([sizes[table] for table in self.feature_table_map])
        self._bound = None

    def get_feature_num_per_table(self) -> list[int]:
        """From `feature_names_per_table`."""
        return [len(names) for names in self.feature_names_per_table or ()]

    def _start_in_process(self) -> None:
        """Makes what pickles leave out."""
        self._bound = None
        self._reports = InputReports()
        self._tables_for_graphs = describe(self._tables)

    def _describe(self, location: EmbeddingLocation) -> None:
        features = [self._tables[table] for table in self.feature_table_map]
        self.total_D = sum(table.dim for table in features)
        self.weights_host = self._tensor([], torch.uint8)
        self.weights_physical_offsets = [table.start for table in self._tables]
        self.weights_offsets = self._tensor([table.start for table in features])
        self.weights_placements = self._tensor([location.value] * len(features), torch.int32)
        buffers = {
            "D_offsets": self._tensor(starts_of([(table.dim,) for table in features]), torch.int32),
            "rows_per_table": self._tensor([table.rows for table in features]),
            "bounds_check_warning": self._tensor([0]),
            "weights_tys": self._tensor([table.kind.as_int() for table in features], torch.uint8),
            "index_remappings_array_offsets": self._tensor([]),
            "index_remappings_array": self._tensor([], self.indices_dtype),
            "index_remapping_hash_table_offsets": self._tensor([]),
            "index_remapping_hash_table": self._tensor([], self.indices_dtype),
            "original_rows_per_table": self._tensor([]),
            "table_wise_cache_miss": self._tensor([]),
            "lxu_cache_weights": self._tensor([], torch.uint8).view(0, 0),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def _tensor(self, values: list[int], dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.current_device)

    def _settings(self) -> Settings:
        modes = self.pooling_mode, self.bounds_check_mode_int, self.output_dtype
        return Settings(self._tables, self.feature_table_map, *modes)

    def _bind(self) -> AnyLookup:
        """The lookup on the tensors of now, which a user may have replaced."""
        rows, maps = self._storage(), self.index_remappings_array
        modes = self.pooling_mode, self.bounds_check_mode_int, self.output_dtype
        key, bound = (rows.data_ptr(), maps.data_ptr(), *modes), self._bound
        if bound is None or bound[0] != key:
            starts = self.index_remappings_array_offsets.tolist()
            bound = self._bound = key, bind(self._settings(), rows, maps, starts)
        return bound[1]

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name in _DESCRIPTIONS:
            saved, own = state_dict.get(prefix + name), self.get_buffer(name)
            if saved is not None and not (saved.is_meta or own.is_meta) and saved.tolist() != own.tolist():
                raise RuntimeError(f"the state_dict is for other tables: its {prefix + name} differs")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._bound = None

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return state | {"_tables": [table.to_plain() for table in self._tables], "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("version") != _PICKLE_VERSION:
            raise ValueError("this module was saved by a newer Holdall")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._tables = [PackedTable.from_plain(plain) for plain in state["_tables"]]
        self._start_in_process()
