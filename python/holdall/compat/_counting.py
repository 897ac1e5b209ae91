"""FBGEMM's optimizers that count each row's updates. The kernels sum gradients, and PyTorch applies them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from holdall import optim
from holdall._table import Layout
from holdall.compat._engines import ImmediateEngine
from holdall.compat._enums import member_of
from holdall.compat._errors import ArgumentError, UnsupportedError
from holdall.compat._operator import views_of
from holdall.compat.fbgemm_gpu.split_embedding_configs import EmbOptimType
from holdall.compat.fbgemm_gpu.tbe.config import CounterWeightDecayMode, LearningRateMode, WeightDecayMode
from holdall.torch._engine import Open, Request, array_shapes
from holdall.torch._gradients import rows_and_values

_Decay = CounterWeightDecayMode


class Update(NamedTuple):
    #: With the learning rate of the forward pass.
    settings: Any
    number: int
    max_counter: float


class Rule:
    """Changes one table's used rows, and their state, all as float32 copies."""

    #: The names of the state that it has for each row, after the optimizer's own.
    counters: tuple[str, ...] = ("prev_iter", "row_counter")
    #: Whether FBGEMM gives `iter` with the optimizer's state.
    has_iter = False
    #: Every this many updates, `max_counter` is found anew.
    max_counter_period = 0

    def __call__(self, update: Update, weights: Tensor, grad: Tensor, *state: Tensor) -> None:
        raise NotImplementedError


class RowwiseBiasCorrection(Rule):
    counters = ("row_counter",)

    def __call__(self, update: Update, weights: Tensor, grad: Tensor, *state: Tensor) -> None:
        (mean, square, count), its = state, update.settings
        count += 1
        mean.lerp_(grad, 1 - its.beta1)
        square.lerp_(grad.square(), 1 - its.beta2)
        first, second = ((1 - beta ** count.double()).float()[:, None] for beta in (its.beta1, its.beta2))
        direction = mean / first / ((square / second).sqrt() + its.eps)
        weights -= its.learning_rate * (direction + its.weight_decay * weights)


