"""Records for `identify`, each with its true step response and, where there is one, an oracle's.

The main families are `plant_tests.py`'s and a resonant one. The tests also use plants of a few other kinds.
"""

from typing import NamedTuple

import numpy as np
import plant_tests
from plant_tests import ROWS
from scipy import linalg, optimize, signal

import bayes_sysid as bs

MAIN = ("lag", "historian", "column", "resonant", "loop")
OTHERS = ("level", "inverse", "oscillating", "far", "armax", "distributed", "valve")


class Case(NamedTuple):
    """`truth` is (lags, ny, nu), over about four time constants."""

    data: bs.Data
    truth: np.ndarray

    def error(self, steps: np.ndarray) -> float:
        return float(100 * np.linalg.norm(steps - self.truth) / np.linalg.norm(self.truth))

    def coverage(self, draws: np.ndarray) -> float:
        """The share of the truth in the 90% band, where it exceeds a tenth of its path's peak."""
        low, high = np.quantile(draws, [0.05, 0.95], axis=0)
        inside = (low <= self.truth) & (self.truth <= high)
        return float(inside[np.abs(self.truth) > 0.1 * np.abs(self.truth).max(axis=0)].mean())


def case_of(family: str, seed: int) -> Case:
    if family in plant_tests.FAMILIES:
        trial = plant_tests.simulated(family, seed)
        return Case(trial.data, plant_tests.steps_of(trial.paths, trial.horizon))
    rng = np.random.default_rng([10 + (MAIN + OTHERS).index(family), seed])
    if family == "resonant":
        modes = _modes(rng)
        u, step = signal.lfilter([1], [1, -0.5], rng.normal(size=ROWS)), _resonance(modes)
        lags = min(int(4 / (modes[:, 1] * modes[:, 2]).min()), ROWS)
        return _case(rng, u, step, lags, (0.8, 0.05, 0.1))
    if family == "armax":
        poles = rng.uniform(0.6, 0.95, 2) * np.exp(1j * rng.uniform(0.1, 2.0, 2))
        a, b = (
            np.poly(np.r_[poles, poles.conj()]).real,
            np.r_[np.zeros(rng.integers(1, 12)), rng.normal(size=4)],
        )
        u, e = rng.normal(size=(2, 2 * ROWS))
        y = signal.lfilter(b, a, u) + signal.lfilter(np.poly(rng.uniform(-0.7, 0.7, 3)), a, 0.5 * e)
        lags = len(b) + int(-4 / np.log(np.abs(poles).max()))
        return Case(bs.Data(y[ROWS:] + 50, u[ROWS:] + 30), signal.lfilter(b, a, np.ones(lags))[:, None, None])

    lag, dead_time, gain = rng.uniform(10, 40), rng.uniform(2, 25), rng.choice([-1, 1]) * rng.uniform(0.5, 3)
    u = rng.uniform(-1, 1, ROWS)[(rng.random(ROWS) < 1 / 50).cumsum()]
    u, numerator, denominator = u - u[0], [1.0], np.poly1d([lag, 1]) * np.poly1d([lag / 4, 1])
    if family == "inverse":
        numerator = [-rng.uniform(0.3, 1.5) * lag, 1.0]
    elif family == "oscillating":
        denominator = np.poly1d([(lag / 4) ** 2, rng.uniform(0.15, 0.6) * lag / 2, 1])
    elif family == "far":
        dead_time = rng.uniform(100, 300)
    elif family == "distributed":  # heat conduction along a bar
        denominator = np.poly1d(np.poly(-(np.arange(1, 13, 2) ** 2) / lag))
        numerator = [denominator(0)]
    residues, rates, _ = signal.residue(numerator, np.r_[denominator.coeffs, 0], tol=1e-9)
    step = gain * (np.exp(np.outer(np.maximum(np.arange(ROWS) - dead_time, 0), rates)) @ residues).real
    flow = u + 0.25 * (u - u.mean()) ** 2 - 0.25 * u.mean() ** 2 if family == "valve" else None
    return _case(rng, u, step, int(dead_time + 5 * lag), (0.97, 0.08, 0.03), flow)


def oracle_steps(family: str, seed: int) -> np.ndarray | None:
    """The step response of least squares that knows the structure and the noise, and starts at the truth."""
    case = case_of(family, seed)
    if family in plant_tests.FAMILIES:
        return plant_tests.steps_of(plant_tests.oracle(plant_tests.simulated(family, seed)), len(case.truth))
    if family != "resonant":
        return None
    modes = _modes(np.random.default_rng([10 + MAIN.index(family), seed]))
    root = linalg.cholesky(
        linalg.toeplitz(0.05**2 * 0.8 ** np.arange(ROWS)) + 0.1**2 * np.eye(ROWS), lower=True
    )
    y, u = case.data.y[:, 0], case.data.u[:, 0] - 30

    def errors(x: np.ndarray) -> np.ndarray:
        fitted = x[0] + _response(_resonance(x[1:].reshape(2, 3)), u)
        return linalg.solve_triangular(root, y - fitted, lower=True, check_finite=False)

    found = optimize.least_squares(errors, np.r_[50.0, modes.ravel()], x_scale="jac").x
    return _resonance(found[1:].reshape(2, 3))[: len(case.truth), None, None]


def _modes(rng: np.random.Generator) -> np.ndarray:
    """Each row is a gain, a frequency and a damping."""
    gains = rng.choice([-1, 1], 2) * rng.uniform(0.5, 3, 2)
    return np.column_stack([gains, rng.uniform([0.2, 0.9], [0.5, 1.8]), rng.uniform(0.01, 0.05, 2)])


def _resonance(modes: np.ndarray) -> np.ndarray:
    (gain, frequency, damping), time = modes.T, np.arange(ROWS)[:, None]
    root = np.sqrt(1 - damping**2)
    ringing = np.cos(frequency * root * time) + damping / root * np.sin(frequency * root * time)
    return (1 - np.exp(-damping * frequency * time) * ringing) @ gain


def _response(step: np.ndarray, u: np.ndarray) -> np.ndarray:
    return signal.fftconvolve(np.diff(u, prepend=0), step)[:ROWS]


def _case(
    rng: np.random.Generator,
    u: np.ndarray,
    step: np.ndarray,
    lags: int,
    noise: tuple[float, float, float],
    flow: np.ndarray | None = None,
) -> Case:
    """`flow` is what the plant really receives, if that is not `u`."""
    clean, (pole, slow, white) = _response(step, u if flow is None else flow), noise
    wander = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=3 * ROWS))[-ROWS:]
    y = clean + clean.std() * (slow * wander + white * rng.normal(size=ROWS))
    return Case(bs.Data(y + 50, u + 30), step[:lags, None, None])
