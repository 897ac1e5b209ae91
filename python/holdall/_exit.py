"""Work that must be done before a process ends."""

import atexit
import os
import sys
from collections.abc import Callable

_registered: set[tuple[int, Callable[[], None]]] = set()


def at_exit(finish: Callable[[], None]) -> None:
    """Has this process call `finish` as it ends, perhaps twice. Further calls with it add nothing."""
    if (os.getpid(), finish) in _registered:
        return
    _registered.add((os.getpid(), finish))
    atexit.register(finish)
    # A forked worker of multiprocessing ends without atexit.
    workers = sys.modules.get("multiprocessing.util")
    if workers is not None:
        workers.Finalize(None, finish, exitpriority=0)
