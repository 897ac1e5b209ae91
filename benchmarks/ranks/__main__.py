"""Measures messages between two ranks, and the speed and memory of sharded training, all on this machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ENVIRONMENT = os.environ | {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
MPIRUN = ["mpirun", "-n", "2"]
# Runs a rank's command, and prints its peak resident memory in KiB.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RESAVE = """
import sys, holdall.distributed
holdall.load(sys.argv[1], group=holdall.distributed.init_process_group()).save(sys.argv[2])
"""


def run(*words: object) -> str:
    result = subprocess.run(
        list(map(str, words)), env=ENVIRONMENT, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout.rstrip()


def launch(holdall: Path, ranks: int) -> list[object]:
    return [holdall, "launch", "-n", ranks, "--"]


def bandwidth(holdall: Path, scratch: Path) -> None:
    # Bare Gloo, like PyTorch below, is faster when its threads may use both cores.
    print(run(*MPIRUN, "--bind-to", "none", holdall.with_name("bandwidth"), scratch))


def latency(holdall: Path, scratch: Path) -> None:
    print(
        run(holdall, "launch", "-n", 2, "--no-bind", "--", sys.executable, "-m", "benchmarks.ranks.latency")
    )


def speed(holdall: Path, scratch: Path) -> None:
    log = scratch / "clicks.tsv"
    run(holdall, "generate", "--rows", 1_000_000, "--out", log)
    train = [holdall, "train", log, "--model", "deepfm", "--epochs", 2, "--threads", 1, "--json"]
    starts: dict[str, list[object]] = {
        "one rank": [],
        "two on gloo": launch(holdall, 2),
        "two on mpi": [*MPIRUN],
    }
    for batch_size in (1024, 4096):
        command = [*train, "--set", f"train.batch_size={batch_size}"]
        rounds = [
            [json.loads(run(*start, *command))["train"]["examples_per_second"] for start in starts.values()]
            for _ in range(5)
        ]
        medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
        for name, rate in zip(starts, medians, strict=True):
            print(
                f"batch {batch_size}  {name:11} {rate:9,.0f} examples/s  {rate / medians[0]:.2f} times",
                flush=True,
            )


def memory(holdall: Path, scratch: Path) -> None:
    data, model = scratch / "ids.csv", scratch / "model"
    rows = np.arange(4_000_000)
    np.savetxt(
        data,
        np.stack([rows % 2, rows, rows // 2, rows // 4], 1),
        "%d,u%d,i%d,a%d",
        header="label,user,item,ad",
        comments="",
    )

    def report(name: str, ranks: int, *command: object) -> None:
        share = json.loads(run(holdall, "plan", data, *shape, "--ranks", 1, "--json"))["memory_bytes"] / ranks
        peak = 1024 * max(
            map(int, run(*launch(holdall, ranks), sys.executable, "-c", PEAK, *command).split())
        )
        sizes = f"share {share / 2**20:5.0f} MiB  peak {peak / 2**20:5.0f} MiB"
        print(f"{name:14} on {ranks} ranks  {sizes}  {peak / share:.2f} times")

    for dim in (16, 64):
        print(f"dim {dim}")
        shape = ["--set", f"model.dim={dim}", "--set", "data.min_count=1"]
        for ranks in (2, 4):
            report("train and save", ranks, holdall, "train", data, *shape, "--epochs", 1, "--out", model)
        report("load and save", 3, sys.executable, "-c", RESAVE, model, scratch / "copy")


def main() -> None:
    parts = {part.__name__: part for part in (bandwidth, latency, speed, memory)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with holdall and bandwidth")
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        print(f"# {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.programs.resolve() / "holdall", Path(scratch))


if __name__ == "__main__":
    main()
