"""Descending by Levenberg and Marquardt's method, for a potential that is mostly a sum of squares."""

from collections.abc import Callable, Iterator

import numpy as np

from ..runtime.threads import checkpoint
from ..runtime.waiting import time_is_up
from .density import Objective

TURNS = 200
SETTLED = 0.003  # nats that a turn gains
PATIENCE = 3  # such turns in a row, which end a descent
FIRST_DAMPING = 0.1


def damped_steps(
    gradient: np.ndarray, hessian: np.ndarray, sizes: np.ndarray, damping: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Ever shorter steps, each with the next turn's damping if it is taken. `sizes` are the coordinates' units."""
    values, axes = np.linalg.eigh(hessian / np.outer(sizes, sizes))
    pull = axes.T @ (gradient / sizes)
    while damping < 1e6:
        yield -axes @ (pull / (np.maximum(values, 0.0) + damping)) / sizes, max(damping / 6, 1e-14)
        damping *= 4


def descend_by_curvature(
    f: Objective,
    curvature: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    rows: int,
    free: np.ndarray,
    turns: int = TURNS,
    damping: float = FIRST_DAMPING,
) -> tuple[float, np.ndarray]:
    """Along the coordinates whose numbers are `free`. `curvature` gives a positive guess of the Hessian.

    A coordinate that does not act yet, such as a dead time while the gain is zero, is damped as one that moves every
    row by the noise's size. Otherwise its prior would draw it away from its guess at once.
    """
    (value, gradient), idle = f(x), 0
    for _ in range(turns):
        checkpoint()
        hessian = curvature(x)[np.ix_(free, free)]
        if idle == PATIENCE or time_is_up() or not np.isfinite(value + hessian.sum()):
            break
        sizes = np.sqrt(np.diag(hessian) + rows)
        for step, following in damped_steps(gradient[free], hessian, sizes, damping):
            trial = x.copy()
            trial[free] += step
            if (found := f(trial))[0] < value:
                damping = following
                break
        else:
            break
        idle = idle + 1 if value - found[0] < SETTLED else 0
        x, (value, gradient) = trial, found
    return value, x
