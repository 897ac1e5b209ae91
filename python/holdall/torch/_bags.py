"""One table, behind the interfaces of `torch.nn.EmbeddingBag` and `torch.nn.Embedding`."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from holdall import optim
from holdall._table import Layout, Pooling, Table
from holdall.torch._module import TableModule
from holdall.torch._portable import is_exporting
from holdall.torch._tensors import PRECISIONS, Device, checked_ids, checked_weights, prefer_huge_pages

Module = TypeVar("Module", bound="_OneTable")


class _OneTable(TableModule):
    weight: Tensor
    padding_idx: int | None
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool

    @classmethod
    def from_pretrained(
        cls: type[Module],
        *args: Any,
        optimizer: optim.Optimizer | None = None,
        accumulate: bool = False,
        **kwargs: Any,
    ) -> Module:
        """As in `torch.nn`, with an optional fused optimizer, which needs `freeze=False`."""
        module: Module = super().from_pretrained(*args, **kwargs)  # type: ignore[misc]
        if optimizer is not None and not module.weight.requires_grad:
            raise ValueError("frozen weights have no use for an optimizer; pass freeze=False")
        module._start_table(optimizer, accumulate)
        return module

    def reset_parameters(self) -> None:
        """Draws new weights as `torch.nn` does, and restarts the fused optimizer."""
        prefer_huge_pages(self.weight)
        super().reset_parameters()  # type: ignore[misc]
        self._reset_optimizer()

    def extra_repr(self) -> str:
        return super().extra_repr() + self._optimizer_repr()

    def _weights(self) -> list[Tensor]:
        return [self.weight]

    def _pooling(self) -> Pooling:
        return "sum"

    def _start_table(self, optimizer: optim.Optimizer | None, accumulate: bool) -> None:
        if self.weight.dtype not in PRECISIONS:
            raise TypeError(f"the weights must be float32, float16 or bfloat16, not {self.weight.dtype}")
        self.weight.data = self.weight.data.contiguous()
        table = Table(*self.weight.shape, precision=PRECISIONS[self.weight.dtype])
        self._start(
            Layout((table,), (0,), self._pooling()),
            [self.weight],
            optimizer,
            accumulate=accumulate,
            numbered=False,
        )

    def _limit_norms(self, weight: Tensor, ids: Tensor) -> None:
        if self.max_norm is not None:
            torch.embedding_renorm_(weight.detach(), ids.contiguous(), self.max_norm, self.norm_type)

    def _pool(self, weight: Tensor, ids: Tensor, offsets: Tensor, factors: Tensor | None) -> Tensor:
        """Padding leaves the batch, so that not even weight decay or momentum moves its row."""
        if self.padding_idx is not None:
            kept = ids != self.padding_idx
            offsets = nn.functional.pad(kept.cumsum(0), (1, 0)).index_select(0, offsets)
            ids, factors = ids[kept], None if factors is None else factors[kept]
        return self._look_up([weight], ids, offsets, factors)

    def _rows(self, weight: Tensor, ids: Tensor) -> Tensor:
        """Each id's row, or zeros for padding."""
        rows = self._pool(weight, ids, torch.arange(ids.shape[0] + 1, device=ids.device), None)
        if self.scale_grad_by_freq and rows.requires_grad:
            _, positions, counts = ids.unique(return_inverse=True, return_counts=True)
            rows.register_hook(lambda grad: grad / counts[positions, None])
        return rows


