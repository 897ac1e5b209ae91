"""The options of RPC back ends."""

import dataclasses
import os
from typing import Any

from holdall import _core
from holdall._checks import Path
from holdall.distributed._group import ProcessGroup

_DEFAULTS = _core.RpcOptions()


@dataclasses.dataclass(kw_only=True, slots=True)
class RpcBackendOptions:
    """What every back end takes. Times are in seconds, and a job keeps the lowest of its workers' limits.

    Attributes:
        rpc_timeout: The default time limit of a call; 0 means none.
        init_method: Where the workers meet: "env://", "tcp://HOST:PORT" or "file://PATH".
        num_worker_threads: How many functions run at once, not counting those that have waited for a call.
        join_timeout: How long to wait for all workers to come. If None, `rpc_timeout`, and at least 60.
        peer_timeout: A worker that shows no sign of life for this long is lost; 0 means never. A job keeps
            the longest.
        address: Where the others reach this worker. If None, the address from which it reached rank 0.
        max_message_bytes: For one call's arguments, and for its result.
        max_nesting: Lists, tuples and dicts inside each other.
        max_items: Values in one message. An array is one.
    """

    rpc_timeout: float = _DEFAULTS.rpc_timeout
    init_method: str = _DEFAULTS.init_method
    num_worker_threads: int = _DEFAULTS.num_worker_threads
    join_timeout: float | None = None
    peer_timeout: float = _DEFAULTS.peer_timeout
    address: str | None = None
    max_message_bytes: int = _DEFAULTS.limits.max_message_bytes
    max_nesting: int = _DEFAULTS.limits.max_nesting
    max_items: int = _DEFAULTS.limits.max_items

    def __post_init__(self) -> None:
        core_options(self).check()


@dataclasses.dataclass(kw_only=True, slots=True)
class ProcessGroupRpcBackendOptions(RpcBackendOptions):
    """For `BackendType.PROCESS_GROUP`.

    Attributes:
        group: The workers are this group's ranks. None means the default group, or else a new Gloo group.
    """

    group: ProcessGroup | None = None


@dataclasses.dataclass(kw_only=True, slots=True)
class TensorPipeRpcBackendOptions(ProcessGroupRpcBackendOptions):
    """PyTorch's name for the default back end's options, which here is `BackendType.PROCESS_GROUP`.

    Attributes:
        device_maps: It must be empty, as calls carry tensors on the CPU only.
        devices: Likewise.
    """

    device_maps: dict[str, Any] | None = None
    devices: list[Any] | None = None

    def __post_init__(self) -> None:
        if self.device_maps or self.devices:
            raise ValueError("calls carry tensors on the CPU only, so leave out device_maps and devices")
        core_options(self).check()


@dataclasses.dataclass(kw_only=True, slots=True)
class GrpcBackendOptions(RpcBackendOptions):
    """For `BackendType.GRPC`. Any address but loopback needs a token.

    Attributes:
        token: The shared secret. If None, it comes from `token_file`, or else from HOLDALL_TOKEN.
        tls_certificate: A PEM file. With it and `tls_key`, connections use TLS.
        tls_authority: The PEM file by which the others' certificates are checked; `tls_certificate` if None.
        tls_name: The name that their certificates must hold; their address if None.
    """

    token: str | None = dataclasses.field(default=None, repr=False)
    token_file: Path | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    tls_authority: Path | None = None
    tls_name: str | None = None


def core_options(options: Any) -> _core.RpcOptions:
    """A registered back end's options may be any object; what it lacks keeps its default."""
    core = _core.RpcOptions()
    known = GrpcBackendOptions if isinstance(options, GrpcBackendOptions) else RpcBackendOptions
    for field in dataclasses.fields(known):
        value = getattr(options, field.name, None)
        if value is None:
            continue
        holder = next(part for part in (core, core.limits, core.security) if hasattr(part, field.name))
        try:
            setattr(holder, field.name, os.fspath(value) if isinstance(value, os.PathLike) else value)
        except TypeError:
            raise TypeError(f"the option {field.name} cannot be of type {type(value).__name__}") from None
    if isinstance(options, ProcessGroupRpcBackendOptions) and options.group is not None:
        if not isinstance(options.group, ProcessGroup):
            raise TypeError("the option group must be a holdall.distributed.ProcessGroup")
        core.group = options.group._core
    return core
