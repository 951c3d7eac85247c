"""Which disturbance a model's errors call for: none, a slow level in white noise, or a coloured one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..cleaning.chance import BY_CHANCE
from ..cleaning.readings import LAGS
from ..core.protocols import Params
from ..data.excitation import autocorrelation_sums
from ..data.record import Data
from ..least_squares.candidate import SLOW, noise_hint, noise_predictor
from ..least_squares.descent import COLOURED, Trial, best_descent, covariance, trial_at
from ..least_squares.rows import MOST_RECORDS, Rows
from ..lti.colour import matter
from ..lti.system import System

EVIDENCE = (
    -np.log(BY_CHANCE) / 2
)  # nats for each parameter, since two gain k by chance with probability exp(-k)
STARTS = {"white": np.zeros((1, 0)), "slow": np.array(SLOW), "coloured": np.array([COLOURED, np.zeros(3)])}
MOST_ROWS = 2**15


class _Nothing:
    """A form that predicts only each record's level."""

    def columns(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        return rows.pulses[1:].cumsum(axis=-1)[:, None]

    def slopes(self, rows: Rows, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return np.zeros((0, *rows.y.shape))

    def bounded(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        return x

    def spreads(self, x: np.ndarray) -> np.ndarray:
        return x


class Colour(NamedTuple):
    """The kind of disturbance, a guess of its sites, and whether it leaves the errors about white."""

    kind: str
    hint: Params
    whitens: bool


def disturbance_for(errors: Sequence[Data], zeros: int) -> Colour:
    """`errors` has a record of them for each that was fitted."""
    kind, trials = noise_trials(errors)
    return Colour(kind, noise_hint(trials, zeros), all(map(_is_white, trials)))


def noise_trials(errors: Sequence[Data]) -> tuple[str, list[Trial]]:
    """The best kind, and its fit to each output."""
    longest = sorted(errors, key=len, reverse=True)[:MOST_RECORDS]
    rows = Rows.of([record[:MOST_ROWS] for record in longest], steady=True)
    outputs = [rows.output(i) for i in range(len(rows.y))]
    trials = {kind: [_best(own, starts) for own in outputs] for kind, starts in STARTS.items()}
    kind = min(
        trials, key=lambda kind: sum(trial.cost + EVIDENCE * trial.noise.size for trial in trials[kind])
    )
    return kind, trials[kind]


def fitted_noise(errors: Data) -> tuple[System | None, np.ndarray]:
    """The predictor of these errors, unless they are white, and the covariance of what it leaves."""
    trials = noise_trials([errors])[1]
    rows = replace(trials[0].rows, scored=np.concatenate([trial.rows.scored for trial in trials]))
    sizes = rows.scaling.scale[: errors.ny]
    noise_cov = covariance(np.vstack([trial.errors for trial in trials]), rows) * np.outer(sizes, sizes)
    return noise_predictor(trials) if trials[0].noise.size else None, noise_cov


def _is_white(trial: Trial) -> bool:
    errors = trial.errors[0]
    products = autocorrelation_sums(errors[:, None], LAGS + 1)
    return not matter(products[1:] / (products[0] + 1e-300), trial.rows.values[0]).any()


def _best(rows: Rows, starts: np.ndarray) -> Trial:
    return best_descent([trial_at(_Nothing(), rows, np.zeros(0), start[None]) for start in starts], 1)
