"""A table's waiting gradient, as the `.grad` that clippers, scalers and `zero_grad` work on."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from holdall.torch._tensors import uncompiled

# These leave zeros as they are, if their other arguments are single numbers.
SCALING = {
    "mul_",
    "div_",
    "neg_",
    "_foreach_mul_",
    "_foreach_div_",
    "_amp_foreach_non_finite_check_and_unscale_",
}
NORMS = {"norm", "linalg_vector_norm", "_foreach_norm"}
_LOWER_BOUNDS = {"clamp_min_", "_foreach_clamp_min_"}
_UPPER_BOUNDS = {"clamp_max_", "_foreach_clamp_max_"}


class RowSums(NamedTuple):
    #: Distinct. None stands for all, and then `values` has the weight's type.
    rows: Tensor | None
    values: Tensor


class Gradients:
    """The numbers, by table. One that is missing is zero."""

    def __init__(self, sums: dict[int, RowSums]) -> None:
        self.sums = sums

    def settle(self) -> None:
        """Makes `sums` complete."""

    def drop(self, table: int) -> None:
        self.sums.pop(table, None)


class LazyGradient(Tensor):
    """It acts as a dense tensor. Scaling, clamping and norms touch only the used rows."""

    #: Or the LazyGradient that this is an alias of.
    source: "Gradients | LazyGradient"
    table: int

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, like: Tensor, source: "Gradients | LazyGradient", table: int) -> "LazyGradient":
        self = Tensor._make_wrapper_subclass(cls, like.shape, dtype=like.dtype, device=like.device)
        self.source, self.table = source, table
        return self

    @property
    def original(self) -> "LazyGradient":
        return self.source.original if isinstance(self.source, LazyGradient) else self

    @property
    def gradients(self) -> Gradients:
        return cast(Gradients, self.original.source)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not isinstance(values, LazyGradient) or values.original is not self.original:
            self.copy_(values)

    def used_values(self) -> Tensor:
        """Live values that include all which are not zero."""
        self.gradients.settle()
        sums = self.gradients.sums.get(self.table)
        # The largest of no values is an error.
        return sums.values if sums and sums.values.numel() else torch.zeros(1, device=self.device)

    def whole(self, *, is_live: bool) -> Tensor:
        """An ordinary tensor. Writing to one that is live changes the gradient."""
        self.gradients.settle()
        sums = self.gradients.sums.get(self.table)
        if sums is not None and sums.rows is None:
            return sums.values
        whole = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        if sums is not None:
            whole[sums.rows] = sums.values.to(self.dtype)
        if is_live:
            self.gradients.sums[self.table] = RowSums(None, whole)
        return whole

    def __repr__(self) -> str:  # type: ignore[override]
        return f"LazyGradient(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def numpy(self, *, force: bool = False) -> Any:
        return self.whole(is_live=True).numpy(force=force)

    def tolist(self) -> Any:
        return self.clone().tolist()

    @classmethod
    @uncompiled
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in ("detach", "alias"):
            return LazyGradient(args[0], args[0].original, args[0].table)
        if name in ("zero_", "_foreach_zero_"):
            _each_tensor(args[0], lambda its: its.gradients.drop(its.table), Tensor.zero_)
            return args[0] if name == "zero_" else None
        if needs_only_used_rows(name, args[1:], kwargs):
            result = func(
                _each_tensor(args[0], LazyGradient.used_values, lambda its: its), *args[1:], **kwargs
            )
            if name in NORMS and "dtype" not in kwargs and isinstance(result, Tensor):
                result = result.to(args[0].dtype)
        else:
            # A view may be written to later.
            is_live = any(argument.alias_info is not None for argument in func._schema.arguments)

            def dense(its: Any) -> Any:
                return its.whole(is_live=is_live) if isinstance(its, cls) else its

            result = func(*tree_map(dense, args), **tree_map(dense, kwargs))
        return args[0] if name.endswith("_") and isinstance(result, Tensor) else result


def _each_tensor(tensors: Any, if_lazy: Any, otherwise: Any) -> Any:
    return tree_map(lambda its: if_lazy(its) if isinstance(its, LazyGradient) else otherwise(its), tensors)


def needs_only_used_rows(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    def is_single(its: Any) -> bool:
        if isinstance(its, Tensor):
            return its.numel() == 1 and not isinstance(its, LazyGradient)
        return its is None or isinstance(its, int | float)

    if not all(map(is_single, arguments)) or keywords.keys() - {"dtype"}:
        return False
    first, second = [*arguments, None, None][:2]
    if name in NORMS:
        return len(arguments) <= 1 and (first is None or first >= 0)
    if name == "clamp_":
        return bool((first is None or first <= 0) and (second is None or second >= 0))
    if name in _LOWER_BOUNDS or name in _UPPER_BOUNDS:
        return bool(arguments[0] <= 0 if name in _LOWER_BOUNDS else arguments[0] >= 0)
    return name in SCALING or name == "nan_to_num_"
