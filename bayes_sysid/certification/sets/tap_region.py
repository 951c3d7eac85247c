"""One output's taps: those within a limit on the squared error and within a box (docs/theory/confidence-set.md)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ...lti.system import triangular_factor
from .ellipsoid import Ellipsoid

ROUNDS = 14

# From an ellipsoid to its cost, and to real functionals (rows) whose summed squared reach changes as that cost does.
Purpose = Callable[[Ellipsoid], tuple[float, np.ndarray]]


@dataclass(frozen=True, eq=False)
class TapRegion:
    """The taps t with |root @ (t, -1)|^2 <= limit, and |t| <= box if there is one. `root` is upper triangular."""

    root: np.ndarray
    limit: float
    rows: int
    box: np.ndarray | None = None

    @cached_property
    def least(self) -> float:
        """The least sum of squares, without the box."""
        regressors, target = self.root[:, :-1], self.root[:, -1]
        return float(np.sum((target - regressors @ np.linalg.lstsq(regressors, target, rcond=1e-11)[0]) ** 2))

    @cached_property
    def least_in_box(self) -> float:
        """A lower bound on the least sum of squares within the box, from its Lagrangian dual."""
        if self.box is None or not math.isfinite(self.limit):
            return self.least
        best, multipliers = self.least, self._first_multipliers
        for _ in range(3 * ROUNDS):
            factor, centre = self._regularised(multipliers)
            best = max(best, factor[-1, -1] ** 2 - multipliers.sum())
            multipliers = multipliers * np.clip(np.abs(centre), 0.5, 4.0)
        return best

    @property
    def empty(self) -> bool:
        return self.least_in_box > self.limit

    @cached_property
    def plain(self) -> Ellipsoid | None:
        """The region without its box, unless that is unbounded."""
        sizes = np.linalg.svd(self.root[:-1, :-1], compute_uv=False)
        if not (sizes[-1] > 1e-11 * sizes[0] and 0 <= (spare := self.limit - self.least) < 1e200):
            return None
        inverse = linalg.solve_triangular(self.root[:-1, :-1], np.eye(len(sizes)))
        return Ellipsoid(inverse @ self.root[:-1, -1], math.sqrt(spare) * inverse)

    def enclosure(self, purpose: Purpose) -> Ellipsoid | None:
        """An ellipsoid that holds the region, and is small for this `purpose`. None if there is none.

        Adding m_k (t_k^2 / box_k^2 - 1) <= 0 to the constraint gives one for any multipliers m >= 0. They are
        moved towards the point at which the cost is stationary.
        """
        if self.box is None or self.empty or not math.isfinite(self.limit):
            return None if self.empty else self.plain
        best, lowest = self.plain, purpose(self.plain)[0] if self.plain else math.inf
        multipliers = self._first_multipliers
        for _ in range(ROUNDS):
            factor, centre = self._regularised(multipliers)
            if not (spare := self.limit + multipliers.sum() - factor[-1, -1] ** 2) > 0:
                return None
            inverse = linalg.solve_triangular(factor[:-1, :-1], np.eye(len(centre)))
            trial = Ellipsoid(self.box * centre, math.sqrt(spare) * self.box[:, None] * inverse)
            cost, functionals = purpose(trial)
            if cost < lowest or best is None:
                best, lowest = trial, cost
            reach = functionals * self.box @ inverse
            gain = spare * ((reach @ inverse.T) ** 2).sum(axis=0) / max((reach**2).sum(), 1e-300)
            multipliers = multipliers * np.clip(np.sqrt(gain / np.maximum(1 - centre**2, 0.05)), 0.3, 3.0)
        return best

    @property
    def _first_multipliers(self) -> np.ndarray:
        """A noise variance each, and less for a tap whose box is too small for the rows to see."""
        variance = max(self.limit / self.rows, 1e-200)
        seen = np.linalg.norm(self.root[:, :-1], axis=0) * self.box / math.sqrt(variance)
        return variance * np.clip(seen, 1e-12, 1.0)

    def _regularised(self, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The triangular factor of the penalised rows, and their minimiser, both in units of the box."""
        assert self.box is not None
        penalty = np.sqrt(multipliers)[:, None] * np.eye(len(self.box), len(self.root))
        factor = triangular_factor(np.vstack([self.root * np.append(self.box, 1.0), penalty]))
        return factor, linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1])
