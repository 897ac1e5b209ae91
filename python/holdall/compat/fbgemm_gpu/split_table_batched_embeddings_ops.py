"""The earlier path of all operators and enums."""

import warnings

from holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_inference import *
from holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training import *

warnings.warn(
    f"{__name__} is deprecated; import from split_table_batched_embeddings_ops_training",
    DeprecationWarning,
    stacklevel=2,
)