class EmbeddingBag(_OneTable, nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` on Holdall's kernels, with the same arguments and two more.

    Args:
        optimizer: One of `holdall.optim`. It updates the used rows at the step of any other optimizer that
            holds the weight, or else at the end of each backward pass. Without one, the gradient is dense or
            sparse as `sparse` says.
        accumulate: Gradients wait for a step, even if only `module.optimizer` holds the weights.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        optimizer: optim.Optimizer | None = None,
        accumulate: bool = False,
    ) -> None:
        nn.EmbeddingBag.__init__(
            self,
            num_embeddings,
            embedding_dim,
            max_norm,
            norm_type,
            scale_grad_by_freq,
            mode,
            sparse,
            _weight,
            include_last_offset,
            padding_idx,
            device,
            dtype,
        )
        self._start_table(optimizer, accumulate)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Pools the bags: the rows of a 2-D `input`, or the stretches of a 1-D one that `offsets` start."""
        if is_exporting():
            return nn.EmbeddingBag.forward(self, input, offsets, per_sample_weights)
        ids = checked_ids(input, "input", flat=False)
        factors = None if per_sample_weights is None else checked_weights(per_sample_weights, ids).flatten()
        if factors is not None and self.mode != "sum":
            raise NotImplementedError(f"per_sample_weights need mode='sum', not mode={self.mode!r}")
        bounds = self._bounds(ids, offsets)
        ids, weight = ids.flatten(), self.weight
        self._limit_norms(weight, ids)
        if self._engine.layout.pooling != self._pooling():
            self._engine.change_layout(pooling=self._pooling())
        if self.mode == "max" or self.scale_grad_by_freq:
            return self._pool_in_pytorch(weight, ids, bounds, factors).to(weight.dtype)
        return self._pool(weight, ids, bounds, factors).to(weight.dtype)

    def _pooling(self) -> Pooling:
        if self.mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {self.mode!r}")
        return "mean" if self.mode == "mean" else "sum"

    def _bounds(self, ids: Tensor, offsets: Tensor | None) -> Tensor:
        """The offsets, ending with the number of ids."""
        if ids.dim() == 2 and offsets is None:
            return torch.arange(ids.shape[0] + 1, device=ids.device) * ids.shape[1]
        if ids.dim() != 1 or offsets is None:
            given = "without" if offsets is None else "with"
            raise ValueError(f"input must be 1-D with offsets, or 2-D without; it is {ids.dim()}-D {given}")
        offsets = checked_ids(offsets, "offsets")
        return (
            offsets
            if self.include_last_offset
            else torch.cat([offsets, offsets.new_full((1,), ids.shape[0])])
        )

    def _pool_in_pytorch(self, weight: Tensor, ids: Tensor, bounds: Tensor, factors: Tensor | None) -> Tensor:
        count = ids.shape[0]
        if bounds.numel() == 0 or bounds[0] != 0 or bounds[-1] != count or (bounds.diff() < 0).any():
            raise IndexError(f"offsets must start at 0, never fall, and end at the {count} ids")
        positions = torch.arange(count, device=ids.device)
        if self.padding_idx is not None:
            positions = positions.masked_fill(ids == self.padding_idx, count)
        rows = nn.functional.pad(self._rows(weight, ids), (0, 0, 0, 1))
        return nn.functional.embedding_bag(
            positions, rows, bounds[:-1].long(), mode=self.mode, per_sample_weights=factors, padding_idx=count
        )


class Embedding(_OneTable, nn.Embedding):
    """`torch.nn.Embedding` on Holdall's kernels, with the same arguments and two more.

    Args:
        optimizer: One of `holdall.optim`. It updates the used rows at the step of any other optimizer that
            holds the weight, or else at the end of each backward pass. Without one, the gradient is dense or
            sparse as `sparse` says.
        accumulate: Gradients wait for a step, even if only `module.optimizer` holds the weights.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        optimizer: optim.Optimizer | None = None,
        accumulate: bool = False,
    ) -> None:
        nn.Embedding.__init__(
            self,
            num_embeddings,
            embedding_dim,
            padding_idx,
            max_norm,
            norm_type,
            scale_grad_by_freq,
            sparse,
            _weight,
            _freeze,
            device,
            dtype,
        )
        self._start_table(optimizer, accumulate)

    def forward(self, input: Tensor) -> Tensor:
        """Each id's row: the shape of `input`, with one more axis."""
        if is_exporting():
            return nn.Embedding.forward(self, input)
        ids, weight = checked_ids(input, "input", flat=False).flatten(), self.weight
        self._limit_norms(weight, ids)
        rows = self._rows(weight, ids).to(weight.dtype)
        if self.padding_idx is not None:
            rows = torch.where((ids == self.padding_idx)[:, None], weight.detach()[self.padding_idx], rows)
        return rows.view(*input.shape, weight.shape[1])
