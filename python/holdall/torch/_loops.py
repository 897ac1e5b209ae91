"""What a training loop does with fused tables: which optimizers hold them, and when those step.

PyTorch tells nobody when an optimizer is made or a loss is scaled, so the first fused module wraps the
methods that do so. The wrappers change nothing for other parameters.
"""

import functools
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from holdall.torch._tensors import uncompiled

if TYPE_CHECKING:
    from holdall.torch._fused import FusedEngine

_optimizers: "weakref.WeakSet[Optimizer]" = weakref.WeakSet()
_engines: "weakref.WeakSet[FusedEngine]" = weakref.WeakSet()
#: The scaler of each backward pass from a scaled loss. Only the pass keeps its key, which goes if it fails.
_scalers: "weakref.WeakKeyDictionary[Callable[[], None], Any]" = weakref.WeakKeyDictionary()


def watch(engine: "FusedEngine") -> None:
    _install()
    _engines.add(engine)


def held_ids(optimizers: Iterable[Optimizer] | None = None) -> set[int]:
    """The ids of the parameters that PyTorch's optimizers hold: these, or all that are alive."""
    held: set[int] = set()
    for optimizer in list(_optimizers) if optimizers is None else optimizers:
        for group in getattr(optimizer, "param_groups", ()):
            held.update(map(id, group["params"]))
    return held


def scaler_of_pass() -> Any:
    """The GradScaler that has scaled the loss of the backward pass that is under way, or None."""
    return next(iter(_scalers.values()), None) if _scalers else None


def _engine_of(optimizer: Optimizer) -> "FusedEngine | None":
    """Set for a module's own `optimizer`."""
    return vars(optimizer).get("_engine") if getattr(optimizer, "_is_holdalls", False) else None


def _note(optimizer: Optimizer) -> None:
    if not getattr(optimizer, "_is_holdalls", False):
        _optimizers.add(optimizer)


@uncompiled
def _update_tables(optimizer: Optimizer) -> None:
    held = held_ids([optimizer])
    for engine in list(_engines):
        engine.step_with(optimizer, held)


@uncompiled
def _before_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
    if _engine_of(optimizer) is not None or not _engines:
        return None
    _note(optimizer)
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure):
        _update_tables(optimizer)
        return None

    def then_update(*its_args: Any, **its_kwargs: Any) -> Any:
        loss = closure(*its_args, **its_kwargs)
        _update_tables(optimizer)
        return loss

    if len(args) > 1:
        return (args[0], then_update, *args[2:]), kwargs
    return args, kwargs | {"closure": then_update}


def _adding(original: Callable[..., Any], optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    _note(optimizer)
    return original(optimizer, *args, **kwargs)


def _begin_scaled_pass(scaler: Any, _: Tensor) -> None:
    def end() -> None:
        _scalers.pop(itself(), None)

    itself: Any = weakref.ref(end)
    _scalers[end] = scaler
    torch.autograd.Variable._execution_engine.queue_callback(end)


@uncompiled
def _scaling(original: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> Any:
    scaled = original(scaler, *args, **kwargs)
    for loss in scaled if isinstance(scaled, Sequence) else [scaled]:
        if scaler.is_enabled() and isinstance(loss, Tensor) and loss.requires_grad:
            loss.register_hook(functools.partial(_begin_scaled_pass, scaler))
    return scaled


def _unscaling(
    original: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
) -> Any:
    """Tables that no optimizer holds go with the first one that the scaler unscales."""
    own = _engine_of(optimizer)
    if own is not None and own.companion is not None and own.companion[0] is not optimizer:
        return own.companion[1]
    joining = (
        [own] if own is not None else [engine for engine in list(_engines) if engine.needs_companion(scaler)]
    )
    weights = [weight for engine in joining if engine is not own for weight in engine.unheld_weights]
    groups = types.SimpleNamespace(param_groups=[*optimizer.param_groups, {"params": weights}])
    overflows = original(scaler, groups if weights else optimizer, *args, **kwargs)
    for engine in joining:
        engine.companion = optimizer, overflows
    return overflows


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(
        owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    )


@functools.cache
def _install() -> None:
    _wrap(Optimizer, "add_param_group", _adding)
    # Copies and pickles come this way.
    _wrap(Optimizer, "__setstate__", _adding)
    register_optimizer_step_pre_hook(_before_step)
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    _wrap(scaler, "scale", _scaling)
    _wrap(scaler, "_unscale_grads_", _unscaling)
