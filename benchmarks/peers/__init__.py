"""Holdall beside FBGEMM, PyTorch and TorchRec. docs/performance.md has the method."""
