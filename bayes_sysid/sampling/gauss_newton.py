"""Descending by Levenberg and Marquardt's method, for a potential that is mostly a sum of squares."""

from collections.abc import Callable

import numpy as np

from ..runtime.threads import checkpoint
from ..runtime.waiting import time_is_up
from .density import Objective

TURNS = 200
SETTLED = 0.003  # nats that a turn gains. A few such turns in a row end the descent


def descend_by_curvature(
    f: Objective, curvature: Callable[[np.ndarray], np.ndarray], x: np.ndarray, rows: int, free: np.ndarray
) -> tuple[float, np.ndarray]:
    """Along the coordinates whose numbers are `free`. `curvature` gives a positive guess of the Hessian.

    A coordinate that does not act yet, such as a dead time while the gain is zero, is damped as one that moves every
    row by the noise's size. Otherwise its prior would draw it away from its guess at once.
    """
    (value, gradient), damping, idle = f(x), 0.1, 0
    for _ in range(TURNS):
        checkpoint()
        hessian = curvature(x)[np.ix_(free, free)]
        if idle == 3 or time_is_up() or not np.isfinite(value + hessian.sum()):
            break
        sizes = np.sqrt(np.diag(hessian) + rows)
        values, axes = np.linalg.eigh(hessian / np.outer(sizes, sizes))
        pull = axes.T @ (gradient[free] / sizes)
        while damping < 1e6:
            trial = x.copy()
            trial[free] -= axes @ (pull / (np.maximum(values, 0.0) + damping)) / sizes
            if (found := f(trial))[0] < value:
                break
            damping *= 4
        else:
            break
        idle = idle + 1 if value - found[0] < SETTLED else 0
        x, (value, gradient), damping = trial, found, max(damping / 6, 1e-14)
    return value, x
