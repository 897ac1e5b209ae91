"""Changing settings for the length of a block, a call or a test class."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from holdall._config import store
from holdall._config.decorator import Applier, ContextDecorator


class Patch(ContextDecorator):
    """One may be nested, reused and shared between threads."""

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

    def _begin(self) -> store.Layers:
        return store.begin_patch(self._config, self._values)

    def _for_one_call(self) -> Applier:
        resume: Callable[[], store.Layers] = self._begin

        @contextlib.contextmanager
        def applied() -> Iterator[None]:
            nonlocal resume
            layers = resume()
            try:
                yield
            finally:
                # What it has assigned, or patched further, is still so when it resumes.
                resume = functools.partial(store.lay, store.lift(layers))

        return applied
