"""The mode without each block of rows in turn, by one Gauss-Newton step. A single pass over the rows serves all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..core.draws import Draws
from ..core.fitted import Fitted
from ..core.problem import Problem
from .mode_search import Exploration

BLOCKS = 4
NUDGE = 0.02  # of a posterior deviation, across which slopes are measured
FURTHEST = 200  # rows ahead. So far out, a noise model is of little help


class Blocks(NamedTuple):
    """In the coordinates of the mode's Gaussian. `nudged` has the mode, and a point beside it along each axis.

    `information` is that of each block's rows, and `moves` says where the mode goes without them.
    """

    nudged: Draws
    precision: np.ndarray
    information: np.ndarray
    moves: np.ndarray

    @classmethod
    def of(cls, found: Exploration) -> "Blocks":
        size = found.solver.size + found.solver.design.count * found.solver.integrates
        nudged = beside_the_mode(found, NUDGE * np.eye(size + 1, size, -1))
        grams = np.zeros((BLOCKS, size + 1, size + 1))  # of the errors and their slopes
        for block, errors in _whitened_errors(found.problem, found.model, nudged):
            columns = np.vstack([errors[:1], (errors[1:] - errors[:1]) / NUDGE])
            grams[block] += columns @ columns.T
        pulls, information = grams[:, 0, 1:], grams[:, 1:, 1:]
        # The posterior's precision is the identity. What the rows leave of it is the prior's.
        values, axes = np.linalg.eigh(information.sum(axis=0))
        precision = axes * np.maximum(values + 1e-3, 1.0) @ axes.T
        # The mode is not where the rows' pulls cancel, and a block must not be blamed for that.
        centre = np.linalg.solve(precision, pulls.sum(axis=0))
        moves = np.linalg.solve(precision - information, (pulls - information @ centre)[..., None])
        return cls(nudged, precision, information, moves[..., 0])


def beside_the_mode(found: Exploration, offsets: np.ndarray) -> Draws:
    """At these `offsets` along the axes of the mode's Gaussian, which the coefficients' axes follow."""
    solver, mode = found.solver, found.modes[0]
    axes = linalg.block_diag(mode.factor, np.eye(solver.design.count * solver.integrates))
    x, noise = np.split(offsets @ axes.T, [solver.size], axis=1)
    point = solver.points(mode.x + x, noise=noise if solver.integrates else None)
    return Draws(point.params, point.drawn, solver.observation.covariance(point.params))


@np.errstate(all="ignore")
def held_out_squares(found: Exploration) -> np.ndarray:
    """(blocks, ny): the mean squared errors far ahead, in scaled units, under the mode that has not seen the block.

    The first block is left out, since it alone shows the initial state.
    """
    problem, draws = found.problem, beside_the_mode(found, Blocks.of(found).moves)
    squares, counts = np.zeros((2, BLOCKS, problem.design.dims.ny))
    runs = problem.record_residuals(draws, min(FURTHEST, max(problem.rows // BLOCKS, 1)))
    for block, errors in _by_block(problem, (errors for record in runs for errors in record)):
        squares[block] += np.nansum(errors[block] ** 2, axis=0)
        counts[block] += (~np.isnan(errors[block])).sum(axis=0)
    return (squares / counts)[1:]


def _by_block(problem: Problem, stretches: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """The stretches (draws, rows, ny), cut where a block ends, each with its block's number."""
    first = 0
    for errors in stretches:
        blocks = (first + np.arange(errors.shape[1])) * BLOCKS // problem.rows
        first += errors.shape[1]
        for block in np.unique(blocks):
            yield int(block), errors[:, blocks == block]


def _whitened_errors(problem: Problem, model: Fitted, draws: Draws) -> Iterator[tuple[int, np.ndarray]]:
    """A block's number, and a stretch of its errors (draws, values), with zeros in the gaps."""
    whitener, first = np.linalg.inv(np.linalg.cholesky(draws.noise_cov[0])), 0
    weights = _weights_after_gaps(problem, model) if problem.has_gaps else None
    for block, errors in _by_block(problem, problem.residuals(draws)):
        if weights is not None:
            errors = errors * weights[first : first + errors.shape[1]]
        first += errors.shape[1]
        yield block, (np.nan_to_num(errors) @ whitener.T).reshape(len(errors), -1)


def _weights_after_gaps(problem: Problem, model: Fitted) -> np.ndarray:
    """(rows, ny). The first errors after a gap are larger than the innovations, and count for less."""
    assert model.noise_cov is not None
    usual, parts = np.diag(model.noise_cov), []
    for record in problem.cleaned:
        gaps = model.run(record, horizon=1).gaps
        added = gaps.variance if gaps else np.zeros(record.y.shape)
        parts.append(np.sqrt(usual / (usual + added))[problem.design.skip :])
    return np.concatenate(parts)
