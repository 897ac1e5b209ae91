"""FBGEMM's operator with a fused optimizer."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from holdall import optim
from holdall._table import Layout
from holdall.compat import _arguments, _batches, _counting, _writeback
from holdall.compat._engines import GradientsEngine, ImmediateEngine
from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, BatchError, BoundsError, UnsupportedError
from holdall.compat._monitors import Monitors, describe_tables, table_label
from holdall.compat._operator import FlatOperator, starts_of, views_of
from holdall.compat._optimizers import OptimizerArgs, translate
from holdall.compat._row_resets import reset_rows
from holdall.compat.fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from holdall.compat.fbgemm_gpu.tbe.cache import CacheAlgorithm
from holdall.compat.fbgemm_gpu.tbe.config import (
    INT8_EMB_ROW_DIM_OFFSET,
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    PoolingMode,
    WeightDecayMode,
)
from holdall.compat.fbgemm_gpu.tbe.monitoring import (
    TBEInputInfo,
    TBEInputMultiplexerConfig,
    TBEStatsReporterConfig,
)
from holdall.torch import _replicas
from holdall.torch._autograd import is_compiling
from holdall.torch._module import own_fused_engine
from holdall.torch._tensors import allocate, checked_ids, checked_weights


class _Trainable(torch.autograd.Function):
    """Weights that are a buffer, as a tensor that needs a gradient whenever `anchor` does."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, anchor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return weights.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[None, None]:
        return None, None


