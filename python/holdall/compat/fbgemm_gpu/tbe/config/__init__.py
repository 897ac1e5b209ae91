"""Enums and options of the operators."""

from holdall.compat.fbgemm_gpu.tbe.config.embedding_config import *
from holdall.compat.fbgemm_gpu.tbe.config.optimizer_config import *
