"""A device's name, which needs no PyTorch."""

import sys
from typing import Any


class DeviceName(str):
    """Text such as "cuda:1" that also equals the `torch.device` of that name."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        torch_device = getattr(sys.modules.get("torch"), "device", None)
        if torch_device is None or not isinstance(other, torch_device):
            return super().__eq__(other)
        # A tensor's CPU device has no index.
        return super().__eq__("cpu:0" if str(other) == "cpu" else str(other))

    def __ne__(self, other: object) -> bool:
        is_equal = self.__eq__(other)
        return is_equal if is_equal is NotImplemented else not is_equal

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
