"""The check of a disturbed model against the plain fit, which takes its errors as white.

One-step errors say little about a slow response. If the form is a little wrong, the likelihood can therefore prefer
to give the whole response to the disturbance, and to fit the plant to the small misfit that is left.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ..core.design import Design
from ..core.disturbance import SITES
from ..core.draws import Draws
from ..core.offers import ManyModes
from ..core.problem import Problem
from ..data.feedback import detect_feedback
from ..runtime.batches import take_rows
from ..runtime.threads import in_threads
from ..runtime.waiting import time_is_up
from ..sampling.density import objective
from ..sampling.modes import modes_among
from .blocks import held_out_squares
from .mode_search import Exploration, downhill, require_modes, with_matching_noise
from .straightening import mode_near

CLEARLY_WORSE = 2.0  # the ratio of the plant's simulation errors to the plain fit's
NEGLIGIBLE = 0.02  # of an output's deviation. A plant that errs by less has done what the record did
WORSE = 1.2  # the ratio of those errors to the plain fit's on rows that it has not seen
WORSE_NETWORK = 1.05  # the same for a model so flexible that it readily trades simulation for prediction
LIMITS = (10.0, 3.0)  # on a disturbance's deviation over its innovations', which are tried in turn


def may_stay_plain(plain: Exploration) -> bool:
    """Whether calibration can stand in for a disturbance. In a loop the plain fit is biased.

    A nonlinear plant can look like a loop to the linear test, but a fit that leaves next to nothing has no bias.
    """
    problem = plain.problem
    design, template = problem.design, take_rows(problem.templates(plain.best), 0)
    simulates = design.dims.nu and not design.reads(template).past_outputs
    if not (simulates and problem.observation.loss.quadratic):
        return False
    has_many = isinstance(design.structure, ManyModes)
    if has_many and (simulation_errors(problem, plain.best) < _negligible(problem)).all():
        return True
    return not _in_a_loop(problem)


def spoils_the_plant(disturbed: Exploration, plain: Exploration) -> bool:
    """Whether the plain fit simulates even rows that it has not seen better than the disturbed plant alone does.

    A plain fit that only follows a drift does not.
    """
    if not (_can_be_checked(disturbed) and may_stay_plain(plain)):
        return False
    unseen = np.sqrt(np.ma.masked_invalid(held_out_squares(plain)).mean(axis=0).filled(np.inf))
    allowed = WORSE_NETWORK if isinstance(plain.problem.design.structure, ManyModes) else WORSE
    return bool((simulation_errors(disturbed.problem, disturbed.best) > allowed * unseen).any())


def checked_against_plain_fit(found: Exploration) -> Exploration:
    """With a limit on each disturbance whose plant, alone, simulates the record clearly worse than the plain fit."""
    if time_is_up() or not _can_be_checked(found):
        return found
    problem = found.problem
    negligible = _negligible(problem)
    errors = simulation_errors(problem, found.best)
    if (errors < negligible).all():
        return found
    plain = _plain_fit(found)
    least = simulation_errors(problem, found.at(plain))
    allowed = np.maximum(CLEARLY_WORSE * least, negligible)
    if not (errors > allowed).any() or _in_a_loop(problem):
        return found
    limits = np.full(len(errors), np.inf)
    for limit in LIMITS:
        limits = np.where(errors > allowed, limit, limits)
        found = _limited(found, limits, plain)
        errors = simulation_errors(problem, found.best)
        if not (errors > allowed).any():
            break
    return found


def simulation_errors(problem: Problem, draw: Draws) -> np.ndarray:
    """Each scaled output's deviation from the plant alone. A record's level is the disturbance's to set."""
    alone = without_disturbance(problem.design, draw)
    squares = np.zeros(problem.design.dims.ny)
    for blocks in problem.record_residuals(alone):
        errors = np.ma.masked_invalid(
            np.vstack([np.zeros((0, len(squares))), *(block[0] for block in blocks)])
        )
        squares += np.ma.filled(errors.var(axis=0), 0.0) * errors.count(axis=0)
    return np.sqrt(squares / np.maximum(problem.counts, 1))


def without_disturbance(design: Design, draws: Draws) -> Draws:
    """The same plants, with filters that do nothing."""
    if not design.disturbance:
        return draws
    white = {
        name: np.repeat(value[None], len(draws), 0) for name, value in design.disturbance.white().items()
    }
    parts = design.split(draws.coefficients)
    initial = parts.initial * (np.arange(design.states) >= design.noise_states)
    return replace(
        draws, params=draws.params | white, coefficients=design.join(parts._replace(initial=initial))
    )


def _negligible(problem: Problem) -> np.ndarray:
    """The size of each scaled output's errors that does not matter."""
    return NEGLIGIBLE * (np.nanstd(problem.outputs, axis=0) / problem.output_scale)


def _in_a_loop(problem: Problem) -> bool:
    return bool(detect_feedback(problem.cleaned).found.any())


def _can_be_checked(found: Exploration) -> bool:
    """Drift has no size to limit, and a plant that reads past outputs no simulation among its errors."""
    design = found.problem.design
    if (
        not (design.disturbance and design.prior.stationary_start and design.dims.nu)
        or design.disturbance.kind == "drift"
    ):
        return False
    template = take_rows(found.problem.templates(found.best), 0).plant
    reads_outputs = design.structure.reads(template, design.dims).past_outputs
    return not (reads_outputs or design.prior.given.keys() & set(SITES))


def _plain_fit(found: Exploration) -> np.ndarray:
    """Its x. The same density serves, with the disturbance held where it does nothing."""
    problem, solver, coordinates = found.problem, found.solver, found.problem.coordinates
    assert problem.design.disturbance
    white, best = problem.design.disturbance.white(), take_rows(found.best.params, 0)
    unrestrained = solver.changed(restrained=False)

    def descend(guess: dict[str, np.ndarray]) -> tuple[float, np.ndarray]:
        x = np.pad(coordinates.pack(guess | white), (0, solver.size - coordinates.size))
        return downhill(
            problem, unrestrained, with_matching_noise(problem, objective(unrestrained), x), SITES
        )

    ends = in_threads(descend, [best, *problem.learned.hints, *problem.design.starts(problem.samples())])
    return min(ends, key=lambda end: np.nan_to_num(end[0], nan=np.inf))[1]


def _limited(found: Exploration, limits: np.ndarray, plain: np.ndarray) -> Exploration:
    """The modes under these limits, from the best mode so far, and from the plain fit with a mild disturbance."""
    problem = found.problem.taught(disturbance_limit=limits)
    solver = found.solver.changed(disturbance_limit=limits)
    mild = plain.copy()
    mild[np.flatnonzero(problem.coordinates.mask(SITES))] = 0.0
    ends = in_threads(partial(downhill, problem, solver), [mild, found.modes[0].x])
    modes = modes_among(ends, partial(mode_near, solver))
    return Exploration(problem, found.evaluator, solver, require_modes(modes))
