"""The worker that this process is."""

from dataclasses import dataclass

from holdall import _core

#: It stays after its shutdown, and then refuses calls itself.
worker: _core.RpcWorker | None = None


@dataclass(frozen=True, repr=False)
class WorkerInfo:
    """A worker's name, and its rank as `id`."""

    name: str
    id: int

    def __repr__(self) -> str:
        return f"WorkerInfo(id={self.id}, name={self.name})"


def current() -> _core.RpcWorker:
    if worker is None:
        raise RuntimeError("RPC is not initialised; call holdall.rpc.init_rpc first")
    return worker
