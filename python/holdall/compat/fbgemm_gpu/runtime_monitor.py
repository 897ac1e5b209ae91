"""The earlier path of `tbe.monitoring.runtime_monitor`."""

import warnings

from holdall.compat.fbgemm_gpu.tbe.monitoring.runtime_monitor import *

warnings.warn(f"{__name__} is deprecated; import from tbe.monitoring", DeprecationWarning, stacklevel=2)
