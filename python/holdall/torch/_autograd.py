"""A lookup as a step of autograd, in eager mode and in a compiled graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import proxy_tensor

from holdall.torch._engine import Engine, Open, Request
from holdall.torch._fused import FusedEngine, use_of
from holdall.torch._gradients import GradientEngine, rows_and_values
from holdall.torch._tensors import (
    Batch,
    BatchSizes,
    checked_batch_sizes,
    checked_ids,
    checked_weights,
    uncompiled,
)

if hasattr(torch.library, "custom_op"):
    from holdall.torch._compiled import compiled_lookup

    is_compiling = torch.compiler.is_compiling
    _HAS_GRAPH_OPERATORS = True
else:  # PyTorch before 2.4
    from torch._utils import is_compiling

    _HAS_GRAPH_OPERATORS = False

get_proxy_mode = getattr(proxy_tensor, "get_proxy_mode", None) or proxy_tensor.get_innermost_proxy_mode

#: A pass for some tensors only reaches a fused module through these, its first trainable weights.
_MOST_FUSED_INPUTS = 4
_NO_SECOND_DERIVATIVE = "Holdall's lookups have no second derivative, which create_graph=True asks for"

# PyTorch is removing torch.jit.
_is_tracing = getattr(getattr(torch, "jit", None), "is_tracing", lambda: False)


def refuse_tracing() -> None:
    if _is_tracing():
        raise NotImplementedError(
            "torch.jit.trace would record this lookup's output as a constant; use torch.compile"
        )
    if torch._C._len_torch_dispatch_stack() and get_proxy_mode() is not None:
        raise NotImplementedError(
            "make_fx would record this lookup's output as a constant; use torch.compile"
        )


def checked_batch(
    engine: Engine,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: BatchSizes | None,
    weight_features: Tensor | None = None,
) -> tuple[Batch, list[list[int]] | None]:
    indices = checked_ids(indices, "indices")
    sizes = (
        None if batch_sizes is None else checked_batch_sizes(batch_sizes, len(engine.layout.feature_tables))
    )
    batch = Batch(
        indices,
        checked_ids(offsets, "offsets"),
        None if weights is None else checked_weights(weights, indices),
        None if sizes is None else torch.tensor(sizes, dtype=torch.int64, device="cpu"),
        weight_features,
    )
    return batch, sizes


def look_up(
    engine: Engine,
    tensors: list[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None = None,
    *,
    batch_sizes: BatchSizes | None = None,
    weight_features: Tensor | None = None,
    training: bool = True,
    anchor: Tensor | None = None,
) -> Tensor:
    """The float32 output. `tensors` are as the engine takes them. Weights needing no gradient are frozen.

    A backward pass that asks for the gradient of `anchor` alone also updates fused tables.
    """
    batch, sizes = checked_batch(engine, indices, offsets, weights, batch_sizes, weight_features)
    if not is_compiling():
        if tensors[0].is_meta and indices.is_meta:
            return tensors[0].new_empty(engine.output_shape(tensors, batch, sizes), dtype=torch.float32)
        return _eager_lookup(engine, tensors, batch, training, anchor)
    # PyTorch cannot compile a sparse gradient.
    if (
        not _HAS_GRAPH_OPERATORS
        or not engine.compilable
        or (isinstance(engine, GradientEngine) and engine.sparse)
    ):
        return _eager_lookup(engine, tensors, batch, training, anchor)
    shape = engine.output_shape(tensors, batch, sizes)
    return compiled_lookup(engine, tensors, batch, shape, _trainable(engine, tensors), training)


def _trainable(engine: Engine, tensors: list[Tensor]) -> list[bool]:
    return [weight.requires_grad for weight in tensors[: engine.weight_tensors]]


@uncompiled
def _eager_lookup(
    engine: Engine, tensors: list[Tensor], batch: Batch, training: bool, anchor: Tensor | None
) -> Tensor:
    refuse_tracing()
    if not torch.is_grad_enabled():
        output, open_pass = engine.forward(tensors, batch)
        engine.close(open_pass)
        return output
    trainable = _trainable(engine, tensors)
    inputs = tensors[: len(trainable)]
    if engine.fused:
        # One input is enough to have autograd call, and each one costs time.
        count = _MOST_FUSED_INPUTS if isinstance(engine, FusedEngine) else 1
        inputs = list(itertools.islice(itertools.compress(inputs, trainable), count))
        if inputs and anchor is not None:
            inputs.append(anchor)
    call = (engine, tensors, batch, trainable, training)
    return _Lookup.apply(call, batch.weights, *inputs)  # type: ignore[no-any-return]


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        call: tuple[Engine, Sequence[Tensor], Batch, Sequence[bool], bool],
        weights: Tensor | None,
        *inputs: Tensor,
    ) -> Tensor:
        engine, tensors, batch, trainable, training = call
        output, ctx.open_pass = engine.forward(tensors, batch)
        count = batch.indices.numel() if ctx.needs_input_grad[1] else None
        ctx.call = engine, tensors, Request(trainable, training, count, batch.weight_features)
        # The per-id weights' gradient needs the rows as they are now, and autograd checks what is saved.
        ctx.needs_rows = count is not None
        ctx.save_for_backward(*batch, *(inputs if ctx.needs_rows else ()))
        return output

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        engine, tensors, request = ctx.call
        if torch.is_grad_enabled() and (not engine.fused or request.weights is not None):
            raise NotImplementedError(_NO_SECOND_DERIVATIVE)
        # A loss that is kept for logging keeps `ctx`, so the lookup leaves it now.
        open_pass, ctx.open_pass = ctx.open_pass, None
        saved = ctx.saved_tensors if open_pass is None or ctx.needs_rows else ()
        if open_pass is None:
            open_pass = engine.reopen(tensors, Batch(*saved[: len(Batch._fields)]))
        grad = grad.contiguous()
        asked = _gradients_asked_for(ctx, open_pass, grad) if type(engine) is FusedEngine else []
        weights_gradient, gradients = engine.backward(tensors, open_pass, grad, request)
        gradients = gradients or asked
        return None, weights_gradient, *(gradients or [None] * (len(ctx.needs_input_grad) - 2))


def _gradients_asked_for(ctx: Any, open_pass: Open, grad: Tensor) -> list[Tensor | None]:
    """Those of the fused weights that `torch.autograd.grad` is to return."""
    if torch.autograd._is_checkpoint_valid():
        return []
    engine, tensors, request = ctx.call
    tables = [table for table, flag in enumerate(request.trainable) if flag][:_MOST_FUSED_INPUTS]
    asked = [
        use_of(node) == "returned" for node, _ in ctx.next_functions[len(ctx.next_functions) - len(tables) :]
    ]
    if not any(asked):
        return []
    if torch.is_grad_enabled():
        raise NotImplementedError(_NO_SECOND_DERIVATIVE)
    engine.bind(tensors, request.trainable)
    rows, values = rows_and_values(engine, open_pass, grad)

    def dense(table: int) -> Tensor:
        weight = tensors[table]
        return torch.zeros_like(weight).index_copy_(
            0, rows[table], values[table].view(-1, weight.shape[1]).to(weight.dtype)
        )

    return [dense(table) if is_asked else None for table, is_asked in zip(tables, asked, strict=True)]
