"""One of two ranks that time small messages on Gloo, through torch.distributed and Holdall in turns."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed

import holdall.distributed

ROUNDS, TRIPS = 31, 200


def half_a_round_trip(module: Any, tensor: torch.Tensor) -> float:
    rank = module.get_rank()
    first, second = (module.send, module.recv) if rank == 0 else (module.recv, module.send)
    start = time.perf_counter()
    for _ in range(TRIPS):
        first(tensor, 1 - rank)
        second(tensor, 1 - rank)
    return (time.perf_counter() - start) / (2 * TRIPS)


def all_reduce(module: Any, tensor: torch.Tensor) -> float:
    start = time.perf_counter()
    for _ in range(TRIPS):
        module.all_reduce(tensor)
    return (time.perf_counter() - start) / TRIPS


def compare(name: str, seconds: Callable[[Any, torch.Tensor], float], size: int) -> None:
    tensor = torch.zeros(size // 4)
    rounds = [
        [seconds(module, tensor) for module in (torch.distributed, holdall.distributed)]
        for _ in range(ROUNDS)
    ]
    theirs, ours = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
    if torch.distributed.get_rank() == 0:
        print(f"{name:10} {size:6} B  PyTorch {theirs:6.1f} us  Holdall {ours:6.1f} us  {ours / theirs:.0%}")


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    holdall.distributed.init_process_group("gloo")
    for size in (4, 1024, 16384):
        compare("send", half_a_round_trip, size)
    compare("all_reduce", all_reduce, 1024)
