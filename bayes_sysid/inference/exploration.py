"""The search for modes, and what it settles: the evaluator, the spikes, the guide, the tilt and the floor."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..errors import DataError, set_fields
from ..model.draws import Draws
from ..model.problem import Problem
from ..runtime.programs import take_rows
from ..runtime.threads import float64, in_threads
from ..runtime.waiting import time_is_up
from ..sampling.density import Objective, objective
from ..sampling.modes import (
    NEGLIGIBLE_NATS,
    Mode,
    descend_from,
    distinct,
    find_modes,
    minimize_near,
    modes_among,
)
from ..solvers.choice import (
    LAG_SUMS,
    RECURSION,
    build_solver,
    choice_across_gaps,
    first_choice,
    is_sparse,
    needs_filter,
)
from ..solvers.scan import Solver
from .cleaning import with_guide, with_input_spikes, with_output_spikes
from .descent import descend_straight
from .noise_floor import FLOOR, error_sizes, floor_helps, may_need_floor
from .straightening import mode_near, usually_straightened
from .tilt import weight_for_residuals
from .unbroken_runs import guided_by, model_of_runs

ROUNDING_LIMIT = 0.01  # nats
FEW_VALUES = 300  # of each output. With fewer, a completed record can have other modes than the real one
CLEARLY = 5.0  # nats
NOISIER = 0.2  # in an output's log variance. A model that errs more than a plain ARX one by this is in doubt
WEAK_ANSWER = 0.1  # of a linear one. A real plant may well answer a large pulse less than in proportion
ROUGH_TURNS, EXACT_TURNS, KEPT_MODES = 6, 3, 3


class Exploration(NamedTuple):
    problem: Problem
    evaluator: str
    solver: Solver
    modes: list[Mode]

    @property
    def best(self) -> Draws:
        """The best mode, without its noise covariance."""
        point = self.solver.points(self.modes[0].x[None])
        return Draws(point.params, point.drawn, np.zeros(1))

    @property
    def model(self) -> Any:
        """The same in the user's units."""
        return self.problem.models(self.solver.draws(self.solver.points(self.modes[0].x[None])))[0]

    def errors(self) -> Iterator[np.ndarray]:
        """Its scaled errors (rows, ny), a stretch at a time."""
        return (block[0] for block in self.problem.residuals(self.best))


@float64
def explore(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, *, floor: bool = True
) -> Exploration:
    """`solver` is the problem's own under the first choice of evaluator, if the caller has built it.

    Evidences compare only without a `floor` under the noise.
    """
    floor = floor and may_need_floor(problem)
    found = (
        _across_gaps(problem, rng)
        if problem.robust or needs_filter(problem)
        else _direct(problem, rng, solver, briefly=floor)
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
    return Exploration(problem, found.evaluator, solver, _require_modes(modes))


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
        _direct(p, rng).modes[0].potential for p in (without, replace(without, records=tuple(weakened)))
    )
    return held if none < weak - CLEARLY else None


def _direct(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, briefly: bool = False
) -> Exploration:
    evaluator = first_choice(problem.design.structure)
    solver = solver or build_solver(problem, evaluator)
    modes = search(problem, solver, rng, [], briefly)
    # Lag sums lose digits by cancellation when there is very little noise. Then go by the rows instead.
    exact = evaluator != LAG_SUMS or modes and _rounding_error(problem, solver, modes[0].x) < ROUNDING_LIMIT
    if not exact:
        evaluator, solver = RECURSION, build_solver(problem, RECURSION)
        modes = search(problem, solver, rng, modes, briefly)
    return Exploration(problem, evaluator, solver, _require_modes(modes))


def _across_gaps(problem: Problem, rng: np.random.Generator) -> Exploration:
    """Fits to a completed record are cheap, and lead most of the way. The exact density then takes over."""
    found = _direct(problem.as_complete(), rng, briefly=bool(problem.hints))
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
        found = _direct(problem.as_complete(), rng, briefly=bool(problem.hints))
    return _exact_turns(problem, found, rng)


def _exact_turns(problem: Problem, found: Exploration, rng: np.random.Generator) -> Exploration:
    """Under a poor guide a descent stops short. So turns go on while they find new spikes, or clearly more mass."""
    before = np.inf  # the last turn's ln mass, if it was for the same values
    for turn in range(EXACT_TURNS):
        if not needs_filter(problem):
            return _direct(problem, rng) if turn or problem.has_gaps else found._replace(problem=problem)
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
        problem = with_guide(replace(revised, scaling=problem.scaling), found.model, rng)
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
    return Exploration(problem, evaluator, solver, _require_modes(modes))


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
        near = _direct(problem.as_complete(), rng, briefly=bool(problem.hints))
        rival = _polished(problem, near, rng, widely=False)
    except DataError:  # no start was finite
        return found
    lead = rival.modes[0].log_mass - found.modes[0].log_mass
    best, other = (rival, found) if lead > 1 else (found, rival)
    if abs(lead) > NEGLIGIBLE_NATS:
        return best
    carried = mode_near(best.solver, best.solver.coordinates(other.best)[0])
    return best._replace(modes=distinct([*best.modes, carried]))


