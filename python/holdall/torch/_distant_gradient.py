"""The waiting gradient of tables that are no tensors, as the `.grad` of their module's empty parameter."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from holdall.torch._lazy_gradient import NORMS, SCALING, needs_only_used_rows
from holdall.torch._pending import Arrival, Pending, check_unchanged
from holdall.torch._teams import Sums, joined
from holdall.torch._tensors import adopt, uncompiled

if TYPE_CHECKING:
    from holdall.torch._sharded_engine import ShardedEngine


class DistantPending(Pending):
    """Arrivals are kept for the update, unless the loop changes the rows' sums other than by a factor."""

    def __init__(self, engine: "ShardedEngine") -> None:
        super().__init__(engine)
        self.team = engine.team
        #: What takes the place of earlier arrivals, and the rows of those, which must not be evicted.
        self.summed: Sums | None = None
        self._rows: list[Tensor | None] = []
        #: This member's share of the team's whole gradient, once that was needed.
        self._share: Sums | None = None
        self._grad: DistantGradient | None = None
        #: DistributedDataParallel has copied `_grad`, and may have put its copy in that one's place.
        self._was_copied = False
        #: The rows of the gradient have gone to other ids.
        self.is_stale = False

    def follow(self, weights: Sequence[Tensor]) -> None:
        grad = None if self._grad is None else weights[0].grad
        if self._grad is None or (isinstance(grad, DistantGradient) and grad.source is not None):
            return
        # Any other tensor there is empty, and so stands for no gradient.
        if grad is None or not self._was_copied:
            self.clear(weights)

    def check_is_exposed(self, weights: Sequence[Tensor]) -> None:
        if self._grad is not None and not isinstance(weights[0].grad, DistantGradient):
            raise _refusal("a copy in its place, as DistributedDataParallel's bucket views have left")

    def note_copy(self) -> None:
        self._was_copied = True
        if _is_in_backward_pass():
            _queue(lambda: self.expose(cast("ShardedEngine", self._engine()).weights(), [True]))

    def add(self, arrivals: Sequence[Arrival]) -> None:
        self._share = None
        super().add(arrivals)

    def expose(self, weights: Sequence[Tensor], trainable: Sequence[bool]) -> None:
        grad = self._grad = DistantGradient(weights[0], self._weakly) if self._grad is None else self._grad

        def put_in_place() -> None:
            if self._grad is grad:
                weights[0].grad, self._was_copied = grad, False

        # That runs after DistributedDataParallel's own end of the pass.
        _queue(put_in_place)

    def hide(self, weights: Sequence[Tensor]) -> None:
        if self._grad is not None:
            self._grad.pending = self._grad = weights[0].grad = None

    def clear(self, weights: Sequence[Tensor]) -> None:
        self.hide(weights)
        self.forget()

    def forget(self) -> None:
        self.arrivals, self._rows = [], []
        self.summed = self._share = None
        self.is_stale = False

    def settle(self) -> None:
        self.summed = self._own_sums()
        self._let_arrivals_go()

    def scale(self, factor: float) -> None:
        if factor == 1:
            return
        for arrival in self.arrivals:
            check_unchanged(arrival)
        self.arrivals = [its._replace(grad=its.grad * factor, version=0) for its in self.arrivals]
        self.summed, self._share = (
            sums and [(rows, values * factor) for rows, values in sums] for sums in (self.summed, self._share)
        )

    def own_values(self) -> Tensor:
        """A flat copy of this member's share. The whole team asks for it together."""
        return torch.cat([values.flatten() for _, values in self._shared()])

    def change_values(self, change: Callable[[Tensor], Any]) -> None:
        self.summed = self._shared()
        self._let_arrivals_go()
        for _, values in self.summed:
            change(values)

    def _shared(self) -> Sums:
        if self._share is None:
            self._share = self.team.share_out(self._own_sums())
        return self._share

    def _own_sums(self) -> Sums:
        engine = cast("ShardedEngine", self._engine())
        dims = [table.dim for table in engine.layout.tables]
        parts = [] if self.summed is None else [self.summed]
        for arrival in self.arrivals:
            check_unchanged(arrival)
            grad = engine.place.export(arrival.grad, "grad")
            found = engine.core.own_gradient(arrival.open_pass.lookup, grad, engine.place.context())
            pairs = zip(found, dims, strict=True)
            parts.append([(adopt(rows), adopt(values).view(-1, dim)) for (rows, values), dim in pairs])
        if not parts:
            nothing = torch.empty(0, dtype=torch.int64, device="cpu")
            return [(nothing, nothing.float().view(0, dim)) for dim in dims]
        if len(parts) == 1:
            return parts[0]
        return list(itertools.starmap(joined, (zip(*its, strict=True) for its in zip(*parts, strict=True))))

    def _let_arrivals_go(self) -> None:
        self._rows += [arrival.open_pass.rows for arrival in self.arrivals]
        self.arrivals = []


