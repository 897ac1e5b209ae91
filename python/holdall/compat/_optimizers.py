"""FBGEMM's optimizer arguments as one of `holdall.optim`."""

import dataclasses
import warnings
from typing import Any, NamedTuple

from holdall import optim
from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, UnsupportedError
from holdall.compat.fbgemm_gpu.split_embedding_configs import EmbOptimType
from holdall.compat.fbgemm_gpu.tbe.config import WeightDecayMode

_SMALLEST_NORMAL_FLOAT = 2.0**-126

_CLASSES: dict[EmbOptimType, type[optim.Optimizer]] = {
    EmbOptimType.EXACT_SGD: optim.SGD,
    EmbOptimType.EXACT_ADAGRAD: optim.Adagrad,
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: optim.RowwiseAdagrad,
    EmbOptimType.ADAM: optim.Adam,
    EmbOptimType.PARTIAL_ROWWISE_ADAM: optim.PartialRowwiseAdam,
    EmbOptimType.LAMB: optim.LAMB,
    EmbOptimType.PARTIAL_ROWWISE_LAMB: optim.PartialRowwiseLAMB,
    EmbOptimType.LARS_SGD: optim.LARS,
    EmbOptimType.NONE: optim.SGD,
}


class OptimizerArgs(NamedTuple):
    stochastic_rounding: bool = True
    gradient_clipping: bool = False
    max_gradient: float = 1.0
    max_norm: float = 0.0
    eps: float = 1e-8
    beta1: float = 0.9
    beta2: float = 0.999
    weight_decay: float = 0.0
    weight_decay_mode: int = 0
    eta: float = 0.001
    momentum: float = 0.9


def translate(kind: EmbOptimType, arguments: OptimizerArgs, learning_rate: float) -> optim.Optimizer:
    """What FBGEMM would leave without effect has none here either, so that the numbers agree. It warns."""
    if kind not in _CLASSES:
        raise UnsupportedError(f"optimizer={kind.name}; it has {', '.join(known.name for known in _CLASSES)}")
    mode = member_of(WeightDecayMode, arguments.weight_decay_mode, "weight_decay_mode")
    if mode == WeightDecayMode.DECOUPLE_GLOBAL:
        raise UnsupportedError(f"weight_decay_mode={mode.name}")
    if arguments.gradient_clipping and not arguments.max_gradient > 0:
        raise ArgumentError(f"gradient_clipping needs a max_gradient above 0, not {arguments.max_gradient}")

    cls = _CLASSES[kind]
    is_rowwise = cls is optim.RowwiseAdagrad
    used = {field.name for field in dataclasses.fields(cls)} & {"eps", "beta1", "beta2", "eta", "momentum"}
    if is_rowwise and mode <= WeightDecayMode.DECOUPLE:
        used.add("max_norm")
    if mode != WeightDecayMode.NONE if is_rowwise else cls not in (optim.SGD, optim.Adagrad):
        used.add("weight_decay")
    settings: dict[str, Any] = {name: float(getattr(arguments, name)) for name in used}
    if settings.get("eps") == 0:
        settings["eps"] = _SMALLEST_NORMAL_FLOAT
    if is_rowwise and mode == WeightDecayMode.L2:
        settings["weight_decay_mode"] = "l2"
    if arguments.gradient_clipping and kind != EmbOptimType.NONE:
        settings["max_gradient"] = arguments.max_gradient

    for name in sorted({"max_norm", "weight_decay", "momentum", "eta", "beta1", "beta2"} - used):
        if getattr(arguments, name) not in (0, OptimizerArgs._field_defaults[name]):
            why = (
                f"weight_decay_mode={mode.name}"
                if is_rowwise and name in ("weight_decay", "max_norm")
                else f"optimizer={kind.name}"
            )
            warnings.warn(f"{name} has no effect with {why}, as in FBGEMM", stacklevel=3)
    try:
        return cls(float(learning_rate), **settings)
    except ValueError as error:
        raise ArgumentError(str(error)) from None
