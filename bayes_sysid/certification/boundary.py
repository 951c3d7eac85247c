"""A numerical search for the extremes of a confidence set. It can only fall short of the true ones.

Rays leave the set's centre in the direction that a Gauss-Newton model of the statistic says is best for each
function, and stop where the exact statistic reaches the threshold. The coordinates are the posterior's own:
whitened poles, and coefficients relative to their conditional mean. So a ray bends with a thin curved set.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..inference.draws import Draws, points
from ..inference.posterior import Posterior
from ..inference.runtime import map_rows
from ..inference.target import Target
from ..risk.residuals import residuals
from .level_set import LevelSet

STEP = 0.05  # of the finite differences, in the posterior's standard deviations
FAR = 300.0  # a ray that is still inside at this distance counts as unbounded
MAX_RAYS = 100


class Boundary:
    def __init__(self, posterior: Posterior, region: LevelSet) -> None:
        self.problem, self.target, self.region = posterior._problem, posterior._target, region
        self.lead_in = self.problem.head(region.first).target(posterior.diagnostics.evaluator)
        self.origin = posterior._estimates.x[0]
        parameters, self.count = self.problem.parameters, self.problem.design.count
        held = parameters.mask(
            (*self.problem.design.structure.hyperparameters, "noise_scale", "noise_coupling")
        )
        self.moving, mixture = np.flatnonzero(~held), posterior._mixture
        self.factor = np.zeros((0, 0))
        if len(self.moving):
            nearest = np.argmax(mixture.component_scores(self.origin))
            self.factor = mixture.marginal(self.moving, 1.0).factors[nearest]
        self.size = len(self.moving) + self.count
        self.centre, self.whitener, self.covariance = self._descend()
        self.room = region.threshold - float(region.statistic(self.covariance))

    def draws(self, xi: np.ndarray) -> Draws:
        x, noise = np.tile(self.origin, (len(xi), 1)), xi[:, len(self.moving) :]
        x[:, self.moving] += xi[:, : len(self.moving)] @ self.factor.T
        if not self.target.conjugate:
            x[:, self.problem.parameters.size :] += noise
        coefficients = points(self.target, x, noise=noise).drawn
        whole, lead = (
            map_rows(Target.error_covariance, t, x, coefficients) for t in (self.target, self.lead_in)
        )
        return Draws(
            x, coefficients, (self.problem.rows * whole - self.region.first * lead) / self.region.rows
        )

    def extremes(self, function: Callable[[Draws], np.ndarray]) -> tuple[Draws, bool]:
        """Points of the set at which the entries of `function` (draws, ...) are extreme, and whether it is bounded."""
        values = function(self._stencil).reshape(2, self.size, -1)
        slopes = np.nan_to_num(values[0] - values[1], posinf=0.0, neginf=0.0).T @ self.whitener
        slopes = slopes[np.abs(slopes).max(axis=1) > 0]
        leading = np.linalg.svd(slopes, full_matrices=False)[2][:3] if len(slopes) else np.eye(self.size)[:1]
        directions = np.vstack([leading, slopes[:: 1 + len(slopes) // MAX_RAYS]])
        directions /= np.abs(directions).max(axis=1, keepdims=True)
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True) @ self.whitener.T
        return self._trace(np.vstack([directions, -directions]) * np.sqrt(2 * max(self.room, 0.0)))

    @cached_property
    def _stencil(self) -> Draws:
        return self.draws(self.centre + STEP * np.vstack([np.eye(self.size), -np.eye(self.size)]))

    def _excess(self, draws: Draws) -> np.ndarray:
        """The statistic less the threshold, with a point that cannot be evaluated counted as outside."""
        with np.errstate(invalid="ignore"):
            excess = self.region.statistic(draws.noise_cov) - self.region.threshold
        return np.where(np.isfinite(excess) & np.isfinite(draws.coefficients).all(axis=1), excess, np.inf)

    def _trace(self, rays: np.ndarray) -> tuple[Draws, bool]:
        """The statistic is about quadratic along a ray, which suggests each next point inside a bracket."""
        limit = FAR / np.maximum(np.linalg.norm(rays, axis=1), 1e-300)
        inside, outside, reach = np.zeros(len(rays)), np.full(len(rays), np.inf), np.minimum(1.0, limit)
        active = np.full(len(rays), self.room > 0)
        for _ in range(12):
            if not active.any():
                break
            t = reach[active]
            excess = self._excess(self.draws(self.centre + t[:, None] * rays[active]))
            inside[active] = np.where(excess <= 0, t, inside[active])
            outside[active] = np.where(excess <= 0, outside[active], t)
            guess = t * np.sqrt(0.998 / np.clip(1 + excess / self.room, 1e-2, 1e2))
            low, high = inside[active], outside[active]
            reach[active] = np.minimum(
                np.where((low < guess) & (guess < high), guess, (low + high) / 2), limit[active]
            )
            active[active] = ~((excess <= 0) & ((excess > -0.005 * self.room) | (t == limit[active])))
        return self.draws(self.centre + inside[:, None] * rays), bool((inside < limit).all())

    def _descend(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gauss-Newton on the scored rows: the set's centre, a root of the inverse curvature, and the covariance."""
        centre, design = np.zeros(self.size), self.problem.design
        for _ in range(12):
            near = self.draws(centre + np.vstack([np.zeros(self.size), STEP / 10 * np.eye(self.size)]))
            root = np.linalg.cholesky(self.region.weight(near.noise_cov[0]))
            products, template = np.zeros((self.size + 1,) * 2), self.problem.unpack(near.x).template
            for block in residuals(
                design, self.problem.signals, template, near.coefficients, self.region.first
            ):
                columns = (block @ root).reshape(self.size + 1, -1)
                columns[1:] = (columns[1:] - columns[0]) / (STEP / 10)
                products += columns @ columns.T
            curvature, axes = np.linalg.eigh(products[1:, 1:])
            whitener, covariance = axes / np.sqrt(np.maximum(curvature, 0.0) + FAR**-2), near.noise_cov[0]
            step = -axes @ (axes.T @ products[1:, 0] / (np.maximum(curvature, 0.0) + 0.01))
            trials = centre + 0.4 ** np.arange(6)[:, None] * step
            gains = self._excess(near.take([0])) - self._excess(self.draws(trials))
            if not gains.max() > 0.01:
                break
            centre = trials[np.argmax(gains)]
        else:
            covariance = self.draws(centre[None]).noise_cov[0]
        return centre, whitener, covariance
