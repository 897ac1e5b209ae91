"""References to values on other workers."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from holdall import _core
from holdall.rpc._exposed import is_exposed_method, outcome_of, register
from holdall.rpc._future import wrap_future
from holdall.rpc._worker import WorkerInfo, current

T = TypeVar("T")

_CALL_METHOD = _core.RPC_CALL_METHOD


class RRef(Generic[T]):
    """A reference to a value that one worker owns. It can be sent, and the value lives while any is left.

    `remote` returns one, and `RRef(value)` makes one that this worker owns. The value may be any object, but
    only data can be copied by `to_here`.
    """

    __slots__ = ("__weakref__", "_core")

    def __init__(self, value: T) -> None:
        self._core = current().make_rref(value)

    def to_here(self, timeout: float = -1.0) -> T:
        """Waits for the value, and returns a copy, or on the owner the value itself."""
        if self.is_owner() and timeout == -1:
            return self.local_value()
        return cast(T, wrap_future(self._core.to_here_async(timeout)).wait())

    def local_value(self) -> T:
        """The value itself. It raises RuntimeError on any worker but the owner."""
        return cast(T, self._core.local_value())

    def owner(self) -> WorkerInfo:
        """The worker that holds the value."""
        return WorkerInfo(*self._core.owner())

    def owner_name(self) -> str:
        """The name of the worker that holds the value."""
        return self._core.owner()[0]

    def is_owner(self) -> bool:
        """Whether this worker holds the value."""
        return self._core.is_owner()

    def confirmed_by_owner(self) -> bool:
        """False while this worker has not heard that the owner ran its `remote` call."""
        return self._core.confirmed_by_owner()

    def rpc_sync(self, timeout: float = -1.0) -> Any:
        """`rref.rpc_sync().method(...)` calls an exposed method of the value, on the owner."""
        return _Proxy(self, current().rpc_sync, timeout)

    def rpc_async(self, timeout: float = -1.0) -> Any:
        """As `rpc_sync`, but the methods return futures."""
        return _Proxy(self, lambda *call: wrap_future(current().rpc_async(*call)), timeout)

    def remote(self, timeout: float = -1.0) -> Any:
        """As `rpc_sync`, but the methods return RRefs."""
        return _Proxy(self, lambda *call: wrap_rref(current().remote(*call)), timeout)

    def __repr__(self) -> str:
        return repr(self._core)

    def __reduce__(self) -> Any:
        raise TypeError("an RRef cannot be copied or pickled; pass it in a call")


def wrap_rref(core: _core.RpcRRef) -> RRef[Any]:
    reference: RRef[Any] = RRef.__new__(RRef)
    reference._core = core
    return reference


class _Proxy:
    def __init__(self, reference: RRef[Any], call: Callable[..., Any], timeout: float) -> None:
        self.__reference, self.__call, self.__timeout = reference, call, timeout

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            owner = self.__reference.owner_name()
            return self.__call(owner, _CALL_METHOD, (self.__reference, name, *args), kwargs, self.__timeout)

        return method


def _call_method(reference: RRef[Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    value = reference.local_value()
    if not is_exposed_method(value, name):
        raise RuntimeError(f"{type(value).__qualname__} has no exposed method {name!r}")
    method = getattr(value, name)
    return outcome_of(method, method(*args, **kwargs))


register(_CALL_METHOD, _call_method)
