"""Tables that are keyed by arbitrary numbers or texts, as a module."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from holdall import _embedding, _sharding, optim
from holdall._open import Eviction, OpenVocabularies
from holdall._sharding import Sharding
from holdall._table import Pooling, Table, checked_tables
from holdall.distributed._group import group_for_tables
from holdall.torch import _replicas
from holdall.torch._autograd import refuse_tracing
from holdall.torch._distant import DistantModule, shared_seed, tensor_of
from holdall.torch._teams import Ranks, Team
from holdall.torch._tensors import BatchSizes, check_tensor, checked_batch_sizes, uncompiled

_STATE_VERSION = 1


class OpenEmbeddingTables(DistantModule):
    """`EmbeddingTables` with a fused optimizer, whose ids are any 64-bit numbers or texts. None collide.

    A table of n rows holds up to n - 1 ids, and takes its memory as they arrive. Ids without a row share row
    0, which starts at zero. Ids are counted and admitted only in `train()` mode with gradients enabled.

    The one parameter is empty, and freezes the tables and their ids if it requires no gradient. `state_dict`
    holds the ids and the used rows with their optimizer state; with `sharding`, this rank's.

    Args:
        tables: Their shapes.
        optimizer: One of `holdall.optim`.
        id_type: `int` or `str`.
        min_count: An id gets a row in the batch in which it has occurred this often.
        eviction: Which id leaves a full table: "age" for the one that was used longest ago, or "frequency"
            for the rarest. Its row gets fresh weights and state. This and `min_count` may be lists by table.
        sharding: None keeps the tables in this process. Anything else is as for `ShardedEmbeddingTables`, as
            are `group` and `average_gradients`, and makes all methods but `state_dict` collectives.
        seed: Decides an id's first weights, and the rounding. By default it comes from PyTorch's generator.
            `load_state_dict` replaces it.

    The other arguments are those of `EmbeddingTables`.

    Example:
        >>> tables = holdall.torch.OpenEmbeddingTables(
        ...     [holdall.Table(1_000_000, 16)], holdall.optim.Adagrad(0.05), id_type=str, min_count=2
        ... )
        >>> tables(["ann", "bo", "ann"], torch.tensor([0, 2, 3])).sum().backward()
    """

    def __init__(
        self,
        tables: Iterable[Table],
        optimizer: optim.Optimizer,
        *,
        id_type: type[int] | type[str] = int,
        min_count: int | Sequence[int] = 1,
        eviction: Eviction | Sequence[Eviction] = "age",
        sharding: Sharding | None = None,
        group: Any = None,
        average_gradients: bool = True,
        seed: int | None = None,
        pooling: Pooling = "sum",
        feature_tables: Iterable[int | str] | None = None,
        stochastic_rounding: bool = True,
        accumulate: bool = False,
        output_dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(optimizer, output_dtype)
        if sharding is None and group is not None:
            raise ValueError('group needs sharding, such as "auto"')
        self._shapes = checked_tables(tables)
        untouched = [dataclasses.replace(table, init_bound=0) for table in self._shapes]
        ranks = None if sharding is None else group_for_tables(group)
        self._seed, self._loads = shared_seed(seed, ranks), 0
        options: dict[str, Any] = {"pooling": pooling, "feature_tables": feature_tables}
        options |= {"stochastic_rounding": stochastic_rounding, "seed": self._seed}
        if sharding is None:
            self._tables = _embedding.EmbeddingTables(untouched, optimizer, **options)
        else:
            self._tables = _sharding.ShardedEmbeddingTables(
                untouched, optimizer, group=ranks, sharding=sharding, **options
            )
        bounds = [table.init_bound for table in self._shapes]
        self._vocabularies = OpenVocabularies(
            self._tables, id_type=id_type, min_count=min_count, eviction=eviction, init_bound=bounds
        )
        self._is_local = ranks is None
        team = Team() if ranks is None else Ranks(ranks)
        self._start(team, ranks.size() if ranks is not None and average_gradients else 1, accumulate)
        if self._is_local:
            _replicas.guard(self)

    @uncompiled
    def forward(
        self,
        indices: Tensor | Sequence[str],
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        *,
        batch_sizes: BatchSizes | None = None,
    ) -> Tensor:
        """As `EmbeddingTables.forward`. The ids are a tensor, or with `id_type=str` a list."""
        refuse_tracing()
        if self._is_local:
            _replicas.refuse_fsdp(self)
        try:
            sizes = self._checked_sizes(len(indices), offsets, per_sample_weights, batch_sizes)
        except (TypeError, ValueError) as error:
            self._vocabularies._core.refuse_batch(ascii(error))
            raise
        learns = self.training and torch.is_grad_enabled() and self.anchor.requires_grad
        if learns and torch._C._current_graph_task_id() != -1:
            raise RuntimeError(
                "open tables cannot be looked up again within a backward pass, where their ids may have "
                "other rows; look them up outside the checkpointed function, and pass that the result"
            )
        # A gradient that the loop has dropped holds no rows back.
        self._engine.pending.follow([self.anchor])
        mode = "admit" if learns else "find"
        # These rows live until their update, which keeps their ids from being evicted.
        rows = torch.from_numpy(
            self._vocabularies._rows(mode, indices, offsets, sizes, torch.get_num_threads())
        )
        output = super().forward(rows, offsets, per_sample_weights, batch_sizes=batch_sizes)
        if learns:
            output.register_hook(functools.partial(self._refuse_stale_gradient, self._loads))
        return output

    @property
    def tables(self) -> tuple[Table, ...]:
        """The tables' shapes."""
        return self._shapes

    def size(self, table: int | str) -> int:
        """How many ids have rows."""
        return self._vocabularies.size(table)

    def vectors(self, table: int | str) -> tuple[Tensor | list[str], Tensor]:
        """The ids that have rows, and a float32 copy of those rows."""
        ids, values = self._vocabularies.vectors(table)
        return ids if isinstance(ids, list) else torch.from_numpy(ids), torch.from_numpy(values)

    def load_vectors(self, table: int | str, ids: Tensor | Sequence[str], vectors: Tensor) -> None:
        """Gives these ids rows at once, with these weights. It raises ValueError if they find no room."""
        self._vocabularies.load_vectors(table, ids, torch.as_tensor(vectors).detach().float())

    def get_extra_state(self) -> dict[str, Any]:
        """The module's part of `state_dict`. It is a copy, as live rows would pass to other ids."""
        ids = self._vocabularies.state()
        for its in ids["tables"]:
            its |= {name: torch.from_numpy(its[name]) for name in ("keys", "counts", "last_uses")}
        rows = {
            table: [tensor_of(array[: ids["tables"][table]["used_rows"]]).clone() for array in arrays]
            for table, arrays in self._held_arrays().items()
        }
        kinds = {
            "version": _STATE_VERSION,
            "optimizer": type(self._engine.optimizer).__name__,
            "seed": self._seed,
        }
        return kinds | {"step": int(self._step), "ids": ids, "rows": rows, "precisions": self._precisions()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Refuses the state of another rank, plan or optimizer. A table may have more rows than it had."""
        if state["version"] != _STATE_VERSION:
            raise ValueError("these open tables were saved by a newer Holdall")
        if state["optimizer"] != type(self._engine.optimizer).__name__:
            raise ValueError(f"this state_dict is from a fused {state['optimizer']}")
        if state["precisions"] != self._precisions():
            raise ValueError(f"this state_dict is for tables in {state['precisions']}")
        self._vocabularies._check_place(state["ids"])
        copies = []
        for table, arrays in self._held_arrays().items():
            for array, saved in zip(arrays, state["rows"][table], strict=True):
                if array[: len(saved)].shape != saved.shape:
                    raise ValueError(f"table {table} was saved as {tuple(saved.shape)}, and is {array.shape}")
                copies.append((tensor_of(array[: len(saved)]), saved))
        self._vocabularies.restore(state["ids"])
        for own, saved in copies:
            own.copy_(saved)
        self._seed = state["seed"]
        self._engine.core.set_seed(self._seed)
        self._restart_at(state["step"])
        self._loads += 1
        pending = self._engine.pending
        was_waiting = bool(pending.arrivals or pending.summed)
        pending.forget()
        pending.is_stale = was_waiting

    def extra_repr(self) -> str:
        shapes = [(table.rows, table.dim) for table in self._shapes]
        return f"shapes={shapes}, optimizer={type(self._engine.optimizer).__name__}"

    def _refuse_stale_gradient(self, loads: int, _: Tensor) -> None:
        if loads != self._loads:
            raise RuntimeError(
                "the tables were loaded after this forward pass, so its rows have other ids now"
            )

    def _checked_sizes(
        self, ids: int, offsets: Tensor, weights: Tensor | None, batch_sizes: BatchSizes | None
    ) -> list[list[int]] | None:
        """A batch that the lookup would refuse must admit no ids."""
        check_tensor(offsets, "offsets")
        if weights is not None:
            check_tensor(weights, "per_sample_weights")
            if self._engine.layout.pooling == "none":
                raise ValueError("per-id weights need sum or mean pooling")
            if weights.shape != (ids,) or not weights.is_cpu or weights.is_complex():
                raise ValueError(f"per_sample_weights must be {ids} real numbers on the CPU")
        features = len(self._engine.layout.feature_tables)
        return None if batch_sizes is None else checked_batch_sizes(batch_sizes, features)

    def _held_arrays(self) -> dict[int, list[np.ndarray[Any, Any]]]:
        tables = self._tables
        is_sharded = isinstance(tables, _sharding.ShardedEmbeddingTables)
        held = tables._shards if is_sharded else range(len(self._shapes))  # type: ignore[attr-defined]
        return {table: tables._memory(table) for table in held}

    def _precisions(self) -> list[str]:
        return [table.precision for table in self._shapes]

    def _engine_tensors(self) -> list[Tensor]:
        return [self.anchor, self._step]
