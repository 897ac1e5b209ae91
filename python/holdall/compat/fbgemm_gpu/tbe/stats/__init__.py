"""The path of the benchmark-parameters reporter before FBGEMM 1.7."""

import warnings

from holdall.compat.fbgemm_gpu.tbe.monitoring.bench_params_reporter import *

warnings.warn(
    f"{__name__} is deprecated; import from tbe.monitoring.bench_params_reporter",
    DeprecationWarning,
    stacklevel=2,
)
