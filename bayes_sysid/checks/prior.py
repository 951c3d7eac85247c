"""The models and the records that a structure's prior expects, before the fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.prior_draws import draw_from_prior
from ..core.protocols import Structure
from ..core.structure import BaseStructure
from ..data.record import Data
from ..errors import DataError, require_count
from ..inference.arguments import build_problem
from ..lti.system import System, respond
from ..runtime.threads import float64
from .linear import as_linear
from .predictive import MAX_STORED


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
    structure: BaseStructure | Structure,
    data: Data,
    *,
    draws: int = 100,
    seed: int = 0,
    offset: bool | None = None,
    initial_state: str | None = None,
    priors: Mapping[str, Any] | None = None,
    tilt_weight: float | None = None,
    disturbance: str | None = None,
) -> PriorPredictive:
    """Draw models from the prior that `fit` would use, and drive each with a record's inputs.

    The noise is Gaussian, with a level drawn from its prior. A linear model starts at rest at its operating point, and
    a nonlinear one from the first rows of `data`.

    Parameters
    ----------
    structure, offset, initial_state, priors, tilt_weight, disturbance
        As in `fit`.
    data
        The record. The default priors refer to its mean and its spread.
    draws, seed
        How many models are drawn, and from which seed.

    Returns
    -------
    PriorPredictive
        The models, and their outputs (draws, N, ny) in the data's units.
    """
    if not isinstance(data, Data):
        raise DataError(f"Expected one `Data`, but got {type(data).__name__}. Use bs.Data(y=..., u=...).")
    problem = build_problem(
        structure,
        data,
        offset=offset,
        initial_state=initial_state,
        priors=priors,
        tilt_weight=tilt_weight,
        disturbance=disturbance,
    )
    count = require_count("draws", draws, 1, max(10 * MAX_STORED // data.y.size, 1))
    rng = np.random.default_rng(require_count("seed", seed))
    drawn = tuple(problem.models(draw_from_prior(problem, rng, count)))
    with np.errstate(over="ignore", invalid="ignore"):
        y = np.array([_noisy_run(model, data, rng) for model in drawn])
    unstable = float(np.mean([model.stable is False for model in drawn]))
    return PriorPredictive(np.where(np.isnan(y), np.inf, y), drawn, unstable)


def _noisy_run(drawn: Any, data: Data, rng: np.random.Generator) -> np.ndarray:
    if (model := as_linear(drawn)) is None:
        first = drawn.initial_rows
        return np.vstack([data.y[:first], drawn.noisy_path(data[:first], data.u[first:], rng)[1]])
    noise = rng.multivariate_normal(np.zeros(model.ny), drawn.noise_cov, len(data), check_valid="ignore")
    system = System(model.A, np.hstack([model.B, model.K]), model.C, np.hstack([model.D, np.eye(model.ny)]))
    drive = np.hstack([data.u - model.u_offset, noise])
    return respond(system, drive, np.zeros(model.order))[0] + model.y_offset
