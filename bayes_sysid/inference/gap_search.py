"""The search on a record with gaps or spikes, which also settles the guide and the spikes (docs/theory/gaps.md)."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from ..errors import DataError, set_fields
from ..model.draws import Draws
from ..model.problem import Problem
from ..runtime.threads import float64, in_threads
from ..runtime.waiting import time_is_up
from ..sampling.density import objective
from ..sampling.modes import NEGLIGIBLE_NATS, Mode, distinct, minimize_near, modes_among
from ..solvers.choice import build_solver, choice_across_gaps, is_sparse, needs_filter
from .cleaning import with_guide, with_input_spikes, with_output_spikes
from .mode_search import Exploration, require_modes, search, search_complete
from .straightening import mode_near
from .unbroken_runs import guided_by, model_of_runs

FEW_VALUES = 300  # of each output. With fewer, a completed record can have other modes than the real one
CLEARLY = 5.0  # nats
NOISIER = 0.2  # in an output's log variance. A model that errs more than a plain ARX one by this is in doubt
WEAK_ANSWER = 0.1  # of a linear one. A real plant may well answer a large pulse less than in proportion
ROUGH_TURNS, EXACT_TURNS, KEPT_MODES = 6, 3, 3


def search_across_gaps(problem: Problem, rng: np.random.Generator) -> Exploration:
    """Fits to a completed record are cheap, and lead most of the way. The exact density then takes over."""
    found = search_complete(problem.as_complete(), rng, briefly=bool(problem.learned.hints))
    for turn in range(ROUGH_TURNS):
        revised = problem
        if problem.robust:
            revised = with_output_spikes(problem, found.model, thorough=False) if turn < 2 else problem
            revised = (
                with_output_spikes(problem, found.model, thorough=True) if revised is problem else revised
            )
            revised = (false_input_spikes(revised, rng) or revised) if turn == 0 else revised
        if revised is problem and (turn > 1 or not problem.has_gaps) or time_is_up():
            break
        # A model that spikes have spoilt is no guide.
        problem = (
            with_guide(revised, found.model, rng)
            if revised.has_gaps and (turn or revised is problem)
            else revised
        )
        found = search_complete(problem.as_complete(), rng, briefly=bool(problem.learned.hints))
    return _exact_turns(problem, found, rng)


def _exact_turns(problem: Problem, found: Exploration, rng: np.random.Generator) -> Exploration:
    """Under a poor guide a descent stops short. So turns go on while they find new spikes, or clearly more mass."""
    before = np.inf  # the last turn's ln mass, if it was for the same values
    for turn in range(EXACT_TURNS):
        if not needs_filter(problem):
            return (
                search_complete(problem, rng) if turn or problem.has_gaps else found._replace(problem=problem)
            )
        widely = turn == 0 and (is_sparse(problem) or problem.loss_rows < FEW_VALUES)
        found = _polished(problem, found, rng, widely)
        if turn == 0 and not time_is_up():
            found = _challenged(found, copy.deepcopy(rng), widely)
            problem = found.problem
        revised = with_output_spikes(problem, found.model, thorough=True) if problem.robust else problem
        settled = turn and revised is problem and found.modes[0].log_mass < before + CLEARLY
        if settled or turn + 1 == EXACT_TURNS or time_is_up():
            break
        before = found.modes[0].log_mass if revised is problem else np.inf
        # `found` keeps its scaling, and so the meaning of its parameters.
        problem = with_guide(revised.taught(scaling=problem.scaling), found.model, rng)
    return found


def _polished(problem: Problem, near: Exploration, rng: np.random.Generator, widely: bool) -> Exploration:
    """The exact modes, from those of a problem that differs in its placeholders or its spikes."""
    evaluator = choice_across_gaps(problem, near.evaluator)
    solver = build_solver(problem, evaluator)
    f, points = objective(solver), near.solver.points(np.array([mode.x for mode in near.modes[:KEPT_MODES]]))
    starts = solver.coordinates(Draws(points.params, points.drawn, np.zeros(0)))

    def descend(start: tuple[np.ndarray, Mode]) -> tuple[float, np.ndarray]:
        x, mode = start
        return minimize_near(f, x, linalg.block_diag(mode.factor, np.eye(solver.size - len(mode.x))))

    f(starts[0])  # compile before the threads start
    modes = modes_among(
        in_threads(descend, zip(starts, near.modes, strict=False)), partial(mode_near, solver)
    )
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
    problem = guided_by(found.problem, model)
    try:
        near = search_complete(problem.as_complete(), rng, briefly=bool(problem.learned.hints))
        rival = _polished(problem, near, rng, widely=False)
    except DataError:  # no start was finite
        return found
    lead = rival.modes[0].log_mass - found.modes[0].log_mass
    best, other = (rival, found) if lead > 1 else (found, rival)
    if abs(lead) > NEGLIGIBLE_NATS:
        return best
    carried = mode_near(best.solver, best.solver.coordinates(other.best)[0])
    return best._replace(modes=distinct([*best.modes, carried]))


@float64
def false_input_spikes(problem: Problem, rng: np.random.Generator) -> Problem | None:
    """The problem without its inputs' far-out values, if the outputs show not even a weak answer to them."""
    held = with_input_spikes(problem)
    if held is problem:
        return None
    without, weakened = held.as_complete(), []
    for logged, record in zip(problem.cleaned, without.records, strict=True):
        weakened.append(copy.copy(record))
        set_fields(weakened[-1], u=record.u + WEAK_ANSWER * (logged.u - record.u))
    none, weak = (
        search_complete(p, rng).modes[0].potential
        for p in (without, replace(without, records=tuple(weakened)))
    )
    return held if none < weak - CLEARLY else None
