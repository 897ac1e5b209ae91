"""What a training loop does with fused tables: which optimizers hold them, and when those step.

PyTorch tells nobody when an optimizer is made or a loss is scaled, so the first fused module wraps the
methods that do so. The wrappers change nothing for other parameters.
"""

import functools
import inspect
import itertools
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map

from holdall.torch._tensors import uncompiled

if TYPE_CHECKING:
    from holdall.torch._fused import FusedEngine

#: Without those that a newer one has taken parameters from, until they are used again.
_optimizers: "weakref.WeakSet[Optimizer]" = weakref.WeakSet()
#: In the order of their making, in which all ranks must update them.
_engines: "weakref.WeakValueDictionary[int, FusedEngine]" = weakref.WeakValueDictionary()
#: For each backward pass from a scaled loss: its number, its thread and the scaler. Only the pass keeps the
#: key, which so goes if it fails.
_scaled_passes: "weakref.WeakKeyDictionary[Callable[[], None], tuple[int, int, Any]]" = (
    weakref.WeakKeyDictionary()
)
_replaced: "weakref.WeakSet[Optimizer]" = weakref.WeakSet()
_HOOK_KEY = "holdall"


def watch(engine: "FusedEngine") -> None:
    _install()
    _engines[id(engine)] = engine


def are_held(weights: Sequence[Tensor]) -> bool:
    """Whether one of PyTorch's optimizers holds one module's weights."""
    is_held = False
    # The newer one may be a part of the one that it seemed to replace.
    wrappers = [its for its in list(_replaced) if any(map(_optimizers.__contains__, _wrapped_by(its)))]
    for optimizer in [*_optimizers, *wrappers]:
        held = _ids_in(optimizer)
        if held.isdisjoint(map(id, weights)):
            continue
        if not held.issuperset(map(id, weights)) and any(
            its.requires_grad and id(its) not in held for its in weights
        ):
            raise ValueError(
                f"{type(optimizer).__name__} holds only some of a fused module's tables, which share one "
                "update; give it all or none, or freeze the others"
            )
        is_held = True
    return is_held


def scaler_of_pass() -> Any:
    """The GradScaler that has scaled the loss of the backward pass that is under way, or None."""
    for number, thread, scaler in list(_scaled_passes.values()) if _scaled_passes else ():
        # Reentrant checkpointing begins passes of its own.
        if number == torch._C._current_graph_task_id() or thread == threading.get_ident():
            return scaler
    return None


def _ids_in(optimizer: Optimizer) -> set[int]:
    held: set[int] = set()
    for group in getattr(optimizer, "param_groups", ()):
        held.update(map(id, group["params"]))
    return held


def _wrapped_by(optimizer: Optimizer) -> list[Optimizer]:
    members = [its if isinstance(its, list | tuple) else [its] for its in vars(optimizer).values()]
    return [member for its in members for member in its if isinstance(member, Optimizer)]


def _engine_of(optimizer: Optimizer) -> "FusedEngine | None":
    """Set for a module's own `optimizer`."""
    return vars(optimizer).get("_engine") if _is_holdalls(optimizer) else None


def _is_holdalls(optimizer: Optimizer) -> bool:
    return getattr(optimizer, "_is_holdalls", False)


def _note(optimizer: Optimizer) -> None:
    if not _is_holdalls(optimizer):
        _optimizers.add(optimizer)
        _replaced.discard(optimizer)


@uncompiled
def _update_tables(optimizer: Optimizer) -> None:
    held = _ids_in(optimizer)
    for engine in list(_engines.values()):
        engine.step_with(optimizer, held)