def tilt_awaits_search(problem: Problem) -> bool:
    """At a given temperature the user has said how far to trust the loss, and the prior stays as it is."""
    return problem.infer_noise and problem.tilt_follows_record == "plant"


def search(
    problem: Problem, solver: Solver, rng: np.random.Generator, earlier: list[Mode], briefly: bool = False
) -> list[Mode]:
    """From the best `earlier` modes, the structure's own guesses, and random parameters: `briefly`, just one."""
    design, coordinates, f = problem.design, problem.coordinates, objective(solver)
    if not solver.size:
        return [Mode(np.zeros(0), f(np.zeros(0))[0], np.zeros((0, 0)))]
    unrestrained = objective(solver.changed(restrained=False)) if solver.has_edge else f
    guesses = [{}, *design.structure.starts(problem.samples(), design.dims)]
    hinted = [np.pad(coordinates.pack(hint), (0, solver.size - coordinates.size)) for hint in problem.hints]
    starts = [np.pad(coordinates.pack(guess), (0, solver.size - coordinates.size)) for guess in guesses]
    starts = [x for x in starts if (np.abs(x) < 1e100).all()]
    from_grid = starts[1:] if design.structure.undisturbed.searches_a_grid else []
    starts = [*(mode.x for mode in earlier[:2]), *hinted, *starts]

    def scatter() -> np.ndarray:
        return rng.standard_normal(solver.size) * (np.arange(solver.size) < coordinates.size)

    def noise_alone(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = unrestrained(x)
        gradient[np.flatnonzero(coordinates.mask(tuple(guesses[-1])))] = 0.0
        return value, gradient

    def descend(start: np.ndarray) -> tuple[float, np.ndarray]:
        x = _with_matching_noise(problem, unrestrained, start)
        if any(start is guess for guess in from_grid):
            # While the noise model is still wrong, a long step downhill could leave the valley that the grid found.
            x = descend_from(noise_alone, x, problem.rows)[1]
        if usually_straightened(solver) and solver.integrates and not (solver.gaps or solver.has_edge):
            return descend_straight(solver, x, problem.rows)
        value, x = descend_from(unrestrained, x, problem.rows)
        if not solver.has_edge:
            return value, x
        if design.prior.knowledge and not np.isfinite(f(x)[0]):  # pull each quantity into its prior's support
            x = descend_from(objective(solver.changed(restrained=False, pull=1e4)), x, problem.rows)[1]
        return descend_from(f, _made_stable(solver, x) if problem.stable else x, problem.rows)

    briefly = briefly or bool(hinted) and design.dims.ny > 1  # hints come from a wide search
    multimodal = design.structure.states(design.dims) > 0 and not briefly
    return find_modes(f, descend, starts, scatter, multimodal, partial(mode_near, solver), len(from_grid))


def _require_modes(modes: list[Mode]) -> list[Mode]:
    if not modes or not np.isfinite(modes[0].potential):
        raise DataError(
            "The loss is not finite at any starting point. Check the record for extreme values, the "
            "`inverse_temperature`, and that a grey box's priors give predictors that do not diverge, "
            "and stable plants if that is required. With `priors`, check that the model can meet them."
        )
    return modes


def _with_matching_noise(problem: Problem, f: Objective, x: np.ndarray) -> np.ndarray:
    """Set the noise to the residuals' size, which the gradient reveals: dU / d ln(s) = N - squares / s^2."""
    site, x = problem.coordinates.sites.get("noise_scale"), x.copy()
    if site is not None:
        if problem.design.dims.ny > 1:
            x[problem.coordinates.sites["noise_coupling"].place] = 0.0
        for _ in range(3):
            ratio = 1 - f(x)[1][site.place] / site.scale / np.maximum(problem.counts, 1)
            x[site.place] += np.log(np.maximum(ratio, 1e-3)) / 2 / site.scale
        if not site.gaussian:  # the user's own prior may end short of that size
            x[site.place] = np.clip(x[site.place], -6.0, 4.0)
    return x


def _made_stable(solver: Solver, x: np.ndarray) -> np.ndarray:
    """x with the coefficients of past outputs shrunk until the plant is stable."""
    shrink = np.r_[0.0, np.geomspace(1e-4, 1, 25)][:, None] * solver.design.fed_back
    trials, coefficients = np.tile(x, (len(shrink), 1)), solver.points(x[None]).drawn * (1 - shrink)
    standardized = solver.points(trials, coefficients=coefficients).standardized
    trials[:, solver.design.prior.coordinates.size :] = standardized
    return trials[np.argmin(np.nan_to_num(solver.potentials(trials), nan=np.inf))]


def _rounding_error(problem: Problem, solver: Any, x: np.ndarray) -> float:
    """The larger of an estimate, and the difference found by computing the same squares from the rows."""
    point = solver.points(x[None])
    whitener = np.asarray(solver.whitener_at(take_rows(point.params, 0)))
    errors = problem.residuals(Draws(point.params, point.mean, np.zeros(1)))
    squares = sum(((np.nan_to_num(block[0]) @ whitener.T) ** 2).sum() for block in errors)
    return float(np.max([point.rounding[0], abs(squares - point.squares[0]) / 2]))
