"""The earlier path of `tbe.monitoring.bench_params_reporter`."""

from holdall.compat.fbgemm_gpu.tbe.monitoring.bench_params_reporter import *
