"""Process groups with torch.distributed's names, on NumPy arrays and PyTorch tensors.

Sizes, dtypes and the arguments of collectives are checked, and an error or a time-out names the ranks and the
pending operations. See docs/distributed.md.
"""

from holdall._core import PeerError
from holdall.distributed._backends import (
    Transfer,
    Transport,
    backends,
    is_backend_available,
    register_backend,
)
from holdall.distributed._collectives import (
    ReduceOp,
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    reduce_scatter,
    reduce_scatter_tensor,
)
from holdall.distributed._group import (
    GroupMember,
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    new_group,
)
from holdall.distributed._p2p import P2POp, batch_isend_irecv, irecv, isend, recv, send
from holdall.distributed._work import Work

__all__ = [
    "GroupMember",
    "P2POp",
    "PeerError",
    "ProcessGroup",
    "ReduceOp",
    "Transfer",
    "Transport",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "backends",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "destroy_process_group",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "irecv",
    "is_backend_available",
    "is_initialized",
    "isend",
    "new_group",
    "recv",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "register_backend",
    "send",
]

PeerError.__doc__ = "Another rank failed, left or cannot be reached. It is a RuntimeError."
for _class in (GroupMember, P2POp, PeerError, ProcessGroup, ReduceOp, Transfer, Transport, Work):
    _class.__module__ = __name__
