"""Where a plant's step response goes, and how long it takes: to a level, or along a ramp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..lti.model import Model
from ..lti.system import System, respond, spectral_radius

SETTLED = 0.02
POINTS = 3000  # of a step response, in which the settling time is looked for


class Steady(NamedTuple):
    """`gain` and `slope` are (draws, ny, nu). A path `integrates` (ny, nu) if it has a slope of a clear sign.

    The slopes are due to so many poles, the `integrators`.
    """

    gain: np.ndarray
    slope: np.ndarray
    integrates: np.ndarray
    integrators: int

    @property
    def relative_gain(self) -> np.ndarray:
        """Of a square plant, and otherwise NaN. An output that integrates is judged by its slopes."""
        table = np.where(self.integrates.any(axis=1, keepdims=True), self.slope, self.gain)
        usable, found = np.flatnonzero(np.isfinite(table).all(axis=(1, 2))), np.full(table.shape, np.nan)
        if table.shape[1] == table.shape[2]:
            usable = usable[np.linalg.det(table[usable]) != 0]
            found[usable] = table[usable] * np.linalg.inv(table[usable]).mT + 0.0  # no negative zero
        return found


def steady_behaviour(models: Sequence[Model], rows: int) -> Steady:
    """A pole counts as an integrator if a record of so many `rows` may not have seen it decay."""
    gains = np.array([model.dc_gain() for model in models])
    each = [np.sort(np.abs(1 - model.delayed_plant.poles())) for model in models]
    distances = rows * np.array([own[: min(map(len, each))] for own in each])
    near, typical = np.quantile(distances, [0.05, 0.5], axis=0)
    count = int(np.logical_and.accumulate((near < 1) & (typical < 3)).sum())
    slopes = np.array([_slope(model, count) for model in models]) if count else np.zeros(gains.shape)
    low, high = np.quantile(slopes, [0.05, 0.95], axis=0)
    integrates = low * high > 0
    if all(model.continuous for model in models):  # they say themselves which paths integrate
        forms = [model.continuous for model in models if model.continuous]
        paths = np.array([form.denominators[..., -1] == 0 for form in forms])
        integrates = paths.mean(axis=0) > 0.5
        slopes = np.array([form.numerators[..., -1] for form in forms]) * paths
        count = int(np.median([np.sum(own == 0) for own in each]))
    return Steady(gains, slopes, integrates, count if integrates.any() else 0)


def _slope(model: Model, count: int) -> np.ndarray:
    """The residue of the `count` poles nearest to 1, per unit of time."""
    A, B, C, _ = model.delayed_plant.system
    distances = np.r_[np.sort(np.abs(1 - np.linalg.eigvals(A))), 1e9]
    limit = (distances[count - 1] + distances[count]) / 2 + 1e-12
    T, Z, k = linalg.schur(A, "complex", sort=lambda pole: abs(1 - pole) < limit)
    coupling = linalg.solve_sylvester(T[:k, :k], -T[k:, k:], T[:k, k:]) if k < len(A) else np.zeros((k, 0))
    projector = Z[:, :k] @ np.hstack([np.eye(k), coupling]) @ Z.conj().T
    return (C @ projector @ B).real @ model.delayed_plant.gather / model.dt


def settling_time(model: Model) -> np.ndarray:
    """(ny, nu): when a step's response last leaves 2% of its end, or of a tenth of its peak if that is more."""
    (A, B, C, D), delays = model.delayed_plant
    final, found = model.dc_gain(), np.full((model.ny, model.nu), np.inf)
    if model.diverges or not found.size:
        return found
    radius = (
        np.abs(model.poles()[model.poles() != 1]).max(initial=0.0) if model.continuous else spectral_radius(A)
    )
    horizon = model.delayed.longest + len(A) + 12 / -np.log(max(radius, 0.1))
    stride = int(np.ceil(horizon / POINTS))
    held = np.linalg.matrix_power(np.block([[A, B], [np.zeros(B.T.shape), np.eye(B.shape[1])]]), stride)
    coarse = System(held[: len(A), : len(A)], held[: len(A), len(A) :], C, D)
    rows = np.arange(int(horizon) // stride + 2)
    for j in range(model.nu):
        step = (stride * rows[:, None] >= delays.ravel()) & (np.arange(delays.size) % model.nu == j)
        response = respond(coarse, 1.0 * step, np.zeros(len(A)))[0]
        width = SETTLED * np.maximum(np.abs(final[:, j]), 0.1 * np.abs(response).max(axis=0))
        last = np.where(np.abs(response - final[:, j]) > width, rows[:, None], -1).max(axis=0)
        found[:, j] = np.where(np.isfinite(final[:, j]), (last + 1) * stride * model.dt, np.inf)
    return found
