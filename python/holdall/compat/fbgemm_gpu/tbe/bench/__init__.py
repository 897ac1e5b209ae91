"""Descriptions of an operator's traffic. FBGEMM's benchmark programs are not here; see `holdall bench`."""

from holdall.compat.fbgemm_gpu.tbe.bench.tbe_data_config import *