class SplitTableBatchedEmbeddingBagsCodegen(FlatOperator):
    """Many tables behind one lookup, updated in place inside `backward`.

    The arguments, methods and `state_dict` are FBGEMM's, and weights and state start at zero. The arguments
    for GPU caches are accepted and, as for FBGEMM's uncached tables, have no effect. What Holdall lacks is
    refused by name. docs/fbgemm.md lists the differences.
    """

    weights_host: Tensor
    weights_dev: Tensor
    bounds_check_warning: Tensor
    iter: Tensor
    max_counter: Tensor
    # Defaults for pickles that lack them.
    _writing_features = 0
    _rule: _counting.Rule | None = None
    _may_lack_step = False

    def __init__(
        self,
        embedding_specs: Sequence[tuple[int, int, EmbeddingLocation, ComputeDevice]],
        feature_table_map: Sequence[int] | None = None,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        cache_precision: SparseType | None = None,
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        enforce_hbm: bool = False,
        optimizer: EmbOptimType = EmbOptimType.EXACT_SGD,
        record_cache_metrics: Any = None,
        gather_uvm_cache_stats: bool | None = False,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.NONE,
        eta: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        ensemble_mode: Any = None,
        emainplace_mode: Any = None,
        counter_based_regularization: Any = None,
        cowclip_regularization: Any = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: torch.device | str | int | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        uvm_non_rowwise_momentum: bool = False,
        use_experimental_tbe: bool = False,
        prefetch_pipeline: bool = False,
        stats_reporter_config: TBEStatsReporterConfig | None = None,
        table_names: Sequence[str] | None = None,
        optimizer_state_dtypes: Mapping[str, SparseType] | None = None,
        multipass_prefetch_config: Any = None,
        global_weight_decay: Any = None,
        uvm_host_mapped: bool = False,
        extra_optimizer_config: Any = None,
        tbe_input_multiplexer_config: TBEInputMultiplexerConfig | None = None,
        embedding_table_index_type: torch.dtype = torch.int64,
        embedding_table_offset_type: torch.dtype = torch.int64,
        embedding_shard_info: Sequence[tuple[int, int, int, int]] | None = None,
        enable_raw_embedding_streaming: bool = False,
        res_params: Any = None,
        is_qr_tbe: bool = False,
        preallocated_host_buffers: Mapping[str, Tensor] | None = None,
        *,
        ar_alpha: float = 0.0,
        ema_beta: float = 0.99,
        min_shrinkage: float = 0.1,
    ) -> None:
        super().__init__()
        self._kind = member_of(EmbOptimType, optimizer, "optimizer")
        self._optimizer_args = OptimizerArgs(
            stochastic_rounding,
            gradient_clipping,
            max_gradient,
            max_norm,
            eps,
            beta1,
            beta2,
            weight_decay,
            member_of(WeightDecayMode, weight_decay_mode, "weight_decay_mode").value,
            eta,
            momentum,
        )
        self._rule = _counting.rule_for(
            self._kind,
            self._optimizer_args.weight_decay_mode,
            counter_based_regularization,
            cowclip_regularization,
            extra_optimizer_config,
        )
        method = translate(self._kind, self._optimizer_args, learning_rate)
        _arguments.refuse_if_set(
            ensemble_mode=ensemble_mode,
            emainplace_mode=emainplace_mode,
            optimizer_state_dtypes=any(
                kind != SparseType.FP32 for kind in (optimizer_state_dtypes or {}).values()
            ),
            global_weight_decay=global_weight_decay,
            enable_raw_embedding_streaming=enable_raw_embedding_streaming,
            ar_alpha=ar_alpha != 0.0,
            ema_beta=ema_beta != 0.99,
            min_shrinkage=min_shrinkage != 0.1,
        )
        _arguments.check_index_types(
            embedding_table_index_type=embedding_table_index_type,
            embedding_table_offset_type=embedding_table_offset_type,
        )
        _arguments.check_one_for_each_table(
            len(embedding_specs), table_names=table_names, embedding_shard_info=embedding_shard_info
        )
        self._bounds_check_mode = _arguments.bounds_check_mode_for(bounds_check_mode)
        place = _arguments.device_for(embedding_specs, device)
        layout = self._describe(
            [spec[:2] for spec in embedding_specs],
            feature_table_map,
            weights_precision=weights_precision,
            pooling_mode=pooling_mode,
            output_dtype=output_dtype,
            device=place,
            names=table_names,
            bounds_check=_arguments.bounds_check_of(self.bounds_check_mode),
            stochastic_rounding=stochastic_rounding,
        )
        self.embedding_specs = embedding_specs
        self.use_cpu = embedding_specs[0][3] == ComputeDevice.CPU
        self.optimizer = optimizer
        self.stochastic_rounding = stochastic_rounding
        self.weight_decay_mode = weight_decay_mode
        self.cache_algorithm = cache_algorithm
        self.prefetch_pipeline = prefetch_pipeline
        self.embedding_table_index_type = embedding_table_index_type
        self.embedding_table_offset_type = embedding_table_offset_type
        self.int8_emb_row_dim_offset = INT8_EMB_ROW_DIM_OFFSET
        self.table_names = table_names
        self.logging_table_name = table_label(table_names)
        #: The number of forward passes, which monitors go by. The buffer `iter` counts updates.
        self.step = 0
        self._writing_features = _writeback.writing_features(
            extra_optimizer_config, self._kind, len(self.feature_table_map)
        )
        self.use_writeback_bwd_prehook = self._writing_features > 0
        self.use_rowwise_bias_correction = isinstance(self._rule, _counting.RowwiseBiasCorrection)
        self._may_lack_step = len(method.state_names) == 2 and self._rule is None
        self._start(layout, method, preallocated_host_buffers or {})
        if self._engine.fused:
            own_fused_engine(self)

        self._monitors = Monitors()
        self.stats_reporter = stats_reporter_config.create_reporter() if stats_reporter_config else None
        self.tbe_input_multiplexer = None
        if tbe_input_multiplexer_config is not None:
            info = describe_tables(self, embedding_shard_info)
            self.tbe_input_multiplexer = tbe_input_multiplexer_config.create_tbe_input_multiplexer(
                tbe_info=info
            )

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
        total_unique_indices: int | None = None,
        hash_zch_identities: Tensor | None = None,
        hash_zch_runtime_meta: Tensor | None = None,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        """Looks up and pools the rows. Its backward pass updates them with the settings of this moment.

        Args:
            indices: The ids of all bags, feature by feature. They are never written.
            offsets: Bag b holds `indices[offsets[b]:offsets[b + 1]]`. There are features * batch size + 1.
            per_sample_weights: A factor for each id.
            feature_requires_grad: A flag for each feature; 0 gives its per-sample weights a zero gradient.
            batch_size_per_feature_per_rank: `[features][ranks]`. The output is then flat, rank by rank.
            total_unique_indices: Not needed, as Holdall counts them itself.
            hash_zch_identities: No effect on the CPU, like `hash_zch_runtime_meta`.
            vbe_output: A flat tensor that takes a variable batch's output, and is returned.
            vbe_output_offsets: `[ranks][features]`: where each block starts in `vbe_output`.
        """
        sizes = batch_size_per_feature_per_rank
        if self._writing_features and sizes is not None:
            raise UnsupportedError("variable batch sizes with use_writeback_bwd_prehook")
        places = self._places_in(vbe_output, vbe_output_offsets, sizes)
        if self._engine.fused:
            _replicas.refuse_fsdp(self)
        monitored = False
        if not is_compiling():
            # nn.Module's own __setattr__ takes several microseconds.
            self.__dict__["step"] += 1
            if self._may_lack_step and self.training and torch.is_grad_enabled():
                self._check_has_step()
            monitored = (
                self.stats_reporter is not None
                or self.tbe_input_multiplexer is not None
                or self._monitors.params_reporter is not None
            )
        span = None
        if monitored:
            span = self._monitors.before_lookup(
                self, TBEInputInfo(indices, offsets, sizes), per_sample_weights
            )
        tensors = self._engine_tensors()
        if not self.use_cpu and "weights_dev" in self._buffers:
            tensors[0] = _Trainable.apply(tensors[0], self.placeholder_autograd_tensor)
        output = self._look_up(tensors, indices, offsets, per_sample_weights, feature_requires_grad, sizes)
        if span is not None:
            self._monitors.time_passes(self, span, output)
        if self._writing_features and output.requires_grad:
            layout = self._engine.layout
            output = _writeback.first_uses_only(output, layout, self._writing_features, indices, offsets)
        output = self._narrowed(output)
        if monitored:
            self._monitors.after_lookup(self, output)
        return output if vbe_output is None or places is None else vbe_output.index_copy_(0, places, output)

    def prepare_inputs(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
        force_cast_input_types: bool = True,
        prefetch_pipeline: bool = False,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None, _batches.VBEMetadata]:
        """The first three arguments after casts and the bounds check, and the layout of a variable batch.

        Repairs go into copies. `forward` does not need this call.
        """
        sizes, mode, layout = batch_size_per_feature_per_rank, self.bounds_check_mode, self._engine.layout
        if sizes is not None and layout.pooling == "none":
            raise BatchError("variable batch sizes need pooling")
        self._places_in(vbe_output, vbe_output_offsets, sizes)
        indices, offsets = checked_ids(indices, "indices"), checked_ids(offsets, "offsets")
        if per_sample_weights is not None and per_sample_weights.numel():
            weights = checked_weights(per_sample_weights.flatten(), indices)
            if force_cast_input_types or indices.dtype != offsets.dtype:
                per_sample_weights = weights
        rows = self._by_feature([table.rows for table in layout.tables])
        batch = _batches.repair(rows, indices, offsets, sizes)
        if mode != BoundsCheckMode.NONE:
            is_pruned = indices == -1
            faults = {"offsets": batch.bad_offsets, "indices": batch.bad_ids & ~is_pruned}
            for name, is_bad in faults.items():
                if mode == BoundsCheckMode.FATAL and is_bad.any():
                    raise BoundsError(f"{name}[{int(is_bad.nonzero()[0])}] is out of its range")
            if mode == BoundsCheckMode.WARNING:
                self.bounds_check_warning.fill_(sum(int(is_bad.sum()) for is_bad in faults.values()))
            indices, offsets = batch.indices.masked_fill(is_pruned, -1), batch.offsets
        metadata = _batches.describe(self._by_feature(self.dims), sizes, self.current_device)
        metadata = metadata._replace(vbe_output=vbe_output, vbe_output_offsets=vbe_output_offsets)
        return indices, offsets.to(indices.dtype), per_sample_weights, metadata

    @staticmethod
    def get_table_name_for_logging(table_names: Sequence[str] | None) -> str:
        """What monitors get as `embedding_id` for tables of these names."""
        return table_label(table_names)

    def split_optimizer_states(self) -> list[list[Tensor]]:
        """For each table, live views of its state: `[rows, dim]`, or `[rows]` where it is row-wise."""
        if self._kind == EmbOptimType.NONE:
            raise NotImplementedError("optimizer=NONE has no state")
        _, *shapes = _counting.state_shapes(self._engine.layout, self._engine.optimizer, self._rule).values()
        return list(map(list, zip(*map(views_of, self._flat_states(), shapes), strict=True)))

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        """The same views by name: `sum`, or for LARS `momentum_buffer`, or `exp_avg` and `exp_avg_sq`.

        Then come any counters. If updates depend on `iter`, that is the last, so that TorchRec saves it.
        """
        names = [*self._engine.optimizer.state_names, *self._counters()]
        has_iter = "exp_avg" in names or (self._rule is not None and self._rule.has_iter)
        count = {"iter": self.iter} if has_iter else {}
        return [dict(zip(names, views, strict=True)) | count for views in self.split_optimizer_states()]

    def get_optimizer_buffer(self, state: str) -> Tensor:
        """The buffer of this name."""
        buffer = self._buffers.get(state)
        if buffer is None:
            raise ValueError(f"there is no buffer {state!r}")
        return buffer

    @property
    def optimizer_args(self) -> OptimizerArgs:
        """The optimizer's settings, but for the learning rate. Assigning to it takes effect."""
        return self._optimizer_args

    @optimizer_args.setter
    def optimizer_args(self, arguments: OptimizerArgs) -> None:
        modes = {arguments.weight_decay_mode, self._optimizer_args.weight_decay_mode}
        if len(modes) > 1 and max(modes) > WeightDecayMode.DECOUPLE:
            raise UnsupportedError("a change of weight_decay_mode to or from one that has state of its own")
        self._engine.configure(translate(self._kind, arguments, self._engine.learning_rate))
        if arguments.stochastic_rounding != self._optimizer_args.stochastic_rounding:
            self._engine.change_layout(stochastic_rounding=bool(arguments.stochastic_rounding))
        self._optimizer_args = arguments

    @property
    def bounds_check_mode(self) -> BoundsCheckMode:
        """The mode in force. Assigning to it takes effect, also under the name `bounds_check_mode_int`."""
        return self._bounds_check_mode

    @bounds_check_mode.setter
    def bounds_check_mode(self, mode: BoundsCheckMode | int) -> None:
        self._bounds_check_mode = _arguments.plain_mode(mode, "bounds_check_mode")
        self._engine.change_layout(bounds_check=_arguments.bounds_check_of(self._bounds_check_mode))

    bounds_check_mode_int = bounds_check_mode

    def set_learning_rate(self, lr: float) -> None:
        """It holds from the next forward pass on."""
        self._engine.set_learning_rate(float(lr))

    def get_learning_rate(self) -> float:
        """The learning rate as it is used, rounded to float32."""
        return float(np.float32(self._engine.learning_rate))

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        """Sets any of `lr`, `eps`, `beta1`, `beta2` and `weight_decay`."""
        changes: dict[str, Any] = dict(params_dict)
        learning_rate = float(changes.pop("lr", self._engine.learning_rate))
        # It belongs to global weight decay, which the constructor refuses, so FBGEMM would not use it either.
        changes.pop("lower_bound", None)
        for name in changes.keys() - {"eps", "beta1", "beta2", "weight_decay"}:
            raise NotImplementedError(f"the hyper-parameter {name} cannot be changed")
        arguments = self._optimizer_args._replace(**changes)
        self._engine.configure(translate(self._kind, arguments, learning_rate))
        self._optimizer_args = arguments

    def set_optimizer_step(self, step: int) -> None:
        """Sets the number of updates so far, so that the next one is number `step + 1`."""
        if step < 0:
            raise ArgumentError(f"the step must be at least 0, not {step}")
        self.iter.fill_(step)
        self._may_lack_step = False

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: Any = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """Does nothing: there is no row cache."""

    def flush(self) -> None:
        """Does nothing: there is no row cache."""

    def reset_cache_states(self) -> None:
        """Does nothing: there is no row cache."""

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        """Zeroes rows and their state under row-wise Adagrad. As in FBGEMM, other optimizers keep theirs.

        Args:
            pruned_indices: Runs of row numbers, back to back.
            pruned_indices_offsets: Where each run starts, and then where the last one ends.
            logical_table_ids: Numbers of tables.
            buffer_ids: For each of those tables, the number of its run.
        """
        if self._kind == EmbOptimType.NONE:
            raise UnsupportedError("reset_embedding_weight_momentum with optimizer=NONE")
        if self._kind != EmbOptimType.EXACT_ROWWISE_ADAGRAD:
            message = f"reset_embedding_weight_momentum has no effect with optimizer={self._kind.name}"
            warnings.warn(f"{message}, as in FBGEMM", stacklevel=2)
            return
        tables = zip(self.split_embedding_weights(), self.split_optimizer_states(), strict=True)
        arrays = [[weights, *states] for weights, states in tables]
        reset_rows(arrays, pruned_indices, pruned_indices_offsets, logical_table_ids, buffer_ids)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self._engine.fused:
            own_fused_engine(self)

    def _fill_in(self) -> None:
        super()._fill_in()
        for tensor in self._engine_tensors()[1:]:
            tensor.detach().zero_()
        if self._rule is not None:
            self.max_counter.fill_(1)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        # With `assign=True` all else has left the meta device, but most optimizers do not save this.
        # With counters, the next update finds it anew.
        if self.iter.is_meta or "prev_iter" in self._counters():
            self.iter = torch.zeros_like(self.iter, device=self._flat_weights().device)

    def _check_has_step(self) -> None:
        if not self.iter.is_meta and self.iter == 0 and self._flat_states()[1].any():
            raise ArgumentError(
                f"the moments of {self._kind.name} were restored without the number of updates, which its "
                "steps depend on; call set_optimizer_step on this operator, which is among "
                "holdall.compat.operators()"
            )
        self._may_lack_step = False

    def _places_in(
        self, shared: Tensor | None, starts: Tensor | None, sizes: Sequence[Sequence[int]] | None
    ) -> Tensor | None:
        if shared is None and starts is None:
            return None
        return _batches.places_in(shared, starts, self._by_feature(self.dims), sizes, self._output_dtype)

    def _engine_tensors(self) -> list[Tensor]:
        largest = () if self._rule is None else (self.max_counter,)
        return [self._flat_weights(), *self._flat_states(), *largest, self.iter, self.bounds_check_warning]

    def _counters(self) -> tuple[str, ...]:
        return () if self._rule is None else self._rule.counters

    def _flat_weights(self) -> Tensor:
        return self.weights_host if self._home() == "host" else self.weights_dev

    def _home(self) -> str:
        """The ending of the arrays' names. Sparse gradients need rows, which only `weights_dev` has."""
        return "host" if self._engine.fused and self.use_cpu else "dev"

    def _flat_states(self) -> list[Tensor]:
        names = ("momentum1", "momentum2")[: len(self._engine.optimizer.state_names)] + self._counters()
        return [getattr(self, f"{name}_{self._home()}") for name in names]

    def _start(self, layout: Layout, method: optim.Optimizer, preallocated: Mapping[str, Tensor]) -> None:
        """Makes the engine, and the parameters and buffers of FBGEMM's `state_dict`."""
        device = self.current_device
        if self._rule is not None:
            self._engine = _counting.CountingEngine(layout, method, self._rule)
            self.register_buffer("max_counter", torch.ones(1, dtype=torch.float32, device=device))
        elif self._kind != EmbOptimType.NONE:
            self._engine = ImmediateEngine(layout, method, flat=True)
        elif len({table.dim for table in layout.tables}) == 1:
            self._engine = GradientsEngine(layout, flat=True)
            self._engine.sparse = True
        else:
            raise ArgumentError("optimizer=NONE needs one dim for all tables")

        shapes = _counting.state_shapes(layout, method, self._rule)
        starts = {name: starts_of(its) for name, its in shapes.items()}
        layouts = {
            name: ((ends[-1],), self._dtype if name == "weights" else torch.float32)
            for name, ends in starts.items()
        }
        if preallocated and not self.use_cpu:
            raise ArgumentError("preallocated_host_buffers needs tables on the CPU")
        arrays = _arguments.checked_buffers(preallocated, layouts, device)
        missing = [name for name in layouts if name not in arrays]
        for name, values in zip(missing, allocate([layouts[name] for name in missing], device), strict=True):
            arrays[name] = values.zero_()
        self.placeholder_autograd_tensor = nn.Parameter(torch.zeros(0, device=device))
        for name, its_starts in starts.items():
            self._register_array(name, arrays[name], its_starts[:-1])
        self._register_description(
            "rows_per_table", self._by_feature([table.rows for table in layout.tables])
        )
        counters = {"bounds_check_warning": 1, "table_wise_cache_miss": 0, "iter": 1}
        for name, size in counters.items():
            saved = name != "iter" or len(method.state_names) == 2
            self.register_buffer(name, torch.zeros(size, dtype=torch.int64, device=device), persistent=saved)
        self.register_buffer("lxu_cache_weights", torch.zeros(0, 0, dtype=self._dtype, device=device))

    def _register_array(self, name: str, values: Tensor, starts: list[int]) -> None:
        home = self._home()
        if not self._engine.fused:
            values = values.view(len(values) // self.max_D, self.max_D)
        if self.use_cpu or not self._engine.fused:
            self.register_parameter(f"{name}_{home}", nn.Parameter(values))
        else:  # TorchRec assigns plain tensors to these.
            self.register_buffer(f"{name}_{home}", values)
        for other in ("dev", "host", "uvm"):
            if other != home:
                self.register_buffer(f"{name}_{other}", values.new_empty(0))
        placements = [EmbeddingLocation.HOST if self.use_cpu else EmbeddingLocation.DEVICE] * len(starts)
        self._register_description(f"{name}_offsets", self._by_feature(starts))
        self._register_description(
            f"{name}_placements", self._by_feature(list(map(int, placements))), torch.int32
        )
        setattr(self, f"{name}_physical_offsets", starts)
        setattr(self, f"{name}_physical_placements", placements)
