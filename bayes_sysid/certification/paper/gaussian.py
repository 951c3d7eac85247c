"""FIR and ARX taps under a Gaussian prior, as in Remark D.5 of arXiv:2609.08740 (docs/theory/mixing.md).

The theorem needs one envelope for all of the prior's support, and unbounded taps have none. So it is applied to each
box of a ladder that is fixed beforehand, and the boxes share the failure probability.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from ...core.draws import Draws
from ...families.taps.regression import LinearRegression
from ...lti.arrays import as_array
from .constants import PredictorBounds, product
from .envelope import Family, Rivals
from .single import Local

STEP = 2**0.25  # each box is this much wider than the one before
SMALLEST = 1e-30  # times box 0. Smaller taps are given this box


def box_price(level: int) -> float:
    """-ln of a box's share of the failure probability. The shares of all whole numbers add up to 1."""
    return math.log(1.5 * (abs(level) + 1) * (abs(level) + 2))


@dataclass(frozen=True, eq=False)
class GaussianFamily(Family):
    """The predictors in the box at one `level` of the ladder. The fit divided the signals by `scale`."""

    scale: np.ndarray
    level: int = 0

    @property
    def cells(self) -> None:
        return None

    @property
    def price(self) -> float:
        return box_price(self.level)

    @property
    def checked(self) -> str:
        return "The predictors' constants cover a box of taps that holds what is certified, and its size is paid for."

    @property
    def advice(self) -> str:
        return "fewer taps, or a prior whose deviations are in proportion to the taps"

    @cached_property
    def radii(self) -> np.ndarray:
        return STEP**self.level * self._unit_box

    def around(self, draws: Draws) -> GaussianFamily:
        size = np.abs(draws.coefficients * self._gains / self._unit_box).max()
        return replace(self, level=math.floor(math.log(max(size, SMALLEST), STEP) + 1e-9) + 1)

    def theta(self, point: Draws) -> np.ndarray:
        return point.coefficients[0] * self._gains

    def point(self, values: Mapping[str, Any]) -> Draws:
        if set(values) != {"coefficients"}:
            raise ValueError(f"`estimate` must have the keys ['coefficients'], but has {list(values)}.")
        taps = as_array("coefficients", values["coefficients"], self._gains.shape)
        return Draws({}, (taps / self._gains)[None], np.zeros(1))

    def local(self, theta: np.ndarray, width: float) -> Local:
        """With its exact KL from the whole Gaussian, which is no less than that from the Gaussian cut to the box."""
        below, above = self._sides(theta, width)
        lengths, centre = below + above, theta + (above - below) / 2
        whitener = linalg.solve_triangular(self._root, np.eye(len(theta)), lower=True)
        offset = whitener @ (centre - self.design.structure.prior.mean)
        spread = (whitener**2).sum(axis=0) @ lengths**2 / 12
        log_normaliser = np.log(math.sqrt(2 * math.pi) * np.diag(self._root)).sum()
        kappa = (offset @ offset + spread) / 2 + log_normaliser - np.log(lengths).sum()
        return Local(float(kappa), math.hypot(*np.maximum(below, above)) / math.sqrt(3))

    def ball(self, radius: float) -> Rivals:
        """All taps of at most this Euclidean norm. The two sums of each follow from Cauchy-Schwarz."""
        lags = np.unique(self._taps[:, 1])
        l1, mixing = product(radius, math.sqrt(len(lags))), product(radius, math.hypot(*lags))
        return Rivals(np.full(len(self._gains), radius), PredictorBounds(l1=l1, mixing=mixing), radius)

    @property
    def _taps(self) -> np.ndarray:
        assert isinstance(self.design.structure, LinearRegression)
        return self.design.structure.taps(self.design.dims)

    @cached_property
    def _gains(self) -> np.ndarray:
        """From the fit's coefficients to taps in the data's units."""
        return (self.scale[: self.design.dims.ny, None] / self.scale[self._taps[:, 0]]).ravel()

    @cached_property
    def _root(self) -> np.ndarray:
        """The Cholesky factor of the prior's covariance."""
        cov = self.design.structure.prior.cov
        if cov.ndim == 2:
            return np.linalg.cholesky(cov)
        return np.diag(np.broadcast_to(np.sqrt(cov), self._gains.shape))

    @cached_property
    def _unit_box(self) -> np.ndarray:
        """Box 0 reaches one prior deviation beyond the prior's mean."""
        return np.abs(self.design.structure.prior.mean) + np.linalg.norm(self._root, axis=1)
