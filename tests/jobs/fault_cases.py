"""Jobs that must fail, on three ranks. Rank 0 waits for rank 1, which waits for rank 2."""

import os
import signal
import threading
import time

import numpy as np

import holdall.distributed as dist

TIMEOUT = 3


def wait_in_a_chain(world, mishap):
    dist.barrier(world)
    if world.rank() == 2:
        # The others are waiting by then.
        time.sleep(0.3)
        return mishap()
    dist.recv(np.empty((2, 3), np.float32), world.rank() + 1, world, 7)


def killed(world):
    wait_in_a_chain(world, lambda: os.kill(os.getpid(), signal.SIGKILL))


def frozen(world):
    wait_in_a_chain(world, lambda: os.kill(os.getpid(), signal.SIGSTOP))


def frozen_at_the_end(world):
    dist.barrier(world)
    os.kill(os.getpid(), signal.SIGSTOP) if world.rank() == 2 else time.sleep(0.5)


def raising(world):
    wait_in_a_chain(world, lambda: 1 / 0)


def leaving(world):
    wait_in_a_chain(world, lambda: dist.destroy_process_group(world))


def reduce_without_rank_2(world, mishap):
    dist.barrier(world)
    if world.rank() == 2:
        time.sleep(0.3)
        return mishap()
    dist.all_reduce(np.ones(500_000), group=world)


def killed_before_a_collective(world):
    reduce_without_rank_2(world, lambda: os.kill(os.getpid(), signal.SIGKILL))


def leaving_before_a_collective(world):
    reduce_without_rank_2(world, lambda: dist.destroy_process_group(world))


def frozen_among_collectives(world):
    array = np.zeros(4_000_000)
    dist.barrier(world)
    if world.rank() == 2:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGSTOP)).start()
    while True:
        dist.all_reduce(array, group=world)


def late_for_a_monitored_barrier(world):
    dist.barrier(world)
    dist.recv(np.empty(1), 0, world) if world.rank() == 2 else dist.monitored_barrier(world, 1)


def sending_past_the_buffer(world):
    dist.send(np.zeros(2**28 + 1, np.uint8), (world.rank() + 1) % 3, world)
