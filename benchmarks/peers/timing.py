"""Timing contenders in turns, so that a busy machine slows them all alike."""

import ctypes
import gc
import statistics
import time
from collections.abc import Callable, Mapping

from benchmarks.peers.workloads import BATCHES

#: Runs one step on the batch of this number.
Step = Callable[[int], object]

_FEWEST_ROUNDS = 3 * BATCHES


def keep_freed_memory() -> None:
    """Stops glibc from returning memory to the system, which costs the peers page faults in every step."""
    trim_threshold, most_mappings = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(most_mappings, 0)


def release_freed_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def median_milliseconds(contenders: Mapping[str, Step], seconds: float) -> dict[str, float]:
    def run_round(number: int) -> list[float]:
        times = []
        for position, step in enumerate(contenders.values()):
            start = time.perf_counter()
            # Each has its own batch in a round, so that none finds the ids in the cache.
            step((number + position) % BATCHES)
            times.append(time.perf_counter() - start)
        return times

    for number in range(BATCHES):
        run_round(number)
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < end:
        rounds.append(run_round(len(rounds)))
    return {
        name: 1000 * statistics.median(times)
        for name, times in zip(contenders, zip(*rounds, strict=True), strict=True)
    }
