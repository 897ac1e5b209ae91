"""Which NCCL library a process gets."""

import contextlib
import importlib


def prefer_pytorchs_nccl(backend: object) -> None:
    """Imports PyTorch, if it is installed, before the back end "nccl" is loaded.

    The first libnccl.so.2 to be loaded serves the whole process. Holdall works with PyTorch's, whereas
    PyTorch fails to import beside a system's older one.
    """
    if backend == "nccl":
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module("torch")
