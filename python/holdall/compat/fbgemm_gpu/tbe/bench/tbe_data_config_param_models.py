"""Where FBGEMM defines the parts of a TBEDataConfig."""

from holdall.compat.fbgemm_gpu.tbe.bench.tbe_data_config import BatchParams, IndicesParams, PoolingParams

__all__ = ["BatchParams", "IndicesParams", "PoolingParams"]
