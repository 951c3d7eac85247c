"""The default prior on a predictor's poles.

Spare poles drift to the unit circle, where they fit a trend or a line of the noise's spectrum that does not
last, and where the posterior breaks into narrow modes. So the prior is Gaussian in the pole coordinates, and is
tilted by exp(-cost x memory). A pole of radius r has a memory of about 1 / (1 - r^2) samples. The likelihood
grows with the record and the tilt does not, so a slow pole that is real is still found.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ..lti.orthonormal import pair
from ..lti.series import lyapunov


class PolePrior(NamedTuple):
    spread: float
    cost: float  # nats for each sample of memory

    def deviations(self, order: int) -> np.ndarray:
        """Of the coordinates that belong to lags 1 ... `order`. They fall, or high orders would crowd the circle."""
        return self.spread / np.sqrt(np.arange(1, order + 1))


def pair_memory(coordinates: Any, radius: Any) -> Any:
    """The sum over k >= 1 of |A^k|_F^2, for the pair at `coordinates` (n, ny)."""
    A = radius * pair(coordinates)[0]
    return jnp.trace(lyapunov(A, jnp.eye(len(A)))) - len(A)


NOISE_POLES = PolePrior(1.5, 0.1)  # an innovation predictor seldom needs a long memory
PLANT_POLES = PolePrior(3.0, 0.02)  # a plant often has one
