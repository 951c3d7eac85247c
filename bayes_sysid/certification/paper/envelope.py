"""What the mixing bounds need to know of a structure with a bounded prior (docs/theory/mixing.md).

The parameter theta is the pole coordinates, if there are any, followed by the coefficients. Its prior lives
on a box. Everything here holds throughout that box, and no record enters it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...core.design import Design
from ...core.draws import Draws
from ...core.offers import Windowed
from ...families.bounded import TruncatedGaussianPrior, each
from ...families.state_space.structure import POLE_BOX, StateSpace
from ...families.taps.regression import LinearRegression
from ...lti.arrays import as_array
from .constants import Partition, PredictorBounds, product
from .single import Local, local_set

CELLS = 1024
SITES = ("pole_coordinates", "bounded_coefficients")


class Rivals(NamedTuple):
    """Where the best parameters lie: within +-`radii`, within `norm` of zero, and with a predictor within `bounds`."""

    radii: np.ndarray
    bounds: PredictorBounds
    norm: float = math.inf

    def squared_reach(self, theta: np.ndarray) -> float:
        """The most that the squared distance from `theta` to them can be."""
        reach = min(math.hypot(*(np.abs(theta) + self.radii)), math.hypot(*theta) + self.norm)
        return reach * reach


@dataclass(frozen=True)
class Family:
    """The predictors of an FIR, ARX or StateSpace design whose structure has a `prior`."""

    design: Design

    @property
    def convex(self) -> bool:
        """Whether predictions are linear in theta, which makes every loss convex in it."""
        return isinstance(self.design.structure, Windowed)

    @property
    def reads_outputs(self) -> bool:
        return bool(self.design.linear.unrestricted().channels(self.design.dims).min() < self.design.dims.ny)

    @property
    def price(self) -> float:
        """The nats that are owed for the choice of the box."""
        return 0.0

    @property
    def checked(self) -> str:
        return "The prior is bounded, and the predictors' constants cover all of its support."

    @property
    def advice(self) -> str:
        """What would make the constants smaller."""
        return "a narrower prior" if self.convex else "a narrower prior or a smaller `max_pole`"

    @property
    def poles(self) -> int:
        """The number of pole coordinates."""
        return self.design.structure.states(self.design.dims) * self.design.dims.ny

    @cached_property
    def radii(self) -> np.ndarray:
        """The box is |theta| <= radii."""
        structure = self.design.linear
        count = structure.unrestricted().size(self.design.dims)
        return np.concatenate([np.full(self.poles, POLE_BOX), each("bound", structure.prior.bound, count)])

    @cached_property
    def _std(self) -> np.ndarray | None:
        prior = self.design.structure.prior
        if isinstance(prior, TruncatedGaussianPrior):
            return each("std", prior.std, len(self.radii) - self.poles)
        return None

    def around(self, draws: Draws) -> Family:
        """The family whose box holds these draws."""
        return self

    def theta(self, point: Draws) -> np.ndarray:
        """The vector of one point."""
        flat = np.concatenate([np.ravel(point.params[name]) for name in SITES if name in point.params])
        return np.clip(flat, -self.radii, self.radii)

    def point(self, values: Mapping[str, Any]) -> Draws:
        """The point that a user has named."""
        sites = self.design.prior.sites
        names = [name for name in SITES if name in sites]
        if set(values) != set(names):
            raise ValueError(f"`estimate` must have the keys {names}, but has {list(values)}.")
        params = {name: as_array(name, values[name], sites[name].shape())[None] for name in names}
        if (np.abs(np.concatenate([params[name].ravel() for name in names])) > self.radii).any():
            raise ValueError("`estimate` lies outside the prior's support, where the bound says nothing.")
        return Draws(params, np.zeros((1, 0)), np.zeros(1))

    @cached_property
    def bounds(self) -> PredictorBounds:
        return self._within(self.radii[self.poles :])

    @cached_property
    def cells(self) -> Partition | None:
        """Cells in the coefficients' magnitudes, since the prior is symmetric. None if there are too many."""
        radii, std = self.radii[self.poles :], self._std
        pieces = min(int(CELLS ** (1 / len(radii)) + 1e-9), 32)
        if pieces < 2 or not math.isfinite(self.bounds.l1 + self.bounds.mixing):
            return None
        cdf = None if std is None else lambda edge: -special.ndtr(-edge / std)
        return Partition.of_box(0 * radii, radii, lambda _, high: self._within(high), pieces=pieces, cdf=cdf)

    def log_prior(self, theta: np.ndarray) -> float:
        logs = -np.log(2 * self.radii)
        if (std := self._std) is not None:
            kept = special.erf(self.radii[self.poles :] / std / math.sqrt(2))
            with np.errstate(over="ignore"):
                squares = (theta[self.poles :] / std) ** 2
            logs[self.poles :] = -squares / 2 - np.log(std * kept * math.sqrt(2 * math.pi))
        return float(logs.sum())

    def local(self, theta: np.ndarray, width: float) -> Local:
        """The uniform density on the part of the box that is within `width` of theta in each coordinate."""
        below, above = self._sides(theta, width)
        return local_set(
            log_volume=float(np.log(below + above).sum()),
            log_least_density=self.log_prior(np.maximum(below - theta, theta + above)),
            distance=math.hypot(*np.maximum(below, above)) / math.sqrt(3),  # bounds the root mean square
        )

    def _sides(self, theta: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """How far the local density reaches below theta, and above it."""
        return np.minimum(width, self.radii + theta), np.minimum(width, self.radii - theta)

    def _within(self, radii: np.ndarray) -> PredictorBounds:
        """The envelope of all predictors whose coefficients are within +-`radii`."""
        structure, dims = self.design.structure, self.design.dims
        if isinstance(structure, LinearRegression):
            return PredictorBounds.from_fir(structure.tap_matrices(radii, radii, dims))
        assert isinstance(structure, StateSpace)
        entries, n = replace(structure, prior=None).free(dims), structure.order
        gains, decay = np.zeros(entries.shape), float(structure.max_pole or 1.0)
        gains[entries] = radii
        delays = np.broadcast_to(structure.delay, dims.nu)
        outputs, inputs = np.hsplit(gains, [dims.ny])
        by_delay = [(inputs[:, delays == delay], delay) for delay in np.unique(delays).tolist()]
        paths = [(outputs, 0), *by_delay] if delays.any() else [(gains, 0)]

        l1 = mixing = b_norms = 0.0
        for columns, delay in paths:  # ||C|| <= 1 and ||A|| <= decay for all pole coordinates
            b_norm, d_norm = (float(np.linalg.norm(part, 2)) for part in (columns[:n], columns[n:]))
            path = PredictorBounds.from_state_space(decay=decay, b_norm=b_norm, c_norm=1.0, d_norm=d_norm)
            l1 = l1 + path.l1
            mixing = mixing + path.mixing + product(delay, path.l1)
            b_norms = b_norms + b_norm
        memory = 1 / (1 - decay)
        through_poles = product(math.sqrt(2 * n), memory**2, b_norms)
        lipschitz = math.hypot(structure.feedthrough, math.sqrt(len(paths)) * memory, through_poles)
        return PredictorBounds(l1=l1, mixing=mixing, lipschitz=lipschitz)
