"""A pipeline of two stages: rank 0 holds the tables, and rank 1 the model on top of them.

    holdall launch -n 2 -- python examples/pipeline.py

While one stage works on a micro-batch, the other works on the next. Started alone, it runs both stages in one
process and prints the same losses.
"""

import sys

import numpy as np
from numpy.typing import NDArray

import holdall
import holdall.distributed as dist

STEPS, MICRO_BATCHES, ROWS, DIM, IDS = 60, 4, 64, 8, 100
SHAPE = (ROWS, 2 * DIM)
Floats = NDArray[np.float32]


def ids_of(step: int, part: int) -> NDArray[np.int64]:
    """Users and items. Both stages draw the same, so no label has to travel."""
    return np.random.default_rng([step, part]).integers(IDS, size=(2, ROWS))


class Tables:
    def __init__(self) -> None:
        self.tables = holdall.EmbeddingTables([holdall.Table(IDS, DIM)] * 2, holdall.optim.Adagrad(0.1))
        self.lookups = [holdall.Lookup() for _ in range(MICRO_BATCHES)]

    def forward(self, step: int, part: int) -> Floats:
        return self.tables.forward(
            ids_of(step, part).ravel(), np.arange(2 * ROWS + 1), lookup=self.lookups[part]
        )

    def update(self, gradients: list[Floats]) -> None:
        for lookup, gradient in zip(self.lookups, gradients, strict=True):
            self.tables.accumulate(gradient, lookup=lookup)
        self.tables.apply_accumulated()


def head(step: int, part: int, pooled: Floats) -> Floats:
    """Scores the product of the two vectors, and returns their gradient."""
    users, items = ids_of(step, part)
    first, second = np.hsplit(pooled, 2)
    errors = ((first * second).sum(1) - (users % 3) * (items % 2))[:, None].astype(np.float32)
    if step % 10 == 0 and part == 0:
        print(f"step {step:2}  loss {np.square(errors).mean():.6f}")
    return np.hstack([errors * second / ROWS, errors * first / ROWS], dtype=np.float32)


def run_first_stage() -> None:
    tables = Tables()
    gradients = [np.empty(SHAPE, np.float32) for _ in range(MICRO_BATCHES)]
    for step in range(STEPS):
        works = []
        for part, gradient in enumerate(gradients):
            ops = [
                dist.P2POp(dist.isend, tables.forward(step, part), 1, tag=part),
                dist.P2POp(dist.irecv, gradient, 1, tag=part),
            ]
            if step == 0:
                print(*ops, sep="\n", file=sys.stderr)
            works += dist.batch_isend_irecv(ops)
        for work in works:
            work.wait()
        tables.update(gradients)


def run_second_stage() -> None:
    pooled = np.empty(SHAPE, np.float32)
    for step in range(STEPS):
        for part in range(MICRO_BATCHES):
            dist.recv(pooled, 0, tag=part)
            # The send keeps its array, and goes on without its handle.
            dist.isend(head(step, part, pooled), 0, tag=part)


def run_alone() -> None:
    tables = Tables()
    for step in range(STEPS):
        tables.update([head(step, part, tables.forward(step, part)) for part in range(MICRO_BATCHES)])


if __name__ == "__main__":
    world = dist.init_process_group()
    if world.size() > 2:
        sys.exit("this pipeline has two stages, so it takes two ranks")
    (run_alone if world.size() == 1 else [run_first_stage, run_second_stage][world.rank()])()
