"""Whether any nonlinear candidate beats the linear pool, and how those that do share the weight (docs/identify.md)."""

from collections.abc import Sequence

import numpy as np

from ...cleaning.chance import DECISIVE
from ...lti.autoregression import whitening_filter
from ..held_out import root_mean_squares
from ..weights import NEGLIGIBLE
from .candidates import Curved

GAIN = 0.02  # the least share of the linear pool's held-out errors that is worth a nonlinear model
MOST_MEMBERS = 4
TEMPERING, LEAST_POWER = 4, 4  # of a weight's power, which would be the number of independent errors


def gain_over(linear: np.ndarray, errors: np.ndarray) -> float:
    """The share of the `linear` pool's held-out errors (rows, ny) that these save, or 0 if that may be chance.

    A flexible model can follow a drift by luck. So the errors must also be decisively smaller once both are whitened.
    """
    both = np.isfinite(linear + errors)
    linear, errors = np.where(both, linear, np.nan), np.where(both, errors, np.nan)
    ratios = root_mean_squares(errors.T) / (root_mean_squares(linear.T) + 1e-300)
    gain = 1 - np.exp(np.ma.log(np.ma.masked_invalid(ratios)).mean())
    return float(gain) if gain > GAIN and surprise(linear) - surprise(errors) > DECISIVE else 0.0


def surprise(errors: np.ndarray) -> float:
    """-ln of the likelihood of errors (rows, ny) under the best autoregression for each, but for a constant."""
    total = 0.0
    for column in errors.T:
        if len(known := column[np.isfinite(column)]):
            size = known.std() + 1e-300
            total += len(known) * np.log(size / whitening_filter(known / size)[0])
    return total


def weighed(candidates: Sequence[Curved]) -> list[tuple[Curved, float]]:
    """The heaviest. The more independent errors the held-out rows hold, the more a small advantage counts."""
    ranked = sorted(candidates, key=lambda own: own.size)[:MOST_MEMBERS]
    power = max(ranked[0].independent / TEMPERING, LEAST_POWER)
    weights = np.array([(ranked[0].size / own.size) ** power for own in ranked])
    weights = weights[weights > NEGLIGIBLE]
    return list(zip(ranked, (weights / weights.sum()).tolist(), strict=False))
