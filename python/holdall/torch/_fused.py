"""The engine of a fused optimizer: one update at the end of each backward pass, or at an optimizer's step."""

import dataclasses
import functools
import itertools
import operator
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from holdall import optim
from holdall._table import Layout
from holdall.torch import _loops
from holdall.torch._engine import Engine, Open, Request
from holdall.torch._pending import Arrival, Pending, check_unchanged
from holdall.torch._tensors import Batch, uncompiled

_HOOK_NAMES = [name for name in ("_backward_hooks", "_post_accumulate_grad_hooks") if hasattr(Tensor, name)]

#: By a weight's id, the engine that trains it.
_trainers: "weakref.WeakValueDictionary[int, FusedEngine]" = weakref.WeakValueDictionary()


class _Arrivals(list[Arrival]):
    """Those of one backward pass. Unlike a plain list, it can have weak references."""

    #: Otherwise the pass is for some tensors only, as that of `torch.autograd.grad` is.
    is_for_all = True
    scaler: Any = None


class FusedEngine(Engine):
    """Its last tensor counts the updates."""

    fused = True
    #: The optimizer with which a GradScaler has unscaled the pending gradient, and the overflows.
    companion: tuple[torch.optim.Optimizer, Any] | None

    def __init__(self, layout: Layout, optimizer: optim.Optimizer, *, accumulate: bool) -> None:
        super().__init__(layout, optimizer)
        self.accumulate = accumulate
        self.has_updated = False
        #: The FusedOptimizer's parameter group, which schedulers write to.
        self.group = self._configured = group_of(optimizer)

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        if request.weights is not None:
            self.bind(tensors)
        weights_gradient = self.weights_gradient(open_pass, grad, request)
        if any(request.trainable):
            stream = self.place.stream()
            self._arrive(
                Arrival(tensors, request.trainable, request.training, open_pass, grad, grad._version, stream)
            )
        return weights_gradient, []

    @uncompiled
    def apply_accumulated(self, optimizer: torch.optim.Optimizer) -> None:
        """`optimizer` is the module's own."""
        if self._scaler is not None and self.companion is None:
            self._scaler.unscale_(optimizer)
        self._step_now()

    @uncompiled
    def discard_accumulated(self) -> None:
        with self._lock:
            self.core.discard_accumulated()
            self.pending.clear(self.weights())

    def step_with(self, optimizer: torch.optim.Optimizer, held: set[int]) -> None:
        """One of PyTorch's optimizers is about to step. `held` are the ids of its parameters."""
        weights = self.weights()
        if held.isdisjoint(map(id, weights)) and (
            self.companion is None or self.companion[0] is not optimizer
        ):
            return
        if isinstance(optimizer, torch.optim.LBFGS):
            raise NotImplementedError(
                "LBFGS tries several points in a step, and fused tables cannot; leave them out of it"
            )
        # An optimizer with `fused=True` unscales by itself.
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            for weight in weights:
                if weight.grad is not None:
                    weight.grad.div_(scale.to(weight.device))
        self._step_now()

    def needs_companion(self, scaler: Any) -> bool:
        """Whether no optimizer would bring its scaled gradient to that scaler."""
        return self._scaler is scaler and self.companion is None and not self._was_held

    def weights(self) -> Sequence[Tensor]:
        return self.own_tensors()[: self.weight_tensors]

    def change_layout(self, *args: Any, **changes: Any) -> None:
        # Their lookups belong to the operator that is about to go.
        self.pending.settle()
        super().change_layout(*args, **changes)

    def __getstate__(self) -> dict[str, Any]:
        transient = {"_passes", "pending", "companion", "_was_held", "_scaler", "_claimed"}
        return {name: value for name, value in super().__getstate__().items() if name not in transient}

    def _start(self) -> None:
        super()._start()
        #: By the number of the backward pass. Only its callback keeps them, so they go if it fails.
        self._passes: weakref.WeakValueDictionary[int, _Arrivals] = weakref.WeakValueDictionary()
        self.pending = self._make_pending()
        self.companion = self._scaler = None
        self._was_held = False
        self._claimed: list[int] = []
        _loops.watch(self)

    def _make_pending(self) -> Pending:
        return Pending(self)

    def _has_overflowed(self) -> bool:
        return self.companion is not None and any(map(Tensor.item, self.companion[1].values()))

    def _step_now(self) -> None:
        with self._lock:
            tensors = self.own_tensors()
            self.pending.follow(tensors[: self.weight_tensors])
            if self._has_overflowed():
                self.pending.clear(tensors[: self.weight_tensors])
            self._apply(tensors)

    def _open(self) -> Open:
        self._read_group()
        return super()._open()

    def _arrive(self, arrival: Arrival) -> None:
        """Waits for the pass to end, as the rest may need the rows as they are, or add to their gradient."""
        number = torch._C._current_graph_task_id()
        arrivals = self._passes.get(number)
        if arrivals is None:
            arrivals = _Arrivals()
            arrivals.is_for_all = torch.autograd._is_checkpoint_valid()
            arrivals.scaler = _loops.scaler_of_pass()
            self._check_may_train(arrival)
            self._passes[number] = arrivals
            torch.autograd.Variable._execution_engine.queue_callback(
                functools.partial(self._finish, arrivals)
            )
        arrivals.append(arrival)

    def _check_may_train(self, first: Arrival) -> None:
        weights = first.tensors[: self.weight_tensors]
        if any(any(map(operator.attrgetter(name), weights)) for name in _HOOK_NAMES):
            raise NotImplementedError(
                "a hook on a weight with a fused optimizer would not see its gradient. Put the hook on the "
                "lookup's output, or make the module without `optimizer`"
            )
        if (ids := list(map(id, weights))) == self._claimed:
            return
        for weight in weights:
            other = _trainers.get(id(weight), self)
            if other is not self and any(its is weight for its in other.weights()):
                raise NotImplementedError(
                    "two modules with fused optimizers share a weight, and each would update it. Call one "
                    "module twice, or make one of them without `optimizer`"
                )
            _trainers[id(weight)] = self
        self._claimed = ids

    @uncompiled
    def _finish(self, arrivals: _Arrivals) -> None:
        with self._lock:
            for arrival in arrivals:
                self.place.take_over(arrival.grad, arrival.stream)
            wanted = (
                arrivals
                if arrivals.is_for_all
                else [its for its in map(_as_asked_for, arrivals) if any(its.trainable)]
            )
            if wanted:
                self._receive(wanted, arrivals.scaler)

    def _receive(self, arrivals: list[Arrival], scaler: Any) -> None:
        tensors = arrivals[0].tensors
        weights = tensors[: self.weight_tensors]
        self._was_held = is_held = _loops.are_held(weights)
        if not is_held and not self.accumulate:
            arrivals = _without_eval_mode(arrivals)
        self.pending.follow(weights)
        # The scaler has skipped that step, and no `zero_grad` need reach these tables.
        if not is_held and self._has_overflowed():
            self.pending.clear(weights)
        self.companion, self._scaler = None, scaler
        if self.accumulate:
            copies = [arrival.grad.clone() for arrival in arrivals]
            arrivals = [
                its._replace(grad=grad, version=grad._version)
                for its, grad in zip(arrivals, copies, strict=True)
            ]
        self.pending.add(arrivals)
        if is_held or self.accumulate or scaler is not None:
            for arrival in arrivals:
                self.pending.expose(weights, arrival.trainable)
        elif arrivals:
            self._apply(tensors)

    def _apply(self, tensors: Sequence[Tensor]) -> None:
        self._read_group()
        self.pending.hide(tensors[: self.weight_tensors])
        self._scaler = None
        self._apply_pending(tensors)

    def _apply_pending(self, tensors: Sequence[Tensor]) -> None:
        pending = self.pending
        if not pending.sums:
            arrivals, pending.arrivals = pending.arrivals, []
            self._apply_arrivals(tensors, arrivals)
            return
        sums = pending.take()
        if any(len(rows) for rows, _ in sums.values()):
            batch, grad = as_batch(self.layout, sums)
            self._apply_one(tensors, [True] * self.weight_tensors, self.reopen(tensors, batch), grad)

    def _apply_arrivals(self, tensors: Sequence[Tensor], arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            check_unchanged(arrival)
        # The usual case needs no copy of the gradient.
        is_alone = len(arrivals) == 1 and not self.core.accumulated()
        if is_alone and arrivals[0].open_pass.settings == (self.optimizer, self.learning_rate):
            self._apply_one(tensors, arrivals[0].trainable, arrivals[0].open_pass, arrivals[0].grad)
            return
        self._accumulate(arrivals)
        if self.core.accumulated():
            # What was frozen at the time is not among the accumulated gradients.
            self._update(self.bind(tensors, [True] * self.weight_tensors).apply_accumulated)

    def _accumulate(self, arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            core, place = self.bind(arrival.tensors, arrival.trainable), self.place
            with self.late_faults():
                core.accumulate(
                    arrival.open_pass.lookup, place.export(arrival.grad, "grad"), None, (), place.context()
                )
            self.close(arrival.open_pass)

    def _apply_one(
        self, tensors: Sequence[Tensor], trainable: Sequence[bool], open_pass: Open, grad: Tensor
    ) -> None:
        core = self.bind(tensors, trainable)
        self._update(
            functools.partial(core.backward, open_pass.lookup, self.place.export(grad, "grad"), None, ())
        )
        self.close(open_pass)

    def _update(self, run: Callable[[int], None]) -> None:
        self.run_update(run, self.tensors[-1])
        self.has_updated = True
        # Autograd then refuses a later backward pass that would need the old rows.
        _mark_changed(self.tensors[: self.weight_tensors])

    def _read_group(self) -> None:
        values = {name: self.group[name] for name in self._configured} | {"lr": self._configured["lr"]}
        learning_rate = float(self.group["lr"])
        if values != self._configured:
            fields = {name: value for name, value in values.items() if name not in ("lr", "betas")}
            fields |= zip(("beta1", "beta2"), map(float, values.get("betas", ())), strict=False)
            self.configure(dataclasses.replace(self.optimizer, learning_rate=learning_rate, **fields))
            self._configured = values | ({"betas": tuple(values["betas"])} if "betas" in values else {})
        if learning_rate != self.learning_rate:
            self.set_learning_rate(learning_rate)


def as_batch(layout: Layout, sums: dict[int, tuple[Tensor, Tensor]]) -> tuple[Batch, Tensor]:
    """A batch in which each row is a bag of its table's first feature, and its gradient. Empties `sums`."""
    parts = [sums.pop(table, None) for table in layout.feature_tables]
    counts = [0 if part is None else len(part[0]) for part in parts]
    ids = torch.cat([part[0] for part in parts if part is not None])
    grad = torch.cat([part[1].flatten() for part in parts if part is not None])
    if layout.pooling == "none":
        offsets = ids.new_tensor(list(itertools.accumulate(counts, initial=0)))
        return Batch(ids, offsets), grad.view(len(ids), layout.output_dim)
    sizes = torch.tensor(counts, device="cpu")[:, None]
    return Batch(ids, torch.arange(len(ids) + 1, device=ids.device), batch_sizes=sizes), grad


def group_of(optimizer: optim.Optimizer) -> dict[str, Any]:
    """The settings under PyTorch's names."""
    group = dataclasses.asdict(optimizer)
    group["lr"] = group.pop("learning_rate")
    if "beta1" in group:
        group["betas"] = (group.pop("beta1"), group.pop("beta2"))
    return group


def _mark_changed(tensors: Sequence[Tensor]) -> None:
    try:
        torch.autograd.graph.increment_version(tensors)
    except (RuntimeError, TypeError):  # Older PyTorch takes one at a time.
        for tensor in tensors:
            torch.autograd.graph.increment_version(tensor)


def _without_eval_mode(arrivals: list[Arrival]) -> list[Arrival]:
    """With no step to wait for, only the mode tells training from other uses of a gradient."""
    kept = [arrival for arrival in arrivals if arrival.training]
    if len(kept) != len(arrivals):
        warnings.warn(
            "the embedding tables are in eval() mode, so backward did not update them", stacklevel=1
        )
    return kept


def use_of(node: Any) -> Literal["kept", "returned", "none"]:
    """What the backward pass that is under way does with the gradient of the leaf that has this node."""
    try:
        return "kept" if torch._C._will_engine_execute_node(node) else "none"
    except RuntimeError:  # PyTorch has no other way to tell of `torch.autograd.grad`.
        return "returned"


def _as_asked_for(arrival: Arrival) -> Arrival:
    """Only the tables whose `.grad` the pass would fill."""

    def is_filled(weight: Tensor) -> bool:
        with torch.enable_grad():
            return use_of(weight.view_as(weight).grad_fn.next_functions[0][0]) == "kept"  # type: ignore[union-attr]

    flags = zip(arrival.trainable, arrival.tensors, strict=False)
    return arrival._replace(
        trainable=[flag and weight.requires_grad and is_filled(weight) for flag, weight in flags]
    )
