"""What the modules share whose tables are no tensors: sharded, remote and open ones."""

from typing import Any

import torch
from torch import Tensor, nn

from holdall import distributed, optim
from holdall._embedding import EmbeddingTables
from holdall._table import Table
from holdall.torch._autograd import look_up
from holdall.torch._engine import MonitoredModule
from holdall.torch._optimizer import FusedOptimizer
from holdall.torch._sharded_engine import ShardedEngine
from holdall.torch._teams import Team
from holdall.torch._tensors import DTYPES, BatchSizes


def shared_seed(seed: int | None, group: distributed.ProcessGroup | None) -> int:
    """The given seed, or one that rank 0 draws from PyTorch's generator."""
    if seed is not None:
        return seed
    drawn = torch.randint(2**62, (), device="cpu")
    if group is not None:
        distributed.broadcast(drawn, group=group, group_src=0)
    return int(drawn)


def tensor_of(array: Any) -> Tensor:
    """A live view of an operator's array. NumPy holds bf16 as uint16."""
    if array.dtype == "uint16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


class DistantModule(nn.Module, MonitoredModule):
    _engine: ShardedEngine
    _tables: EmbeddingTables

    def __init__(self, optimizer: optim.Optimizer | None, output_dtype: torch.dtype) -> None:
        super().__init__()
        if optimizer is None:
            raise TypeError("these tables need a fused optimizer, such as holdall.optim.Adagrad(0.1)")
        if output_dtype not in DTYPES.values():
            raise TypeError(f"output_dtype must be float32, float16 or bfloat16, not {output_dtype}")
        self.output_dtype = output_dtype

    def _start(self, team: Team, divisor: int, accumulate: bool) -> None:
        self._engine = ShardedEngine(self._tables, team, divisor=divisor, accumulate=accumulate)
        self._step = torch.tensor(self._tables.step, dtype=torch.int64, device="cpu")
        self.anchor = nn.Parameter(torch.empty(0, device="cpu"))
        self.optimizer = FusedOptimizer(self._engine, [self.anchor])

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        *,
        batch_sizes: BatchSizes | None = None,
    ) -> Tensor:
        """Looks up and pools this rank's batch, as `EmbeddingTables.forward` does."""
        self._check(indices, offsets, per_sample_weights, batch_sizes)
        output = look_up(
            self._engine,
            [self.anchor, self._step],
            indices,
            offsets,
            per_sample_weights,
            batch_sizes=batch_sizes,
            training=self.training,
        )
        return output if self.output_dtype == torch.float32 else output.to(self.output_dtype)

    @property
    def tables(self) -> tuple[Table, ...]:
        """The whole tables' shapes."""
        return self._tables.tables

    @property
    def output_dim(self) -> int:
        """The width of the output."""
        return self._tables.output_dim

    @property
    def bounds_violations(self) -> int:
        """The bad ids and offsets that were repaired in this rank's batches."""
        return self._tables.bounds_violations

    def full_weight(self, table: int | str, first_row: int = 0, count: int | None = None) -> Tensor:
        """A float32 copy of whole rows, by default all from `first_row` on."""
        return torch.from_numpy(self._tables.read_rows(table, first_row, count))

    def load_full_weight(self, table: int | str, rows: Tensor, first_row: int = 0) -> None:
        """Stores `[count, dim]` rows. With sharded tables every rank gives the same ones."""
        self._tables.write_rows(table, first_row, rows.detach().float())

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Also forgets what the fused optimizer has accumulated."""
        self._engine.discard_accumulated()
        super().zero_grad(set_to_none)

    def _restart_at(self, step: int) -> None:
        self._step.fill_(step)
        self._tables.step = step

    def _check(self, *batch: Any) -> None:
        """Sees a batch before its lookup does."""
