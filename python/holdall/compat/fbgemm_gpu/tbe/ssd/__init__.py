"""The names of FBGEMM's tables on disk. They can be imported, and refuse to be built."""

from holdall.compat._errors import unsupported_class
from holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    BackendType,
    EvictionPolicy,
    KVZCHParams,
    KVZCHTBEConfig,
)
from holdall.compat.fbgemm_gpu.tbe.ssd.training import SSDTableBatchedEmbeddingBags

__all__ = [
    "ASSOC",
    "BackendType",
    "EvictionPolicy",
    "KVZCHParams",
    "KVZCHTBEConfig",
    "SSDIntNBitTableBatchedEmbeddingBags",
    "SSDTableBatchedEmbeddingBags",
]

ASSOC = 32
SSDIntNBitTableBatchedEmbeddingBags = unsupported_class("SSDIntNBitTableBatchedEmbeddingBags")
