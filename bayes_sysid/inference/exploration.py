"""The search for modes, and the two things that are settled where it ends: the evaluator and the tilt."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from ..risk.choice import LAG_SUMS, RECURSION, first_choice
from ..risk.residuals import residuals
from .draws import points
from .problem import Problem
from .runtime import float64
from .search import Mode, find_modes, require_modes
from .target import Target
from .tilt import weight_for_residuals

ROUNDING_LIMIT = 0.01  # nats


class Landscape(NamedTuple):
    problem: Problem
    evaluator: str
    target: Target
    modes: list[Mode]

    def errors(self) -> Iterator[np.ndarray]:
        """The best mode's scaled errors (rows, ny), a stretch at a time."""
        problem, x = self.problem, self.modes[0].x[None]
        template, coefficients = problem.unpack(x).template, points(self.target, x).drawn
        return (block[0] for block in residuals(problem.design, problem.signals, template, coefficients))


@float64
def explore(problem: Problem, rng: np.random.Generator, target: Target | None = None) -> Landscape:
    """`target` is the problem's own under the first choice of evaluator, if the caller has built it."""
    evaluator = first_choice(problem.design)
    target = target or problem.target(evaluator)
    modes = find_modes(problem, target, rng, [])
    # Lag sums lose digits by cancellation when there is very little noise. Then go by the rows instead.
    if evaluator == LAG_SUMS and not (modes and rounding_error(problem, target, modes[0].x) < ROUNDING_LIMIT):
        evaluator, target = RECURSION, problem.target(RECURSION)
        modes = find_modes(problem, target, rng, [mode.x for mode in modes[:2]])
    found = Landscape(problem, evaluator, target, require_modes(modes))

    weight = weight_for_residuals(problem.records, found.errors()) if tilt_awaits_search(problem) else 1.0
    if weight == 1:
        return found
    problem = replace(problem, tilt_weight=weight)
    target = replace(target, tilt_weight=jax.device_put(np.asarray(weight)))
    modes = find_modes(problem, target, rng, [mode.x for mode in modes[:2]])
    return Landscape(problem, evaluator, target, require_modes(modes))


def tilt_awaits_search(problem: Problem) -> bool:
    """At a given temperature the user has said how far to trust the loss, and the prior stays as it is."""
    return problem.infer_noise and problem.design.structure.tilted_poles == "plant"


def rounding_error(problem: Problem, target: Target, x: np.ndarray) -> float:
    """The larger of an estimate, and the difference found by computing the same squares from the rows."""
    point, (_, template, whitener) = points(target, x[None]), problem.unpack(x[None])
    whitener = np.asarray(target.whitener) if whitener is None else whitener[0]
    errors = residuals(problem.design, problem.signals, template, point.mean)
    squares = sum(((block[0] @ whitener.T) ** 2).sum() for block in errors)
    return float(np.max([point.rounding[0], abs(squares - point.squares[0]) / 2]))
