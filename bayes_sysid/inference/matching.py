"""Moving a model until something that it gives, such as its errors or its response, is nearest to a target."""

from collections.abc import Callable

import numpy as np

STEP = 1e-2  # of a difference quotient, in posterior deviations
TURNS = 8

Values = Callable[[np.ndarray], np.ndarray]  # from offsets (models, size) to a table (models, values)


def slopes_at(values: Values, offset: np.ndarray) -> np.ndarray:
    """(size, values)."""
    table = values(offset + STEP * np.eye(len(offset) + 1, len(offset)))
    return np.nan_to_num((table[:-1] - table[-1]) / STEP, posinf=0.0, neginf=0.0)


def nearest_offset(values: Values, target: np.ndarray, size: int) -> np.ndarray:
    """From zero, by Gauss-Newton steps. Each is the best of several that are damped more or less."""
    offset = np.zeros(size)
    for _ in range(TURNS):
        slopes, apart = slopes_at(values, offset), target - values(offset[None])[0]
        gains, axes = np.linalg.eigh(slopes @ slopes.T)
        pull = axes.T @ slopes @ apart
        damping = np.geomspace(1e-3, 1e3, 7)[:, None] * max(gains[-1], 1e-300) / 10
        steps = pull / (np.abs(gains) + damping) @ axes.T
        left = np.nan_to_num(((target - values(offset + steps)) ** 2).sum(axis=1), nan=np.inf)
        if not left.min() < 0.9 * apart @ apart - 1e-4:
            break
        offset = offset + steps[np.argmin(left)]
    return offset
