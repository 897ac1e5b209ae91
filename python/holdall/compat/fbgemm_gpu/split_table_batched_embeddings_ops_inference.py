"""FBGEMM's quantised inference operator, which Holdall does not have."""

from holdall.compat._errors import unsupported_class
from holdall.compat.fbgemm_gpu.split_embedding_configs import *
from holdall.compat.fbgemm_gpu.tbe.config.embedding_config import *

IntNBitTableBatchedEmbeddingBagsCodegen = unsupported_class("IntNBitTableBatchedEmbeddingBagsCodegen")
