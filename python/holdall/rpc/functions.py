"""Decorators for exposed functions."""

from collections.abc import Callable
from typing import Any, TypeVar

__all__ = ["async_execution"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def async_execution(fn: _Function) -> _Function:
    """The function returns a `Future`, whose value is the call's result. Its thread is free meanwhile."""
    setattr(getattr(fn, "__func__", fn), "_holdall_returns_future", True)  # noqa: B010
    return fn
