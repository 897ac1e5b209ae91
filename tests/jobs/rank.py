"""One process of a test job: rank.py MODULE BACKEND RANKS [CASE...]. Each case takes the world's group."""

import importlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import holdall.distributed as dist

module_name, backend, ranks, *names = sys.argv[1:]
module = importlib.import_module(module_name)
timeout = getattr(module, "TIMEOUT", 60)


def run_cases(world):
    for case in [getattr(module, name) for name in names] or module.CASES:
        case(world)
        os.write(1, (json.dumps({"rank": world.rank(), "passed": case.__name__}) + "\n").encode())


def run_thread(rank):
    world = dist.ProcessGroup.connect("local", timeout=timeout, world_size=int(ranks), rank=rank)
    try:
        run_cases(world)
    except BaseException as error:
        world.abort(str(error))
        raise


if backend == "local":
    with ThreadPoolExecutor(int(ranks)) as pool:
        list(pool.map(run_thread, range(int(ranks))))
else:
    if backend == "torch":
        import torch.distributed

        torch.distributed.init_process_group("gloo")
    run_cases(dist.init_process_group(backend, timeout=timeout))
