"""Measures how memory and time follow a file's size, what checkpoints cost, and resuming after kills."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.ranks.__main__ import run


class Cost(NamedTuple):
    seconds: float
    user_seconds: float
    system_seconds: float
    peak_mib: float


def measure(*words: object) -> Cost:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status != 0:
            log.seek(0)
            sys.exit(log.read())
    return Cost(time.perf_counter() - start, usage.ru_utime, usage.ru_stime, usage.ru_maxrss / 1024)


def describe(model: Path, cost: Cost) -> str:
    stored = sum(path.stat().st_size for path in model.glob("*.safetensors") if path.stem != "ids")
    times = f"{cost.seconds:.1f} s (user {cost.user_seconds:.1f}, system {cost.system_seconds:.1f})"
    return f"model {stored / 2**20:,.0f} MiB  peak {cost.peak_mib:,.0f} MiB  {times}"


def size(holdall: Path, scratch: Path) -> None:
    log, out = scratch / "clicks.tsv", scratch / "run"
    for rows in (2_000_000, 20_000_000):
        run(holdall, "generate", "--rows", rows, "--out", log)
        os.sync()  # Writing the log back is no part of the run.
        cost = measure(holdall, "train", log, "--model", "fm", "--epochs", 1, "--out", out)
        sizes = f"file {log.stat().st_size / 2**20:,.0f} MiB  {describe(out, cost)}"
        print(f"{rows:>10,} rows  {sizes}", flush=True)


def memory(holdall: Path, scratch: Path) -> None:
    log, out = scratch / "clicks.tsv", scratch / "run"
    run(holdall, "generate", "--rows", 500_000, "--out", log)
    settings = ["--set", "data.min_count=1", "--set", "model.dim=64", "--out", out]
    for every in (0, 300):
        train = [holdall, "train", log, "--model", "fm", "--epochs", 2, *settings]
        cost = measure(*train, "--set", f"train.checkpoint_every={every}")
        print(f"every {every:3} steps  {describe(out, cost)}", flush=True)


def kills(holdall: Path, scratch: Path) -> None:
    log, whole, broken = scratch / "clicks.tsv", scratch / "whole", scratch / "broken"
    run(holdall, "generate", "--rows", 30_000, "--out", log)
    train = [str(holdall), "train", str(log), "--set", "train.checkpoint_every=20", "--resume", "--out"]
    seconds = measure(*train, whole).seconds
    rng, count, in_saves, runs = random.Random(0), 0, 0, 0
    while count < 50:
        runs += 1
        out = broken.with_suffix(f".{runs}")
        is_finished = False
        while not is_finished:
            with subprocess.Popen(
                [*train, out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                time.sleep(rng.random() * seconds / 3)
                process.kill()
            if process.returncode > 0:
                sys.exit(f"resuming failed after {count} kills")
            count += process.returncode < 0
            is_finished = process.returncode == 0
            saves = [*out.glob("checkpoints/*-*"), *out.glob(".holdall-incoming")]
            in_saves += any(not (save / "model.json").exists() for save in saves)
        for path in whole.glob("*.safetensors"):
            if path.read_bytes() != (out / path.name).read_bytes():
                sys.exit(f"{path.name} differs after {count} kills")
    print(f"{count} kills of {runs} runs, {in_saves} with a save half written: all end with the same bytes")


def main() -> None:
    parts = {part.__name__: part for part in (size, memory, kills)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_runs", description=__doc__)
    parser.add_argument("holdall", type=Path, help="the program")
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        print(f"# {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.holdall.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