@uncompiled
def _before_hooks(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> None:
    if _engine_of(optimizer) is not None or not _engines:
        return
    _note(optimizer)
    # One whose parameters are all in others leaves the update to those. The program's hooks may still clip.
    inner = _wrapped_by(optimizer)
    if inner and _ids_in(optimizer) <= set().union(*map(_ids_in, inner)):
        return
    kind: type = type(optimizer)
    if not _leaves_step_to_base(kind):
        hooks: Any = optimizer._optimizer_step_pre_hooks
        hooks[_HOOK_KEY] = _before_step
        hooks.move_to_end(_HOOK_KEY)


@functools.cache
def _leaves_step_to_base(kind: type) -> bool:
    """A subclass may clip or skip before it calls its base's `step`, so the tables' update moves in there."""
    # PyTorch gives each class that has instances a wrapper of its own around the same function.
    owners: dict[Any, list[type]] = {}
    for owner in kind.__mro__:
        if "step" in vars(owner) and owner is not Optimizer:
            owners.setdefault(inspect.unwrap(vars(owner)["step"]), []).append(owner)
    steps = list(owners)
    calling = list(itertools.takewhile(lambda step: _reaches_step(step, kind, set(steps)), steps[:-1]))
    for owner in owners[steps[len(calling)]] if calling else ():
        _watch_base(owner)
    return bool(calling)


def _reaches_step(function: Any, kind: type, seen: set[Any]) -> bool:
    """Whether it names a `step`, itself or in the functions that it wraps and the methods that it calls."""
    if not inspect.isfunction(function):
        return False
    code = function.__code__
    names = {name for its in (code, *filter(inspect.iscode, code.co_consts)) for name in its.co_names}
    callees = [
        *inspect.getclosurevars(function).nonlocals.values(),
        *(getattr(kind, its, None) for its in names),
    ]
    fresh = {its for its in callees if inspect.isfunction(its)} - seen
    seen |= fresh
    return "step" in names or any(_reaches_step(its, kind, seen) for its in fresh)


@functools.cache
def _watch_base(kind: type) -> None:
    _wrap(kind, "step", _stepping)


def _stepping(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    kind: type = type(args[0])
    if _leaves_step_to_base(kind):
        args, kwargs = _before_step(args[0], args, kwargs) or (args, kwargs)
    return original(*args, **kwargs)


@uncompiled
def _before_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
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


def _adding(original: Callable[..., Any], optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
    """An optimizer that was replaced may live on, as in a scheduler or a notebook, and would never step."""
    original(optimizer, *args, **kwargs)
    if _is_holdalls(optimizer):
        return
    held = _ids_in(optimizer)
    for other in list(_optimizers):
        if not held.isdisjoint(_ids_in(other)):
            _optimizers.discard(other)
            _replaced.add(other)
    _note(optimizer)


@uncompiled
def _using(original: Callable[..., Any], optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    _note(optimizer)
    return original(optimizer, *args, **kwargs)


def _begin_scaled_pass(scaler: Any, _: Any) -> None:
    def end() -> None:
        _scaled_passes.pop(itself(), None)

    itself: Any = weakref.ref(end)
    _scaled_passes[end] = torch._C._current_graph_task_id(), threading.get_ident(), scaler
    torch.autograd.Variable._execution_engine.queue_callback(end)


@uncompiled
def _scaling(original: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> Any:
    def marked(loss: Any) -> Any:
        if isinstance(loss, Tensor) and loss.grad_fn is not None:
            loss.grad_fn.register_prehook(functools.partial(_begin_scaled_pass, scaler))
        return loss

    scaled = original(scaler, *args, **kwargs)
    if not scaler.is_enabled():
        return scaled
    return map(marked, scaled) if isinstance(scaled, Iterator) else tree_map(marked, scaled)


def _unscaling(
    original: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
) -> Any:
    """Tables are unscaled once, and those that no optimizer holds go with the first one that is."""
    held, engines = _ids_in(optimizer), list(_engines.values())
    own = [engine for engine in engines if not held.isdisjoint(map(id, engine.weights()))]
    fused = _engine_of(optimizer)
    # A module's own optimizer may still list weights that were replaced since.
    candidates = [its for its in engines if its.needs_companion(scaler)] if fused is None else [fused]
    joining = [engine for engine in candidates if engine not in own]
    if not own and not joining:
        return original(scaler, optimizer, *args, **kwargs)
    done = [(its, its.companion[1]) for its in own if its.companion and its.companion[0] is not optimizer]
    skipped = {id(weight) for engine, _ in done for weight in engine.weights()}
    weights = [its for group in optimizer.param_groups for its in group["params"] if id(its) not in skipped]
    weights += [weight for engine in joining for weight in engine.weights()]
    overflows = original(scaler, types.SimpleNamespace(param_groups=[{"params": weights}]), *args, **kwargs)
    for _, earlier in done:
        for device, found in earlier.items():
            overflows[device] = overflows.get(device, 0) + found
    for engine in own + joining:
        if engine.companion is None or engine.companion[0] is optimizer:
            engine.companion = optimizer, overflows
    return overflows


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(
        owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    )


@functools.cache
def _watch_scalers(kind: type) -> None:
    for name, wrapper in (("scale", _scaling), ("_unscale_grads_", _unscaling)):
        if name in vars(kind):
            _wrap(kind, name, wrapper)


def _making_scaler(original: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> None:
    kind: type = type(scaler)
    _watch_scalers(kind)
    original(scaler, *args, **kwargs)


@functools.cache
def _install() -> None:
    _wrap(Optimizer, "add_param_group", _adding)
    # Copies and pickles come this way.
    _wrap(Optimizer, "__setstate__", _using)
    _wrap(Optimizer, "zero_grad", _using)
    register_optimizer_step_pre_hook(_before_hooks)
    base = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    for kind in (base, *base.__subclasses__()):
        _watch_scalers(kind)
    # FSDP's kind may be imported later.
    _wrap(base, "__init__", _making_scaler)
