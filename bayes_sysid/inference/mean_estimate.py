"""The MEP: one model that stands for the mean of the draws (docs/fitting.md).

The mean of the sampler's coordinates need not be such a model, since a response is a curved function of them.
"""

from typing import NamedTuple

import numpy as np

from ..core.draws import Draws
from ..core.observations import NOISE_SCALE, NOISE_SITES
from ..core.problem import Problem
from ..runtime.batches import take_rows
from ..solvers.scan import Point, Solver
from .matching import nearest_offset
from .variables import step_lags

DRAWS, STARTS = 500, 30  # whose responses are averaged, and from the best of which a match may start
CLOSE = 0.15  # of the draws' deviation about their mean response. A first guess that is so near is kept
MOST_VALUES, FEWEST_ROWS = 400, 50  # of the outputs whose predictions are compared


def mean_estimate(problem: Problem, solver: Solver, x: np.ndarray, points: Point) -> Draws:
    """From the draws x and their `points`."""
    design = problem.design
    bounded = design.structure.bounded and design.structure.states(design.dims) and not design.disturbance
    if bounded and (mean := _mean_of_matrices(problem, solver, points)):
        return mean
    middle = _middle(problem, x, points)
    if _predicts_linearly(problem):
        coefficients = points.mean if solver.integrates else points.drawn
        mean = solver.draws(solver.points(middle)._replace(drawn=coefficients.mean(axis=0, keepdims=True)))
        if not (problem.stable and problem.unstable(mean)[0]):  # the stable models are not a convex set
            return mean
    return solver.draws(_with_mean_response(problem, solver, x, points, middle))


def _middle(problem: Problem, x: np.ndarray, points: Point) -> np.ndarray:
    """The x (1, size) with each parameter at its mean, and each scale at its geometric mean."""
    scales, middle = (*problem.design.structure.hyperparameters, NOISE_SCALE), x.mean(axis=0, keepdims=True)
    natural = {name: values.mean(axis=0) for name, values in points.params.items() if name not in scales}
    chosen = np.flatnonzero(problem.coordinates.mask(tuple(natural)))
    middle[0, chosen] = problem.coordinates.pack(natural)[chosen]
    return middle


def _predicts_linearly(problem: Problem) -> bool:
    """Whether the structure's predictions are linear in all that is drawn, so that the mean has the mean ones."""
    structure = problem.design.structure
    hyperparameters_alone = structure.priors(problem.design.dims).keys() <= set(structure.hyperparameters)
    return hyperparameters_alone or structure.bounded and not structure.states(problem.design.dims)


def _mean_of_matrices(problem: Problem, solver: Solver, points: Point) -> Draws | None:
    """The paper's MEP. None if it lies outside the prior's support, of which alone the mixing bounds speak."""
    design, templates = problem.design, problem.templates(_models(points))
    try:
        sites, basis = design.linear.bounded_sites(
            templates._make(m.mean(axis=0) for m in templates), design.dims
        )
    except np.linalg.LinAlgError:  # the mean is not observable
        return None
    if not all(np.all(design.prior.sites[name].support(value)) for name, value in sites.items()):
        return None
    noise = {name: values.mean(axis=0) for name, values in points.params.items() if name in NOISE_SITES}
    parts = design.split(points.drawn.mean(axis=0, keepdims=True))
    coefficients = design.join(parts._replace(initial=parts.initial @ basis.T))
    return solver.draws(
        solver.points(problem.coordinates.pack(sites | noise)[None])._replace(drawn=coefficients)
    )


class _Responses(NamedTuple):
    """What models are compared by: their errors on the first rows, and their step response at `lags`."""

    part: Problem
    lags: range

    def of(self, models: Draws) -> list[np.ndarray]:
        tables = [np.concatenate(list(self.part.residuals(models)), axis=1)]
        if self.lags:
            steps = self.part.derived(models).step_response(self.lags)
            steps[self.part.unstable(models)] = np.nan
            tables.append(steps)
        return [table.reshape(len(models), -1) for table in tables]


@np.errstate(all="ignore")
def _with_mean_response(
    problem: Problem, solver: Solver, x: np.ndarray, points: Point, middle: np.ndarray
) -> Point:
    """The model whose responses are nearest to the draws' mean ones. A runaway step response enters no mean."""
    draws = _models(points).spread_out(DRAWS)
    rows = min(problem.rows, max(MOST_VALUES // problem.design.dims.ny, FEWEST_ROWS))
    mostly_stable = len(problem.impulse_lags) and problem.unstable(draws).mean() < 0.5
    lags = step_lags(problem, draws) if mostly_stable else range(0)
    responses = _Responses(problem.as_complete().head(rows), lags)
    tables = [np.ma.masked_invalid(table) for table in responses.of(draws)]
    mean = np.concatenate([table.mean(axis=0).filled(0.0) for table in tables])
    # In these units each kind of response counts the same, and a typical draw lies at the distance 1.
    spreads = [table.std(axis=0).filled(0.0) for table in tables]
    units = np.concatenate([(s + 1e-3 * s.mean() + 1e-300) * np.sqrt(len(s) * len(tables)) for s in spreads])

    def at(z: np.ndarray) -> Point:
        return solver.points(z[:, : solver.size], noise=z[:, solver.size :] if solver.integrates else None)

    def apart(z: np.ndarray) -> np.ndarray:
        return (np.hstack(responses.of(_models(at(z)))) - mean) / units

    size = problem.coordinates.size + problem.design.count
    origin = np.pad(middle[0], (0, size - solver.size))
    if np.linalg.norm(apart(origin[None])) < CLOSE:
        return at(origin[None])
    # Between two modes the middle is no good model, so the match may start at the poles of a draw.
    starts, own = np.tile(origin, (1 + STARTS, 1)), np.flatnonzero(~problem.coordinates.mask(NOISE_SITES))
    starts[1:, own] = x[np.arange(STARTS) * len(x) // STARTS][:, own]
    origin = starts[np.argmin(np.nan_to_num(np.linalg.norm(apart(starts), axis=1), nan=np.inf))]
    if not np.isfinite(apart(origin[None])).all():  # no start is stable, so the nearest draw has to do
        distances = np.linalg.norm((np.ma.hstack(tables) - mean).filled(np.inf) / units, axis=1)
        return take_rows(points, [np.argmin(distances) * len(x) // len(draws)])
    factor = np.eye(size)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
    factor[: solver.size, : solver.size] = axes * np.sqrt(np.maximum(variances, 0.0))
    offset = nearest_offset(lambda offsets: apart(origin + offsets @ factor.T), 0 * mean, size)
    return at((origin + factor @ offset)[None])


def _models(points: Point) -> Draws:
    """Without their noise covariance."""
    return Draws(points.params, points.drawn, np.zeros(len(points.drawn)))
