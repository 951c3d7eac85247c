"""First guesses for the paths of two inputs that move together. Fitted one at a time, the first takes all."""

import numpy as np
from scipy import ndimage, signal

from ...least_squares.candidate import FOLLOWED
from ...least_squares.rows import Rows, late
from .form import Shape
from .starts import WHITENERS

TIMES = 12
NEAR = np.arange(0, 40, 2)  # the dead times that are tried, from zero and from somewhat before a first guess


def paired_guesses(rows: Rows, y: np.ndarray, inputs: tuple[int, int], dead_time: float) -> list[np.ndarray]:
    """Tables (2, 6) of two lags and a dead time for each, at the best local minima of a grid over both paths."""
    delays = np.union1d(NEAR, NEAR + max(int(dead_time) - NEAR[-1] // 2, 0))
    times = np.log(np.geomspace(0.5, rows.size / 3, TIMES))
    grid = np.array([[[delay + 0.5, time, 1.5, 0, 0, 0] for delay in delays] for time in times])

    def white(signals: np.ndarray) -> np.ndarray:
        held = np.take_along_axis(signals, np.broadcast_to(rows.last[0], signals.shape), axis=-1)
        kept = signal.lfilter([1.0, -WHITENERS[1]], [1.0], held)[..., rows.scored[0]]
        kept -= kept.mean(axis=-1, keepdims=True)
        return kept / (np.linalg.norm(kept, axis=-1, keepdims=True) + 1e-300)

    def responses(u: np.ndarray) -> np.ndarray:
        prompt = np.array([Shape(2).forced(x, u)[0] for x in grid[:, 0]])
        return white(np.stack([late(prompt, delay) for delay in delays], axis=1)).reshape(
            grid[..., 0].size, -1
        )

    first, second = (responses(rows.u[j]) for j in inputs)
    a, b, overlap = (first @ white(y))[:, None], second @ white(y), first @ second.T
    explained = ((a**2 + b**2 - 2 * a * b * overlap) / (1 + 1e-6 - overlap**2)).reshape(2 * grid.shape[:2])
    peaks = np.argwhere(explained == ndimage.maximum_filter(explained, 3))
    best = peaks[np.argsort(-explained[tuple(peaks.T)])[: 2 * FOLLOWED]]
    return [np.array([grid[i, j], grid[k, m]]) for i, j, k, m in best]
