"""The earlier home of the enums and options."""

import enum

from holdall.compat._errors import unsupported_class
from holdall.compat.fbgemm_gpu.tbe.cache.cache_config import *
from holdall.compat.fbgemm_gpu.tbe.config.embedding_config import *


class BackendType(enum.IntEnum):
    SSD = 0
    DRAM = 1
    PS = 2
    DRAM_SSD = 3


# These belong to FBGEMM's tables on disk.
EvictionPolicy = unsupported_class("EvictionPolicy")
KVZCHParams = unsupported_class("KVZCHParams")
KVZCHTBEConfig = unsupported_class("KVZCHTBEConfig")
