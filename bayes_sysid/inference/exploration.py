"""All that a fit settles before it samples: the modes, the open options, and what the record teaches the problem."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import DataError, SysIdWarning
from ..model.problem import Problem
from ..runtime.threads import float64
from ..runtime.waiting import time_is_up
from ..solvers.choice import needs_filter
from ..solvers.scan import Solver
from .gap_search import search_across_gaps
from .mode_search import Exploration, require_modes, search, search_complete
from .noise_floor import FLOOR, error_sizes, floor_helps, may_need_floor
from .open_options import with_a_disturbance, with_spikes_set_aside
from .plain_fit import checked_against_plain_fit, spoils_the_plant
from .tilt import weight_for_residuals


@float64
def explore(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, *, floor: bool = True
) -> Exploration:
    """`solver` is the problem's own under the first choice of evaluator, if the caller has built it.

    Evidences compare only without a `floor` under the noise.
    """
    floor = floor and may_need_floor(problem)
    found = _searched(problem, rng, solver, briefly=floor)
    # A spike makes errors look white, and coloured errors hide a spike, so spikes are looked for before and after.
    found = _revised(found, with_spikes_set_aside, "sets the record's spikes aside", rng)
    if (disturbed := _revised(found, with_a_disturbance, "models its coloured errors", rng)) is not found:
        if disturbed.problem.learned.misfit or spoils_the_plant(disturbed, found):
            found = found._replace(problem=found.problem.taught(misfit=True))
        else:
            found = _revised(disturbed, with_spikes_set_aside, "sets the record's spikes aside", rng)
    if floor and not found.problem.robust:
        sizes = error_sizes(problem, found.errors())
        floored = _again(found, rng, briefly=True, noise_floor=FLOOR * sizes)
        found = floored if floor_helps(problem, sizes, error_sizes(problem, floored.errors())) else found
    problem = found.problem
    weight = weight_for_residuals(problem.cleaned, found.errors()) if tilt_awaits_search(problem) else 1.0
    if weight != 1:
        found = _again(found, rng, tilt_weight=weight)
    elif floor:
        found = _again(found, rng)
    return checked_against_plain_fit(found)


def may_learn(problem: Problem) -> bool:
    """Whether `explore` can return another problem than this one."""
    given = problem.given
    has_open_options = given.robust is None or given.disturbance is None
    searches = problem.robust or tilt_awaits_search(problem) or may_need_floor(problem)
    return has_open_options or searches or problem.design.prior.stationary_start


def _searched(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, briefly: bool = False
) -> Exploration:
    if problem.robust or needs_filter(problem):
        return search_across_gaps(problem, rng)
    return search_complete(problem, rng, solver, briefly)


def _revised(
    found: Exploration, revise: Callable[[Exploration], Problem | None], what: str, rng: np.random.Generator
) -> Exploration:
    """The search of the revised problem, if there is one and it can be fitted."""
    if time_is_up() or (problem := revise(found)) is None:
        return found
    if problem.learned.misfit:  # the density is the same
        return found._replace(problem=problem)
    try:
        revised = _searched(problem, rng, briefly=bool(problem.learned.hints))
    except DataError as error:
        message = f"The result may be far off, and its bands too narrow. A fit that {what} failed: {error}"
        warnings.warn(message, SysIdWarning, stacklevel=2)
        return found
    false_alarm = problem.robust and not (found.problem.robust or revised.problem.learned.spikes)
    return found if false_alarm else revised


def _again(
    found: Exploration, rng: np.random.Generator, briefly: bool = False, **changes: Any
) -> Exploration:
    problem, solver = found.problem.taught(**changes), found.solver.changed(**changes)
    modes = search(problem, solver, rng, found.modes, briefly)
    return Exploration(problem, found.evaluator, solver, require_modes(modes))


def tilt_awaits_search(problem: Problem) -> bool:
    """At a given temperature the user has said how far to trust the loss. A disturbance takes up a drift itself."""
    takes_errors_as_white = problem.infer_noise and not problem.design.structure.disturbance
    return takes_errors_as_white and problem.tilt_follows_record == "plant"
