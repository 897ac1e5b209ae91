"""Joining and leaving a job, and its groups."""

import logging
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import holdall.config
from holdall import _core
from holdall._checks import as_utf8, checked_size
from holdall._exit import at_exit
from holdall.distributed._log import rank_prefix
from holdall.distributed._nccl import prefer_pytorchs_nccl
from holdall.distributed._torch_backend import TorchTransport, default_torch_group, is_torch_group
from holdall.distributed._work import Timeout, seconds_of

_config: Any = holdall.config

#: The jobs that this process has not left, each with the torch.distributed group that it runs on, if any.
_jobs: "dict[ProcessGroup, Any]" = {}


class ProcessGroup:
    """Ranks that communicate. It comes from `init_process_group`, `new_group` or `connect`."""

    def __init__(self, core: _core.ProcessGroup, world: "ProcessGroup | None" = None) -> None:
        if not isinstance(core, _core.ProcessGroup):
            raise TypeError("a ProcessGroup comes from init_process_group or new_group")
        self._core = core
        self._world = world or self
        self._ranks = tuple(core.ranks())

    @staticmethod
    def connect(
        backend: Any = None,
        init_method: str | None = None,
        timeout: Timeout = None,
        world_size: int = -1,
        rank: int = -1,
    ) -> "ProcessGroup":
        """As `init_process_group`, but the group does not become the default, as a thread may need."""
        given = {"init_method": init_method, "timeout": seconds_of(timeout)}
        given |= {"backend": "torch" if is_torch_group(backend) else backend}
        given |= {
            "world_size": None if world_size == -1 else world_size,
            "rank": None if rank == -1 else rank,
        }
        options = _config.distributed.get_config_copy()
        options |= {key: value for key, value in given.items() if value is not None}
        return _connect(options, backend if is_torch_group(backend) else None)

    def rank(self) -> int:
        """This process's rank within the group."""
        return self._core.rank()

    def size(self) -> int:
        """The number of ranks."""
        return len(self._ranks)

    @property
    def group_name(self) -> str:
        """It is "0" for the whole job, then "1" and so on in the order of `new_group` calls."""
        return self._core.name()

    def new_group(
        self, ranks: Iterable[int] | None = None, timeout: Timeout = None, backend: str | None = None
    ) -> "ProcessGroup | int":
        """All ranks of this group call it with the same global ranks. See `holdall.distributed.new_group`."""
        members = self._ranks if ranks is None else [checked_size(rank, "a rank", 32) for rank in ranks]
        if backend is not None and not isinstance(backend, str):
            raise TypeError(f"backend must be the name of a back end, not {backend!r:.80}")
        prefer_pytorchs_nccl(backend)
        core = self._core.new_group(members, seconds_of(timeout), backend or "")
        return GroupMember.NON_GROUP_MEMBER if core is None else ProcessGroup(core, self._world)

    def abort(self, reason: str = "it called abort") -> None:
        """Fails the whole job: the operations of every rank raise PeerError with this reason."""
        self._core.abort(as_utf8(reason))

    def __repr__(self) -> str:
        return (
            f"<ProcessGroup {self.group_name} on {self._core.backend()}: rank {self.rank()} of {self.size()}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError("a ProcessGroup cannot be copied or pickled")


class GroupMember:
    """`WORLD` is the default group or None. `new_group` gives `NON_GROUP_MEMBER` to ranks outside it."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


def _is_placed(options: Mapping[str, Any]) -> bool:
    return (options["rank"], options["world_size"], options["init_method"]) != (None, None, "env://")


def _connect(options: dict[str, Any], torch_group: Any) -> ProcessGroup:
    is_placed = _is_placed(options)
    if torch_group is None and (
        options["backend"] == "torch" or (options["backend"] == "auto" and not is_placed)
    ):
        torch_group = default_torch_group()
        if torch_group is None and options["backend"] == "torch":
            raise ValueError(
                "the torch back end needs torch.distributed.init_process_group to be called first"
            )
    if torch_group is None:
        prefer_pytorchs_nccl(options["backend"])
        options = options | {"init_method": beside_torch(options["init_method"])}
        group = ProcessGroup(_core.ProcessGroup.connect(options, None))
    elif is_placed:
        raise ValueError(
            "a torch.distributed group has its ranks already; leave out rank, world_size and init_method"
        )
    else:
        core = _core.ProcessGroup.connect(
            options | {"backend": "torch"}, lambda *_: TorchTransport(torch_group)
        )
        group = ProcessGroup(core)
        if group.size() > 1:
            _core.set_log_rank(sys.modules["torch.distributed"].get_rank())
    _jobs[group] = torch_group
    at_exit(_leave_all)
    return group


def beside_torch(init_method: str) -> str:
    """PyTorch's own store holds MASTER_PORT, so the ranks meet at the next, as they do under torchrun."""
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
    if default_torch_group() is None or init_method != "env://" or not (host and port.isdigit()):
        return init_method
    return f"tcp://{host}:{int(port) + 1}"


def _leave_all() -> None:
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for group in list(_jobs):
        if error is not None:
            group.abort(f"{type(error).__name__}: {error}")
        try:
            destroy_process_group(group)
        except (RuntimeError, TimeoutError, ValueError) as failure:
            logging.getLogger("holdall").warning("%s%s", rank_prefix(), failure)
            _core.fail_at_exit()


def resolve(group: Any) -> ProcessGroup | None:
    """None for a rank outside the group."""
    if isinstance(group, ProcessGroup):
        return group
    if group is None:
        if GroupMember.WORLD is None:
            raise ValueError("there is no default process group; call holdall.distributed.init_process_group")
        return GroupMember.WORLD
    if isinstance(group, int) and group == GroupMember.NON_GROUP_MEMBER:
        return None
    hint = "; give a torch.distributed group to init_process_group first" if is_torch_group(group) else ""
    raise TypeError(f"group must be a holdall.distributed.ProcessGroup, not {group!r:.80}{hint}")


def resolve_member(group: Any) -> ProcessGroup:
    resolved = resolve(group)
    if resolved is None:
        raise ValueError("this rank is not in the group")
    return resolved


def group_rank_of(group: ProcessGroup, name: str, global_rank: int | None, group_rank: int | None) -> int:
    """From a pair of arguments such as `dst` and `group_dst`."""
    if group_rank is None and global_rank is not None:
        return group._core.group_rank(checked_size(global_rank, name, 32))
    if group_rank is None or global_rank is not None:
        raise ValueError(f"give either {name}, a global rank, or group_{name}, a rank within the group")
    return checked_size(group_rank, f"group_{name}", 32)


def root_of(group: ProcessGroup, name: str, global_rank: int | None, group_rank: int | None) -> int:
    """The same for a pair whose default is global rank 0."""
    return group_rank_of(
        group, name, 0 if global_rank is None and group_rank is None else global_rank, group_rank
    )


def group_for_tables(group: Any) -> ProcessGroup:
    """It also takes a torch.distributed group, and without any group falls back on PyTorch's default."""
    if group is None and GroupMember.WORLD is None:
        group = default_torch_group()
    if not is_torch_group(group):
        return resolve_member(group)
    return next((job for job, its in _jobs.items() if its is group), None) or ProcessGroup.connect(group)


def group_for_training(group: Any, options: dict[str, Any]) -> _core.ProcessGroup:
    if group is None and options["backend"] == "local":
        return _core.ProcessGroup()
    if group is None and GroupMember.WORLD is None and (options["backend"] != "auto" or _is_placed(options)):
        GroupMember.WORLD = _connect(options, None)
    elif options != _config.distributed.get_config_copy():
        logging.getLogger("holdall").warning(
            "%sthe distributed settings have no effect, as this call does not join a job", rank_prefix()
        )
    if group is None and GroupMember.WORLD is None:
        if _core.launched_ranks() > 1:
            logging.getLogger("holdall").warning(
                "each rank trains its own model; call holdall.distributed.init_process_group to train one "
                "together, or set distributed.backend to local"
            )
        return _core.ProcessGroup()
    return group_for_tables(group)._core


def init_process_group(
    backend: Any = None,
    init_method: str | None = None,
    timeout: Timeout = None,
    world_size: int = -1,
    rank: int = -1,
) -> ProcessGroup:
    """Joins the job, and returns the group of all of its ranks, which becomes the default.

    What is not given comes from `holdall.config.distributed`, and then from the launcher.

    Args:
        backend: "gloo", "mpi", "nccl", "local", a registered name, a torch.distributed group, or "torch"
            for PyTorch's default group. Otherwise it is "torch" if that is set up, "mpi" under mpirun,
            "gloo" under other launchers, and "local" without one.
        init_method: Where Gloo's ranks meet: "env://", "tcp://HOST:PORT" or "file://PATH".
        timeout: How long a rank waits for another before the job fails. The default is 30 minutes.
        world_size: The number of ranks.
        rank: This process's.
    """
    if GroupMember.WORLD is not None:
        raise ValueError("there is a default process group already; call destroy_process_group first")
    GroupMember.WORLD = ProcessGroup.connect(backend, init_method, timeout, world_size, rank)
    return GroupMember.WORLD


def destroy_process_group(group: Any = None) -> None:
    """Leaves the job, once this rank's sends and collectives are complete. A process does so as it ends.

    A subgroup holds nothing of its own, so destroying one changes nothing.
    """
    resolved = resolve(group)
    if resolved is None or resolved._world is not resolved:
        return
    if resolved is GroupMember.WORLD:
        GroupMember.WORLD = None
    try:
        resolved._core.destroy()
    finally:
        _jobs.pop(resolved, None)


def new_group(
    ranks: Iterable[int] | None = None, timeout: Timeout = None, backend: str | None = None
) -> ProcessGroup | int:
    """A group of these global ranks, by default all. Every rank of the job must call it, in the same order.

    Those outside it get `GroupMember.NON_GROUP_MEMBER`, with which operations do nothing. A group shares the
    job's connections. So `backend` is the job's, or "nccl", or "gloo" in a job on "nccl" or "torch".
    """
    return resolve_member(None).new_group(ranks, timeout, backend)


def is_available() -> bool:
    """Always True: every build has the `local` back end. `is_backend_available` tells of the others."""
    return True


def is_initialized() -> bool:
    """Whether there is a default group."""
    return GroupMember.WORLD is not None


def get_rank(group: Any = None) -> int:
    """This process's rank within the group, or -1 outside it."""
    resolved = resolve(group)
    return -1 if resolved is None else resolved.rank()


def get_world_size(group: Any = None) -> int:
    """The number of ranks in the group, or -1 outside it."""
    resolved = resolve(group)
    return -1 if resolved is None else resolved.size()


def get_backend(group: Any = None) -> str:
    """The name of the group's back end."""
    return resolve_member(group)._core.backend()


def get_process_group_ranks(group: Any = None) -> list[int]:
    """The global rank of each member."""
    return list(resolve_member(group)._ranks)


def get_global_rank(group: Any, group_rank: int) -> int:
    """The global rank of a member."""
    return resolve_member(group)._core.global_rank(checked_size(group_rank, "group_rank", 32))


def get_group_rank(group: Any, global_rank: int) -> int:
    """A member's rank within the group."""
    return resolve_member(group)._core.group_rank(checked_size(global_rank, "global_rank", 32))
