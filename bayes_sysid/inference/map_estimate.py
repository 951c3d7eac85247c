"""The MAP.

It is the joint peak of the poles, the coefficients, the initial state and the noise. The prior's own parameters stay at
the peak of their marginal posterior, since a joint peak in them is degenerate. So do those of a calibrated fit's
disturbance.
"""

import numpy as np

from ..core.draws import Draws
from ..core.problem import Problem
from ..lti.system import triangular_factor
from ..runtime.threads import in_threads
from ..sampling.density import objective
from ..sampling.modes import Mode, minimize_near
from ..solvers.scan import Solver


def map_estimate(problem: Problem, solver: Solver, modes: list[Mode]) -> Draws:
    """The joint mode of the parameters and the coefficients, which is regularised prediction-error minimisation.

    The hyperparameters stay at the heaviest mode of their marginal posterior: a joint mode in them would
    shrink a prior and its coefficients to zero together. So does a calibrated fit's disturbance, which a joint
    mode of the flatter likelihood would take for faster than it is.
    """
    structure, disturbance, held = (
        problem.design.structure,
        problem.design.disturbance,
        np.zeros(solver.size, dtype=bool),
    )
    names = (
        *structure.hyperparameters,
        *(disturbance.priors() if disturbance and problem.given.calibrated else ()),
    )
    held[: problem.coordinates.size] = problem.coordinates.mask(names)
    f = objective(solver.joint())

    def descend(mode: Mode) -> tuple[float, np.ndarray]:
        directions = np.zeros((solver.size, np.sum(~held)))
        if directions.size:  # the shape of the mode, given the hyperparameters
            directions[~held] = np.linalg.inv(triangular_factor(np.linalg.inv(mode.factor)[:, ~held]))
        return minimize_near(f, np.where(held, modes[0].x, mode.x), directions)

    x = min(in_threads(descend, modes), key=lambda end: end[0])[1][None]
    return solver.draws(solver.points(x))
