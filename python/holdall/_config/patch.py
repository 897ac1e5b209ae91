"""Changing settings for the length of a block, a call or a test class."""

import contextlib
import copy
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
        self._entries: list[tuple[int, list[tuple[store.Slot, store.Covered]]]] = []

    def __enter__(self) -> None:
        with store.lock:
            self._entries.append((threading.get_ident(), self._begin()))

    def __exit__(self, *exception: object) -> None:
        with store.lock:
            own = [i for i, (thread, _) in enumerate(self._entries) if thread == threading.get_ident()]
            store.end_patch(self._entries.pop(own[-1] if own else -1)[1])

    def __call__(self, target: Decorated) -> Decorated:
        if isinstance(target, type):
            return cast(Decorated, self._wrap_test_case(target))
        if inspect.isasyncgenfunction(target):
            wrapper = self._wrap_async_generator(target)
        elif inspect.iscoroutinefunction(target):
            wrapper = self._wrap_coroutine(target)
        elif inspect.isgeneratorfunction(target):
            wrapper = self._wrap_generator(target)
        else:
            return self._applied()(target)
        return cast(Decorated, functools.wraps(target)(wrapper))

    def _begin(self) -> list[tuple[store.Slot, store.Covered]]:
        # A list that one entry changes in place must not reach the next entry.
        values = {
            key: copy.copy(value) if type(value) in (list, set, dict) else value
            for key, value in self._values.items()
        }
        return store.begin_patch(self._config, values)

    @contextlib.contextmanager
    def _applied(self) -> Iterator[None]:
        layers = self._begin()
        try:
            yield
        finally:
            store.end_patch(layers)

    @types.coroutine
    def _drive(self, inner: Any) -> Generator[Any, Any, Any]:
        """Runs a generator or an awaitable, patched only while it runs and not while it is suspended."""
        resume, argument = inner.send, None
        while True:
            try:
                with self._applied():
                    item = resume(argument)
            except StopIteration as stop:
                return stop.value
            try:
                resume, argument = inner.send, (yield item)
            except GeneratorExit:
                with self._applied():
                    inner.close()
                raise
            except BaseException as error:
                resume, argument = inner.throw, error

    def _wrap_generator(self, target: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from self._drive(target(*args, **kwargs)))

        return wrapper

    def _wrap_coroutine(self, target: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            return await self._drive(target(*args, **kwargs))

        return wrapper

    def _wrap_async_generator(self, target: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            inner = target(*args, **kwargs)
            step = inner.asend(None)
            while True:
                try:
                    item = await self._drive(step)
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await self._drive(inner.aclose())
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

        return wrapper

    def _wrap_test_case(self, case: type) -> type:
        import unittest  # It is slow to import, and whoever has a test class has imported it.

        if not issubclass(case, unittest.TestCase):
            raise TypeError(f"a patch decorates functions and unittest.TestCase classes, not {case.__name__}")

        def set_up_class(cls: type[unittest.TestCase]) -> None:
            self.__enter__()
            try:
                cast(Any, super(patched, cls)).setUpClass()
            except BaseException:
                self.__exit__()
                raise

        def tear_down_class(cls: type[unittest.TestCase]) -> None:
            try:
                cast(Any, super(patched, cls)).tearDownClass()
            finally:
                self.__exit__()

        members = {name: getattr(case, name) for name in ("__module__", "__qualname__", "__doc__")}
        members |= {"setUpClass": classmethod(set_up_class), "tearDownClass": classmethod(tear_down_class)}
        patched: Any = type(case.__name__, (case,), members)
        return cast(type, patched)
