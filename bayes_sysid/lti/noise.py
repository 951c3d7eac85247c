"""The size of the innovations, and how far those that a prediction has not seen can move the outputs."""

import numpy as np

from .kalman import Feedback
from .system import System, markov


def noise_scale(cov: np.ndarray | None, ny: int) -> np.ndarray:
    """The deviation of each output's innovations, or 1 where that is unknown or zero."""
    scale = np.ones(ny) if cov is None else np.sqrt(np.diag(cov))
    return np.where(scale > 0, scale, 1.0)


def innovation_taps(noise: Feedback, lags: int) -> np.ndarray:
    """(lags, ny, ny): the filter that takes the noise back to its innovations."""
    return markov(System(noise.A - noise.K @ noise.C, noise.K, -noise.C, np.eye(len(noise.C))), lags)


def variance_ahead(
    A: np.ndarray, K: np.ndarray, C: np.ndarray, cov: np.ndarray, rows: int, horizon: int
) -> np.ndarray:
    """(rows, ny), for x+ = Ax + Ke and y = Cx + e. At row t, min(t + 1, horizon) innovations are unseen."""
    count, seen, leap = min(rows, horizon), C[None], A
    while K.any() and len(seen) < count - 1 and np.abs(leap).max() > 1e-12:
        seen, leap = np.concatenate([seen, seen @ leap]), leap @ leap
    effects = np.concatenate([np.eye(len(C))[None], seen[: count - 1] @ K])
    variance = np.cumsum(((effects @ cov) * effects).sum(axis=-1), axis=0)
    return np.pad(np.maximum(variance, 0), ((0, rows - len(variance)), (0, 0)), mode="edge")
