"""The registry of RPC back ends. Those of collectives, such as "gloo", are in `holdall.distributed`."""

import enum
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from holdall import _core
from holdall.rpc._options import GrpcBackendOptions, ProcessGroupRpcBackendOptions, core_options

__all__ = [
    "Agent",
    "BackendType",
    "Inbox",
    "Store",
    "backend_registered",
    "construct_rpc_backend_options",
    "init_backend",
    "register_backend",
]


class Store(Protocol):
    """Lets workers that are not yet connected find each other. It lasts while `init_backend` runs."""

    def own_address(self) -> str:
        """The address at which the others can reach this worker."""

    def all_gather(self, text: str) -> list[str]:
        """Every worker calls it, and gets each one's text of up to 64 KiB."""


class Inbox(Protocol):
    """Where an agent hands in what it receives. Any thread may call it."""

    def deliver(self, peer: int, data: bytes) -> None:
        """One peer's messages must come one at a time, in the order in which they were sent."""

    def lose(self, peer: int, reason: str) -> None:
        """Nothing more will come from the peer. Calls to it fail with the reason."""


class Agent(Protocol):
    """What a back end does: it moves whole messages between this worker and each other one."""

    def start(self, inbox: Any) -> None:
        """Called once with an `Inbox`, before any `send`. What came earlier must not be dropped."""

    def send(self, peer: int, data: bytes) -> None:
        """Any thread may call it, and it should not block. If it raises, the peer is lost."""

    def close(self) -> None:
        """Gives what was sent a moment to leave, and disconnects."""


class BackendValue(NamedTuple):
    """The `value` of a member of `BackendType`."""

    construct_rpc_backend_options_handler: Callable[..., Any]
    init_backend_handler: Callable[..., Agent]


class BackendType(enum.Enum):
    """The back ends of `init_rpc`. `register_backend` adds members.

    Attributes:
        PROCESS_GROUP: On a process group of `holdall.distributed`, or on a new Gloo group if there is none.
            It trusts its network.
        GRPC: On gRPC, with a shared token and TLS.
    """

    _value_: BackendValue
    PROCESS_GROUP: ClassVar["BackendType"]
    GRPC: ClassVar["BackendType"]

    def __repr__(self) -> str:
        return f"BackendType.{self.name}"

    def __reduce_ex__(self, protocol: object) -> Any:
        return getattr, (BackendType, self.name)


def _add_member(name: str, value: BackendValue) -> BackendType:
    """The class grows in place, so that whoever has imported it sees the member."""
    member = object.__new__(BackendType)
    member._name_, member._value_ = name, value
    setattr(BackendType, name, member)
    BackendType._member_map_[name] = member
    BackendType._member_names_.append(name)
    return member


def backend_registered(backend_name: str) -> bool:
    """Whether `BackendType` has a member of that name."""
    return backend_name in BackendType.__members__


def register_backend(
    backend_name: str,
    construct_rpc_backend_options_handler: Callable[..., Any],
    init_backend_handler: Callable[..., Agent],
) -> BackendType:
    """Adds a member to `BackendType`, and returns it. Raises RuntimeError if the name is taken.

    The first handler takes `(rpc_timeout, init_method, **kwargs)` and returns the options. The second takes
    `store`, `name`, `rank`, `world_size` and `rpc_backend_options`, and returns an `Agent`.
    """
    if not isinstance(backend_name, str) or not (
        callable(construct_rpc_backend_options_handler) and callable(init_backend_handler)
    ):
        raise TypeError("an RPC back end needs a name and two callable handlers")
    if backend_name in BackendType.__members__:
        raise RuntimeError(f"the RPC back end {backend_name} is already registered")
    if not backend_name.isidentifier() or backend_name.startswith("_") or hasattr(BackendType, backend_name):
        raise ValueError(f"{backend_name!r} cannot be the name of a member of BackendType")
    return _add_member(
        backend_name, BackendValue(construct_rpc_backend_options_handler, init_backend_handler)
    )


def construct_rpc_backend_options(
    backend: BackendType, rpc_timeout: float = 60.0, init_method: str = "env://", **kwargs: Any
) -> Any:
    """Calls the member's first handler, and returns the options."""
    return _handlers_of(backend).construct_rpc_backend_options_handler(rpc_timeout, init_method, **kwargs)


def init_backend(backend: BackendType, *args: Any, **kwargs: Any) -> Agent:
    """Calls the member's second handler, and returns the agent. `init_rpc` does this."""
    return _handlers_of(backend).init_backend_handler(*args, **kwargs)


def _handlers_of(backend: object) -> BackendValue:
    if not isinstance(backend, BackendType):
        raise TypeError(f"backend must be one of {list(BackendType)}, not {backend!r:.80}")
    return backend._value_


def _register_built_in(backend_name: str, options_type: type) -> None:
    def construct(rpc_timeout: float, init_method: str, **kwargs: Any) -> Any:
        return options_type(rpc_timeout=rpc_timeout, init_method=init_method, **kwargs)

    def init(store: Any, name: str, rank: int, world_size: int, rpc_backend_options: Any) -> Agent:
        if not isinstance(store, _core.RpcStore) or (rank, world_size) != (store.rank(), store.size()):
            raise TypeError(f"BackendType.{backend_name} needs the store, rank and world size of init_rpc")
        return _core.RpcAgent.connect(backend_name, store, name, core_options(rpc_backend_options))

    register_backend(backend_name, construct, init)


_register_built_in("PROCESS_GROUP", ProcessGroupRpcBackendOptions)
_register_built_in("GRPC", GrpcBackendOptions)
