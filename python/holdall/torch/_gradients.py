"""Backward passes that give ordinary gradients, for an optimizer of PyTorch's."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from holdall import _core
from holdall.torch._engine import Engine, Open, Request
from holdall.torch._tensors import adopt, prefer_huge_pages


class GradientEngine(Engine):
    #: A flat tensor with sparse gradients is `[all rows, dim]`.
    sparse = False

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        self.bind(tensors, request.trainable)
        weights_gradient = self.weights_gradient(open_pass, grad, request)
        weights = tensors[: len(request.trainable)]
        gradients = (self._sparse if self.sparse else self._dense)(weights, open_pass, grad, request)
        self.close(open_pass)
        return weights_gradient, gradients

    def _dense(
        self, weights: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> list[Tensor | None]:
        if not any(request.trainable):
            return [None] * len(weights)
        sums = []
        for weight, trainable in zip(weights, request.trainable, strict=True):
            sums.append(_floats(weight.shape if trainable else 0, grad))
            prefer_huge_pages(sums[-1])
            sums[-1].zero_()
        place = self.place
        tables = [place.export(table, "grad") for table in (self._split(sums[0], 0) if self.flat else sums)]
        self.passes.add_dense_gradient(open_pass.lookup, place.export(grad, "grad"), tables, place.context())
        wanted = zip(sums, weights, request.trainable, strict=True)
        return [total.to(weight.dtype) if trainable else None for total, weight, trainable in wanted]

    def _sparse(
        self, weights: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> list[Tensor | None]:
        rows, values = rows_and_values(self, open_pass, grad)
        if self.flat:
            starts = itertools.accumulate((table.rows for table in self.layout.tables), initial=0)
            rows = [torch.cat([its_rows + start for its_rows, start in zip(rows, starts, strict=False)])]
            values = [torch.cat(values)]
        wanted = zip(rows, values, weights, request.trainable, strict=True)
        return [_coalesced(*parts) if trainable else None for *parts, trainable in wanted]


def rows_and_values(engine: Engine, open_pass: Open, grad: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """By table, the distinct rows of a pass, and their summed gradients back to back."""
    place, passes, lookup = engine.place, engine.passes, open_pass.lookup
    if isinstance(passes, _core.Operator):
        found = passes.sparse_gradient(lookup, place.export(grad, "grad"), place.context())
        return [adopt(rows) for rows, _ in found], [adopt(values) for _, values in found]
    with engine._lock:
        counts = passes.count_distinct_rows(lookup, place.context())
        rows = [torch.empty(count, dtype=torch.int64, device=place.device) for count in counts]
        values = [
            _floats(count * table.dim, grad)
            for count, table in zip(counts, engine.layout.tables, strict=True)
        ]
        arrays = [[place.export(array, "") for array in its] for its in (rows, values)]
        passes.write_sparse_gradient(
            lookup, place.export(grad, "grad"), arrays[0], arrays[1], place.context()
        )
    return rows, values


def _floats(shape: int | torch.Size, grad: Tensor) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device=grad.device)


def _coalesced(rows: Tensor, values: Tensor, weight: Tensor) -> Tensor:
    values = values.view(-1, weight.shape[1]).to(weight.dtype)
    return torch.sparse_coo_tensor(
        rows[None], values, weight.shape, device=weight.device, check_invariants=False, is_coalesced=True
    )
