"""Measures what the default threads cost beside one thread, for a job alone and for jobs that share cores."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_at_once(jobs: int, *words: object) -> Cost:
    wall, cpu = time.perf_counter(), cpu_seconds_of_children()
    command = list(map(str, words))
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(jobs)
    ]
    if any(statuses := [process.wait() for process in processes]):
        sys.exit(f"{' '.join(command)} ended with {statuses}")
    return Cost(time.perf_counter() - wall, cpu_seconds_of_children() - cpu)


def compare(programs: list[Path], jobs: int, arguments: list[object], turns: int) -> None:
    costs: dict[tuple[Path, int], list[Cost]] = {
        (program, threads): [] for program in programs for threads in (1, 0)
    }
    for _ in range(turns):
        for (program, threads), runs in costs.items():
            runs.append(run_at_once(jobs, program, *arguments, "--threads", threads))
    for program in programs:
        one, default = (Cost(*map(statistics.median, zip(*costs[program, t], strict=True))) for t in (1, 0))
        print(
            f"  {program}  one thread {one.wall_seconds:.2f} s (CPU {one.cpu_seconds:.2f})"
            f"  default {default.wall_seconds:.2f} s (CPU {default.cpu_seconds:.2f})"
            f"  {default.cpu_seconds / one.cpu_seconds:.2f} times the CPU",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, nargs="+", help="builds of the command, which take turns")
    parser.add_argument("--models", nargs="+", default=["linear", "fm", "deepfm"])
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, 2, 4], help="how many run at once")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    os.environ.pop("OMP_NUM_THREADS", None)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "clicks.tsv")
        run_at_once(1, options.programs[0], "generate", "--rows", options.rows, "--out", log)
        for model in options.models:
            for jobs in options.jobs:
                print(f"{model}, {jobs} at once")
                compare(
                    options.programs, jobs, ["train", log, "--model", model, "--epochs", 2], options.turns
                )


if __name__ == "__main__":
    main()
