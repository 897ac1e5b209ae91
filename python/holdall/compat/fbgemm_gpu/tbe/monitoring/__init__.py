"""Monitors that the split operator calls."""

from holdall.compat.fbgemm_gpu.tbe.monitoring.runtime_monitor import *
from holdall.compat.fbgemm_gpu.tbe.monitoring.tbe_input_multiplexer import *
