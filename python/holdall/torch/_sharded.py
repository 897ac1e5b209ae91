"""Tables that are spread over the ranks, as a module."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from holdall import _core, _sharding, optim
from holdall._checks import Path
from holdall._sharding import Placement, Shard, Sharding
from holdall._table import BoundsCheck, Pooling, Table, position_of
from holdall.distributed._group import group_for_tables
from holdall.torch._autograd import checked_batch, is_compiling
from holdall.torch._distant import DistantModule, shared_seed, tensor_of
from holdall.torch._teams import Ranks
from holdall.torch._tensors import uncompiled

_STATE_VERSION = 1


class ShardedEmbeddingTables(DistantModule):
    """`EmbeddingTables` with a fused optimizer, whose tables are spread over the ranks of a process group.

    Each rank gives its own batch, of any size. The constructor, the passes, `full_weight` and
    `load_full_weight` are collectives: all ranks make them in the same order. The shards are neither
    parameters nor buffers, so the module may stand beside DistributedDataParallel or inside it. Its one
    parameter is empty, and freezes the tables if it requires no gradient.

    `state_dict` holds this rank's shards and optimizer state, so each rank saves and loads its own.
    `holdall.torch.checkpoint.ReshardingPlanner` loads a distributed checkpoint with other placements.

    Args:
        tables: Their shapes.
        optimizer: One of `holdall.optim`.
        group: A group of `holdall.distributed` or torch.distributed. The default is the former's default, or
            else the latter's.
        sharding: "auto", "table", "row", "column" or "replicated"; or those by table, as a list or a mapping;
            or a `holdall.Placement` for every table.
        memory_limit: The most bytes of tables and state on one rank. The default is its share of its machine.
        params: A benchmark-parameters file with the traffic to plan for.
        batch_size: The rows of one step over all ranks, to plan for.
        average_gradients: Divides the gradient by the number of ranks, as DistributedDataParallel does.
            Otherwise the ranks' gradients add up.
        seed: Decides the first weights and the rounding. By default rank 0 draws it from PyTorch's generator.

    The other arguments are those of `EmbeddingTables`.
    """

    _tables: _sharding.ShardedEmbeddingTables

    def __init__(
        self,
        tables: Iterable[Table],
        optimizer: optim.Optimizer,
        *,
        group: Any = None,
        sharding: Sharding = "auto",
        memory_limit: int | None = None,
        params: Path | None = None,
        batch_size: int | None = None,
        average_gradients: bool = True,
        seed: int | None = None,
        pooling: Pooling = "sum",
        feature_tables: Iterable[int | str] | None = None,
        bounds_check: BoundsCheck = "error",
        stochastic_rounding: bool = True,
        accumulate: bool = False,
        output_dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(optimizer, output_dtype)
        ranks = group_for_tables(group)
        self._tables = _sharding.ShardedEmbeddingTables(
            tables,
            optimizer,
            group=ranks,
            sharding=sharding,
            memory_limit=memory_limit,
            params=params,
            batch_size=batch_size,
            pooling=pooling,
            feature_tables=feature_tables,
            bounds_check=bounds_check,
            stochastic_rounding=stochastic_rounding,
            seed=shared_seed(seed, ranks),
        )
        self._start(Ranks(ranks), ranks.size() if average_gradients else 1, accumulate)

    @property
    def placements(self) -> tuple[Placement, ...]:
        """Where each table lies."""
        return self._tables.placements

    def shard(self, table: int | str) -> Shard | None:
        """This rank's part of a table, or None."""
        return self._tables.shard(table)

    def shard_tensors(self, table: int | str) -> dict[str, Tensor]:
        """Live views of this rank's part of a table: "weight", and the optimizer's state by name."""
        arrays = self._tables._memory(position_of(table, self.tables))
        return dict(zip(("weight", *self._engine.optimizer.state_names), map(tensor_of, arrays), strict=True))

    def get_extra_state(self) -> dict[str, Any]:
        """This rank's part of `state_dict`."""
        # torch.distributed.checkpoint keeps one copy of each key, so a key tells the shard's place.
        shards = {
            f"table {table}, rows {rows.start}:{rows.stop}:{rows.step}, "
            f"columns {columns.start}:{columns.stop}": self.shard_tensors(table)
            for table, (rows, columns) in self._tables._shards.items()
        }
        return {"version": _STATE_VERSION, "step": int(self._step), "shards": shards}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Refuses the state of another rank, plan or optimizer."""
        if state["version"] != _STATE_VERSION:
            raise ValueError("these sharded tables were saved by a newer Holdall")
        own = self.get_extra_state()
        if state["shards"].keys() != own["shards"].keys():
            raise ValueError(
                f"rank {self._tables.group.rank()} holds other shards than this state_dict. Each rank "
                "loads the one that it saved, with the same placements; for other ones, load a distributed "
                "checkpoint with holdall.torch.checkpoint.ReshardingPlanner"
            )
        for place, tensors in own["shards"].items():
            if {name: t.shape for name, t in tensors.items()} != {
                name: t.shape for name, t in state["shards"][place].items()
            }:
                raise ValueError(
                    f"this state_dict is not from a fused {type(self._engine.optimizer).__name__}"
                )
        for place, tensors in own["shards"].items():
            for name, tensor in tensors.items():
                tensor.copy_(state["shards"][place][name])
        self._restart_at(state["step"])

    @uncompiled
    def _check(self, *batch: Any) -> None:
        """The other ranks must hear of a batch that never reaches the operator."""
        try:
            checked, _ = checked_batch(self._engine, *batch)
            if not is_compiling():
                self._engine.exported(checked)
        except (TypeError, ValueError) as error:
            _core.refuse_batch(self._engine.core, ascii(error))
            raise

    def extra_repr(self) -> str:
        kinds = [placement.kind for placement in self.placements]
        optimizer = type(self._engine.optimizer).__name__
        return f"sharding={kinds}, ranks={self._tables.group.size()}, optimizer={optimizer}"
