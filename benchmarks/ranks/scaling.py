"""One of many ranks that count their threads, and their CPU time for a small all_reduce on Gloo."""

import os
import time

import numpy as np

import holdall.distributed as dist

CALLS = 400

if __name__ == "__main__":
    dist.init_process_group("gloo")
    values = np.zeros(256, np.float32)
    dist.all_reduce(values)
    start = time.process_time()
    for _ in range(CALLS):
        dist.all_reduce(values)
    own = np.array([(time.process_time() - start) / CALLS * 1e6, len(os.listdir("/proc/self/task"))])
    mean, most = own.copy(), own.copy()
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print(
            f"{dist.get_world_size():3} ranks  {most[1]:.0f} threads  "
            f"CPU time of a call: mean {mean[0]:4.0f} us, busiest rank {most[0]:4.0f} us"
        )
