"""FBGEMM's modules under their own names. Only `install` registers `torch.ops.fbgemm`."""

import holdall.torch  # noqa: F401 (it explains a missing PyTorch)

open_source = True
#: The release whose interface this follows.
__version__ = "1.8.0"
