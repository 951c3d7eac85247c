"""The temperature at which a posterior is as wide as its estimate really moves (docs/identify.md).

The mode is found again without each block of rows. The step response's move is compared with the move that the
Bayesian posterior expects, which for blocks of equal information is the jackknife variance over the posterior's.

A block counts by the information that it holds. The result is never narrower than Bayes.
"""

from functools import partial

import numpy as np

from ..core.draws import Draws
from ..core.offers import ManyModes
from ..core.problem import Problem
from ..lti.model import Model
from ..lti.settling import settled_after
from ..lti.system import System, steps_at
from ..runtime.threads import float64, in_threads
from ..runtime.waiting import time_is_up
from ..sampling.density import objective
from ..sampling.modes import minimize_near, modes_among
from .blocks import NUDGE, Blocks
from .mode_search import Exploration, search
from .plain_fit import without_disturbance
from .straightening import mode_near

FAR_WIDER = 2.0  # beyond this, modes that the first search dropped as negligible can hold a share of the mass
LAGS = 40  # at which the step response is compared
MOST_ROWS = 2000  # on which nonlinear models are
# The values that each unknown keeps, once they count for less. With fewer, the prior would take over. The poles of a
# state-space model of several outputs need more, or its weakest states become spare ones, which are slow to sample.
FEWEST_VALUES, FEWEST_FOR_SHARED_POLES = 3, 20


@float64
def calibrated(found: Exploration, rng: np.random.Generator) -> Exploration:
    """The Bayesian exploration `found`, tempered if its problem asks for that. Pooled modes already are."""
    problem = found.problem
    if not problem.calibrates or time_is_up() or isinstance(problem.design.structure, ManyModes):
        return found
    (ratio, determined), values = movement(found), problem.counts.sum()
    # The noise level grows too, since the unknowns use up a larger share of the values that are left.
    widening = float(min(ratio * values / (values + (ratio - 1) * determined), most_widening(problem)))
    if not widening > 1:
        return found
    # A raised tilt already stands for a likelihood that claims too much, so the two must not add up.
    tilt = problem.learned.tilt_weight
    if problem.given.tilt_weight is None:
        tilt = max(tilt / widening, 1.0)
    lessons = {"widening": widening, "tilt_weight": tilt}
    problem, solver = problem.taught(**lessons), found.solver.changed(**lessons)
    ends = in_threads(lambda mode: minimize_near(objective(solver), mode.x, mode.factor), found.modes)
    modes = modes_among(ends, partial(mode_near, solver))
    if widening > FAR_WIDER and not problem.learned.hints_suffice:
        modes = search(problem, solver, rng, modes)
    return Exploration(problem, found.evaluator, solver, modes)


def most_widening(problem: Problem) -> float:
    shared = problem.design.dims.ny > 1 and problem.design.structure.pole_chart
    unknowns = problem.design.count + problem.coordinates.size
    return problem.counts.sum() / unknowns / (FEWEST_FOR_SHARED_POLES if shared else FEWEST_VALUES)


def movement(found: Exploration) -> tuple[float, float]:
    """The squared move over its expected value, as a mean over the blocks, lags and paths.

    The second result is the number of unknowns that the rows, and not the prior, determine.
    """
    blocks = Blocks.of(found)
    responses = _responses(found.problem, found.model, blocks.nudged)
    slopes = (responses[1:] - responses[:1]) / NUDGE
    variance = (slopes * np.linalg.solve(blocks.precision, slopes)).sum(axis=0) + 1e-300
    moved, shares = 0.0, 1e-300
    for information, move in zip(blocks.information, blocks.moves, strict=True):
        without = (slopes * np.linalg.solve(blocks.precision - information, slopes)).sum(axis=0) + 1e-300
        # Each ratio counts by its block's share of the information, so that a block at rest says nothing.
        moved += ((move @ slopes) ** 2 / without).sum()
        shares += np.maximum(1 - variance / without, 0.0).sum()
    determined = np.minimum(np.linalg.eigvalsh(blocks.information.sum(axis=0)), 1.0).sum()
    return moved / shares, float(determined)


def _responses(problem: Problem, model: Model, draws: Draws) -> np.ndarray:
    """Each draw's step response until it settles, flattened. A time series' is that to its innovations.

    A nonlinear model has no single one, so its plant's answer to the first rows serves, about its mean.
    """
    design = problem.design
    if not design.structure.is_linear:
        first = problem.head(min(problem.rows, MOST_ROWS))
        errors = np.concatenate(list(first.residuals(without_disturbance(design, draws))), axis=1)
        steps = np.nan_to_num(errors - np.nanmean(errors, axis=1, keepdims=True))
    elif design.dims.nu:
        last = settled_after(model.step(max(problem.rows // 2, 2)))
        steps = problem.derived(draws).step_response(range(0, last, 1 + last // LAGS))
    else:
        systems = [System(m.A, m.K, m.C, np.eye(m.ny)) for m in problem.models(draws)]
        steps = np.array([steps_at(system, range(LAGS)) for system in systems])
    return steps.reshape(len(draws), -1)
