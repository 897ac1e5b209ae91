"""Errors that both Holdall's and FBGEMM's callers catch."""

from typing import Any


class ArgumentError(ValueError, AssertionError):
    """A bad argument. FBGEMM asserts."""


class BatchError(ValueError, RuntimeError):
    """A batch whose arrays do not fit together. FBGEMM's kernels raise RuntimeError."""


class BoundsError(IndexError, RuntimeError):
    """An id or offset outside its range."""


class UnsupportedError(NotImplementedError, AssertionError):
    """Something that FBGEMM offers and Holdall does not."""

    def __init__(self, what: str) -> None:
        super().__init__(f"Holdall does not support {what}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self).removeprefix("Holdall does not support "),)


def unsupported_class(name: str) -> type:
    """A class that can be imported, as much code does without using it, and that refuses to be built."""

    def refuse(self: object, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(name)

    return type(name, (), {"__init__": refuse, "__doc__": "Not supported by Holdall."})
