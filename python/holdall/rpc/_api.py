"""Joining a job of workers, calling them, and leaving."""

import copy
import logging
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from holdall import _core
from holdall._exit import at_exit
from holdall.distributed._group import GroupMember, beside_torch
from holdall.rpc import _worker, backend_registry
from holdall.rpc._exposed import name_of
from holdall.rpc._future import Future, wrap_future
from holdall.rpc._options import (
    GrpcBackendOptions,
    ProcessGroupRpcBackendOptions,
    RpcBackendOptions,
    core_options,
)
from holdall.rpc._rref import RRef, wrap_rref
from holdall.rpc._worker import WorkerInfo, current
from holdall.rpc.backend_registry import BackendType

Callee = str | int | WorkerInfo
Function = Callable[..., Any] | str

_OPTION_TYPES = {
    BackendType.PROCESS_GROUP: ProcessGroupRpcBackendOptions,
    BackendType.GRPC: GrpcBackendOptions,
}
_joining = threading.Lock()
#: What a graceful shutdown calls first if the thread that asks for it is this one, or if this one has ended.
before_shutdown: dict[Callable[[], None], threading.Thread] = {}


def init_rpc(
    name: str,
    backend: BackendType = BackendType.PROCESS_GROUP,
    init_method: str | None = None,
    rank: int = -1,
    world_size: int | None = None,
    rpc_agent_options: Any = None,
    *,
    rpc_backend_options: Any = None,
) -> None:
    """Makes this process a worker, and returns once all workers have come.

    Args:
        name: Unique in the job: 1 to 127 letters, digits, "-", "_" and ":".
        backend: A member of `BackendType`. These are not the back ends of collectives.
        init_method: Where the workers meet: "env://" (the default), "tcp://HOST:PORT" or "file://PATH".
        rank: This worker's; by default the launcher's.
        world_size: The number of workers; by default the launcher's.
        rpc_agent_options: The back end's options, such as `GrpcBackendOptions`.
        rpc_backend_options: Another name for `rpc_agent_options`.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    if rpc_agent_options is not None and rpc_backend_options is not None:
        raise TypeError("rpc_agent_options and rpc_backend_options are one argument; give only one")
    given = rpc_backend_options if rpc_agent_options is None else rpc_agent_options
    options = _completed(backend, given, init_method)
    rank = operator.index(rank)
    world_size = None if world_size in (None, -1) else operator.index(world_size)
    core = core_options(options)
    core.init_method = init_method or core.init_method
    if backend is BackendType.PROCESS_GROUP and core.group is None and core.init_method == "env://":
        world = GroupMember.WORLD
        if world is not None and rank in (-1, world.rank()) and world_size in (None, world.size()):
            core.group = world._core
    if core.group is None:
        core.init_method = beside_torch(core.init_method)

    def connect(store: _core.RpcStore) -> Any:
        agent = backend_registry.init_backend(
            backend,
            store=store,
            name=name,
            rank=store.rank(),
            world_size=store.size(),
            rpc_backend_options=options,
        )
        if not all(callable(getattr(agent, method, None)) for method in ("start", "send", "close")):
            raise TypeError(f"the handler of {backend} must return a holdall.rpc.Agent, not {agent!r:.80}")
        return agent

    if is_initialized() or not _joining.acquire(blocking=False):
        raise RuntimeError("RPC is already initialised; call holdall.rpc.shutdown first")
    try:
        # Calls come once it starts, and their functions may use it.
        _worker.worker = _core.RpcWorker.join(name, backend.name, connect, rank, world_size, core)
        at_exit(_leave)
        try:
            _worker.worker.start()
        except BaseException:
            shutdown(graceful=False)
            raise
    finally:
        _joining.release()


def _completed(backend: BackendType, options: Any, init_method: str | None) -> Any:
    if init_method is not None and not isinstance(init_method, str):
        raise TypeError(f"init_method must be a string, not {type(init_method).__name__}")
    if options is None or not isinstance(backend, BackendType):
        return backend_registry.construct_rpc_backend_options(backend, init_method=init_method or "env://")
    expected = _OPTION_TYPES.get(backend, object)
    if not isinstance(options, expected) and type(options) is not RpcBackendOptions:
        raise TypeError(f"{backend} takes {expected.__name__}, not {type(options).__name__}")
    own_method = getattr(options, "init_method", init_method)
    if init_method is None or own_method == init_method:
        return options
    if own_method not in (None, "env://"):
        raise ValueError(f"init_method is {init_method!r}, and {own_method!r} in the options")
    options = copy.copy(options)
    options.init_method = init_method
    return options


def is_initialized() -> bool:
    """Whether this process is a worker, between `init_rpc` and `shutdown`."""
    return _worker.worker is not None and _worker.worker.is_running()


def _callee(to: Callee) -> str | int:
    if isinstance(to, str):
        return to
    if isinstance(to, WorkerInfo):
        return to.name
    if isinstance(to, bool) or not hasattr(to, "__index__"):
        raise TypeError(f"a worker is given by its name, rank or WorkerInfo, not by {type(to).__name__}")
    return operator.index(to)


def _call(to: Callee, func: Function, args: Any, kwargs: Any, timeout: float) -> tuple[Any, ...]:
    if args is not None and not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}; for one argument write (x,)")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    if not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    return _callee(to), name_of(func), args or (), kwargs, timeout


def rpc_sync(
    to: Callee,
    func: Function,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = -1.0,
) -> Any:
    """Calls an exposed function on a worker, and returns its result. It needs `init_rpc` first.

    Args:
        to: The worker's name, rank or `WorkerInfo`. It may be this one.
        func: The function, or its name.
        args: Data: None, numbers, strings, bytes, lists, tuples, dicts, arrays, tensors and RRefs.
        kwargs: The same, by name.
        timeout: In seconds; -1 means the option `rpc_timeout`, and 0 means none.

    Raises:
        TimeoutError: The time passed. The function may still run.
        PeerError: The worker is lost.
        Exception: What the function raised, with `remote_traceback`. No call is ever retried.
    """
    return current().rpc_sync(*_call(to, func, args, kwargs, timeout))


def rpc_async(
    to: Callee,
    func: Function,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = -1.0,
) -> Future[Any]:
    """As `rpc_sync`, but it returns a `Future` once the arguments are copied."""
    return wrap_future(current().rpc_async(*_call(to, func, args, kwargs, timeout)))


def remote(
    to: Callee,
    func: Function,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = -1.0,
) -> RRef[Any]:
    """As `rpc_async`, but the result stays on that worker, and an `RRef` stands for it."""
    return wrap_rref(current().remote(*_call(to, func, args, kwargs, timeout)))


def get_worker_info(worker_name: Callee | None = None) -> WorkerInfo:
    """By default this worker's. It raises RuntimeError for an unknown one."""
    return WorkerInfo(*current().info(None if worker_name is None else _callee(worker_name)))


