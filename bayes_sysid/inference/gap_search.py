"""The search on a record with gaps, which also settles the guide (docs/theory/gaps.md)."""

import copy
from functools import partial

import numpy as np
from scipy import linalg

from ..core.draws import Draws
from ..core.problem import Problem
from ..errors import DataError
from ..runtime.threads import in_threads
from ..runtime.waiting import time_is_up
from ..sampling.density import objective
from ..sampling.modes import NEGLIGIBLE_NATS, distinct, minimize_near, modes_among
from ..solvers.choice import KALMAN, build_solver, choice_across_gaps, is_sparse
from .guide import with_guide
from .mode_search import Exploration, require_modes, search, search_complete
from .straightening import mode_near
from .unbroken_runs import guided_by, model_of_runs

FEW_VALUES = 300  # of each output. With fewer, a completed record can have other modes than the real one
CLEARLY = 5.0  # nats
NOISIER = 0.2  # in an output's log variance. A model that errs more than a plain ARX one by this is in doubt
ROUGH_TURNS, EXACT_TURNS, KEPT_MODES = 2, 2, 3


def search_across_gaps(problem: Problem, rng: np.random.Generator) -> Exploration:
    """Fits to a completed record are cheap, and lead most of the way. The exact density then takes over."""
    evaluator = choice_across_gaps(problem, problem.design.evaluator)
    if problem.learned.hints_suffice and evaluator == KALMAN:  # which needs no guide
        solver = build_solver(problem, evaluator)
        return Exploration(problem, evaluator, solver, require_modes(search(problem, solver, rng, [])))
    widely = is_sparse(problem) or problem.loss_rows < FEW_VALUES
    found = _from_start(problem, ROUGH_TURNS, rng, widely)
    if not (time_is_up() or problem.learned.hints_suffice):
        found = _challenged(found, copy.deepcopy(rng), widely)
    return _settled(found, rng)


def _from_start(problem: Problem, turns: int, rng: np.random.Generator, widely: bool) -> Exploration:
    """The exact modes, after so many `turns` of drawing a guide from a fit to the completed record."""
    briefly = bool(problem.learned.hints)
    found = search_complete(problem.as_complete(), rng, briefly=briefly)
    for _ in range(turns):
        if time_is_up():
            break
        problem = with_guide(problem, found.model, rng)
        found = search_complete(problem.as_complete(), rng, briefly=briefly)
    return _polished(problem, found, rng, widely)


def _settled(found: Exploration, rng: np.random.Generator) -> Exploration:
    """Under a poor guide a descent stops short. So turns go on while they find clearly more mass."""
    for _ in range(EXACT_TURNS):
        if time_is_up():
            break
        before = found.modes[0].log_mass
        found = _polished(with_guide(found.problem, found.model, rng), found, rng, widely=False)
        if found.modes[0].log_mass < before + CLEARLY:
            break
    return found


def _polished(problem: Problem, near: Exploration, rng: np.random.Generator, widely: bool) -> Exploration:
    """The exact modes, from those of a problem that differs in its placeholders."""
    evaluator = choice_across_gaps(problem, near.evaluator)
    solver = build_solver(problem, evaluator)
    f, points = objective(solver), near.solver.points(np.array([mode.x for mode in near.modes[:KEPT_MODES]]))
    starts = solver.coordinates(Draws(points.params, points.drawn, np.zeros(0)))

    shapes = [linalg.block_diag(mode.factor, np.eye(solver.size - len(mode.x))) for mode in near.modes]
    ends = in_threads(lambda start: minimize_near(f, *start), zip(starts, shapes, strict=False))
    modes = modes_among(ends, partial(mode_near, solver, shape=shapes[0] if len(shapes) == 1 else None))
    modes = search(problem, solver, rng, modes) if widely or not modes else modes
    return Exploration(problem, evaluator, solver, require_modes(modes))


def _challenged(found: Exploration, rng: np.random.Generator, widely: bool) -> Exploration:
    """With the modes of a second search, whose guide comes from the unbroken runs of rows.

    A bridge across a fast transient is far off. The model that is fitted to it draws a guide that confirms it.
    """
    model = model_of_runs(found.problem)
    if model is None:
        return found
    excess = np.linalg.slogdet(found.model.noise_cov)[1] - model.log_variance
    if not widely and excess < NOISIER * found.problem.design.dims.ny:
        return found
    try:
        rival = _from_start(guided_by(found.problem, model), 0, rng, widely=False)
    except DataError:  # no start was finite
        return found
    lead = rival.modes[0].log_mass - found.modes[0].log_mass
    best, other = (rival, found) if lead > 1 else (found, rival)
    if abs(lead) > NEGLIGIBLE_NATS:
        return best
    carried = mode_near(best.solver, best.solver.coordinates(other.best)[0])
    return best._replace(modes=distinct([*best.modes, carried]))
