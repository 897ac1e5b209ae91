"""Many tables in one module."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from holdall import optim
from holdall._table import BoundsCheck, Layout, Pooling, Table, position_of
from holdall.torch._engine import array_shapes
from holdall.torch._module import TableModule
from holdall.torch._tensors import DTYPES, BatchSizes, Device, allocate, check_fits


class EmbeddingTables(TableModule):
    """Many embedding tables behind one lookup.

    With `optimizer`, the used rows are updated by its rule: at the step of any other optimizer that holds the
    weights, or else at the end of each backward pass. Without one they get ordinary gradients.

    Args:
        tables: Their shapes. The first weights are drawn from PyTorch's generator.
        optimizer: One of `holdall.optim`, or None.
        pooling: How a bag's rows become its output. "none" keeps each id's row.
        feature_tables: The table of each feature, by name or position. The default is one feature each.
        bounds_check: What an id outside its table leads to. "error" raises IndexError. "warn" and "ignore"
            use row 0.
        stochastic_rounding: The fused optimizer rounds 16-bit weights by chance, so small updates add up.
        sparse: Without a fused optimizer, whether the gradients are sparse.
        accumulate: Gradients wait for a step, even if only `module.optimizer` holds the weights.
        output_dtype: Sums are float32, and are then converted to this.
        device: "cpu", "cuda" or "meta". `to` and `cuda` move the module later.

    Attributes:
        weights: A `[rows, dim]` parameter for each table. One that does not require a gradient is frozen.

    Example:
        >>> tables = holdall.torch.EmbeddingTables(
        ...     [holdall.Table(1000, 16, name="users"), holdall.Table(500, 8, name="items")],
        ...     holdall.optim.RowwiseAdagrad(0.05),
        ... )
        >>> pooled = tables(indices=torch.tensor([3, 7, 41]), offsets=torch.tensor([0, 1, 3]))
        >>> pooled.square().sum().backward()
    """

    def __init__(
        self,
        tables: Iterable[Table],
        optimizer: optim.Optimizer | None = None,
        *,
        pooling: Pooling = "sum",
        feature_tables: Iterable[int | str] | None = None,
        bounds_check: BoundsCheck = "error",
        stochastic_rounding: bool = True,
        sparse: bool = False,
        accumulate: bool = False,
        output_dtype: torch.dtype = torch.float32,
        device: Device = None,
    ) -> None:
        super().__init__()
        if output_dtype not in DTYPES.values():
            raise TypeError(f"output_dtype must be float32, float16 or bfloat16, not {output_dtype}")
        layout = Layout.of(
            tables,
            feature_tables,
            pooling=pooling,
            bounds_check=bounds_check,
            stochastic_rounding=stochastic_rounding,
        )
        # Whatever is wrong is refused before any memory is taken.
        method = optim.SGD() if optimizer is None else optimizer
        layout.make_operator(method, owns_memory=False)
        weights = [((table.rows, table.dim), DTYPES[table.precision]) for table in layout.tables]
        state = [(shape, torch.float32) for shapes in array_shapes(layout, method)[1:] for shape in shapes]
        check_fits(weights + state, device)

        self.sparse = sparse
        self.output_dtype = output_dtype
        self.weights = nn.ParameterList(nn.Parameter(weight) for weight in allocate(weights, device))
        self._keys = [str(position) for position in range(len(weights))]
        self._start(layout, list(self.weights), optimizer, accumulate=accumulate, numbered=True)
        self.reset_parameters()

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        *,
        batch_sizes: BatchSizes | None = None,
    ) -> Tensor:
        """Looks up and pools the rows.

        Args:
            indices: The ids of all bags, feature by feature.
            offsets: Bag b holds `indices[offsets[b]:offsets[b + 1]]`. There are features * batch size + 1.
            per_sample_weights: A factor for each id. It may require a gradient.
            batch_sizes: `[features]` or `[features][ranks]`, to give each feature its own batch size.

        Returns:
            `[batch size, output_dim]`, or `[ids, dim]` without pooling. With `batch_sizes` it is flat, and
            holds `[bags, dim]` for each rank and then each feature.
        """
        output = self._look_up(self._weights(), indices, offsets, per_sample_weights, batch_sizes)
        return output if self.output_dtype == torch.float32 else output.to(self.output_dtype)

    @property
    def tables(self) -> tuple[Table, ...]:
        """The tables' shapes."""
        return self._engine.layout.tables

    @property
    def output_dim(self) -> int:
        """The width of the output."""
        return self._engine.layout.output_dim

    @property
    def bounds_violations(self) -> int:
        """The bad ids and offsets that were repaired so far."""
        return self._engine.core.bounds_violations()

    def table_weight(self, table: int | str) -> nn.Parameter:
        """A table's parameter, by name or position."""
        return self.weights[position_of(table, self.tables)]  # type: ignore[no-any-return]

    def reset_parameters(self) -> None:
        """Draws new weights, and restarts the fused optimizer."""
        for table, weight in zip(self.tables, self.weights, strict=True):
            nn.init.uniform_(weight, -table.init_bound, table.init_bound)
        self._reset_optimizer()

    def extra_repr(self) -> str:
        names = [table.name for table in self.tables]
        named = f"names={names}, " if any(names) else ""
        return f"{named}pooling={self._engine.layout.pooling!r}{self._optimizer_repr()}"

    def _weights(self) -> list[Tensor]:
        # Indexing the list takes a microsecond for each table. Only computed weights need that.
        plain: dict[str, Any] = self.weights._parameters
        return [plain[key] if key in plain else getattr(self.weights, key) for key in self._keys]
