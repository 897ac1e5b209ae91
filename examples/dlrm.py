"""Trains a DLRM on a Criteo-format click log. The choice of library changes one import and nothing else.

python examples/dlrm.py train.tsv.gz --test test.tsv.gz --library holdall
python examples/dlrm.py train.tsv.gz --test test.tsv.gz --library fbgemm
"""

import argparse
import gzip
import importlib
import math
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

MODULES = {
    "fbgemm": "fbgemm_gpu.split_table_batched_embeddings_ops_training",
    "holdall": "holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training",
}
NUMBERS, CATEGORIES = 13, 26
ROWS, DIM, BATCH = 100_000, 16, 1024
STEPS_PER_LINE = 10


class Log(NamedTuple):
    labels: Tensor
    numbers: Tensor
    ids: Tensor


class Dlrm(nn.Module):
    def __init__(self, ops: Any) -> None:
        super().__init__()
        self.tables = ops.SplitTableBatchedEmbeddingBagsCodegen(
            [(ROWS, DIM, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)] * CATEGORIES,
            optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=0.02,
            eps=1e-4,
        )
        self.tables.init_embedding_weights_uniform(-0.05, 0.05)
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 64), nn.SiLU(), nn.Linear(64, DIM))
        self.pairs = torch.triu_indices(CATEGORIES + 1, CATEGORIES + 1, offset=1)
        self.top = nn.Sequential(nn.Linear(DIM + self.pairs.shape[1], 64), nn.SiLU(), nn.Linear(64, 1))

    def forward(self, numbers: Tensor, ids: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        pooled = self.tables(ids.T.flatten(), torch.arange(ids.numel() + 1))
        vectors = torch.cat([dense, pooled], dim=1).view(len(ids), CATEGORIES + 1, DIM)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        logits: Tensor = self.top(torch.cat([dense, products], dim=1))
        return logits.squeeze(1)


def read_log(path: Path) -> Log:
    labels, numbers, ids = [], [], []
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
        for number, line in enumerate(lines, start=1):
            label, *cells = line.rstrip("\n").split("\t")
            if len(cells) != NUMBERS + CATEGORIES:
                raise SystemExit(f"{path}:{number}: expected {1 + NUMBERS + CATEGORIES} cells between tabs")
            if number > 1 or label.isdigit():
                labels.append(float(label))
                numbers.append([math.log1p(max(float(cell or 0), 0)) for cell in cells[:NUMBERS]])
                ids.append([zlib.crc32(cell.encode()) % ROWS for cell in cells[NUMBERS:]])
    return Log(torch.tensor(labels), torch.tensor(numbers), torch.tensor(ids))


def train(model: Dlrm, log: Log) -> None:
    optimizer = torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()], lr=0.005)
    losses: list[float] = []
    for labels, numbers, ids in zip(*(column.split(BATCH) for column in log), strict=True):
        loss = nn.functional.binary_cross_entropy_with_logits(model(numbers, ids), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % STEPS_PER_LINE == 0:
            print(f"step {len(losses):4} loss {sum(losses[-STEPS_PER_LINE:]) / STEPS_PER_LINE:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data", type=Path, help="a label, 13 numbers and 26 categories; `holdall generate` makes one"
    )
    parser.add_argument("--test", type=Path)
    parser.add_argument("--library", choices=MODULES, default="holdall")
    arguments = parser.parse_args()

    ops = importlib.import_module(MODULES[arguments.library])
    torch.manual_seed(0)
    model, log = Dlrm(ops), read_log(arguments.data)
    start = time.perf_counter()
    train(model, log)
    print(f"trained in {time.perf_counter() - start:.2f} s")
    if arguments.test:
        labels, numbers, ids = read_log(arguments.test)
        with torch.no_grad():
            print(
                f"test loss {nn.functional.binary_cross_entropy_with_logits(model(numbers, ids), labels):.6f}"
            )


if __name__ == "__main__":
    main()
