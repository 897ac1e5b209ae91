"""Measures messages between ranks, and the speed, reading and memory of sharded training, on one machine."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.ranks import delayed_network

ENVIRONMENT = os.environ | {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    # The command reads Parquet with the first Python that it finds.
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
# For each id in one process: its key, its count, and two slots of a hash table at the least.
VOCABULARY_BYTES = 24
# Of the memory benchmark's 7 million, those that are not held back for validation.
IDS = 6_580_000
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


def scaling(holdall: Path, scratch: Path) -> None:
    for ranks in (4, 8, 16, 32):
        print(run(*launch(holdall, ranks), sys.executable, "-m", "benchmarks.ranks.scaling"), flush=True)


def many(holdall: Path, scratch: Path) -> None:
    log = scratch / "clicks.tsv"
    run(holdall, "generate", "--rows", 50_000, "--out", log)
    train = [holdall, "train", log, "--epochs", 1, "--set", "train.batch_size=4096", "--json"]

    def report(name: str, output: str) -> None:
        seconds, valid = time.monotonic() - start, json.loads(output)["valid"]
        print(
            f"{name:28} {seconds:5.1f} s  AUC {valid['auc']:.5f}  log loss {valid['logloss']:.5f}",
            flush=True,
        )

    for ranks in (1, 16, 128):
        start = time.monotonic()
        report(f"{ranks} on loopback", run(*launch(holdall, ranks), *train))
    for delay in (0, 1):
        with delayed_network.hosts(16, delay / 1000) as hosts:
            place = {
                "WORLD_SIZE": "16",
                "MASTER_ADDR": delayed_network.address_of(0),
                "GLOO_SOCKET_IFNAME": "",
            }
            start = time.monotonic()
            processes = [
                subprocess.Popen(
                    ["ip", "netns", "exec", host, *map(str, train), "--set", "distributed.timeout=120"],
                    env=ENVIRONMENT | place | {"RANK": str(rank)},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
                for rank, host in enumerate(hosts)
            ]
            results = [process.communicate() for process in processes]
            if any(process.returncode != 0 for process in processes):
                sys.exit("".join(errors for _, errors in results))
            report(f"16 namespaces, {delay} ms delay", results[0][0])


def reading(holdall: Path, scratch: Path) -> None:
    ranks, data = 8, scratch / "data"
    (data / "folder").mkdir(parents=True)
    run(holdall, "generate", "--rows", 400_000, "--out", data / "plain.tsv")
    run("split", "--number=l/20", data / "plain.tsv", data / "folder/part")
    table = (
        pd.read_csv(data / "plain.tsv", sep="\t", header=None).add_prefix("c").rename(columns={"c0": "label"})
    )
    table.to_parquet(data / "table.parquet", row_group_size=10_000)
    model = scratch / "model"
    for path in sorted(data.iterdir()):
        size = sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file())
        train = ["train", path, "--model", "linear", "--epochs", 1]
        for name, count, command in [
            ("train", ranks, [*train, "--out", model]),
            ("predict", ranks, ["predict", model, path]),
            ("with a server", ranks + 1, [*train, "--set", "servers.count=1"]),
        ]:
            with tempfile.TemporaryDirectory() as traces:
                trace = f'exec strace --seccomp-bpf -ff -y -e trace=read,pread64,mmap -o {traces}/$RANK "$@"'
                run(*launch(holdall, count), "sh", "-c", trace, "sh", holdall, *command)
                most = max(bytes_read(Path(traces).glob(f"{rank}.*"), path) for rank in range(count))
            print(
                f"{path.name:14} {name:14} at most {most * ranks / size:.2f} times a share of {ranks}",
                flush=True,
            )


def bytes_read(traces: Iterable[Path], path: Path) -> int:
    """What a rank maps counts as read."""
    own = re.escape(f"<{path}")
    calls = re.compile(rf"^p?read(?:64)?\(\d+{own}.* = (\d+)$|^mmap\(\w+, (\d+),.*{own}", re.MULTILINE)
    return sum(int("".join(call)) for trace in traces for call in calls.findall(trace.read_text()))


def speed(holdall: Path, scratch: Path) -> None:
    log = scratch / "clicks.tsv"
    run(holdall, "generate", "--rows", 1_000_000, "--out", log)
    train = [holdall, "train", log, "--model", "deepfm", "--epochs", 2, "--threads", 1, "--json"]
    starts: dict[str, list[object]] = {
        "one rank": [],
        "two on gloo": launch(holdall, 2),
        "two on mpi": [*MPIRUN],
    }
    rounds = [
        [json.loads(run(*start, *train))["train"]["examples_per_second"] for start in starts.values()]
        for _ in range(5)
    ]
    medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
    for name, rate in zip(starts, medians, strict=True):
        print(f"{name:11} {rate:9,.0f} examples/s  {rate / medians[0]:.2f} times", flush=True)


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

    def peak_of(ranks: int, *command: object) -> int:
        return 1024 * max(
            map(int, run(*launch(holdall, ranks), sys.executable, "-c", PEAK, *command).split())
        )

    def report(name: str, ranks: int, *command: object, has_state: bool = True) -> None:
        plan = ["plan", data, *shape, "--ranks", 1, "--json"]
        plan += [] if has_state else ["--set", "sparse.optimizer=sgd"]
        tables = json.loads(run(holdall, *plan))["memory_bytes"]
        share, peak = (tables + VOCABULARY_BYTES * IDS) / ranks, peak_of(ranks, *command)
        sizes = f"share {share / 2**20:5.0f} MiB  peak {peak / 2**20:5.0f} MiB"
        print(f"{name:14} on {ranks} ranks  {sizes}  {peak / share:.2f} times", flush=True)

    for dim in (16, 64):
        print(f"dim {dim}")
        shape = ["--set", f"model.dim={dim}", "--set", "data.min_count=1", "--kind", "user=category"]
        for ranks in (2, 8):
            train = ["train", data, *shape, "--epochs", 1, "--set", "train.batch_size=8192", "--out", model]
            report("train and save", ranks, holdall, *train)
        report("predict", 8, holdall, "predict", model, data, has_state=False)
        report("load and save", 3, sys.executable, "-c", RESAVE, model, scratch / "copy")


def main() -> None:
    parts = {part.__name__: part for part in (bandwidth, latency, scaling, many, reading, speed, memory)}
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
