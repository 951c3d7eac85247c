"""The MAP and the posterior mean."""

import numpy as np

from ..lti.system import triangular_factor
from .draws import Draws, complete, points, unstable
from .problem import Problem
from .runtime import in_threads
from .search import Mode, minimize_near, objective
from .target import Target


def map_estimate(problem: Problem, target: Target, modes: list[Mode]) -> Draws:
    """The joint mode of the parameters and the coefficients, which is regularised prediction-error minimisation.

    The hyperparameters stay at the heaviest mode of their marginal posterior: a joint mode in them would
    shrink a prior and its coefficients to zero together.
    """
    held = np.zeros(target.size, dtype=bool)
    held[: problem.parameters.size] = problem.parameters.mask(problem.design.structure.hyperparameters)
    f = objective(target, volume=0.0)

    def descend(mode: Mode) -> tuple[float, np.ndarray]:
        directions = np.zeros((target.size, np.sum(~held)))
        if directions.size:  # the shape of the mode, given the hyperparameters
            directions[~held] = np.linalg.inv(triangular_factor(np.linalg.inv(mode.factor)[:, ~held]))
        return minimize_near(f, np.where(held, modes[0].x, mode.x), directions)

    x = min(in_threads(descend, modes), key=lambda end: end[0])[1][None]
    return complete(problem, target, x, points(target, x).drawn)


def mean_estimate(problem: Problem, target: Target, draws: Draws, conditional_means: np.ndarray) -> Draws:
    """The parameters at their mean, and the coefficients at theirs.

    Where poles are sampled, the coefficients' mean is taken given the mean poles. With little noise the
    posterior is a thin curved ridge, and the plain mean of the coefficients would lie off it.
    """
    structure, parameters = problem.design.structure, problem.parameters
    x = draws.x.mean(axis=0, keepdims=True)
    natural = {
        name: values.mean(axis=0)
        for name, values in problem.unpack(draws.x).params.items()
        if name not in (*structure.hyperparameters, "noise_scale")
    }
    x[0, parameters.mask(tuple(natural)).nonzero()[0]] = parameters.pack(natural)[
        parameters.mask(tuple(natural))
    ]
    if set(natural) - {"noise_coupling"}:
        coefficients = points(target, x).drawn
    else:
        coefficients = (conditional_means if target.conjugate else draws.coefficients).mean(
            axis=0, keepdims=True
        )
    mean = complete(problem, target, x, coefficients)
    if problem.stable and unstable(problem, mean)[0]:  # the stable models are not a convex set
        return draws.take([np.argmin((((draws.x - x) / draws.x.std(axis=0)) ** 2).sum(axis=1))])
    return mean
