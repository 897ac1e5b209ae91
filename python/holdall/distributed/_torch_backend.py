"""An existing torch.distributed group as a back end."""

import collections
import datetime
import sys
import threading
from typing import Any

from holdall.distributed._torch_collectives import TorchCollectives

# Far above the tags that programs use. Gloo picks a connection by the tag modulo their number, and this
# spacing keeps both lanes on one, in order.
_FIRST_TAG = 2**30
_LANE_SPACING = 720720
_ANY_PEER = -1

# Receives that an earlier job left posted must not take a later job's frames.
_uses: collections.Counter[str] = collections.Counter()


def default_torch_group() -> Any:
    """None unless the program has set one up. It does not import PyTorch."""
    module = sys.modules.get("torch.distributed")
    if module is None or not module.is_available() or not module.is_initialized():
        return None
    return module.group.WORLD


def is_torch_group(group: object) -> bool:
    return isinstance(group, getattr(sys.modules.get("torch.distributed"), "ProcessGroup", ()))


class _Transfer:
    def __init__(self, work: Any) -> None:
        self._work = work

    def wait(self, seconds: float) -> None:
        self._work.wait(datetime.timedelta(seconds=seconds))


class TorchTransport:
    def __init__(self, group: Any) -> None:
        self._torch: Any = sys.modules["torch"]
        engines = self._torch.distributed.get_backend_config(group)
        if "cpu:" not in engines:
            raise ValueError(
                f"the torch.distributed group has only {engines}, and Holdall's arrays are on the CPU; "
                'give it a group from torch.distributed.new_group(backend="gloo")'
            )
        self._group = group
        self.rank: int = group.rank()
        self.size: int = group.size()
        name = getattr(group, "group_name", "")
        self._tag = _FIRST_TAG + _uses[name]
        self._prefix = f"holdall/{name}/{_uses[name]}"
        _uses[name] += 1
        self._is_gloo = "cpu:gloo" in engines
        self._closed = threading.Event()

    def send(self, peer: int, lane: int, data: memoryview) -> _Transfer:
        return _Transfer(self._group.send(self._tensors(data), peer, self._tag + lane * _LANE_SPACING))

    def receive(self, peer: int, lane: int, data: memoryview) -> _Transfer:
        tensors, tag = self._tensors(data), self._tag + lane * _LANE_SPACING
        if peer == _ANY_PEER:
            return _Transfer(self._group.recv_anysource(tensors, tag))
        return _Transfer(self._group.recv(tensors, peer, tag))

    def collectives(self, members: list[int], context: int) -> TorchCollectives | None:
        """None, for an engine other than Gloo, stands for the generic ones."""
        if not self._is_gloo:
            return None
        return TorchCollectives(
            f"{self._prefix}/{context}", members.index(self.rank), len(members), self._closed
        )

    def close(self) -> None:
        self._closed.set()

    def _tensors(self, data: memoryview) -> list[Any]:
        return [self._torch.frombuffer(data, dtype=self._torch.uint8)]
