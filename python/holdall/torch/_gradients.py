"""Backward passes that give ordinary gradients, for an optimizer of PyTorch's."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from holdall.torch._engine import Engine, Open, Request
from holdall.torch._tensors import adopt, export, prefer_huge_pages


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
            sums.append(torch.empty(weight.shape if trainable else 0, dtype=torch.float32, device="cpu"))
            prefer_huge_pages(sums[-1])
            sums[-1].zero_()
        tables = [export(table, "grad") for table in (self._split(sums[0], 0) if self.flat else sums)]
        self.core.add_dense_gradient(open_pass.lookup, export(grad, "grad"), tables, torch.get_num_threads())
        wanted = zip(sums, weights, request.trainable, strict=True)
        return [total.to(weight.dtype) if trainable else None for total, weight, trainable in wanted]

    def _sparse(
        self, weights: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> list[Tensor | None]:
        found = self.core.sparse_gradient(open_pass.lookup, export(grad, "grad"), torch.get_num_threads())
        rows = [adopt(its_rows) for its_rows, _ in found]
        values = [adopt(its_values) for _, its_values in found]
        if self.flat:
            starts = itertools.accumulate((table.rows for table in self.layout.tables), initial=0)
            rows = [torch.cat([its_rows + start for its_rows, start in zip(rows, starts, strict=False)])]
            values = [torch.cat(values)]
        wanted = zip(rows, values, weights, request.trainable, strict=True)
        return [_coalesced(*parts) if trainable else None for *parts, trainable in wanted]


def _coalesced(rows: Tensor, values: Tensor, weight: Tensor) -> Tensor:
    values = values.view(-1, weight.shape[1]).to(weight.dtype)
    return torch.sparse_coo_tensor(
        rows[None], values, weight.shape, device="cpu", check_invariants=False, is_coalesced=True
    )
