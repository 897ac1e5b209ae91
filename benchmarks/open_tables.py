"""Times a step of open tables beside that of fixed ones, and prints a Markdown table."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch

import holdall.torch
from benchmarks.peers.workloads import BATCHES, Workload, read_workloads

#: The share of a batch's ids that have never occurred. The tables are full, so each evicts another.
NEW_SHARES = (0.0, 0.01, 0.1)
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def spread(numbers: torch.Tensor) -> torch.Tensor:
    """One to one, over all 64 bits."""
    return torch.from_numpy((numbers.numpy().astype(np.uint64) * _SPREAD).view(np.int64))


def fill(tables: holdall.torch.OpenEmbeddingTables, rows: list[int]) -> None:
    """Every id of the workload gets its row, so that the map is as large as it can be."""
    piece = 1 << 14
    for first in range(0, max(rows), piece):
        ids = [torch.arange(min(first, count), min(first + piece, count)) for count in rows]
        tables(spread(torch.cat(ids)), torch.tensor([0, *map(len, ids)]).cumsum(0))


def measure(workload: Workload, arguments: argparse.Namespace) -> list[tuple[float, float]]:
    """For each share of new ids, the open and the fixed tables' milliseconds."""
    shapes = [holdall.Table(rows + 1, dim) for rows, dim in zip(workload.rows, workload.dims, strict=True)]
    optimizer = holdall.optim.RowwiseAdagrad(0.01)
    fixed = holdall.torch.EmbeddingTables(shapes, optimizer)
    tables = holdall.torch.OpenEmbeddingTables(shapes, optimizer, eviction=arguments.eviction)
    fill(tables, workload.rows)
    batches = workload.batches()
    gradient = torch.randn(workload.batch, sum(workload.dims)) * 0.01
    next_id, results = 1 << 32, []
    for share in NEW_SHARES:
        times: tuple[list[float], list[float]] = [], []
        for number in range(arguments.steps):
            ids, offsets = batches[number % BATCHES]
            is_new = torch.rand(len(ids)) < share
            news = torch.arange(next_id, next_id := next_id + int(is_new.sum()))
            open_batch = spread(ids.masked_scatter(is_new, news)), offsets
            modules: list[torch.nn.Module] = [tables, fixed]
            turns = zip(modules, (open_batch, (ids.clone(), offsets)), times, strict=True)
            for module, batch, its_times in turns:
                start = time.perf_counter()
                module(*batch).backward(gradient)
                its_times.append(time.perf_counter() - start)
        # A mean, as a scan for ids to evict is rare and long.
        results.append(
            (1000 * statistics.mean(times[0][BATCHES:]), 1000 * statistics.mean(times[1][BATCHES:]))
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.open_tables", description=__doc__)
    parser.add_argument("--steps", type=int, default=300, help="for each cell")
    parser.add_argument("--eviction", choices=["age", "frequency"], default="age")
    arguments = parser.parse_args()
    workloads = read_workloads(Path(__file__).parent / "workloads.json")
    columns = [measure(workload, arguments) for workload in workloads]
    print("| New ids |", " | ".join(f"`{workload.name}`" for workload in workloads), "| Geometric mean |")
    print("|---" * (len(workloads) + 2) + "|")
    for share, row in zip(NEW_SHARES, zip(*columns, strict=True), strict=True):
        cells = " | ".join(f"{ours / fixed:.2f}× ({ours:.3g} / {fixed:.3g})" for ours, fixed in row)
        mean = statistics.geometric_mean(ours / fixed for ours, fixed in row)
        print(f"| {share:.0%} | {cells} | **{mean:.2f}×** |")


main()
