"""The functions that other workers may call, and their names."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from holdall import _core
from holdall.rpc._future import Future

_Function = TypeVar("_Function", bound=Callable[..., Any])

_names: dict[Any, str] = {}
_functions: dict[str, Any] = {}
#: The full names that end in each short one.
_short_names: dict[str, set[str]] = {}


@overload
def expose(function: _Function, *, name: str | None = None) -> _Function: ...
@overload
def expose(function: str | None = None, *, name: str | None = None) -> Callable[[_Function], _Function]: ...
def expose(function: Any = None, *, name: str | None = None) -> Any:
    """Lets other workers call a function, or make a class's objects and call their public methods.

    Use it as `@expose`, as `@expose(name="add")`, or as `expose(numpy.add)`, and before `init_rpc`, as calls
    may come at once. Without `name`, callers that give a string say "module.function" or just "function".
    """
    if isinstance(function, str) and name is None:
        function, name = None, function
    if function is None:
        return lambda decorated: expose(decorated, name=name)
    target = function.__func__ if isinstance(function, staticmethod) else function
    if not callable(target):
        raise TypeError(f"only a function or a class can be exposed, not {type(target).__name__}")
    if inspect.iscoroutinefunction(target):
        raise TypeError("a coroutine function cannot be exposed; see holdall.rpc.functions.async_execution")
    if name is not None and (not isinstance(name, str) or not name or name.startswith("holdall.")):
        raise ValueError(f'a function\'s name must be text that does not start with "holdall.", not {name!r}')
    short, full = (None, name) if name else _own_names(target)
    _names[target] = full
    _functions[full] = target
    register(full, target)
    if short is not None and short not in _functions:
        sharers = _short_names.setdefault(short, set())
        sharers.add(full)
        register(short, target if len(sharers) == 1 else _refusal(short, sharers))
    for key, member in vars(target).items() if isinstance(target, type) else ():
        if isinstance(member, staticmethod) and not key.startswith("_") and member.__func__ not in _names:
            expose(member, name=name and f"{name}.{key}")
    return function


def register(name: str, function: Callable[..., Any]) -> None:
    def run(args: list[Any], kwargs: dict[str, Any]) -> Any:
        return outcome_of(function, function(*args, **kwargs))

    _core.rpc_expose(name, run)


def outcome_of(function: Any, result: Any) -> Any:
    """What the engine takes for a function's result."""
    if getattr(function, "_holdall_returns_future", False) is not True:
        return result
    if not isinstance(result, Future):
        raise TypeError(f"an async_execution function must return a holdall.rpc.Future, not {result!r:.80}")
    return result._core


def name_of(function: Any) -> str:
    if isinstance(function, str):
        return function
    if not callable(function):
        raise TypeError(f"func must be a function or its name, not {type(function).__name__}")
    name = _names.get(function)
    if name is None:
        # The callee may have exposed it, though this process has not.
        if inspect.ismethod(function) or getattr(function, "__closure__", None):
            raise TypeError(f"{function!r:.80} is not exposed, and the values that it holds cannot be sent")
        return _own_names(function)[1]
    if _functions[name] != function:
        raise RuntimeError(f"the name {name!r} has since gone to another function; give each its own name")
    return name


def is_exposed_method(value: object, name: str) -> bool:
    for base in type(value).__mro__:
        if base in _names and not name.startswith("_") and callable(getattr(base, name, None)):
            return True
        member = vars(base).get(name)
        if inspect.isroutine(member) and getattr(member, "__func__", member) in _names:
            return True
    return False


def _own_names(function: Any) -> tuple[str, str]:
    short = getattr(function, "__qualname__", None) or getattr(function, "__name__", "<lambda>")
    if inspect.isbuiltin(function):
        # torch.add's is "_VariableFunctionsClass.add".
        short = function.__name__
    if short.endswith("<lambda>"):
        raise TypeError(f"{function!r:.80} has no name to be called by; use expose(function, name=...)")
    module = getattr(function, "__module__", None) or type(function).__module__
    # A spawned process knows the main module by another name.
    return short, f"{'__main__' if module == '__mp_main__' else module}.{short}"


def _refusal(short: str, sharers: set[str]) -> Callable[..., None]:
    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError(f"{short!r} could be any of {', '.join(sorted(sharers))}; give the full name")

    return refuse
