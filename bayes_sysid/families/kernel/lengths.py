"""Length scales that maximise the evidence of the low-rank model, for signals of about unit size."""

from typing import NamedTuple

import numpy as np

from ...lti.system import triangular_factor
from .features import Kernel, choose_centers
from .spectrum import Spectrum

AMPLITUDE_SPREAD = 1.5  # the prior deviation of the logarithm of an amplitude that is not given
PENALTIES = np.geomspace(1e-10, 1e4, 400)
SWEEPS = (4.0, 2.0, 2.0, 2.0**0.5)


class Known(NamedTuple):
    """What the fit fixes, if any: each output's amplitude and noise variance, or noise / amplitude^2."""

    amplitude: np.ndarray | None = None
    noise: np.ndarray | None = None
    penalty: float | None = None


def choose_lengths(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, groups: np.ndarray, rank: int, known: Known
) -> np.ndarray:
    """A length for each column of x, equal within `groups`. A common one is found, then each in turn."""
    scores: dict[bytes, float] = {}

    def score(lengths: np.ndarray) -> float:
        if (key := np.log(lengths).round(6).tobytes()) not in scores:
            features = choose_centers(kernel, x / lengths, rank)[1]
            factor = triangular_factor(np.hstack([features, y]))
            scores[key] = log_evidence(Spectrum.of(factor, features.shape[1], len(x)), known)
        return scores[key]

    best = max((np.full(x.shape[1], np.sqrt(x.shape[1]) * 2.0**power) for power in range(-5, 5)), key=score)
    for step in SWEEPS:
        for group in np.unique(groups):
            best = max((best * np.where(groups == group, by, 1.0) for by in (1.0, step, 1 / step)), key=score)
    return best


def log_evidence(spectrum: Spectrum, known: Known) -> float:
    """Up to a constant, with each output's unknown amplitude and noise at their best."""
    total = 0.0
    for output in range(len(spectrum.beyond)):
        amplitude, noise = (None if part is None else part[output] for part in known[:2])
        penalties = np.array([known.penalty]) if known.penalty else PENALTIES
        if amplitude is not None and noise is not None:
            penalties = np.array([noise / amplitude**2])
        squares = spectrum.objective(penalties)[:, output]
        if noise is None:
            noise = squares / spectrum.rows + 1e-16 if amplitude is None else penalties * amplitude**2
        volume = np.log1p(spectrum.singular**2 / penalties[:, None]).sum(axis=1)
        prior = (np.log(noise / penalties) / (2 * AMPLITUDE_SPREAD)) ** 2
        total -= np.min(squares / noise + spectrum.rows * np.log(noise) + volume + prior) / 2
    return float(total)
