"""Going downhill along the thin curved ridges of a model with several outputs (docs/theory/sampling.md).

L-BFGS crawls there. Newton's method does not, in straightened coordinates that are centred afresh at each step.
"""

import numpy as np

from ..runtime.threads import checkpoint
from ..runtime.waiting import time_is_up
from ..sampling.density import objective
from ..sampling.modes import curvature_at, descend_from
from ..solvers.scan import Solver
from ..solvers.straightened import Straightened

FIRST_STEPS, NEWTON_STEPS, SPELLS = 30, 25, 3
SETTLED = 0.01  # nats


def descend_straight(solver: Solver, x: np.ndarray, rows: int) -> tuple[float, np.ndarray]:
    """Spells of L-BFGS and Newton's method. The first is better far from a mode, and at the unit circle's wall."""
    value = np.inf
    for _ in range(SPELLS):
        before, (value, x) = value, descend_from(objective(solver), x, rows, FIRST_STEPS)
        if not before - value > SETTLED:
            break
        value, x = _newton(solver, value, x)
    return value, x


def _newton(solver: Solver, value: float, x: np.ndarray) -> tuple[float, np.ndarray]:
    """Each step is the best of many, from undamped to a short one down the gradient."""
    for _ in range(NEWTON_STEPS):
        checkpoint()
        density = Straightened.about(solver, x)
        z = density.straight(x)
        if time_is_up() or not (found := curvature_at(density.gradients_without_jacobian, z)):
            break
        _, slope, curvature, axes = found
        dampings = np.geomspace(0.1, max(curvature.max(), 1.0), 12)[:, None]
        steps = -(slope @ axes / (curvature + dampings)) @ axes.T
        trials = density.bent(z + np.vstack([steps, 2 * steps[:4:2], 0.4 * steps[:8:2]]))
        values = np.where(np.isnan(trials).any(axis=1), np.inf, solver.gradients(np.nan_to_num(trials))[0])
        gain = value - values.min()
        if gain > 0:
            value, x = values.min(), trials[np.argmin(values)]
        if not gain > SETTLED:
            break
    return value, x
