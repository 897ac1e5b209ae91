"""The engine of tables that lie in the operator's own memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from holdall import _core
from holdall._embedding import EmbeddingTables
from holdall.torch._distant_gradient import DistantPending
from holdall.torch._engine import Open, Request
from holdall.torch._fused import FusedEngine, as_batch
from holdall.torch._teams import Team
from holdall.torch._tensors import Batch


class ShardedEngine(FusedEngine):
    """Its tensors are an empty parameter, through which autograd reaches it, and the count of updates."""

    compilable = False
    pending: DistantPending

    def __init__(self, tables: EmbeddingTables, team: Team, *, divisor: int, accumulate: bool) -> None:
        self.tables = tables
        self.team = team
        self.divisor = divisor
        super().__init__(tables._layout, tables.optimizer, accumulate=accumulate)
        self.weight_tensors = 1

    def bind(self, tensors: Sequence[Tensor], trainable: Sequence[bool] | None = None) -> _core.Operator:
        self.tensors = tensors
        return self.core

    def forward(self, tensors: Sequence[Tensor], batch: Batch) -> tuple[Tensor, Open]:
        output, open_pass = super().forward(tensors, batch)
        return output, open_pass._replace(rows=batch.indices)

    def reopen(self, tensors: Sequence[Tensor], batch: Batch) -> Open:
        raise RuntimeError("each forward pass of sharded, remote or open tables allows one backward pass")

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        # Autograd is about to fill a `.grad` that was cleared.
        self.pending.follow(tensors)
        # DistributedDataParallel averages what flows on from the per-id weights, so that is not divided here.
        weights_gradient = self.weights_gradient(open_pass, grad, request)
        share = grad if self.divisor == 1 else grad / self.divisor
        super().backward(tensors, open_pass, share, request._replace(weights=None))
        # It also waits for a gradient for every parameter.
        return weights_gradient, [torch.zeros_like(tensors[0])] if any(request.trainable) else []

    def _step_now(self) -> None:
        self.pending.follow(self.weights())
        self.pending.check_is_exposed(self.weights())
        super()._step_now()

    def _apply_pending(self, tensors: Sequence[Tensor]) -> None:
        pending = self.pending
        try:
            if pending.is_stale:
                raise RuntimeError(
                    "the open tables were loaded after the backward pass, so its rows have other ids now"
                )
            if pending.summed is None:
                self._apply_arrivals(tensors, pending.arrivals)
                return
            pending.settle()
            batch, grad = as_batch(self.layout, dict(enumerate(pending.summed)))
            # Only a lookup opens the way to an update. The others wait for it even if it is empty.
            lookup = _core.Lookup()
            lookup.set_observed(False)
            self.core.forward(lookup, *self.exported(batch), self.place.context())
            self._apply_one(tensors, [True], Open(lookup, (self.optimizer, self.learning_rate)), grad)
            lookup.set_observed(True)
        finally:
            pending.forget()

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("sharded, remote or open tables cannot be copied or pickled; see their ways to save")

    def _make_core(self) -> _core.Operator:
        return self.tables._core

    def _make_pending(self) -> DistantPending:
        return DistantPending(self)
