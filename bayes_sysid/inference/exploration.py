"""All that a fit settles before it samples: the modes, the evaluator, the spikes, the guide, the tilt and the floor."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..model.problem import Problem
from ..runtime.threads import float64
from ..solvers.choice import needs_filter
from ..solvers.scan import Solver
from .gap_search import search_across_gaps
from .mode_search import Exploration, require_modes, search, search_complete
from .noise_floor import FLOOR, error_sizes, floor_helps, may_need_floor
from .tilt import weight_for_residuals


@float64
def explore(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, *, floor: bool = True
) -> Exploration:
    """`solver` is the problem's own under the first choice of evaluator, if the caller has built it.

    Evidences compare only without a `floor` under the noise.
    """
    floor = floor and may_need_floor(problem)
    found = (
        search_across_gaps(problem, rng)
        if problem.robust or needs_filter(problem)
        else search_complete(problem, rng, solver, briefly=floor)
    )
    if floor:
        sizes = error_sizes(problem, found.errors())
        floored = _again(found, rng, briefly=True, noise_floor=FLOOR * sizes)
        found = floored if floor_helps(problem, sizes, error_sizes(problem, floored.errors())) else found
    problem = found.problem
    weight = weight_for_residuals(problem.cleaned, found.errors()) if tilt_awaits_search(problem) else 1.0
    if weight != 1:
        return _again(found, rng, tilt_weight=weight)
    return _again(found, rng) if floor else found


def _again(
    found: Exploration, rng: np.random.Generator, briefly: bool = False, **changes: Any
) -> Exploration:
    problem, solver = replace(found.problem, **changes), found.solver.changed(**changes)
    modes = search(problem, solver, rng, found.modes, briefly)
    return Exploration(problem, found.evaluator, solver, require_modes(modes))


def tilt_awaits_search(problem: Problem) -> bool:
    """At a given temperature the user has said how far to trust the loss, and the prior stays as it is."""
    return problem.infer_noise and problem.tilt_follows_record == "plant"
