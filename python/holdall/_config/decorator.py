"""Holding a context for the length of a call or a test class."""

import abc
import contextlib
import functools
import inspect
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar, cast

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
#: Gives the context for the next stretch of one call.
Applier = Callable[[], contextlib.AbstractContextManager[Any]]


class ContextDecorator(contextlib.ContextDecorator, abc.ABC):
    """A context manager that also decorates. `ConfigMixin.patch` returns one.

    A subclass defines `__enter__` and `__exit__`. The context holds during each call of a function, and from
    the set-up of a `unittest.TestCase` class to its tear-down. For a generator or a coroutine it is entered
    each time that it resumes, and left each time that it is suspended.
    """

    @abc.abstractmethod
    def __enter__(self) -> Any: ...

    @abc.abstractmethod
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool | None: ...

    def __call__(self, target: Decorated) -> Decorated:
        return cast(Decorated, self._decorate(target))

    def _for_one_call(self) -> Applier:
        return lambda: self

    def _decorate(self, target: Any) -> Any:
        if isinstance(target, type):
            return self._decorate_test_case(target)
        if isinstance(target, staticmethod | classmethod):
            return type(target)(self._decorate(target.__func__))

        def call(*args: Any, **kwargs: Any) -> Any:
            run, result = _Run(self._for_one_call()), None
            with run.applied():
                result = target(*args, **kwargs)
            if inspect.isgenerator(result):
                return run.drive(result)
            if inspect.iscoroutine(result):
                return run.await_(result)
            if inspect.isasyncgen(result):
                return run.iterate(result)
            if type(result).__name__.endswith("GeneratorContextManager") and hasattr(target, "__wrapped__"):
                raise TypeError(
                    f"the body of {target.__name__} would run unpatched; put the patch below @contextmanager"
                )
            return result

        return functools.wraps(target)(_of_same_kind(target, call))

    def _decorate_test_case(self, case: type) -> type:
        import unittest  # It is slow to import, and whoever has a test class has imported it.

        if not issubclass(case, unittest.TestCase):
            raise TypeError(f"this decorates functions and unittest.TestCase classes, not {case.__name__}")
        own = dict(vars(case))
        begun: dict[type, contextlib.ExitStack] = {}

        def call_original(name: str, cls: Any) -> None:
            (own[name].__get__(None, cls) if name in own else getattr(super(case, cls), name))()

        def end(cls: type) -> None:
            if cls in begun:
                begun.pop(cls).close()

        def set_up_class(cls: Any) -> None:
            stack = contextlib.ExitStack()
            stack.enter_context(self._for_one_call()())
            begun[cls] = stack
            # A subclass's tearDownClass need not call this one's.
            cls.addClassCleanup(end, cls)
            try:
                call_original("setUpClass", cls)
            except BaseException:
                end(cls)
                raise

        def tear_down_class(cls: Any) -> None:
            try:
                call_original("tearDownClass", cls)
            finally:
                end(cls)

        # In place: with a subclass under the same name, `super(Name, self)` would call itself.
        for name, method in (("setUpClass", set_up_class), ("tearDownClass", tear_down_class)):
            setattr(case, name, classmethod(method))
        return case


def _of_same_kind(target: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    """`call` as a function that `inspect`, and so pytest and asyncio, take for one like `target`."""

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from call(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    if inspect.isgeneratorfunction(target):
        return generator
    return coroutine if inspect.iscoroutinefunction(target) else call


async def _next_of(step: Awaitable[Any]) -> list[Any]:
    """The item, or nothing at the end, which a context must not take for an error."""
    try:
        return [await step]
    except StopAsyncIteration:
        return []


class _Run:
    """One call of a decorated function. The context holds while it runs, and not while it is suspended."""

    def __init__(self, applied: Applier) -> None:
        self.applied = applied

    @types.coroutine
    def drive(self, inner: Any) -> Generator[Any, Any, Any]:
        """Runs a generator or an awaitable."""
        resume, argument = inner.send, None
        while True:
            yielded = []
            with self.applied():
                try:
                    yielded.append(resume(argument))
                except StopIteration as stop:
                    return stop.value
            if not yielded:  # The context has swallowed an error.
                return None
            try:
                resume, argument = inner.send, (yield yielded.pop())
            except GeneratorExit:
                with self.applied():
                    inner.close()
                raise
            except BaseException as error:
                resume, argument = inner.throw, error

    async def await_(self, inner: Any) -> Any:
        return await self.drive(inner)

    async def iterate(self, inner: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        step = inner.asend(None)
        while True:
            yielded = await self.drive(_next_of(step))
            if not yielded:
                return
            try:
                step = inner.asend((yield yielded.pop()))
            except GeneratorExit:
                await self.drive(inner.aclose())
                raise
            except BaseException as error:
                step = inner.athrow(error)
