"""Enums that mix with the real FBGEMM's, which TorchRec passes in and compares against."""

import enum
from typing import Any, TypeVar

from holdall.compat._errors import ArgumentError

Member = TypeVar("Member", bound=enum.Enum)


class SharedEnum(enum.Enum):
    """A member equals its namesake in FBGEMM."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, enum.Enum) and type(other).__name__ == type(self).__name__:
            return self.name == other.name
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)


def member_of(cls: type[Member], value: Any, argument: str) -> Member:
    """Holdall's member for FBGEMM's, or for a bare value."""
    try:
        if not isinstance(value, enum.Enum):
            return cls(value)
        if type(value).__name__ == cls.__name__:
            return cls[value.name]
    except (KeyError, ValueError):
        pass
    raise ArgumentError(f"{argument} must be one of Holdall's {cls.__name__}, not {value!r}")


def member_named(cls: type[Member], name: str) -> Member:
    for member in cls:
        if member.name.lower() == name:
            return member
    raise ValueError(f"{name!r} is not one of {[member.name.lower() for member in cls]}")
