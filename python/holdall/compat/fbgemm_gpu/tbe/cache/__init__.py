"""Options of FBGEMM's GPU row cache."""

from holdall.compat.fbgemm_gpu.tbe.cache.cache_config import *
