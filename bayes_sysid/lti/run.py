"""What any fitted model gives when it is run over a record."""

from typing import NamedTuple

import numpy as np

from .across_gaps import Filtered


class Run(NamedTuple):
    """`mean` (rows, ny) is in the outputs' units.

    If a prediction met missing outputs, `gaps` has what they add to its variance, and its errors made independent.
    """

    mean: np.ndarray
    gaps: Filtered | None = None
