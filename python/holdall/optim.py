"""The optimizers that the operator applies in its backward pass.

For each distinct row w of a batch, g is the sum of its gradients, and one update is applied. Other rows and
their state never change. k counts updates from 1, and means and norms are over the row.
"""

import dataclasses
from typing import Any, ClassVar, Literal

from holdall import _core
from holdall._config.typecheck import conform

__all__ = [
    "LAMB",
    "LARS",
    "SGD",
    "Adagrad",
    "Adam",
    "Optimizer",
    "PartialRowwiseAdam",
    "PartialRowwiseLAMB",
    "RowwiseAdagrad",
]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The settings that all optimizers have. Change one with `dataclasses.replace`.

    Attributes:
        learning_rate: The step size, lr.
        weight_decay: λ. It acts on a row in each update that uses the row.
        weight_decay_mode: "l2" adds λw to g; "decoupled" subtracts lr·λ·w from w. None means "l2" for LARS,
            and "decoupled" for the others.
        max_gradient: Clamps each element of the output's gradient to this size. 0 is off.
        max_norm: Scales an updated row down to this length. 0 is off.
    """

    kind: ClassVar[str]
    #: The names of its state arrays, in order.
    state_names: ClassVar[tuple[str, ...]] = ()

    learning_rate: float = 0.01
    _: dataclasses.KW_ONLY
    weight_decay: float = 0.0
    weight_decay_mode: Literal["l2", "decoupled"] | None = None
    max_gradient: float = 0.0
    max_norm: float = 0.0

    def __post_init__(self) -> None:
        if not hasattr(self, "kind"):
            raise TypeError("Optimizer is the base class; choose one such as holdall.optim.SGD")
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, conform(getattr(self, field.name), field.type, field.name))
        _core.check_optimizer(self._fields())

    def _fields(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self)]
        return {"kind": self.kind} | {name: getattr(self, name) for name in names}

    def _state_shapes(self, rows: int, dim: int) -> list[tuple[int, ...]]:
        # Any width above 1 tells the arrays with a value per row from the others.
        return [(rows,) if width == 1 else (rows, dim) for width in _core.state_dims(self.kind, 2)]


@dataclasses.dataclass(frozen=True)
class SGD(Optimizer):
    """w -= lr·g"""

    kind = "sgd"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Adagrads(Optimizer):
    state_names = ("sum",)

    eps: float = 1e-8


@dataclasses.dataclass(frozen=True)
class Adagrad(_Adagrads):
    """s += g²; w -= lr·g / (√s + eps)"""

    kind = "adagrad"


@dataclasses.dataclass(frozen=True)
class RowwiseAdagrad(_Adagrads):
    """Adagrad with one number of state for each row: s += mean(g²); w -= lr·g / (√s + eps)"""

    kind = "rowwise_adagrad"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Moments(Optimizer):
    state_names = ("exp_avg", "exp_avg_sq")

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


@dataclasses.dataclass(frozen=True)
class Adam(_Moments):
    """m = β₁m + (1-β₁)g; v = β₂v + (1-β₂)g²; u = (m / (1-β₁ᵏ)) / (√(v / (1-β₂ᵏ)) + eps); w -= lr·u"""

    kind = "adam"


@dataclasses.dataclass(frozen=True)
class PartialRowwiseAdam(_Moments):
    """Adam with one v for each row, which takes mean(g²)."""

    kind = "partial_rowwise_adam"


@dataclasses.dataclass(frozen=True)
class LAMB(_Moments):
    """u as in Adam; w -= lr·(‖w‖ / ‖u‖)·u"""

    kind = "lamb"


@dataclasses.dataclass(frozen=True)
class PartialRowwiseLAMB(_Moments):
    """LAMB with one v for each row, which takes mean(g²)."""

    kind = "partial_rowwise_lamb"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LARS(Optimizer):
    """r = lr·eta·‖w‖ / (‖g‖ + λ‖w‖); m = momentum·m + r·(g + λw); w -= m"""

    kind = "lars"
    state_names = ("momentum_buffer",)

    momentum: float = 0.9
    eta: float = 0.001
