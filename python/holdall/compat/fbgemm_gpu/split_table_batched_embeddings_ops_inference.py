"""FBGEMM's quantised inference operator."""

from holdall.compat._inference import IntNBitTableBatchedEmbeddingBagsCodegen
from holdall.compat._packed_rows import (  # noqa: F401
    align_to_cacheline,
    rounded_row_size_in_bytes,
    unpadded_row_size_in_bytes,
)
from holdall.compat.fbgemm_gpu.split_embedding_configs import *
from holdall.compat.fbgemm_gpu.tbe.cache.cache_config import *
from holdall.compat.fbgemm_gpu.tbe.config.embedding_config import *

IntNBitTableBatchedEmbeddingBagsCodegen.__module__ = __name__
