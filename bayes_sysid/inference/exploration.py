"""All that a fit settles before it samples: the faults, the modes, the disturbance, and the record's other lessons."""

import warnings
from typing import Any

import numpy as np

from ..core.offers import Formed, ManyModes
from ..core.problem import Problem
from ..errors import DataError, SysIdWarning
from ..runtime.batches import take_rows
from ..runtime.threads import float64
from ..runtime.waiting import time_is_up
from ..solvers.choice import needs_filter
from ..solvers.scan import Solver
from .colouring import with_a_disturbance
from .designs import repicked
from .faults import with_faults_set_aside
from .gap_search import search_across_gaps
from .many_modes import search_from_hints, with_starts
from .mode_search import Exploration, require_modes, search, search_complete
from .noise_floor import FLOOR, error_sizes, floor_helps, may_need_floor
from .plain_fit import checked_against_plain_fit, spoils_the_plant
from .tilt import weight_for_residuals


@float64
def explore(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, *, floor: bool = True
) -> Exploration:
    """`solver` is the problem's own under the first choice of evaluator, if the caller has built it.

    Evidences compare only without a `floor` under the noise.
    """
    problem = with_faults_set_aside(problem)
    if isinstance(problem.design.structure, ManyModes):
        return _disturbed(search_from_hints(with_starts(problem, rng), rng), rng)
    floor = floor and may_need_floor(problem)
    found = _disturbed(_searched(problem, rng, solver, briefly=floor), rng)
    if floor:
        sizes = error_sizes(problem, found.errors())
        floored = _again(found, rng, briefly=True, noise_floor=FLOOR * sizes)
        found = floored if floor_helps(problem, sizes, error_sizes(problem, floored.errors())) else found
    problem = found.problem
    weight = weight_for_residuals(problem.cleaned, found.errors()) if tilt_awaits_search(problem) else 1.0
    if weight != 1:
        found = _again(found, rng, tilt_weight=weight)
    elif floor:
        found = _again(found, rng)
    return found if problem.learned.hints_suffice else checked_against_plain_fit(found)


def may_learn(problem: Problem) -> bool:
    """Whether `explore` can return another problem than this one."""
    given = problem.given
    has_open_options = given.robust is not False or given.disturbance is None or _form_is_open(problem)
    searches = tilt_awaits_search(problem) or may_need_floor(problem)
    return has_open_options or searches or problem.design.prior.stationary_start


def _searched(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, briefly: bool = False
) -> Exploration:
    if isinstance(problem.design.structure, ManyModes):
        return search_from_hints(problem, rng)
    # A nonlinear structure has no sums for a guide to serve.
    if needs_filter(problem) and problem.design.structure.is_linear:
        return search_across_gaps(problem, rng)
    found = search_complete(problem, rng, solver, briefly)
    structure = problem.design.structure
    if not (isinstance(structure, Formed) and _form_is_open(problem)) or time_is_up():
        return found
    if not (picks := structure.better_form(found.model, problem.cleaned)):
        return found
    hinted = problem.taught(hints=(take_rows(found.best.params, 0),))
    return _searched(repicked(hinted, picks), rng, briefly=True)


def _form_is_open(problem: Problem) -> bool:
    return isinstance(problem.given.structure, Formed) and problem.given.form is None


def _disturbed(plain: Exploration, rng: np.random.Generator) -> Exploration:
    """With the disturbance that its errors call for, if there is one that can be fitted and does the plant no harm."""
    if time_is_up() or (problem := with_a_disturbance(plain)) is None:
        return plain
    if not problem.learned.misfit:
        try:
            found = _searched(problem, rng, briefly=True)
        except DataError as error:
            message = (
                "The result may be far off, and its bands too narrow. A fit of its coloured errors failed"
            )
            warnings.warn(f"{message}: {error}", SysIdWarning, stacklevel=2)
            return plain
        if not spoils_the_plant(found, plain):
            return found
    return plain._replace(problem=plain.problem.taught(misfit=True))


def _again(
    found: Exploration, rng: np.random.Generator, briefly: bool = False, **changes: Any
) -> Exploration:
    problem, solver = found.problem.taught(**changes), found.solver.changed(**changes)
    modes = search(problem, solver, rng, found.modes, briefly)
    return Exploration(problem, found.evaluator, solver, require_modes(modes))


def tilt_awaits_search(problem: Problem) -> bool:
    """At a given temperature the user has said how far to trust the loss. A disturbance takes up a drift itself."""
    takes_errors_as_white = problem.infer_noise and not problem.design.disturbance_kind
    return takes_errors_as_white and problem.tilt_follows_record == "plant"
