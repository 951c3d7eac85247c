"""What a confidence set answers with: a value or a band, and whether it is proved."""

from typing import NamedTuple

import numpy as np


class Figure(NamedTuple):
    """One `value` from a confidence set.

    An `exact` figure is proved for the whole set. Any other comes from a search, which may fall short.
    """

    value: float
    exact: bool

    def __str__(self) -> str:
        return f"{self.value:.4g} ({'exact' if self.exact else 'numerical'})"


class Band(NamedTuple):
    """Limits that hold at all points at once, (points, ny, nu) for a response. `exact` is as for a `Figure`."""

    lower: np.ndarray
    upper: np.ndarray
    exact: bool


class DiscBand(NamedTuple):
    """At each frequency the complex response is within `radius` of `centre`. Both are (frequencies, ny, nu)."""

    centre: np.ndarray
    radius: np.ndarray
