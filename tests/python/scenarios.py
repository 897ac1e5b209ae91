"""Seeded random tables and batches, and a plain double-precision lookup in PyTorch."""

import dataclasses
import os
import random
import subprocess
import sys
import textwrap

import torch


@dataclasses.dataclass
class Batch:
    indices: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None = None
    sizes: list | None = None


class Scenario:
    def __init__(self, seed, *, poolings=("sum", "sum", "mean", "none"), dims=(1, 3, 4, 16, 20, 64, 130)):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        pick = self.random.choice
        self.pooling = pick(poolings)
        dim = pick(dims)
        self.shapes = [
            (pick([1, 5, 70, 3000]), dim if self.pooling == "none" else pick(dims))
            for _ in range(pick([1, 2, 4]))
        ]
        self.features = [table for table in range(len(self.shapes)) for _ in range(pick([1, 1, 2]))]

    def chance(self):
        return self.random.random() < 0.5

    def values(self, *shape):
        """Multiples of 1/8, whose sums are exact, so that a lost or doubled id cannot hide in a tolerance."""
        return torch.randint(-8, 9, shape, generator=self.generator) / 8

    def batch(self, *, weighted=False, ranks=0, size=None):
        size = size or self.random.choice([1, 7, 300])
        sizes = (
            [[self.random.randint(0, size) for _ in range(ranks)] for _ in self.features] if ranks else None
        )
        ids, lengths = [], []
        for feature, table in enumerate(self.features):
            bags = sum(sizes[feature]) if ranks else size
            low, high = self.random.choice([(1, 1), (0, 3), (0, 25)])
            lengths.append(torch.randint(low, high + 1, (bags,), generator=self.generator))
            shares = torch.rand(int(lengths[-1].sum()), generator=self.generator) ** 3
            ids.append((shares * self.shapes[table][0]).long())
        dtype = self.random.choice([torch.int32, torch.int64])
        indices = torch.cat(ids).to(dtype)
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0).to(dtype)
        return Batch(indices, offsets, self.values(len(indices)) if weighted else None, sizes)

    def look_up(self, tables, batch, weights=None):
        """The output that the operator should give, with autograd."""
        bags = (len(batch.offsets) - 1) // len(self.features)
        sizes = batch.sizes or [[bags]] * len(self.features)
        blocks, first = [], 0
        for table, its_sizes in zip(self.features, sizes, strict=True):
            offsets = batch.offsets[first : first + sum(its_sizes) + 1].long()
            first += sum(its_sizes)
            rows = tables[table][batch.indices[offsets[0] : offsets[-1]].long()]
            if weights is not None:
                rows = rows * weights[offsets[0] : offsets[-1], None]
            if self.pooling != "none":
                owners = torch.repeat_interleave(offsets.diff())
                rows = rows.new_zeros(len(offsets) - 1, rows.shape[1]).index_add(0, owners, rows)
            blocks.append(rows / offsets.diff().clamp(min=1)[:, None] if self.pooling == "mean" else rows)
        if batch.sizes:
            parts = [block.split(its_sizes) for block, its_sizes in zip(blocks, sizes, strict=True)]
            return torch.cat([part.flatten() for rank in zip(*parts, strict=True) for part in rank])
        return torch.cat(blocks, dim=0 if self.pooling == "none" else 1)


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = (t.detach().to_dense().double() for t in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def run_python(code, *arguments, env=None):
    """Runs code in a new interpreter, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | (env or {}),
        check=False,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout.strip()
