"""The models and the records that a structure's prior expects, before the fit."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.scipy.linalg import solve_triangular

from ..data.record import Data
from ..errors import DataError, require_count
from ..inference.arguments import build_problem
from ..lti.system import System, respond
from ..model.design import Design
from ..model.draws import Draws
from ..model.problem import Problem
from ..model.protocols import Params
from ..model.structure import BaseStructure
from ..runtime.programs import map_rows, take_rows
from ..runtime.threads import float64
from .predictive import MAX_STORED, noisy_path


@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive:
    """The `models` and their outputs `y` (draws, N, ny), with noise. A run that overflows is infinite."""

    y: np.ndarray
    models: tuple[Any, ...]
    unstable_share: float

    def __repr__(self) -> str:
        draws, rows, _ = self.y.shape
        return f"PriorPredictive({draws} draws of {rows} rows, {self.unstable_share:.0%} unstable)"


@float64
def prior_predictive(
    structure: BaseStructure,
    data: Data,
    *,
    draws: int = 100,
    seed: int = 0,
    offset: bool | None = None,
    initial_state: str | None = None,
) -> PriorPredictive:
    """Draw models from the prior that `fit` would use with these options, and drive each with `data.u`.

    The default priors refer to the mean and the spread of `data`. The noise is Gaussian, with a level drawn
    from its prior. A linear model starts at rest at its operating point, and a nonlinear one from the first
    rows of `data`.
    """
    if not isinstance(data, Data):
        raise DataError(f"Expected one `Data`, but got {type(data).__name__}. Use bs.Data(y=..., u=...).")
    problem = build_problem(structure, data, offset=offset, initial_state=initial_state)
    count = require_count("draws", draws, 1, max(10 * MAX_STORED // data.y.size, 1))
    rng = np.random.default_rng(require_count("seed", seed))
    drawn = tuple(problem.models(prior_draws(problem, rng, count)))
    with np.errstate(over="ignore", invalid="ignore"):
        y = np.array([(_linear_run if structure.linear else _nonlinear_run)(m, data, rng) for m in drawn])
    unstable = float(np.mean([not model.stable for model in drawn]))
    return PriorPredictive(np.where(np.isnan(y), np.inf, y), drawn, unstable)


@float64
def prior_draws(problem: Problem, rng: np.random.Generator, count: int) -> Draws:
    """The tilt is applied by resampling from a far larger set of draws from the prior without it."""
    coordinates, pool = problem.coordinates, 20 * count + 500
    x = rng.standard_normal((pool, coordinates.size))
    for name, site in coordinates.sites.items():
        if not site.gaussian:
            values = site.prior.sample(jax.random.key(rng.integers(2**31)), (pool,))
            x[:, site.place] = coordinates.pack({name: values}, (pool,))[:, site.place]
    params, _, tilt = problem.log_priors(x)
    params = take_rows(params, rng.permutation(np.argsort(tilt + rng.gumbel(size=pool))[-count:]))
    standard = rng.standard_normal((count, problem.design.count))
    coefficients = map_rows(_coefficients, (problem.design, problem.scaling.scale), params, standard)
    return Draws(params, coefficients, problem.observation.covariance(params))


def _coefficients(context: tuple[Design, Any], params: Params, g: jax.Array) -> jax.Array:
    prior = context[0].coefficient_prior(params, context[1])
    return prior.scale * (g if prior.precision is None else solve_triangular(prior.root, g))


def _linear_run(model: Any, data: Data, rng: np.random.Generator) -> np.ndarray:
    noise = rng.multivariate_normal(np.zeros(model.ny), model.noise_cov, len(data), check_valid="ignore")
    system = System(model.A, np.hstack([model.B, model.K]), model.C, np.hstack([model.D, np.eye(model.ny)]))
    drive = np.hstack([data.u - model.u_offset, noise])
    return respond(system, drive, np.zeros(model.order))[0] + model.y_offset


def _nonlinear_run(model: Any, data: Data, rng: np.random.Generator) -> np.ndarray:
    first = model.initial_rows
    return np.vstack([data.y[:first], noisy_path(model, data[:first], data.u[first:], rng)[1]])
