"""The confidence set of an FIR or ARX model, over which linear functions and norms have exact extremes."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ...solvers.normal_equations import factored_rows
from ...structures.regression import Regression
from .level_set import LevelSet


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The weights (ny, width), in the user's units, lie in centre + left @ Z @ right.T with |Z|_F <= 1.

    `left` and `right` are None if the set is unbounded. With several outputs and unknown noise, this encloses
    the set. `least_loss` is the least-squares model's mean loss, and `radius` is in standard errors.
    """

    centre: np.ndarray
    left: np.ndarray | None
    right: np.ndarray | None
    least_loss: float
    radius: float
    empty: bool

    def range_of(self, output: int, functionals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row f, the value of f @ weights[output] at the centre, and the farthest it gets from there."""
        middle = functionals @ self.centre[output]
        if self.left is None or self.right is None:
            return middle, np.where(functionals.any(axis=1), np.inf, 0.0)
        image = functionals @ self.right
        longest = np.sqrt(((np.abs(image) ** 2).sum(axis=1) + np.abs((image**2).sum(axis=1))) / 2)
        return middle, np.linalg.norm(self.left[output]) * longest

    def farthest_from(self, weights: np.ndarray) -> float:
        """The largest Frobenius distance from `weights`, by the Lagrangian dual, which has no gap here."""
        if self.left is None or self.right is None:
            return math.inf
        (U, rows, _) = np.linalg.svd(self.left)
        (V, columns, _) = np.linalg.svd(self.right, full_matrices=False)
        axes = np.outer(rows, columns).ravel()
        size = max(axes.max(), np.abs(self.centre - weights).max(), 1e-300)
        offset, axes = (U.T @ (self.centre - weights) @ V).ravel() / size, axes / size
        slack = axes.max() ** 2 - axes**2

        def dual(log_gap: float) -> float:  # an upper bound at every gap
            gap = math.exp(log_gap)
            return axes.max() ** 2 + gap + offset @ offset + ((offset * axes) ** 2 / (slack + gap)).sum()

        return size * math.sqrt(optimize.minimize_scalar(dual, bounds=(-80, 10), method="bounded").fun)


def ellipsoid(region: LevelSet) -> Ellipsoid:
    problem, design = region.problem, region.problem.design
    structure, ny = design.structure, design.dims.ny
    assert isinstance(structure, Regression)
    width = structure.width(design.dims)
    root = factored_rows(structure, design.dims, region.scored_signals).rows
    regressors, targets = root[:, : width + design.offset], root[:, -ny:]

    solution, _, rank, _ = np.linalg.lstsq(regressors, targets, rcond=1e-11)
    errors = targets - regressors @ solution
    covariance, sy = errors.T @ errors / region.rows, problem.output_scale
    sx = problem.scaling.scale[structure.taps(design.dims)[:, 0]]
    centre, least_loss = solution[:width].T * sy[:, None] / sx, float(np.diag(covariance) @ sy**2)

    room = region.threshold - float(region.statistic(covariance))
    if region.noise_std is None:
        squared = region.rows * math.expm1(min(2 * room / region.rows, 700))
        left = sy[:, None] * np.linalg.cholesky(covariance + 1e-30 * np.eye(ny))
    else:
        squared, left = 2 * room, region.noise_std * np.eye(ny)
    radius = math.sqrt(max(squared, 0.0))
    if rank < regressors.shape[1] or not radius < 1e100:
        return Ellipsoid(centre, None, None, least_loss, radius, room < 0)
    right = np.linalg.inv(regressors[: regressors.shape[1]])[:width] / sx[:, None]
    return Ellipsoid(centre, radius * left, right, least_loss, radius, room < 0)
