"""The optimizer inside a module: one update at the end of each backward pass, or at `step`."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from holdall import optim
from holdall._table import Layout
from holdall.torch._engine import Engine, Open, Request, array_shapes
from holdall.torch._tensors import Device, allocate, export, uncompiled


class FusedEngine(Engine):
    """Its last tensor counts the updates."""

    fused = True

    def __init__(self, layout: Layout, optimizer: optim.Optimizer, *, accumulate: bool) -> None:
        super().__init__(layout, optimizer)
        self.accumulate = accumulate
        self.has_updated = False
        #: The FusedOptimizer's parameter group, which schedulers write to.
        self.group = self._configured = _group_of(optimizer)

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        self.bind(tensors, request.trainable)
        weights_gradient = self.weights_gradient(open_pass, grad, request)
        if any(request.trainable) and request.training:
            # The rest of the graph may need the rows as they were, or add to their gradient. If it fails,
            # autograd drops the callback and no row changes.
            _after_backward(functools.partial(self._collect, open_pass, grad))
        elif any(request.trainable):
            warnings.warn(
                "the embedding tables are in eval() mode, so backward did not update them", stacklevel=1
            )
        return weights_gradient, []

    @uncompiled
    def apply_accumulated(self) -> None:
        with self._lock:
            if self.core.accumulated():
                self._update(self.bind(self.own_tensors()).apply_accumulated)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_arrived"}

    def _start(self) -> None:
        super()._start()
        self._arrived: list[tuple[Open, Tensor]] = []

    def _open(self) -> Open:
        self._read_group()
        return super()._open()

    @uncompiled
    def _collect(self, open_pass: Open, grad: Tensor) -> None:
        with self._lock:
            self._arrived.append((open_pass, grad))
        # This one runs after the `_collect` of every other use of the tables in the graph.
        _after_backward(self._finish)

    @uncompiled
    def _finish(self) -> None:
        with self._lock:
            arrived, self._arrived = self._arrived, []
            if not arrived:
                return
            self._read_group()
            last, last_grad = arrived[-1]
            # The usual case needs no copy of the gradient.
            is_direct = not self.accumulate and last.settings == (self.optimizer, self.learning_rate)
            for open_pass, grad in arrived[:-1] if is_direct else arrived:
                self.core.accumulate(
                    open_pass.lookup, export(grad, "grad"), None, (), torch.get_num_threads()
                )
            if is_direct:
                self._update(
                    functools.partial(self.core.backward, last.lookup, export(last_grad, "grad"), None, ())
                )
            elif not self.accumulate:
                self._update(self.core.apply_accumulated)
            for open_pass, _ in arrived:
                self.close(open_pass)

    def _update(self, run: Callable[[int], None]) -> None:
        self._read_group()
        step = self.tensors[-1]
        self.bind(self.tensors).set_step(int(step))
        run(torch.get_num_threads())
        step.add_(1)
        self.has_updated = True
        # Autograd then refuses a later backward pass that would need the old rows.
        _mark_changed(self.tensors[: len(self.layout.tables)])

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


def _group_of(optimizer: optim.Optimizer) -> dict[str, Any]:
    """The settings under PyTorch's names."""
    group = dataclasses.asdict(optimizer)
    group["lr"] = group.pop("learning_rate")
    if "beta1" in group:
        group["betas"] = (group.pop("beta1"), group.pop("beta2"))
    return group


def _after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def _mark_changed(tensors: Sequence[Tensor]) -> None:
    try:
        torch.autograd.graph.increment_version(tensors)
    except TypeError:  # PyTorch before 2.5 takes one at a time.
        for tensor in tensors:
            torch.autograd.graph.increment_version(tensor)


class FusedOptimizer(torch.optim.Optimizer):
    """A module's fused optimizer as PyTorch and its learning-rate schedulers see it: `module.optimizer`.

    Its one parameter group holds the settings. Its state and step count are in the module's `state_dict`.
    """

    def __init__(self, engine: FusedEngine, weights: Sequence[Tensor]) -> None:
        super().__init__(list(weights), dict(engine.group))
        self._engine = engine
        engine.group = self.param_groups[0]

    @property
    def accumulate(self) -> bool:
        """If true, backward passes only keep their gradients, and `step` makes one update from them all."""
        return self._engine.accumulate

    @accumulate.setter
    def accumulate(self, accumulate: bool) -> None:
        self._engine.accumulate = accumulate

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the accumulated gradients. Without `accumulate` there are none, and it is optional."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._engine.apply_accumulated()
        return loss

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets the accumulated gradients."""
        self._engine.core.discard_accumulated()
        super().zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("a fused optimizer updates its module's tables alone; use another for the rest")
        super().add_param_group(param_group)

    # Schedulers read this to warn of a schedule that starts before the first update.
    @property
    def _opt_called(self) -> bool:
        return self._engine.has_updated

    @_opt_called.setter
    def _opt_called(self, called: bool) -> None:
        self._engine.has_updated = called

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_engine": self._engine}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # `load_state_dict` comes here too, with a new group.
        self._engine.group = self.param_groups[0]


class OptimizerState(nn.Module):
    """The state arrays and the step count, as buffers in the order that the engine takes them."""

    step: Tensor

    def __init__(self, layout: Layout, optimizer: optim.Optimizer, device: Device, *, numbered: bool) -> None:
        super().__init__()
        for name, shapes in zip(optimizer.state_names, array_shapes(layout, optimizer)[1:], strict=True):
            for table, tensor in enumerate(allocate([(shape, torch.float32) for shape in shapes], device)):
                self.register_buffer(f"{name}_{table}" if numbered else name, tensor)
        self.register_buffer("step", torch.zeros((), dtype=torch.int64, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for tensor in self.buffers():
            tensor.zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        # `model.half()` is meant for the weights. State in 16 bits would stop growing.
        def keeping_dtype(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(keeping_dtype, *args, **kwargs)  # type: ignore[no-untyped-call]
