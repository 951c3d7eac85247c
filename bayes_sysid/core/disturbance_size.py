"""The priors that keep a disturbance from explaining what the inputs can.

A slow filter follows any smooth curve at next to no cost if its start is free, or if its size has no bound.
`states` (ny, k, k) is each filter's stationary covariance under innovations of unit variance.

So the start has that covariance, and a limit on the size is added if the plant alone simulates the record badly. At a
given temperature there is no noise level to measure a size by, so neither applies.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from .coefficient_prior import CoefficientPrior
from .observations import innovation_sizes
from .protocols import Params

LEAST_VARIANCE = 0.01  # of a start, in innovations. A filter whose zeros cancel its poles has none of its own
STEEPNESS = 0.125  # nats for each row, where the variance is e times its limit


def stationary_start(states: Any, params: Params) -> CoefficientPrior:
    """The prior of one record's filter states, output by output: that of a disturbance which has always run."""
    deviations = jnp.sqrt(jnp.diagonal(states, axis1=1, axis2=2) + LEAST_VARIANCE)
    scale = (deviations * innovation_sizes(params)[:, None]).ravel()
    if states.shape[1] == 1:
        return CoefficientPrior(scale)
    correlation = states[:, 0, 1] / deviations.prod(axis=1)
    rest = 1 - correlation**2
    blocks = np.eye(2)[None] - correlation[:, None, None] * (1 - np.eye(2))[None]
    return CoefficientPrior(scale, block_diag(*(blocks / rest[:, None, None])), -jnp.log(rest).sum())


def log_limit_factor(states: Any, limit: Any, rows: Any) -> Any:
    """0 while each disturbance's deviation is within `limit` times its innovations'.

    Beyond that it grows with the rows, as the likelihood that it must hold back does.
    """
    excess = jnp.maximum(jnp.log1p(states[:, 0, 0]) - 2 * jnp.log(limit), 0.0)
    return -STEEPNESS * rows * (excess**2).sum()
