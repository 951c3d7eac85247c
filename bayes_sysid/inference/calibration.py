"""The temperature at which a posterior is as wide as its estimate really moves (docs/identify.md).

The rows are cut into blocks, and the mode is found again without each block's errors. One Gauss-Newton step does
that, so a single pass over the rows serves all blocks. The step response's move is compared with the move that the
Bayesian posterior expects, which for blocks of equal information is the jackknife variance over the posterior's.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from ..lti.model import Model
from ..lti.settling import settled_after
from ..lti.system import System, steps_at
from ..model.draws import Draws
from ..model.problem import Problem
from ..runtime.threads import float64, in_threads
from ..runtime.waiting import time_is_up
from ..sampling.density import objective
from ..sampling.modes import minimize_near, modes_among
from .mode_search import Exploration
from .straightening import mode_near

BLOCKS = 4
LAGS = 40  # at which the step response is compared
NUDGE = 0.02  # of a posterior deviation, across which slopes are measured
# The values that each unknown keeps, once they count for less. With fewer, the prior would take over. The poles of a
# state-space model of several outputs need more, or its weakest states become spare ones, which are slow to sample.
FEWEST_VALUES, FEWEST_FOR_SHARED_POLES = 3, 20


@float64
def calibrated(found: Exploration) -> Exploration:
    """The Bayesian exploration `found`, tempered if its problem asks for that."""
    problem = found.problem
    if not problem.given.calibrated or time_is_up():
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
    solver = found.solver.changed(widening=widening, tilt_weight=tilt)
    ends = in_threads(lambda mode: minimize_near(objective(solver), mode.x, mode.factor), found.modes)
    modes = modes_among(ends, partial(mode_near, solver))
    return Exploration(problem.taught(widening=widening, tilt_weight=tilt), found.evaluator, solver, modes)


def most_widening(problem: Problem) -> float:
    shared = problem.design.dims.ny > 1 and "pole_coordinates" in problem.coordinates.sites
    unknowns = problem.design.count + problem.coordinates.size
    return problem.counts.sum() / unknowns / (FEWEST_FOR_SHARED_POLES if shared else FEWEST_VALUES)


def movement(found: Exploration) -> tuple[float, float]:
    """The squared move over its expected value, as a mean over the blocks, lags and paths.

    The second result is the number of unknowns that the rows, and not the prior, determine.
    """
    problem, model, draws = found.problem, found.model, _nudged(found)
    size = len(draws) - 1
    grams = np.zeros((BLOCKS, size + 1, size + 1))  # of the errors and their slopes
    for block, errors in _whitened_errors(problem, model, draws):
        columns = np.vstack([errors[:1], (errors[1:] - errors[:1]) / NUDGE])
        grams[block] += columns @ columns.T
    responses = _responses(problem, model, draws)
    slopes = (responses[1:] - responses[:1]) / NUDGE

    # In these coordinates the posterior's precision is the identity. What the rows leave of it is the prior's.
    of_rows = grams[:, 1:, 1:].sum(axis=0)
    values, axes = np.linalg.eigh(of_rows)
    precision = axes * np.maximum(values + 1e-3, 1.0) @ axes.T
    variance = (slopes * np.linalg.solve(precision, slopes)).sum(axis=0) + 1e-300
    # The mode is not where the rows' pulls cancel, and a block must not be blamed for that.
    centre = np.linalg.solve(precision, grams[:, 0, 1:].sum(axis=0))
    moved, shares = 0.0, 1e-300
    for gram in grams:
        reach = np.linalg.solve(precision - gram[1:, 1:], slopes)
        without = (slopes * reach).sum(axis=0) + 1e-300
        # Each ratio counts by its block's share of the information, so that a block at rest says nothing.
        moved += (((gram[0, 1:] - centre @ gram[1:, 1:]) @ reach) ** 2 / without).sum()
        shares += np.maximum(1 - variance / without, 0.0).sum()
    return moved / shares, float(np.minimum(values, 1.0).sum())


def _nudged(found: Exploration) -> Draws:
    """The mode, and a point beside it along each axis of its Gaussian, the coefficients' axes included."""
    solver, mode = found.solver, found.modes[0]
    axes = linalg.block_diag(mode.factor, np.eye(solver.design.count * solver.integrates))
    x, noise = np.split(NUDGE * np.vstack([np.zeros(len(axes)), axes.T]), [solver.size], axis=1)
    point = solver.points(mode.x + x, noise=noise if solver.integrates else None)
    return Draws(point.params, point.drawn, solver.observation.covariance(point.params))


def _whitened_errors(problem: Problem, model: Model, draws: Draws) -> Iterator[tuple[int, np.ndarray]]:
    """A block's number, and a stretch of its errors (draws, values), with zeros in the gaps."""
    whitener, first = np.linalg.inv(np.linalg.cholesky(draws.noise_cov[0])), 0
    weights = _weights_after_gaps(problem, model) if problem.has_gaps else None
    for errors in problem.residuals(draws):
        rows = first + np.arange(errors.shape[1])
        errors = np.nan_to_num(errors if weights is None else errors * weights[rows]) @ whitener.T
        blocks, first = rows * BLOCKS // problem.rows, rows[-1] + 1
        for block in np.unique(blocks):
            yield int(block), errors[:, blocks == block].reshape(len(errors), -1)


def _weights_after_gaps(problem: Problem, model: Model) -> np.ndarray:
    """(rows, ny). The first errors after a gap are larger than the innovations, and count for less."""
    assert model.noise_cov is not None
    usual, parts = np.diag(model.noise_cov), []
    for record in problem.cleaned:
        w = model._deviations(record)
        across = model._ahead(w, model._start(w, None), always=True)[2]
        assert across
        parts.append(np.sqrt(usual / (usual + across.variance))[problem.design.skip :])
    return np.concatenate(parts)


def _responses(problem: Problem, model: Model, draws: Draws) -> np.ndarray:
    """Each draw's step response until it settles, flattened. A time series' is that to its innovations."""
    design = problem.design
    if design.dims.nu:
        last = settled_after(model.step(max(problem.rows // 2, 2)))
        own, lags = design.split(draws.coefficients).own, range(0, last, 1 + last // LAGS)
        steps = design.linear.step_response(problem.templates(draws), own, design.dims, lags)
    else:
        systems = [System(m.A, m.K, m.C, np.eye(m.ny)) for m in problem.models(draws)]
        steps = np.array([steps_at(system, range(LAGS)) for system in systems])
    return steps.reshape(len(draws), -1)
