"""Draws from a problem's prior."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from scipy.special import softmax

from ..errors import NotApplicableError, SysIdWarning
from ..runtime.batches import map_rows
from ..runtime.threads import float64
from .draws import Draws
from .joint import PriorModel
from .problem import Problem

POOL = 20_000  # at the least, if a derived quantity has a prior


@float64
def draw_from_prior(problem: Problem, rng: np.random.Generator, count: int) -> Draws:
    """The model's factors are applied by resampling from a far larger set of draws without them."""
    design, model = problem.design, PriorModel.of(problem)
    plain = not (design.prior.pole_costs or problem.stable or design.structure.physical)
    pool = max(POOL, 50 * count) if design.prior.knowledge else count if plain else 20 * count + 500
    keys = rng.integers(2**32, size=(pool, 2), dtype=np.uint32)
    model = replace(model, design=design.undelayed(), noise_floor=None, disturbance_limit=None)
    draws, log_weights = map_rows(_draw, model, keys)
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)
    if not np.isfinite(log_weights.max()):
        raise NotApplicableError("No draw from the sites' priors meets the other `priors`. Widen those.")
    shares = softmax(log_weights)
    if (worth := 1 / (shares @ shares)) < min(count / 4, 100) and design.prior.knowledge:
        message = f"The prior's draws are worth only {worth:.0f} separate ones, since `priors` is so narrow."
        warnings.warn(message, SysIdWarning, stacklevel=4)
    return draws.take(np.arange(count) if pool == count else rng.choice(pool, count, p=shares))


def _draw(model: PriorModel, key: jax.Array) -> tuple[Draws, Any]:
    with (
        handlers.trace() as trace,
        handlers.seed(rng_seed=jax.random.wrap_key_data(key, impl="threefry2x32")),
    ):
        params, coefficients = model.sample()
    log_weight = sum(
        site["fn"].log_weight(site["value"]) for site in trace.values() if site["type"] == "sample"
    )
    covariance = model.observation.covariance(params)
    unknown = jnp.full((model.design.dims.ny,) * 2, jnp.nan)
    return Draws(params, coefficients, unknown if covariance is None else covariance), jnp.asarray(
        log_weight, float
    )
