"""Tables on parameter servers, as a module."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from holdall import _remote, optim
from holdall._table import BoundsCheck, Pooling, Table
from holdall.torch._autograd import checked_batch
from holdall.torch._distant import DistantModule
from holdall.torch._teams import Team, Trainers
from holdall.torch._tensors import BatchSizes, uncompiled


class RemoteEmbeddingTables(DistantModule):
    """`EmbeddingTables` with a fused optimizer, whose rows lie on parameter servers.

    The rows are not in `state_dict`: `save` and `load` keep them on the servers, and after loading a
    `state_dict` of another moment, lookups are refused until `load` has been called. The module's one
    parameter is empty, and freezes the tables if it requires no gradient.

    Args:
        average_gradients: In the mode "sync", divides the gradient by the number of trainers, as
            DistributedDataParallel does. Otherwise their gradients add up.

    The other arguments are those of `holdall.RemoteEmbeddingTables` and of `EmbeddingTables`.
    """

    _tables: _remote.RemoteEmbeddingTables

    def __init__(
        self,
        tables: Iterable[Table],
        optimizer: optim.Optimizer,
        *,
        servers: _remote.Workers,
        trainers: _remote.Workers | None = None,
        name: str = "tables",
        mode: _remote.Mode = "sync",
        staleness: int | None = None,
        timeout: float = 1800,
        retry_after: float = 10,
        average_gradients: bool = True,
        seed: int = 0,
        pooling: Pooling = "sum",
        feature_tables: Iterable[int | str] | None = None,
        bounds_check: BoundsCheck = "error",
        stochastic_rounding: bool = True,
        accumulate: bool = False,
        output_dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(optimizer, output_dtype)
        self._tables = _remote.RemoteEmbeddingTables(
            tables,
            optimizer,
            servers=servers,
            trainers=trainers,
            name=name,
            mode=mode,
            staleness=staleness,
            timeout=timeout,
            retry_after=retry_after,
            pooling=pooling,
            feature_tables=feature_tables,
            bounds_check=bounds_check,
            stochastic_rounding=stochastic_rounding,
            seed=seed,
        )
        together = len(self._tables._trainers) if mode == "sync" else 1
        team = Trainers(self._tables._core) if together > 1 else Team()
        self._start(team, together if average_gradients else 1, accumulate)
        #: The step at the last `load` or `barrier`, and that of a `state_dict` whose rows are not there.
        self._restored_step: int | None = None
        self._missing_step: int | None = None

    @uncompiled
    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        *,
        batch_sizes: BatchSizes | None = None,
    ) -> None:
        """Fetches a later batch's rows as early as the mode allows. `forward` knows it by its contents."""
        batch, _ = checked_batch(self._engine, indices, offsets, per_sample_weights, batch_sizes)
        weights = None if batch.weights is None else batch.weights.detach()
        self._tables.prefetch(batch.indices, batch.offsets, weights, batch_sizes=batch.batch_sizes)

    def barrier(self) -> None:
        """Waits until every trainer that is left has called it, and their updates are applied."""
        self._tables.barrier()
        self._take_over_step(may_be_loaded=self._tables.step != int(self._step))

    def save(self, name: str = "latest") -> None:
        """The servers write the tables and the optimizer's state in their folders, whole or not at all."""
        self._tables.save(name)

    def load(self, name: str = "latest") -> bool:
        """The servers read a save. It returns False, and changes nothing, if there is none."""
        was_found = self._tables.load(name)
        self._take_over_step(may_be_loaded=was_found)
        return was_found

    def close(self) -> None:
        """This trainer is done, and the others go on without it. A graceful RPC shutdown calls it."""
        self._tables.close()

    def _take_over_step(self, *, may_be_loaded: bool) -> None:
        self._step.fill_(self._tables.step)
        if may_be_loaded:
            self._restored_step, self._missing_step = self._tables.step, None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # It is no key, so that the `state_dict`s of all releases fit each other.
        getattr(destination, "_metadata", {}).get(prefix[:-1], {})["remote_step"] = int(self._step)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)
        step = int(self._step)
        saved = metadata.get("remote_step", step)
        self._missing_step = None if step in (saved, self._restored_step) else saved

    def _check(self, *batch: Any) -> None:
        if self._missing_step is not None:
            raise RuntimeError(
                f"the state_dict that was loaded is from step {self._missing_step}, but it holds no rows, "
                f"and the servers have those of step {int(self._step)}; keep the rows with save(), and "
                "restore them with load()"
            )

    def extra_repr(self) -> str:
        optimizer = type(self._engine.optimizer).__name__
        return f"servers={self._tables._servers}, mode={self._tables._mode!r}, optimizer={optimizer}"
