"""What a test would teach about the step response, and the input that teaches most (docs/next-test.md).

The draws' responses are taken as Gaussian: their mean, plus a few directions with standard normal weights z. A test
adds X X' to the precision of z, where X holds each direction's response to the input, whitened by the noise model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from ...lti.model import Model
from ...lti.noise import innovation_taps
from .signals import random_switches

DIRECTIONS, MOST_DIRECTIONS = 12, 72  # for each path, and in all
HOLDS = 2.0 ** np.arange(-5, 1.5, 0.5)  # of the starts, in settling times
HEATS = (6, 8), (2, 50)  # so many inputs get so many turns


class Trial(NamedTuple):
    """`cov` is that of z after a test with the input `u`, and `cost` the variance left in the step response."""

    cost: float
    u: np.ndarray
    X: np.ndarray
    cov: np.ndarray


class Learning:
    """For tests that repeat `period` rows so many `times`. `steps` is (draws, at least `period` lags, ny, nu).

    Their first `lags` count, with each output in units of its own response. `noise` lends its noise model.
    """

    def __init__(self, steps: np.ndarray, lags: int, noise: Model, period: int, times: float) -> None:
        (count, _, ny, nu), self.period = steps.shape, period
        sizes = np.sqrt((steps[:, :lags] ** 2).mean(axis=(0, 1)).sum(axis=-1, keepdims=True)) + 1e-300
        apart = (steps - steps.mean(axis=0)) / np.sqrt(count - 1)
        table = (apart[:, :lags] / sizes).reshape(count, -1)
        variances, mixes = (part[..., ::-1] for part in np.linalg.eigh(table @ table.T))
        kept = min(DIRECTIONS * ny * nu, MOST_DIRECTIONS)
        self.variances, self.directions = variances[:kept], np.tensordot(mixes[:, :kept].T, apart, 1)

        self.size = fft.next_fast_len(2 * period, real=True)
        root = np.linalg.cholesky(noise.noise_model.cov / times)
        taps = np.linalg.solve(root, innovation_taps(noise.noise_model, period))
        impulses = np.diff(self.directions[:, :period], axis=1, prepend=0.0)
        white = fft.irfft(
            fft.rfft(taps, self.size, axis=0) @ fft.rfft(impulses, self.size, axis=1), self.size, axis=1
        )
        self.spectra = fft.rfft(white[:, :period].transpose(3, 0, 2, 1), self.size)  # (nu, directions, ny, f)
        self.levels = linalg.orth(taps.cumsum(axis=0).transpose(1, 0, 2).reshape(-1, ny))  # which are unknown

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

    def shares_left(self, u: np.ndarray, lags: int) -> np.ndarray:
        """(lags, ny, nu): the step response's deviation after that test, over its deviation now."""
        directions = self.directions[:, :lags]
        after = (np.tensordot(self.trial(u).cov, directions, 1) * directions).sum(axis=0)
        return np.sqrt(np.maximum(after, 0.0) / ((directions**2).sum(axis=0) + 1e-300))


def best_input(
    learning: Learning, lags: int, allowed: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Descents from the best of many random ones. `allowed` takes any input to a near one within the limits."""
    rows, inputs = learning.period, len(learning.spectra)
    holds = np.unique(np.clip(HOLDS * lags, 1, rows / 2))
    starts = [random_switches(rows, inputs, hold, kind, rng) for hold in holds for kind in (1, 4, 50)]
    trials = [learning.trial(allowed(u)) for u in starts]
    for count, turns in HEATS:
        hopeful = sorted(trials, key=lambda trial: trial.cost)[:count]
        trials = [_descended(learning, trial, allowed, turns) for trial in hopeful]
    return min(trials, key=lambda trial: trial.cost).u


def _descended(
    learning: Learning, best: Trial, allowed: Callable[[np.ndarray], np.ndarray], turns: int
) -> Trial:
    step = 8.0
    for _ in range(turns):
        trial = learning.trial(allowed(np.clip(best.u + step * learning.downhill(best), -1, 1)))
        best, step = (trial, min(2 * step, 1e3)) if trial.cost < best.cost else (best, step / 4)
    return best
