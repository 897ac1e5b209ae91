"""What the three modules share: an engine, and optionally a fused optimizer with its state."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from holdall import optim
from holdall._table import Layout
from holdall.torch import _replicas
from holdall.torch._autograd import checked_batch, look_up
from holdall.torch._engine import Engine, MonitoredModule
from holdall.torch._fused import FusedEngine
from holdall.torch._gradients import GradientEngine
from holdall.torch._optimizer import FusedOptimizer, OptimizerState
from holdall.torch._portable import is_exporting, portable_lookup
from holdall.torch._tensors import BatchSizes


def own_fused_engine(module: Any) -> None:
    module._engine.owners.add(module)
    _replicas.guard(module)


class TableModule(nn.Module, MonitoredModule):
    #: The fused optimizer, for schedulers and gradient accumulation, or None.
    optimizer: FusedOptimizer | None
    optimizer_state: OptimizerState | None
    sparse: bool
    _engine: Engine

    def _start(
        self,
        layout: Layout,
        weights: Sequence[Tensor],
        optimizer: optim.Optimizer | None,
        *,
        accumulate: bool,
        numbered: bool,
    ) -> None:
        if optimizer is None:
            if accumulate:
                raise ValueError("accumulate is for a fused optimizer; ordinary gradients accumulate anyway")
            self._engine = GradientEngine(layout)
            self._engine.sparse = self.sparse
            self.optimizer = self.optimizer_state = None
            return
        self._engine = FusedEngine(layout, optimizer, accumulate=accumulate)
        self.optimizer = FusedOptimizer(self._engine, weights)
        self.optimizer_state = OptimizerState(layout, optimizer, weights[0].device, numbered=numbered)
        own_fused_engine(self)

    def _weights(self) -> list[Tensor]:
        raise NotImplementedError

    def _engine_tensors(self, weights: list[Tensor] | None = None) -> list[Tensor]:
        state = self.optimizer_state
        buffers: Any = () if state is None else state._buffers.values()
        return [*(weights or self._weights()), *buffers]

    def _look_up(
        self,
        tensors: list[Tensor],
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None = None,
        batch_sizes: BatchSizes | None = None,
    ) -> Tensor:
        engine, state = self._engine, self.optimizer_state
        if is_exporting():
            batch, _ = checked_batch(engine, indices, offsets, weights, batch_sizes)
            return portable_lookup(engine.layout, tensors, batch)
        if state is not None:
            _replicas.refuse_fsdp(self)
            if not all([isinstance(weight, nn.Parameter) for weight in tensors]):  # noqa: C419
                raise TypeError(
                    "a fused optimizer updates parameters in place, and cannot train computed weights"
                )
            tensors = self._engine_tensors(tensors)
        elif isinstance(engine, GradientEngine) and engine.sparse != self.sparse:
            engine.sparse = self.sparse
        return look_up(
            engine, tensors, indices, offsets, weights, batch_sizes=batch_sizes, training=self.training
        )

    def _reset_optimizer(self) -> None:
        # torch.nn's constructors initialise the weights before there is an optimizer.
        state = getattr(self, "optimizer_state", None)
        if state is not None:
            state.reset_parameters()
            self._engine.discard_accumulated()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Also forgets what the fused optimizer has accumulated."""
        self._engine.discard_accumulated()
        super().zero_grad(set_to_none)

    def _replicate_for_data_parallel(self) -> Any:
        raise NotImplementedError("nn.DataParallel cannot replicate Holdall's tables; keep them outside it")

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._engine, FusedEngine):
            self._engine.pending.make_ordinary(self._weights())
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        self._engine.let_go_if_moved(self.parameters())
        return self

    def _optimizer_repr(self) -> str:
        return "" if self.optimizer is None else f", optimizer={type(self._engine.optimizer).__name__}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self.optimizer is not None:
            own_fused_engine(self)
