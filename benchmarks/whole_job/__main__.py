"""Times `holdall train` on a generated click log, beside PyTorch with FBGEMM's tables and Vowpal Wabbit."""

import argparse
import json
import os
import statistics
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from benchmarks.long_runs import measure
from benchmarks.peers.timing import keep_freed_memory
from benchmarks.whole_job import pytorch_models as peer

EPOCHS = 3
#: Every row is trained on, in every epoch.
ALL_ROWS = ["--set", "data.holdout=0"]
VOWPAL_WABBIT = [sys.executable, "-m", "vowpalwabbit", "--quiet"]
HOLDALL_RATES = (0.03, 0.06, 0.12)
VOWPAL_WABBIT_RATES = (0.125, 0.25, 0.5)


def compare_models(holdall: Path, folder: Path, log: pd.DataFrame, rounds: int) -> None:
    ids, labels = peer.ids_of(log), torch.tensor(log[0].to_numpy())
    shape = [f"model.dim={peer.DIM}", f"train.batch_size={peer.BATCH}"]
    train = ["train", folder / "train.tsv", "--epochs", EPOCHS, *ALL_ROWS, *(f"--set={its}" for its in shape)]
    print("| Model | Holdall, examples/s | PyTorch with FBGEMM | Ratio |\n|---|---|---|---|")
    for kind in ("fm", "deepfm"):
        pairs = [
            (
                EPOCHS * len(ids) / measure(holdall, *train, "--model", kind).seconds,
                peer.examples_per_second(ids, labels, deep=kind == "deepfm", epochs=EPOCHS),
            )
            for _ in range(rounds)
        ]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"| `{kind}` | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}× |", flush=True)


def write_for_vowpal_wabbit(log: pd.DataFrame, path: Path) -> None:
    """One namespace, with a letter for the column before each value, is its quickest to read."""
    cells = [pa.array(np.where(log[0] > 0, "1 |", "-1 |"))]
    for column, letter in zip(log.columns[1:], string.ascii_letters, strict=False):
        names = pa.array([f"{letter}{value}" for value in log[column].cat.categories])
        cells.append(names.take(log[column].cat.codes.to_numpy()))
    path.write_text("\n".join([*pc.binary_join_element_wise(*cells, " ").to_pylist(), ""]))


def compare_logistic_regression(holdall: Path, folder: Path, log: pd.DataFrame, rounds: int) -> None:
    test = peer.read_log(folder / "test.tsv")
    for name, its in (("train", log), ("test", test)):
        write_for_vowpal_wabbit(its, folder / f"{name}.vw")

    def train_theirs(rate: float) -> float:
        options = ["--loss_function=logistic", "-b", 22, "-l", rate, "-f", folder / "model.vw"]
        return measure(*VOWPAL_WABBIT, "-d", folder / "train.vw", *options).seconds

    def their_loss(rate: float) -> float:
        train_theirs(rate)
        measure(
            *VOWPAL_WABBIT, "-t", "-d", folder / "test.vw", "-i", folder / "model.vw", "-r", folder / "logits"
        )
        return float(np.logaddexp(0, -(2 * test[0] - 1) * np.loadtxt(folder / "logits")).mean())

    def train_ours(rate: float) -> float:
        options = ["--model", "linear", "--epochs", 1, *ALL_ROWS, f"--set=sparse.learning_rate={rate}"]
        return measure(holdall, "train", folder / "train.tsv", *options, "--out", folder / "run").seconds

    def our_loss(rate: float) -> float:
        train_ours(rate)
        scores = subprocess.check_output([holdall, "eval", folder / "run", folder / "test.tsv", "--json"])
        return float(json.loads(scores)["logloss"])

    our_best = min((our_loss(rate), rate) for rate in HOLDALL_RATES)
    their_best = min((their_loss(rate), rate) for rate in VOWPAL_WABBIT_RATES)
    os.sync()  # Writing the logs back is no part of a run.
    # Starting Python is no part of Vowpal Wabbit.
    start_up = min(measure(sys.executable, "-c", "import vowpalwabbit").seconds for _ in range(3))
    pairs = [(train_ours(our_best[1]), train_theirs(their_best[1]) - start_up) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print("\n| Logistic regression | Best learning rate | Test log loss | Seconds |\n|---|---|---|---|")
    for name, (loss, rate), seconds in (("Holdall", our_best, ours), ("Vowpal Wabbit", their_best, theirs)):
        print(f"| {name} | {rate} | {loss:.4f} | {seconds:.2f} |")


def compare_time_to_quality(holdall: Path, folder: Path, log: pd.DataFrame, rounds: int) -> None:
    """Runs at the default settings, from the text to the saved model."""
    runs: dict[str, list[float]] = {"linear": [], "fm": [], "deepfm": []}
    for _ in range(rounds):
        for kind, times in runs.items():
            times.append(
                measure(
                    holdall, "train", folder / "train.tsv", "--model", kind, "--out", folder / kind
                ).seconds
            )
    print("\n| Model | Seconds | Epochs | Test AUC | Test log loss |\n|---|---|---|---|---|")
    for kind, times in runs.items():
        epochs = len(json.loads((folder / kind / "metrics.json").read_text())["history"])
        test = json.loads(
            subprocess.check_output([holdall, "eval", folder / kind, folder / "test.tsv", "--json"])
        )
        scores = f"{test['auc']:.4f} | {test['logloss']:.4f}"
        print(f"| `{kind}` | {statistics.median(times):.1f} | {epochs} | {scores} |")


COMPARISONS = {
    "models": compare_models,
    "logistic": compare_logistic_regression,
    "quality": compare_time_to_quality,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_job", description=__doc__)
    parser.add_argument("holdall", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="in which the contenders take turns")
    parser.add_argument("--only", choices=COMPARISONS)
    arguments = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed, (part, rows) in enumerate({"train": arguments.rows, "test": arguments.rows // 10}.items()):
            measure(
                arguments.holdall, "generate", "--rows", rows, "--seed", seed, "--out", folder / f"{part}.tsv"
            )
        log = peer.read_log(folder / "train.tsv")
        for key, compare in COMPARISONS.items():
            if arguments.only in (None, key):
                compare(arguments.holdall, folder, log, arguments.rounds)


if __name__ == "__main__":
    main()
