"""What a test would teach about the step response, and the input that teaches most (docs/next-test.md).

The draws' responses are taken as Gaussian: their mean, plus a few directions with standard normal weights z. A test
adds X X' to the precision of z, where X holds each direction's response to the input, whitened by the noise model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from ...lti.kalman import Feedback
from ...lti.noise import innovation_taps
from .signals import random_switches

DIRECTIONS, MOST_DIRECTIONS = 12, 72  # for each path, and in all
HOLDS = 2.0 ** np.arange(-5, 1.5, 0.5)  # of the starts, in settling times
REGULARITIES = 1, 4, 50
HEATS = (6, 8), (2, 50)  # so many inputs get so many turns

Allowed = Callable[[np.ndarray], np.ndarray]


class Trial(NamedTuple):
    """`cov` is that of z after a test with the input `u`, and `cost` the variance left in the step response."""

    cost: float
    u: np.ndarray
    X: np.ndarray
    cov: np.ndarray


class Doubt(NamedTuple):
    """The main `directions` (count, lags, ny, nu) in which step responses differ, and the variance of each."""

    directions: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray, lags: int) -> "Doubt":
        """The first `lags` of the draws' `steps` count, with each output in units of its own response."""
        count, _, ny, nu = steps.shape
        sizes = np.sqrt((steps[:, :lags] ** 2).mean(axis=(0, 1)).sum(axis=-1, keepdims=True)) + 1e-300
        apart = (steps - steps.mean(axis=0)) / np.sqrt(count - 1)
        table = (apart[:, :lags] / sizes).reshape(count, -1)
        kept = min(DIRECTIONS * ny * nu, MOST_DIRECTIONS)
        variances, mixes = (part[..., ::-1][..., :kept] for part in np.linalg.eigh(table @ table.T))
        return cls(np.tensordot(mixes.T, apart, 1), variances)


class Learning:
    """For tests that repeat `period` rows so many `times`, under that `noise`."""

    def __init__(self, doubt: Doubt, noise: Feedback, period: int, times: float) -> None:
        self.directions, self.variances = doubt
        self.period, self.size = period, fft.next_fast_len(2 * period, real=True)
        taps = np.linalg.solve(np.linalg.cholesky(noise.cov / times), innovation_taps(noise, period))
        impulses = np.diff(self.directions[:, :period], axis=1, prepend=0.0)
        product = fft.rfft(taps, self.size, axis=0) @ fft.rfft(impulses, self.size, axis=1)
        white = fft.irfft(product, self.size, axis=1)[:, :period]
        self.spectra = fft.rfft(white.transpose(3, 0, 2, 1), self.size)  # (nu, directions, ny, frequencies)
        # What the unknown offsets would add
        self.levels = linalg.orth(taps.cumsum(axis=0).swapaxes(0, 1).reshape(-1, len(noise.cov)))

    def trial(self, u: np.ndarray) -> Trial:
        spectrum = (self.spectra * fft.rfft(u.T, self.size)[:, None, None]).sum(axis=0)
        X = fft.irfft(spectrum, self.size)[..., : self.period].reshape(len(spectrum), -1)
        X = X - X @ self.levels @ self.levels.T
        cov = linalg.pinvh(np.eye(len(X)) + X @ X.T, rtol=1e-15)
        return Trial(float(self.variances @ np.diag(cov)), u, X, cov)

    def downhill(self, trial: Trial) -> np.ndarray:
        """The direction in which a change of the input lowers the cost fastest."""
        pull = ((trial.cov * self.variances) @ trial.cov @ trial.X).reshape(*self.spectra.shape[1:3], -1)
        spectrum = (self.spectra.conj() * fft.rfft(pull, self.size)).sum(axis=(1, 2))
        slopes = fft.irfft(spectrum, self.size)[:, : self.period].T
        return slopes / (np.sqrt((slopes**2).mean(axis=0)) + 1e-300)

    def deviations(self, u: np.ndarray, lags: int) -> np.ndarray:
        """Those of the step response (lags, ny, nu) after that test."""
        directions = self.directions[:, :lags]
        return np.sqrt(np.abs((np.tensordot(self.trial(u).cov, directions, 1) * directions).sum(axis=0)))


def best_input(
    learning: Learning, lags: int, hold: int, allowed: Allowed, rng: np.random.Generator
) -> np.ndarray:
    """Descents from the best of many random ones, for a plant that settles in so many `lags`.

    Each level is held for at least `hold` rows. `allowed` takes any input to a near one within the limits.
    """
    rows, inputs = learning.period, len(learning.spectra)
    blocks = np.arange(rows) // hold

    def descended(best: Trial, turns: int) -> Trial:
        step = 8.0
        for _ in range(turns):
            slopes = np.add.reduceat(learning.downhill(best), np.arange(0, rows, hold))[blocks] / hold
            trial = learning.trial(allowed(np.clip(best.u + step * slopes, -1, 1)))
            best, step = (trial, min(2 * step, 1e3)) if trial.cost < best.cost else (best, step / 4)
        return best

    holds = np.unique(np.clip(HOLDS * lags, hold, max(rows / 2, hold)))
    starts = [random_switches(rows, inputs, own, kind, rng) for own in holds for kind in REGULARITIES]
    trials = [learning.trial(allowed(u[blocks * hold])) for u in starts]
    for count, turns in HEATS:
        trials = [descended(trial, turns) for trial in sorted(trials, key=lambda own: own.cost)[:count]]
    return min(trials, key=lambda own: own.cost).u
