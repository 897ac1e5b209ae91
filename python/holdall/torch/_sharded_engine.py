"""The engine of tables that lie in the operator's own memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from holdall import _core
from holdall._embedding import EmbeddingTables
from holdall.torch._engine import Open, Request
from holdall.torch._fused import FusedEngine, without_eval_mode
from holdall.torch._pending import Arrival
from holdall.torch._tensors import Batch


class ShardedEngine(FusedEngine):
    """Its tensors are an empty parameter, through which autograd reaches it, and the count of updates."""

    compilable = False

    def __init__(self, tables: EmbeddingTables, *, divisor: int, accumulate: bool) -> None:
        self.tables = tables
        self.divisor = divisor
        super().__init__(tables._layout, tables.optimizer, accumulate=accumulate)
        self.weight_tensors = 1

    def bind(self, tensors: Sequence[Tensor], trainable: Sequence[bool] | None = None) -> _core.Operator:
        self.tensors = tensors
        return self.core

    def reopen(self, tensors: Sequence[Tensor], batch: Batch) -> Open:
        raise RuntimeError("each forward pass of sharded, remote or open tables allows one backward pass")

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        # DistributedDataParallel averages what flows on from the per-id weights, so that is not divided here.
        weights_gradient = self.weights_gradient(open_pass, grad, request)
        share = grad if self.divisor == 1 else grad / self.divisor
        super().backward(tensors, open_pass, share, request._replace(weights=None))
        # It also waits for a gradient for every parameter.
        return weights_gradient, [torch.zeros_like(tensors[0])] if any(request.trainable) else []

    def apply_accumulated(self, optimizer: torch.optim.Optimizer) -> None:
        with self._lock:
            self._read_group()
            self._apply_arrivals(self.own_tensors(), [])

    def step_with(self, optimizer: torch.optim.Optimizer, held: set[int]) -> None:
        if self.core.accumulated() and id(self.weights()[0]) in held:
            self.apply_accumulated(optimizer)

    def _check_may_train(self, first: Arrival, *, is_scaled: bool) -> None:
        if is_scaled:
            raise NotImplementedError(
                "a GradScaler cannot unscale the gradient of sharded, remote or open tables; use bfloat16, "
                "which needs no scaler"
            )

    def _receive(self, arrivals: list[Arrival], scaler: Any) -> None:
        """The operator keeps what waits, as the rows' ids must not be evicted meanwhile."""
        arrivals = without_eval_mode(arrivals)
        self._read_group()
        if self.accumulate:
            self._accumulate(arrivals)
        elif arrivals:
            self._apply_arrivals(arrivals[0].tensors, arrivals)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("sharded, remote or open tables cannot be copied or pickled; see their ways to save")

    def _make_core(self) -> _core.Operator:
        return self.tables._core
