"""The workloads of workloads.json, and batches for them."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

BATCHES = 8

Batch = tuple[torch.Tensor, torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    rows: list[int]
    dims: list[int]
    bags: list[float]
    batch: int
    ragged: bool
    zipf: float

    def batches(self) -> list[Batch]:
        """Each as int64 indices and offsets."""
        random = np.random.default_rng(0)
        ids, lengths = [], []
        for rows, bag in zip(self.rows, self.bags, strict=True):
            shape = (BATCHES, self.batch)
            lengths.append(random.poisson(bag, shape) if self.ragged else np.full(shape, int(bag)))
            ends = lengths[-1].sum(axis=1).cumsum()
            ids.append(np.split(self._draw(random, rows, ends[-1]), ends[:-1]))
        return [
            (
                torch.tensor(np.concatenate([table[number] for table in ids])),
                torch.tensor(np.concatenate([[0], *(table[number] for table in lengths)]).cumsum()),
            )
            for number in range(BATCHES)
        ]

    def _draw(self, random: np.random.Generator, rows: int, count: int) -> NDArray[np.int64]:
        shares = np.cumsum(np.arange(1.0, rows + 1) ** -self.zipf)
        ranks = np.searchsorted(shares, random.random(count) * shares[-1])
        return np.asarray(random.permutation(rows)[ranks])


def read_workloads(path: Path) -> list[Workload]:
    workloads = []
    for name, item in json.loads(path.read_text())["workloads"].items():
        tables = item.get("tables") or np.size(item["rows"])
        rows, dims, bags = (
            np.broadcast_to(item.get(key, 1), tables).tolist() for key in ("rows", "dim", "bag")
        )
        workloads.append(
            Workload(name, rows, dims, bags, item["batch"], item.get("ragged", False), item.get("zipf", 0))
        )
    return workloads
