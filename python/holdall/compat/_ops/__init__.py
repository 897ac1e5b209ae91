"""The operators that TorchRec finds in `torch.ops.fbgemm`, written with PyTorch and NumPy."""

import functools

import torch

from holdall.compat._ops import buckets, devices, jagged, pooled, quantize  # noqa: F401 (they fill the list)
from holdall.compat._ops.definitions import DEFINITIONS
from holdall.torch._tensors import uncompiled


@functools.cache
def register(namespace: str) -> torch.library.Library:
    """Defines them all in `torch.ops.<namespace>`, for the rest of the process."""
    library = torch.library.Library(namespace, "FRAGMENT")
    for name, (signature, kernel, keys) in DEFINITIONS.items():
        library.define(name + signature)
        for key in keys:
            # After a graph break at the operator, the compiler would go on into its kernel.
            library.impl(name, uncompiled(kernel), key)
    return library