def get_rpc_timeout() -> float:
    """The default time limit of this worker's calls, in seconds; 0 means none."""
    return current().rpc_timeout()


def time_left() -> float | None:
    """In an exposed function: the seconds until its caller gives up, or None if it never does."""
    return _core.rpc_time_left()


def shutdown(graceful: bool = True, timeout: float | None = None) -> None:
    """Leaves the job. Whatever it raises, this worker has shut down, and to call it again does nothing.

    Args:
        graceful: Go on serving until all workers have called this and no call is left. It then raises
            PeerError if workers were lost. Otherwise pending calls fail, and the others lose this worker.
        timeout: Seconds until it raises TimeoutError, which names the missing workers; 0 means never.
            The default is 30 minutes without a call in the whole job.
    """
    worker = current()
    try:
        for finish, thread in list(before_shutdown.items()):
            if (
                graceful
                and worker.is_running()
                and (thread is threading.current_thread() or not thread.is_alive())
            ):
                finish()
    except BaseException:
        worker.shutdown(False, -1)
        raise
    else:
        worker.shutdown(graceful, -1 if timeout is None else timeout)
    finally:
        before_shutdown.clear()


def _leave() -> None:
    if is_initialized():
        logging.getLogger("holdall").warning("the process ends without holdall.rpc.shutdown")
        shutdown(graceful=False)
