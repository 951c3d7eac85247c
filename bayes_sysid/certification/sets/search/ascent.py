"""Many small maximisations side by side, so that each step of all of them is one call to compiled code."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FIRST_STEP, LONGEST_STEP = 0.3, 30.0
PATIENCE = 4  # steps in succession that must gain next to nothing

# From the numbers of some problems and a point for each, to their values and gradients. -inf marks a wall.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Ascended(NamedTuple):
    points: np.ndarray
    values: np.ndarray


def ascend(
    objective: Objective, starts: np.ndarray, *, tolerance: float, enough: float = np.inf, limit: int = 150
) -> Ascended:
    """BFGS with backtracking from each row of `starts`, in coordinates in which 1 is a long step.

    A problem stops once its steps gain less than `tolerance`, its value reaches `enough`, or it has been
    evaluated `limit` times. No step that is kept lowers the value, so none crosses a wall.
    """
    count, size = starts.shape
    points = starts.copy()
    values, gradients = objective(np.arange(count), points)
    inverse, learnt = np.tile(np.eye(size), (count, 1, 1)), np.zeros(count, dtype=bool)  # of the Hessians
    trial, idle = _shortened(1e30 * gradients, FIRST_STEP), np.zeros(count, dtype=int)

    for _ in range(limit):
        promise = (trial * gradients).sum(axis=1)
        going = np.isfinite(values) & (values < enough) & (idle < PATIENCE) & (promise > 1e-3 * tolerance)
        if not (rows := np.flatnonzero(going)).size:
            break
        new_values, new_gradients = objective(rows, points[rows] + trial[rows])
        gain = new_values - values[rows]
        kept = gain > 1e-4 * promise[rows]
        parabola = promise[rows] / (2 * (promise[rows] - np.minimum(gain, 0.0)))
        trial[rows[~kept]] *= np.clip(parabola[~kept], 0.2, 0.5)[:, None]

        rows, gain, change = rows[kept], gain[kept], (gradients[rows] - new_gradients)[kept]
        step = trial[rows]
        points[rows] = points[rows] + step
        values[rows] = new_values[kept]
        gradients[rows] = new_gradients[kept]
        idle[rows] = np.where(gain < tolerance, idle[rows] + 1, 0)

        # Where the objective bends upwards there is no curvature to learn from, so go twice as far instead.
        bend, squares = (step * change).sum(axis=1), (change**2).sum(axis=1)
        curved = bend > 1e-12 * np.sqrt(squares * (step**2).sum(axis=1))
        first = curved & ~learnt[rows]
        inverse[rows[first]] *= np.maximum(bend[first] / squares[first], 1e-2)[:, None, None]
        inverse[rows[curved]] = _updated(inverse[rows[curved]], step[curved], change[curved])
        learnt[rows[curved]] = True
        direction = (inverse[rows] @ gradients[rows, :, None])[..., 0] * np.where(curved, 1, 1e30)[:, None]
        longest = np.where(curved, 10, 2) * np.linalg.norm(step, axis=1)
        trial[rows] = _shortened(direction, np.minimum(longest, LONGEST_STEP))
    return Ascended(points, values)


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    bend, image = (step * change).sum(axis=1, keepdims=True), (inverse @ change[..., None])[..., 0]
    half = ((1 + (change * image).sum(axis=1, keepdims=True) / bend) / 2 * step - image) / bend
    return inverse + half[:, :, None] * step[:, None] + step[:, :, None] * half[:, None]


def _shortened(vectors: np.ndarray, length: float | np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(vectors, axis=1)
    return vectors * (length / np.maximum(sizes, length))[:, None]
