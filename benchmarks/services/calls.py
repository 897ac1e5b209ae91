"""One of two workers that time calls through torch.distributed.rpc and Holdall in turns."""

import os
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed.rpc

import holdall.rpc

ROUNDS = 15
#: PyTorch's default takes shared memory between workers of one machine. "uv" is its TCP, as Holdall's.
TRANSPORTS: dict[str, dict[str, Any]] = {
    "default": {},
    "tcp": {"_transports": ["uv"], "_channels": ["basic"]},
}


@holdall.rpc.expose
def same(value: Any) -> Any:
    return value


def median_trips(argument: Any, trips: int) -> list[float]:
    def seconds(module: Any) -> float:
        start = time.perf_counter()
        for _ in range(trips):
            module.rpc_sync("w1", same, (argument,))
        return (time.perf_counter() - start) / trips

    rounds = [[seconds(module) for module in (torch.distributed.rpc, holdall.rpc)] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare(transport: str) -> None:
    for name, argument in (("an integer", 1), ("16 floats", torch.ones(16))):
        theirs, ours = (1e6 * seconds for seconds in median_trips(argument, 200))
        times = f"PyTorch ({transport}) {theirs:4.0f} us  Holdall {ours:4.0f} us"
        print(f"  {name:10}  {times}  {ours / theirs:.0%}")
    for mebibytes in (1, 64):
        trips = median_trips(torch.ones(mebibytes << 18), max(1, 32 // mebibytes))
        theirs, ours = (2 * (mebibytes << 20) / 1e9 / seconds for seconds in trips)
        print(f"  {mebibytes:6} MiB  PyTorch ({transport}) {theirs:4.2f} GB/s  Holdall {ours:4.2f} GB/s")


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    os.environ["TP_SOCKET_IFNAME"] = "lo"
    holdall.rpc.init_rpc(f"w{rank}", holdall.rpc.BackendType[sys.argv[1]])
    for transport, settings in TRANSPORTS.items():
        theirs: Any = torch.distributed.rpc
        method = f"file://{sys.argv[2]}-{os.getppid()}-{transport}"
        options = theirs.TensorPipeRpcBackendOptions(init_method=method, **settings)
        theirs.init_rpc(f"w{rank}", rank=rank, world_size=2, rpc_backend_options=options)
        if rank == 0:
            compare(transport)
        theirs.shutdown()
    holdall.rpc.shutdown()
