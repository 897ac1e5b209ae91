"""Options of FBGEMM's quantisers."""

import enum

__all__ = ["RoundingMode"]


class RoundingMode(enum.IntEnum):
    """It concerns only MX4, which Holdall refuses."""

    nearest = 0
    floor = 1
    even = 2
    stochastic = 3
    ceil = 4
