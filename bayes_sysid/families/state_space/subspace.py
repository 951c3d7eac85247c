"""Quick subspace fits. They only suggest where the search for the posterior's modes should start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...lti.system import triangular_factor


class Guess(NamedTuple):
    plant: np.ndarray
    predictor: np.ndarray
    C: np.ndarray


def subspace_guesses(signals: Sequence[np.ndarray], ny: int, order: int) -> list[Guess]:
    """Canonical variate analysis of the longest record, at a short, a medium and a long horizon."""
    z = max(signals, key=len)
    shortest, longest = -(-order // ny), len(z) // (3 * z.shape[1] + 2)
    horizons = {min(h, longest, 200 // z.shape[1]) for h in (shortest, 2 * shortest + 2, 4 * shortest + 12)}
    return [_fit(z, ny, order, horizon) for horizon in sorted(horizons) if horizon >= shortest]


def within(A: np.ndarray, radius: float) -> np.ndarray:
    """A with its unstable poles mirrored in the unit circle, and all of them pulled within `radius`."""
    poles, vectors = np.linalg.eig(A)
    size = np.maximum(np.abs(poles), 1e-12)
    if size.max() <= radius:
        return A
    inside = poles / size * np.minimum(np.minimum(size, 1 / size), radius)
    return ((vectors * inside) @ np.linalg.pinv(vectors)).real


def _fit(z: np.ndarray, ny: int, order: int, horizon: int) -> Guess:
    windows = sliding_window_view(z, 2 * horizon, axis=0)
    rows, now = len(windows), windows[:, :, horizon]
    past = windows[:, :, :horizon].reshape(rows, -1)
    future = windows[:, :ny, horizon:].reshape(rows, -1)
    known = np.column_stack([windows[:, ny:, horizon:].reshape(rows, -1), np.ones(rows)])

    # A slight ridge keeps noise-free and poorly excited records solvable.
    stacked = np.hstack([known, past, future])
    root = triangular_factor(np.vstack([stacked, 1e-8 * np.sqrt(rows) * np.eye(stacked.shape[1])]))
    root, size = root[known.shape[1] :, known.shape[1] :], past.shape[1]
    directions = np.linalg.svd(np.linalg.qr(root[:, size:])[0][:size], full_matrices=False)[0][:, :order]
    x = past @ np.linalg.solve(root[:size, :size], directions)
    x /= np.maximum(x.std(axis=0), 1e-300)

    def on_state(target: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.linalg.lstsq(np.column_stack([x[:-1], others[:-1], np.ones(rows - 1)]), target)[0][:order].T

    return Guess(on_state(x[1:], now[:, ny:]), on_state(x[1:], now), on_state(now[:-1, :ny], now[:, ny:]))
