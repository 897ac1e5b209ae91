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
    all_gather_coalesced,
    all_gather_into_tensor,
    all_reduce,
    all_reduce_coalesced,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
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
    is_available,
    is_initialized,
    new_group,
)
from holdall.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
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
    "all_gather_coalesced",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "all_reduce_coalesced",
    "all_to_all",
    "all_to_all_single",
    "backends",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_backend_available",
    "is_initialized",
    "isend",
    "monitored_barrier",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "register_backend",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
]

#: PyTorch's other name for it, as in `group.WORLD`.
group = GroupMember

PeerError.__doc__ = "Another rank failed, left or cannot be reached. It is a RuntimeError."
for _class in (GroupMember, P2POp, PeerError, ProcessGroup, ReduceOp, Transfer, Transport, Work):
    _class.__module__ = __name__
