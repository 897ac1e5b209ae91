"""The gradients of fused tables between a backward pass and their update."""

import itertools
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from holdall.torch._engine import Open
from holdall.torch._gradients import rows_and_values
from holdall.torch._lazy_gradient import Gradients, LazyGradient, RowSums
from holdall.torch._teams import joined

if TYPE_CHECKING:
    from holdall.torch._fused import FusedEngine

_MOST_ARRIVALS = 256
_probe = {0: object()}
_UNUSED_REFERENCES = sys.getrefcount(_probe[0])
_grad_of = operator.attrgetter("grad")


class Arrival(NamedTuple):
    """The gradient of one use of the tables."""

    tensors: Sequence[Tensor]
    trainable: Sequence[bool]
    training: bool
    open_pass: Open
    grad: Tensor
    #: That of `grad`, which is not copied.
    version: int
    stream: Any


class Pending(Gradients):
    """Arrivals stay as they came until someone looks at a `.grad`, and are then summed by row.

    A table's gradient counts for as long as its weight's `.grad` is the one that `expose` put there.
    """

    def __init__(self, engine: "FusedEngine") -> None:
        super().__init__({})
        self._engine = weakref.ref(engine)
        # The collector cannot see the way from a weight to its `.grad`, so that must not lead back.
        self._weakly: Pending = weakref.proxy(self)
        self.arrivals: list[Arrival] = []
        self._exposed: dict[int, LazyGradient] = {}
        #: Making them anew in each step would take longer than all the rest.
        self._spare: dict[int, LazyGradient] = {}

    def follow(self, weights: Sequence[Tensor]) -> None:
        """Takes note of each `.grad` that was cleared, replaced, or filled by another use of the weight."""
        if all(map(operator.is_, map(_grad_of, weights), map(self._exposed.get, itertools.count()))):
            return
        for table, weight in enumerate(weights):
            grad = weight.grad
            if grad is self._exposed.get(table):
                continue
            if isinstance(grad, LazyGradient):
                # Assigning an alias, as in `weight.grad = weight.grad.detach()`, changes nothing.
                if grad.original is self._exposed.get(table):
                    weight.grad = grad.original
                    continue
                grad = grad.clone()
            if self._exposed.pop(table, None) is not None:
                self._let_go([table])
                self.drop(table)
            if grad is not None:
                grad = grad.detach().coalesce() if grad.is_sparse else grad.detach()
                self.sums[table] = (
                    RowSums(grad.indices()[0], grad.values().float())
                    if grad.is_sparse and grad.sparse_dim() == 1
                    else RowSums(None, grad.to_dense())
                )
                self._expose(table, weight)

    def add(self, arrivals: Sequence[Arrival]) -> None:
        self.arrivals += arrivals
        # Sums never outgrow their tables, however long the step is in coming.
        if len(self.arrivals) > _MOST_ARRIVALS:
            self.settle()

    def expose(self, weights: Sequence[Tensor], trainable: Sequence[bool]) -> None:
        for table, weight in enumerate(weights):
            if trainable[table] and table not in self._exposed:
                self._expose(table, weight)

    def hide(self, weights: Sequence[Tensor]) -> None:
        """Leaves the weights without a `.grad`, so that PyTorch's optimizers pass over them."""
        tables = list(self._exposed)
        self._exposed.clear()
        for table in tables:
            weights[table].grad = None
        self._let_go(tables)

    def clear(self, weights: Sequence[Tensor]) -> None:
        self.hide(weights)
        self.arrivals.clear()
        self.sums.clear()

    def make_ordinary(self, weights: Sequence[Tensor]) -> None:
        """Turns each `.grad` into a sparse tensor, which PyTorch can move or convert."""
        self.follow(weights)
        self.hide(weights)
        taken = self.take()
        for table, (rows, values) in taken.items():
            weight = weights[table]
            weight.grad = torch.sparse_coo_tensor(
                rows[None], values.to(weight.dtype), weight.shape, check_invariants=False
            )

    def take(self) -> dict[int, tuple[Tensor, Tensor]]:
        """Removes all gradients, and returns each table's rows and their float32 sums."""
        self.settle()
        taken = {}
        for table, (rows, values) in self.sums.items():
            used = (values != 0).any(dim=1).nonzero()[:, 0] if rows is None else rows
            taken[table] = used, values[used].float() if rows is None else values
        self.sums.clear()
        return taken

    def drop(self, table: int) -> None:
        super().drop(table)
        kept = []
        for arrival in self.arrivals:
            trainable = [flag and its != table for its, flag in enumerate(arrival.trainable)]
            if any(trainable):
                kept.append(arrival._replace(trainable=trainable))
        self.arrivals = kept

    def _let_go(self, tables: Sequence[int]) -> None:
        """A `.grad` that the program still has keeps its values."""
        for table in tables:
            if sys.getrefcount(self._spare[table]) > _UNUSED_REFERENCES:
                self.settle()
                self._spare.pop(table).source = Gradients(
                    {table: self.sums[table]} if table in self.sums else {}
                )

    def _expose(self, table: int, weight: Tensor) -> None:
        try:
            weight.grad = self._exposed[table] = self._spare[table]
        except (KeyError, RuntimeError):  # The weight is new, or has another shape, type or device now.
            weight.grad = self._exposed[table] = self._spare[table] = LazyGradient(
                weight, self._weakly, table
            )

    def settle(self) -> None:
        engine = self._engine()
        if engine is None:
            return
        arrivals, self.arrivals = self.arrivals, []
        for arrival in arrivals:
            check_unchanged(arrival)
            engine.set_trainable(arrival.trainable)
            for table, (rows, flat) in enumerate(
                zip(*rows_and_values(engine, arrival.open_pass, arrival.grad), strict=True)
            ):
                if arrival.trainable[table]:
                    values = flat.view(len(rows), engine.layout.tables[table].dim)
                    self.sums[table] = _added(self.sums.get(table), rows, values)
            engine.close(arrival.open_pass)


def check_unchanged(arrival: Arrival) -> None:
    if arrival.grad._version != arrival.version:
        raise RuntimeError(
            "a tensor that was given to backward() was changed before the optimizer's step; give it a copy, "
            "or make the module with accumulate=True, which copies it"
        )


def _added(sums: RowSums | None, rows: Tensor, values: Tensor) -> RowSums:
    if sums is None:
        return RowSums(rows, values)
    if sums.rows is None:
        return RowSums(None, sums.values.index_add_(0, rows, values.to(sums.values.dtype)))
    return RowSums(*joined([sums.rows, rows], [sums.values, values]))
