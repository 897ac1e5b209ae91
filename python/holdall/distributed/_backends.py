"""The registry of back ends."""

import importlib.util
from collections.abc import Callable
from typing import Protocol

from holdall import _core
from holdall.distributed._nccl import prefer_pytorchs_nccl


class Transfer(Protocol):
    """One send or receive of a `Transport`. Once it is dropped, the transport must leave its bytes alone."""

    def wait(self, seconds: float) -> object:
        """Blocks until it is complete. Raises if it fails, or when the time has passed."""


class Transport(Protocol):
    """What a back end does: it moves bytes between this rank and each other one.

    Sends and receives with one peer and lane (0 or 1) pair up in order, and a receive may be longer than its
    send. Lane 0 must not overtake an earlier send on lane 1 whose receive was posted, as on one socket.
    A thread for each peer waits for its receives, beside the other calls.
    """

    rank: int
    size: int

    def send(self, peer: int, lane: int, data: memoryview) -> Transfer:
        """Starts a send, and does not block."""

    def receive(self, peer: int, lane: int, data: memoryview) -> Transfer:
        """Starts a receive, and does not block."""


Factory = Callable[[int, int, float, str], Transport]


def register_backend(name: str, factory: Factory) -> None:
    """Adds a back end. `factory(rank, world_size, timeout, init_method)` connects the ranks.

    The first two are -1 if neither the caller nor a launcher gave them, and the timeout is in seconds.
    """
    if not isinstance(name, str) or not callable(factory):
        raise TypeError("a back end needs a name and a callable factory")
    if name == "torch":
        raise ValueError('there is already a back end "torch"')
    _core.register_backend(name, factory)


def backends() -> list[str]:
    """The names that `init_process_group` knows, installed or not."""
    return sorted([*_core.backend_names(), "torch"])


def is_backend_available(name: str) -> bool:
    """Whether a back end is registered, and its engine installed."""
    if name == "torch":
        return importlib.util.find_spec("torch") is not None
    prefer_pytorchs_nccl(name)
    return _core.is_backend_available(name)
