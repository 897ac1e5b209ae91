"""The training operators, with the enums and options that they take."""

import dataclasses

from holdall.compat._dense import (
    DenseTableBatchedEmbeddingBagsCodegen as DenseTableBatchedEmbeddingBagsCodegen,
)
from holdall.compat._split import (
    SplitTableBatchedEmbeddingBagsCodegen as SplitTableBatchedEmbeddingBagsCodegen,
)
from holdall.compat.fbgemm_gpu.split_embedding_configs import *
from holdall.compat.fbgemm_gpu.tbe.cache import *
from holdall.compat.fbgemm_gpu.tbe.config import *
from holdall.compat.fbgemm_gpu.tbe.monitoring import *

OptimType = EmbOptimType
DEFAULT_ASSOC = 32

# Pickles then use the public names, which stay.
DenseTableBatchedEmbeddingBagsCodegen.__module__ = SplitTableBatchedEmbeddingBagsCodegen.__module__ = __name__


@dataclasses.dataclass
class RESParams:
    """Options of raw embedding streaming, which the operator refuses to turn on."""

    res_server_port: int = 0
    res_store_shards: int = 1
    table_names: list[str] = dataclasses.field(default_factory=list)
    table_offsets: list[int] = dataclasses.field(default_factory=list)
    table_sizes: list[int] = dataclasses.field(default_factory=list)


def get_available_compute_device() -> ComputeDevice:
    return ComputeDevice.get_available()
