"""Changing settings for the length of a block, a call or a test class."""

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from typing import Any, TypeVar, cast

from holdall._config import store

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class Patch(contextlib.ContextDecorator):
    """A context manager and decorator. One may be nested, reused and shared between threads."""

    def __init__(self, config: store.Node, values: Mapping[str, Any]) -> None:
        self._config = config
        self._values = dict(values)
        self._entries: list[tuple[int, store.Layers]] = []

    def __enter__(self) -> None:
        with store.lock:
            self._entries.append((threading.get_ident(), self._begin()))

    def __exit__(self, *exception: object) -> None:
        with store.lock:
            own = [i for i, (thread, _) in enumerate(self._entries) if thread == threading.get_ident()]
            store.lift(self._entries.pop(own[-1] if own else -1)[1])

    def __call__(self, target: Decorated) -> Decorated:
        return cast(Decorated, self._decorate(target))

    def _begin(self) -> store.Layers:
        return store.begin_patch(self._config, self._values)

    def _decorate(self, target: Any) -> Any:
        if isinstance(target, type):
            return self._decorate_test_case(target)
        if isinstance(target, staticmethod | classmethod):
            return type(target)(self._decorate(target.__func__))

        def call(*args: Any, **kwargs: Any) -> Any:
            run = _Run(self._begin)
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
            raise TypeError(f"a patch decorates functions and unittest.TestCase classes, not {case.__name__}")
        own = dict(vars(case))
        begun: dict[type, store.Layers] = {}

        def call_original(name: str, cls: Any) -> None:
            (own[name].__get__(None, cls) if name in own else getattr(super(case, cls), name))()

        def end(cls: type) -> None:
            store.lift(begun.pop(cls, []))

        def set_up_class(cls: Any) -> None:
            begun[cls] = self._begin()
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


class _Run:
    """One call of a decorated function. It is patched while it runs, and not while it is suspended."""

    def __init__(self, begin: Callable[[], store.Layers]) -> None:
        self._resume = begin

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        layers = self._resume()
        try:
            yield
        finally:
            # What it has assigned, or patched further, is still so when it resumes.
            self._resume = functools.partial(store.lay, store.lift(layers))

    @types.coroutine
    def drive(self, inner: Any) -> Generator[Any, Any, Any]:
        """Runs a generator or an awaitable."""
        resume, argument = inner.send, None
        while True:
            try:
                with self.applied():
                    item = resume(argument)
            except StopIteration as stop:
                return stop.value
            try:
                resume, argument = inner.send, (yield item)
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
            try:
                item = await self.drive(step)
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except GeneratorExit:
                await self.drive(inner.aclose())
                raise
            except BaseException as error:
                step = inner.athrow(error)
