"""The factor by which a floor under the noise changes a state-space model's posterior (docs/models.md)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

from .design import Design
from .observations import NOISE_SITES, Observation
from .protocols import Params


def takes_a_floor(design: Design) -> bool:
    """Users who give the noise or the poles a prior of their own keep it as it is."""
    prior = design.prior
    tilted = "pole_coordinates" in prior.pole_costs
    return tilted and "noise_coupling" in prior.sites and not prior.given.keys() & NOISE_SITES


def log_floor_factor(design: Design, observation: Observation, params: Params, floor: Any, rows: Any) -> Any:
    """The rows pay what further independent errors of the sizes `floor` would cost them on average.

    The model can then not tell the twin outputs apart. The usual prior on the poles has a crease exactly there, which
    would cut the posterior in two. So it gives way to one that treats all combinations of the outputs alike.
    """
    cost, poles = (
        rows * ((observation.whitener(params) * floor[None]) ** 2).sum() / 2,
        params["pole_coordinates"],
    )
    exchange = log_even_density(poles) - design.prior.sites["pole_coordinates"].log_prob(poles).sum()
    return jnp.where(floor.any(), exchange, 0.0) - cost


def log_even_density(poles: Any) -> Any:
    """Of the pole coordinates (n, ny) of a pair whose [C; A] is uniform among matrices with orthonormal columns."""
    (n, ny), slopes = poles.shape, jnp.sinh(poles)
    power = n + ny - np.arange(n)
    constant = (gammaln(power / 2) - gammaln((power - ny) / 2) - ny / 2 * np.log(np.pi)).sum()
    return constant + (jnp.log1p(slopes**2).sum() - power @ jnp.log1p((slopes**2).sum(axis=1))) / 2
