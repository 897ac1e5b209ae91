"""Holdall's own settings, as a config object. `holdall config` lists them with their meanings.

Example:
    >>> holdall.config.model.dim = 32
    >>> with holdall.config.patch({"train.epochs": 3, "threads": 1}):
    ...     model = holdall.train("clicks.csv")
"""

import sys

from holdall._settings import install_declared_settings

install_declared_settings(sys.modules[__name__])
