"""Workers for a test's own process to call."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
import warnings
import weakref

import jobs
import numpy as np

import holdall
from holdall import rpc

BACKENDS = [rpc.BackendType.PROCESS_GROUP, rpc.BackendType.GRPC]
gates = {}
runs = []
alive = weakref.WeakSet()
held = []


class CustomError(Exception):
    pass


class FussyError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Adder:
    def add(self, step=1):
        self.count += step
        return self.count


@rpc.expose
class Counter(Adder):
    def __init__(self, start=0, gate=None):
        self.count = start
        alive.add(self)
        if gate:
            block(gate)

    @staticmethod
    def unit():
        return 1

    def _secret(self):
        return "secret"


@rpc.expose
def echo(*args, **kwargs):
    return args, kwargs


@rpc.expose
def same(value):
    return value


@rpc.expose
def fail(kind):
    raise {
        "custom": CustomError("é, 漢字\nsecond line"),
        "fussy": FussyError(1, 2),
        "exit": SystemExit(3),
        "file": FileNotFoundError(2, "No such file", "x.csv"),
    }[kind]


@rpc.expose
def block(gate):
    runs.append(gate)
    return gates.setdefault(gate, threading.Event()).wait(60)


@rpc.expose
def release(gate):
    gates.setdefault(gate, threading.Event()).set()
    return runs.count(gate)


@rpc.expose
def call(to, function, *args):
    return rpc.rpc_sync(to, function, args)


@rpc.expose
def depth(left):
    return 1 + rpc.rpc_sync(1 + left % 2, depth, (left - 1,)) if left else 0


@rpc.expose
@rpc.functions.async_execution
def relay(to, value):
    return rpc.rpc_async(to, same, (value,)).then(lambda done: [done.wait(), rpc.get_worker_info().name])


@rpc.expose
@rpc.functions.async_execution
def forward(to, value):
    return rpc.rpc_async(to, same, (value,))


@rpc.expose
@rpc.functions.async_execution
def time_left_after(gate):
    return gates.setdefault(gate, rpc.Future()).then(lambda _: rpc.time_left())


@rpc.expose
def complete(gate):
    return gate in gates and gates.pop(gate).set_result(None) is None


@rpc.expose
def hold(*references):
    held[:] = references
    return len(alive)


@rpc.expose
def count_to(last):
    if last < 0:
        raise ValueError("no negative numbers in Python")
    return rpc.rpc_sync(rpc.get_worker_info(), "arange", (1, last + 1), {"dtype": "float32"})


@rpc.expose
def add_up(numbers):
    return float(numbers.to_here().sum())


rpc.expose(np.arange, name="arange")
rpc.expose(rpc.time_left)
rpc.expose(lambda: {1, 2}, name="make_set")
rpc.expose(lambda: rpc.RRef([5]), name="make_rref")
rpc.expose(lambda: rpc.shutdown(), name="shut_down")
rpc.expose(lambda folder=None: holdall.ParameterServer(folder) and None, name="become_server")


class Counting:
    """gRPC, noting the size of each message."""

    sent = ()

    def __init__(self, **arguments):
        self.inner = rpc.backend_registry.init_backend(rpc.BackendType.GRPC, **arguments)
        self.start, self.close = self.inner.start, self.inner.close

    def send(self, peer, data):
        Counting.sent += (len(data),)
        self.inner.send(peer, data)


COUNTING = rpc.backend_registry.register_backend(
    "COUNTING", lambda *_, **__: rpc.GrpcBackendOptions(), Counting
)


def hidden():
    os._exit(9)


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def init(backend, method, rank, size, options):
    options = dict(options)
    name = options.pop("name", f"w{rank}")
    made = rpc.backend_registry.construct_rpc_backend_options(backend, **options)
    rpc.init_rpc(name, backend, method, rank, size, made)


@contextlib.contextmanager
def started(backend, method, size, options, ranks=None, env=None):
    command = [sys.executable, "-c", "import rpc_peers; rpc_peers.main()", backend.name, method]
    peers = {
        rank: subprocess.Popen(
            [*command, str(rank), str(size), json.dumps(options)],
            stderr=subprocess.PIPE,
            text=True,
            cwd=jobs.HERE,
            env=jobs.environment(env),
        )
        for rank in (range(1, size) if ranks is None else ranks)
    }
    try:
        yield peers
    finally:
        if rpc.is_initialized():
            rpc.shutdown(graceful=False)
        for peer in peers.values():
            peer.kill()
            peer.communicate()


@contextlib.contextmanager
def job(backend, size=3, method=None, **options):
    """This process is w0."""
    method = method or f"tcp://127.0.0.1:{jobs.free_port()}"
    with started(backend, method, size, options) as peers:
        init(backend, method, 0, size, options)
        yield peers


def main():
    warnings.filterwarnings("ignore", "Sparse .* is in beta state")
    backend, method, rank, size, options = sys.argv[1:]
    init(rpc.BackendType[backend], method, int(rank), int(size), json.loads(options))
    rpc.shutdown()
