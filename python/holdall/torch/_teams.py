"""The processes whose gradients make one update of sharded, remote or open tables together."""

import secrets
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from holdall import _core, distributed

#: For each table, rows and their `[rows, dim]` gradients.
Sums = list[tuple[Tensor, Tensor]]


class Team:
    """One process alone. All members of a larger team make each call together."""

    def gather(self, values: Tensor) -> Tensor:
        """The flat values of all members, back to back."""
        return values

    def share_out(self, sums: Sums) -> Sums:
        """Adds up the members' gradients. Each row goes to one member."""
        return sums


class Ranks(Team):
    def __init__(self, group: distributed.ProcessGroup) -> None:
        self._group = group

    def gather(self, values: Tensor) -> Tensor:
        ranks = self._group.size()
        counts = torch.empty(ranks, dtype=torch.int64, device="cpu")
        distributed.all_gather_into_tensor(counts, counts.new_tensor([len(values)]), self._group)
        parts = [values.new_empty(count) for count in counts.tolist()]
        distributed.all_gather(parts, values, self._group)
        return torch.cat(parts)

    def share_out(self, sums: Sums) -> Sums:
        ranks = self._group.size()
        # Both are by rank, and then by table.
        places = [(rows % ranks == rank).nonzero()[:, 0] for rank in range(ranks) for rows, _ in sums]
        parts = [(rows[its], values[its]) for its, (rows, values) in zip(places, sums * ranks, strict=True)]
        sent = torch.tensor(list(map(len, places)), device="cpu").view(ranks, -1)
        counts = torch.empty_like(sent)
        distributed.all_to_all_single(counts, sent, group=self._group)
        dims = sent.new_tensor([values.shape[1] for _, values in sums])
        rows = self._trade([its for its, _ in parts], sent, counts)
        values = self._trade([its.flatten() for _, its in parts], sent * dims, counts * dims)
        tables = len(sums)
        return [
            joined(rows[table::tables], [its.view(-1, dim) for its in values[table::tables]])
            for table, dim in enumerate(dims.tolist())
        ]

    def _trade(self, parts: list[Tensor], sent: Tensor, received: Tensor) -> Sequence[Tensor]:
        output = parts[0].new_empty(int(received.sum()))
        sizes = received.sum(1).tolist(), sent.sum(1).tolist()
        distributed.all_to_all_single(output, torch.cat(parts), *sizes, self._group)
        return output.split(received.flatten().tolist())  # type: ignore[no-any-return]


class Trainers(Team):
    """They meet at the first parameter server, which gives each what all have brought."""

    def __init__(self, core: _core.Operator) -> None:
        self._core = core
        self._mark = secrets.randbits(63)

    def gather(self, values: Tensor) -> Tensor:
        return torch.cat([arrays[0] for _, arrays in self._meet([values])])

    def share_out(self, sums: Sums) -> Sums:
        marks, brought = zip(*self._meet([array for pair in sums for array in pair]), strict=True)
        shares = []
        for table in range(len(sums)):
            rows, values = joined(
                [its[2 * table] for its in brought], [its[2 * table + 1] for its in brought]
            )
            is_own = rows % len(marks) == marks.index(self._mark)
            shares.append((rows[is_own], values[is_own]))
        return shares

    def _meet(self, arrays: list[Tensor]) -> list[tuple[int, list[Tensor]]]:
        brought: Any = _core.remote_gather(self._core, [self._mark, [array.numpy() for array in arrays]])
        if any(its is None for its in brought):
            raise RuntimeError(
                "another trainer is at a barrier while this one reads the tables' .grad; in the synchronous "
                "mode all trainers clip or unscale alike"
            )
        return [(mark, [torch.tensor(array, device="cpu") for array in its]) for mark, its in brought]


def joined(rows: Sequence[Tensor], values: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The distinct rows of several parts, and their sums."""
    distinct, places = torch.cat(list(rows)).unique(return_inverse=True)
    total = values[0].new_zeros(len(distinct), values[0].shape[1])
    return distinct, total.index_add_(0, places, torch.cat(list(values)))
