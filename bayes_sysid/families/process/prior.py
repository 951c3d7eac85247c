"""The prior of a process model's times. It depends on the record through `dt` and its length alone."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.protocols import Params
from ...lti.predictors import filled
from .paths import MAX_LAGS, Paths
from .sampled import INTEGRATION, Times


def time_priors(paths: Paths, rows: int, dt: float) -> dict[str, dist.Distribution]:
    """The real lags are given by their sum and their gaps: each is the one before it, divided by 1 plus a gap."""
    typical = math.sqrt(rows) * dt  # as many times longer than a row as it is shorter than the record
    kinds = {
        "dead_time": (dist.Uniform, 0.0, rows / 2 * dt),
        "natural_frequency": (dist.LogNormal, math.log(4 / typical), 2.0),
        "damping": (dist.Uniform, 0.0, 1.0),
        "lag_sum": (dist.LogNormal, math.log(typical), 2.0),
        "lag_gaps": (dist.LogNormal, math.log(3.0), 1.5),
    }
    priors = {}
    for name, (site, shape) in _sites(paths).items():
        kind, *numbers = kinds[name]
        priors[site] = kind(*(np.full(shape, number) for number in numbers))
    return priors


def times_of(params: Params, paths: Paths, dt: float) -> Times:
    """In rows."""
    sites, owners = _sites(paths), _owners(paths)

    def values(name: str) -> jax.Array:
        return filled(params[sites[name][0]].ravel() if name in sites else jnp.zeros(0), owners[name], 0.0)

    total, frequency = values("lag_sum") / dt, values("natural_frequency") * dt
    second, third = (owners["lag_gaps"] / (1 + values("lag_gaps"))).T
    shares = jnp.stack([jnp.ones(len(paths)), second, second * third], axis=1)
    span = total + paths.underdamped / (frequency + ~paths.underdamped) + (paths.lags == 0) * INTEGRATION
    lags = shares * (total / shares.sum(axis=1))[:, None]
    return Times(lags, values("dead_time") / dt, frequency, values("damping"), span)


def params_near(guess: np.ndarray, paths: Paths, dt: float) -> Params:
    """From one of `grid_guesses`."""
    dead_time, time, damping = guess.T
    values = {"dead_time": dead_time * dt, "natural_frequency": 1 / (time * dt), "damping": damping}
    values["lag_sum"] = time * dt / np.where(paths.underdamped, 3, 1)
    return params_of(values, paths)


def params_of(values: dict[str, np.ndarray], paths: Paths) -> Params:
    """The sites, from `values` that have an entry for every path whether it has that parameter or not."""
    sites, owners = _sites(paths), _owners(paths)
    return {sites[n][0]: values[n][owners[n]].reshape(sites[n][1]) for n in values if n in sites}


def _owners(paths: Paths) -> dict[str, np.ndarray]:
    """Which paths have each parameter. There is a gap for each real lag after the first."""
    return {
        "dead_time": paths.dead_time,
        "natural_frequency": paths.underdamped,
        "damping": paths.underdamped,
        "lag_sum": paths.real_lags > 0,
        "lag_gaps": np.arange(1, MAX_LAGS) < paths.real_lags[:, None],
    }


def _sites(paths: Paths) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each parameter's site and its shape. It is a table if every pair of channels has one, and otherwise a list."""
    found: dict[str, tuple[str, tuple[int, ...]]] = {}
    for name, owners in _owners(paths).items():
        if name.startswith("lag_") and owners.any():
            found[name] = name, (int(owners.sum()),)
        elif owners.sum() == math.prod(paths.shape):
            found[name] = name, paths.shape
        elif owners.any():
            found[name] = f"{name}_list", (int(owners.sum()),)
    return found
