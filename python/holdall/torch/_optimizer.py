"""The fused optimizer and its state, in the forms that PyTorch knows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from holdall import optim
from holdall._table import Layout
from holdall.torch._engine import array_shapes
from holdall.torch._fused import FusedEngine, group_of
from holdall.torch._tensors import Device, allocate, uncompiled


class FusedOptimizer(torch.optim.Optimizer):
    """A module's fused optimizer as PyTorch and its learning-rate schedulers see it: `module.optimizer`.

    Its one parameter group holds the settings. Its state and step count are in the module's `state_dict`.
    """

    _is_holdalls = True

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
        """Applies the gradients that wait. It is optional where the backward pass updates."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._engine.apply_accumulated(self)
        return loss

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets the accumulated gradients."""
        self._engine.discard_accumulated()
        super().zero_grad(set_to_none)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the settings. The state arrays come with the module's `state_dict`."""
        own = group_of(self._engine.optimizer).keys()
        if state_dict["state"] or any(own - group.keys() for group in state_dict["param_groups"]):
            raise ValueError(f"this state_dict is not from a fused {type(self._engine.optimizer).__name__}")
        super().load_state_dict(state_dict)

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
        def convert(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            # After `to_empty`, users initialise the weights and do not think of the state.
            if tensor.is_meta:
                return torch.zeros_like(tensor, device=result.device)
            # `model.half()` is meant for the weights. State in 16 bits would stop growing.
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(convert, *args, **kwargs)  # type: ignore[no-untyped-call]