class DistantGradient(Tensor):
    """It has no elements. What reads it gets the used rows' values, flat, from all of the team."""

    #: None once the gradient is used up. An alias has the gradient that it stands for.
    pending: "DistantPending | DistantGradient | None"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, like: Tensor, pending: Any) -> "DistantGradient":
        self = Tensor._make_wrapper_subclass(cls, like.shape, dtype=like.dtype, device=like.device)
        self.pending = pending
        return self

    @property
    def source(self) -> DistantPending | None:
        return self.pending.source if isinstance(self.pending, DistantGradient) else self.pending

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not isinstance(values, DistantGradient):
            raise _refusal("an assignment")

    def numpy(self, *, force: bool = False) -> Any:
        return self.clone().numpy(force=force)

    def tolist(self) -> Any:
        return self.clone().tolist()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return "DistantGradient()"

    @classmethod
    @uncompiled
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in ("detach", "alias") or (name == "view" and args[1] == [-1]):
            return DistantGradient(args[0], args[0])

        def run(stand_in: Callable[[DistantPending], Tensor] | None) -> Any:
            def replaced(its: Any) -> Any:
                if not isinstance(its, cls):
                    return its
                if stand_in is None or its.source is None:
                    return torch.empty(0, dtype=its.dtype, device=its.device)
                return stand_in(its.source)

            result = func(*tree_map(replaced, args), **tree_map(replaced, kwargs))
            return args[0] if name.endswith("_") and isinstance(result, Tensor) else result

        leaves = tree_flatten((args, kwargs))[0]
        sources = [its.source for its in leaves if isinstance(its, cls) and its.source is not None]
        if name in ("zero_", "_foreach_zero_"):
            for source in sources:
                source.forget()
            return run(None)
        if needs_only_used_rows(name, args[1:], kwargs):
            return _on_used_rows(func, name, args[1:], sources, run)
        if not sources:
            return run(None)
        given = [*args, *(kwargs.get(its.name) for its in func._schema.arguments[len(args) :])]
        shared = [value for its, value in zip(func._schema.arguments, given, strict=True) if its.alias_info]
        if any(isinstance(its, cls) for its in tree_flatten(shared)[0]):
            # Autograd adds the empty parameter's own gradient, and DistributedDataParallel averages that.
            if _is_in_backward_pass():
                return run(None)
            raise _refusal(name)
        if any(type(its) is Tensor and its.numel() == 0 for its in leaves):
            for source in sources:
                source.note_copy()
            return run(None)
        if name.endswith("_") and not shared:
            raise _refusal(name)
        return run(_all_values)


def _is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def _queue(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def _on_used_rows(
    func: Any, name: str, arguments: Sequence[Any], sources: list[DistantPending], run: Callable[..., Any]
) -> Any:
    if name in NORMS:
        order = arguments[0] if arguments and arguments[0] is not None else 2
        return run(_all_values if order == 0 else lambda source: _norms(source, order))
    if name not in SCALING:
        is_for_lists = name.startswith("_foreach")
        for source in sources:
            source.change_values(lambda values: func([values] if is_for_lists else values, *arguments))
        return run(None)
    # The operation scales a 1, or finds the NaN that tells every member of an overflow on any.
    factors: dict[int, Tensor] = {}
    for source in sources:
        factor = factors[id(source)] = torch.ones(1, dtype=torch.float32, device="cpu")
        if name.startswith("_amp") and not _is_finite(source):
            factor.fill_(torch.nan)
    result = run(lambda source: factors[id(source)])
    for source in sources:
        source.scale(factors[id(source)].item())
    return result


def _all_values(source: DistantPending) -> Tensor:
    return source.team.gather(source.own_values())


def _norms(source: DistantPending, order: float) -> Tensor:
    """Each member's, whose norm in turn is that of the whole."""
    values = source.own_values()
    own = torch.linalg.vector_norm(values, order) if len(values) else values.new_zeros(())
    return source.team.gather(own[None])


def _is_finite(source: DistantPending) -> bool:
    parts = [arrival.grad for arrival in source.arrivals] + [values for _, values in source.summed or ()]
    own = all(part.isfinite().all() for part in parts)
    return bool(source.team.gather(torch.tensor([float(own)], device="cpu")).all())


def _refusal(operation: str) -> Exception:
    return NotImplementedError(
        "the .grad of sharded, remote or open tables can be read, and in place be scaled, clamped and "
        f"zeroed, but does not allow {operation}. The ranks' gradients are combined already, so leave the "
        "module's `anchor` out"
    )
