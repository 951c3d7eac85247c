"""The search for modes, with the evaluator that is exact enough where it ends."""

from typing import NamedTuple

import numpy as np

from ..risk.choice import LAG_SUMS, RECURSION
from ..risk.residuals import residuals
from .draws import points
from .problem import Problem
from .search import Mode, find_modes, require_modes
from .target import Target

ROUNDING_LIMIT = 0.01  # nats


class Landscape(NamedTuple):
    evaluator: str
    target: Target
    modes: list[Mode]


def explore(problem: Problem, evaluator: str, target: Target, rng: np.random.Generator) -> Landscape:
    """Lag sums lose digits by cancellation when there is very little noise. Then go by the rows instead."""
    modes = find_modes(problem, target, rng, [])
    if evaluator == LAG_SUMS and not (modes and rounding_error(problem, target, modes[0].x) < ROUNDING_LIMIT):
        evaluator, target = RECURSION, problem.target(RECURSION)
        modes = find_modes(problem, target, rng, [mode.x for mode in modes[:2]])
    return Landscape(evaluator, target, require_modes(modes))


def rounding_error(problem: Problem, target: Target, x: np.ndarray) -> float:
    """The larger of an estimate, and the difference found by computing the same squares from the rows."""
    point, (_, template, whitener) = points(target, x[None]), problem.unpack(x[None])
    whitener = np.asarray(target.whitener) if whitener is None else whitener[0]
    errors = residuals(problem.design, problem.signals, template, point.mean)
    squares = sum(((block[0] @ whitener.T) ** 2).sum() for block in errors)
    return float(np.max([point.rounding[0], abs(squares - point.squares[0]) / 2]))
