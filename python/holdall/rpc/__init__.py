"""Remote procedure calls between named workers, in Python or C++. See docs/rpc.md.

Start with `init_rpc`. Only functions marked with `expose` can be called, and they take and return data.
"""

from holdall._core import PeerError
from holdall.rpc import backend_registry, functions
from holdall.rpc._api import (
    get_rpc_timeout,
    get_worker_info,
    init_rpc,
    is_initialized,
    remote,
    rpc_async,
    rpc_sync,
    shutdown,
    time_left,
)
from holdall.rpc._convert import RemoteError
from holdall.rpc._exposed import expose
from holdall.rpc._future import Future, wait_all
from holdall.rpc._options import (
    GrpcBackendOptions,
    ProcessGroupRpcBackendOptions,
    RpcBackendOptions,
    TensorPipeRpcBackendOptions,
)
from holdall.rpc._rref import RRef
from holdall.rpc._worker import WorkerInfo
from holdall.rpc.backend_registry import Agent, BackendType, Inbox, Store

__all__ = [
    "Agent",
    "BackendType",
    "Future",
    "GrpcBackendOptions",
    "Inbox",
    "PeerError",
    "ProcessGroupRpcBackendOptions",
    "RRef",
    "RemoteError",
    "RpcBackendOptions",
    "Store",
    "TensorPipeRpcBackendOptions",
    "WorkerInfo",
    "backend_registry",
    "expose",
    "functions",
    "get_rpc_timeout",
    "get_worker_info",
    "init_rpc",
    "is_initialized",
    "remote",
    "rpc_async",
    "rpc_sync",
    "shutdown",
    "time_left",
    "wait_all",
]

for _name in __all__:
    if isinstance(globals()[_name], type) and _name != "PeerError":
        globals()[_name].__module__ = __name__
