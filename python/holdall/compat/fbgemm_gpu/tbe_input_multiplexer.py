"""The earlier path of `tbe.monitoring.tbe_input_multiplexer`."""

import warnings

from holdall.compat.fbgemm_gpu.tbe.monitoring.tbe_input_multiplexer import *

warnings.warn(f"{__name__} is deprecated; import from tbe.monitoring", DeprecationWarning, stacklevel=2)