class _CountingAdagrad(Rule):
    def __init__(self, definition: Any) -> None:
        self.definition = definition
        self.decay = member_of(_Decay, definition.counter_weight_decay_mode, "counter_weight_decay_mode")

    def __call__(self, update: Update, weights: Tensor, grad: Tensor, *state: Tensor) -> None:
        (total, last, count), its, halflife = state, update.settings, self.definition.counter_halflife
        gap = torch.where(last == 0, 1, update.number - last)
        last.fill_(update.number)
        count.mul_(torch.exp2(-gap / halflife) if halflife > 0 else float(halflife < 0)).add_(1)
        penalised = grad + its.weight_decay * weights if self.decay == _Decay.L2 else grad
        total += penalised.square().mean(1)
        rate = its.learning_rate / (total.sqrt() + its.eps)
        kept, rate = self._adjusted(update, rate, count, gap, weights, penalised)
        weights.mul_(kept[:, None]).sub_(rate[:, None] * grad)

    def _adjusted(
        self, update: Update, rate: Tensor, count: Tensor, gap: Tensor, weights: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each row, the share of its weights that the decay leaves, and its learning rate."""
        raise NotImplementedError

    def _loss(self, update: Update, rate: Tensor) -> Tensor:
        """The share that one plain step of decay takes."""
        if self.decay == _Decay.L2:
            return rate * float(update.settings.weight_decay)
        share = update.settings.learning_rate * update.settings.weight_decay
        return torch.full_like(rate, 0 if self.decay == _Decay.NONE else share)


class CowClip(_CountingAdagrad):
    def __init__(self, definition: Any) -> None:
        super().__init__(definition)
        if self.decay == _Decay.ADAGRADW:
            raise ArgumentError("ADAGRADW needs weight_decay_mode=COUNTER, not COWCLIP")

    def _adjusted(
        self, update: Update, rate: Tensor, count: Tensor, gap: Tensor, weights: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor]:
        its = self.definition
        limit = count * (its.weight_norm_coefficient * weights.norm(dim=1)).clamp(min=its.lower_bound)
        norm = grad.norm(dim=1)
        rate = torch.where(norm > limit, rate * limit / norm, rate)
        return 1 - self._loss(update, rate), rate


class CounterDecay(_CountingAdagrad):
    def __init__(self, definition: Any) -> None:
        super().__init__(definition)
        self.rate_mode = member_of(LearningRateMode, definition.learning_rate_mode, "learning_rate_mode")
        self.has_iter = self.decay == _Decay.ADAGRADW
        self.max_counter_period = definition.max_counter_update_freq

    def _adjusted(
        self, update: Update, rate: Tensor, count: Tensor, gap: Tensor, weights: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor]:
        its, loss = self.definition, self._loss(update, rate)
        if update.number <= its.adjustment_iter:
            return torch.ones_like(rate), rate
        if self.decay != _Decay.ADAGRADW:
            return 1 - loss * its.counter_halflife / count, self._rate_by_count(update, rate, count)
        # A row catches up on the decay of the updates that passed it over.
        missed = (1 - loss) ** (gap.clamp(max=update.number - its.adjustment_iter) - 1)
        rate = rate * count.sqrt() if its.counter_halflife < 0 else self._rate_by_count(update, rate, count)
        return (1 - loss) * missed, rate * missed

    def _rate_by_count(self, update: Update, rate: Tensor, count: Tensor) -> Tensor:
        its, power = update.settings, self.definition.adjustment_ub
        match self.rate_mode:
            case LearningRateMode.TAIL_ID_LR_INCREASE:
                changed = rate * ((update.max_counter / (count + 1)) ** power).clamp(1, 10)
            case LearningRateMode.TAIL_ID_LR_DECREASE:
                changed = rate * (((count + 1) / update.max_counter) ** power).clamp(0.1, 1)
            case LearningRateMode.COUNTER_SGD:
                changed = its.learning_rate / ((power * count).sqrt() + its.eps)
            case _:
                return rate
        tail = self.definition.tail_id_threshold
        threshold = math.floor(tail.val * update.max_counter) if tail.is_ratio else tail.val
        return torch.where(count > threshold, changed, rate)


def rule_for(kind: EmbOptimType, mode: int, counter: Any, cowclip: Any, extra_config: Any) -> Rule | None:
    """From the split operator's arguments."""
    rule: Rule | None = None
    for its_mode, name, definition, make in (
        (WeightDecayMode.COUNTER, "counter_based_regularization", counter, CounterDecay),
        (WeightDecayMode.COWCLIP, "cowclip_regularization", cowclip, CowClip),
    ):
        is_set = definition is not None and (mode == its_mode or definition != type(definition)())
        if is_set != (mode == its_mode):
            raise ArgumentError(f"weight_decay_mode={its_mode.name} and {name} need each other")
        if is_set and kind != EmbOptimType.EXACT_ROWWISE_ADAGRAD:
            raise UnsupportedError(f"weight_decay_mode={its_mode.name} with optimizer={kind.name}")
        rule = make(definition) if is_set else rule
    if extra_config is None or not extra_config.use_rowwise_bias_correction:
        return rule
    if kind != EmbOptimType.ADAM:
        raise ArgumentError(f"use_rowwise_bias_correction needs optimizer=ADAM, not {kind.name}")
    return RowwiseBiasCorrection()


class CountingEngine(ImmediateEngine):
    """The rule's counters and `max_counter` follow the optimizer's state among its tensors."""

    def __init__(self, layout: Layout, optimizer: optim.Optimizer, rule: Rule) -> None:
        super().__init__(layout, optimizer, flat=True)
        self.rule = rule

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        self.bind(tensors)
        weights_gradient = self.weights_gradient(open_pass, grad, request)
        if request.trainable[0]:
            settings, learning_rate = open_pass.settings
            limit = settings.max_gradient
            sums = rows_and_values(self, open_pass, grad.clamp(-limit, limit) if limit else grad)
            self._update(tensors, dataclasses.replace(settings, learning_rate=learning_rate), *sums)
        self.close(open_pass)
        return weights_gradient, []

    def _update(
        self, tensors: Sequence[Tensor], settings: optim.Optimizer, rows: list[Tensor], sums: list[Tensor]
    ) -> None:
        # Through `data`, so that the backward passes of earlier lookups are not refused.
        *arrays, max_counter, step, _ = (tensor.data for tensor in tensors)
        # FBGEMM's checkpoints lack the count of updates, which the rows tell.
        if step == 0 and "prev_iter" in self.rule.counters:
            step.fill_(arrays[-2].max())
        number, period = int(step.add_(1)), self.rule.max_counter_period
        if period > 0 and number % period == 0:
            max_counter.fill_(arrays[-1].max() + 1)
        update = Update(settings, number, float(max_counter))
        shapes = state_shapes(self.layout, settings, self.rule)
        tables = zip(*map(views_of, arrays, shapes.values()), strict=True)
        for views, its_rows, grad in zip(tables, rows, sums, strict=True):
            weights, *state = (view.index_select(0, its_rows).float() for view in views)
            self.rule(update, weights, grad.view_as(weights), *state)
            for view, values in zip(views, (weights, *state), strict=True):
                view.index_copy_(0, its_rows, values.to(view.dtype))


def state_shapes(
    layout: Layout, optimizer: optim.Optimizer, rule: Rule | None
) -> dict[str, Sequence[tuple[int, ...]]]:
    """Every table's shape in each of the split operator's flat arrays, by name and from "weights" on."""
    shapes = zip(("weights", "momentum1", "momentum2"), array_shapes(layout, optimizer), strict=False)
    by_row = [(table.rows,) for table in layout.tables]
    return {**dict(shapes), **dict.fromkeys(rule.counters if rule else (), by_row)}
