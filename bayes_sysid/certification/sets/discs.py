"""Discs that hold a frequency response of every member of a tap set, in a loop or not (docs/theory/loop.md).

With the controller's state x and the measured output s, the loop is P(w) (y, u, s, x) = sources, where P is a
polynomial matrix in exp(-iw). Only its first ny rows hold taps, and they are affine in them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...lti.predictors import plant_of
from ...lti.system import System
from ...runtime.batches import take_rows
from .ellipsoid import Ellipsoid, longest_axis

FIRST_EDGES = np.unique(np.r_[np.linspace(0, np.pi, 65), np.geomspace(1e-4, 1, 33)])
MAX_INTERVALS, MAX_HALVINGS = 2**15, 30
DIRECTIONS = np.linspace(-np.pi / 2, np.pi / 2, 63)[1:-1]


class Discs(NamedTuple):
    """At each frequency of an interval, a member's response is within `radius` of the central model's there.

    That is within `drift` of `centre`, its value in the interval's middle. All are (intervals, rows, columns), and
    infinite where P may be singular. `excess` estimates how many times narrower the set must be to rule that out.
    """

    centre: np.ndarray
    radius: np.ndarray
    drift: np.ndarray
    excess: np.ndarray

    @property
    def regular(self) -> np.ndarray:
        return np.isfinite(self.radius).all(axis=(1, 2))


class Cover(NamedTuple):
    """Intervals that fill [0, pi]. `point` has the discs of their middles alone, and `whole` those of all of each."""

    angles: np.ndarray
    half_widths: np.ndarray
    point: Discs
    whole: Discs


@dataclass(frozen=True, eq=False)
class Family:
    """The loops of one `controller` with every predictor whose taps are in the `ellipsoids`, one for each output.

    `tails` limits each channel's summed weights beyond the taps. Signals have unit deviation.
    """

    taps: np.ndarray
    ellipsoids: list[Ellipsoid]
    tails: np.ndarray
    controller: System

    @property
    def ny(self) -> int:
        return len(self.ellipsoids)

    @property
    def outputs(self) -> slice:
        return slice(0, self.ny)

    @property
    def inputs(self) -> slice:
        return slice(self.ny, len(self.tails))

    @property
    def measured(self) -> slice:
        return slice(len(self.tails), len(self.tails) + self.ny)

    @cached_property
    def central_plant(self) -> System:
        """Its poles are all the roots of the central predictor's polynomial, those of the noise included."""
        weights = self._central_weights
        n = (len(weights) - 1) * self.ny
        return plant_of(
            System(np.eye(n, k=self.ny), weights[1:].reshape(n, -1), np.eye(self.ny, n), weights[0])
        )

    def inverse(self, angles: np.ndarray) -> np.ndarray:
        """Of the central model's P, (angles, size, size)."""
        phasors = np.exp(-1j * np.outer(angles, np.arange(len(self._polynomial))))
        return np.linalg.inv(np.tensordot(phasors, self._polynomial, 1))

    def functionals(self, angles: np.ndarray, columns: slice) -> np.ndarray:
        """Of one output's taps: how a change of them disturbs the responses to these sources."""
        channels, lags = self.taps.T
        table = self.inverse(angles)[:, channels, columns] * np.exp(-1j * np.outer(angles, lags))[..., None]
        return table.mT.reshape(-1, len(lags))

    def discs(self, angles: np.ndarray, rows: slice, columns: slice) -> Discs:
        """Of the responses `rows` to the sources `columns`, at single frequencies."""
        return self._measured(angles, 0 * angles, rows, columns).point

    def cover(self, rows: slice, columns: slice, too_wide: Callable[[Cover], np.ndarray]) -> Cover:
        """Intervals are halved while they are not regular, or `too_wide`. It stops at a singular point."""
        half = np.diff(FIRST_EDGES) / 2
        found = self._measured(FIRST_EDGES[:-1] + half, half, rows, columns)
        for _ in range(MAX_HALVINGS):
            if not found.point.regular.all():
                break
            split = too_wide(found) if found.whole.regular.all() else ~found.whole.regular
            if not 0 < split.sum() <= MAX_INTERVALS - len(split):
                break
            middles, half = found.angles[split], found.half_widths[split] / 2
            halves = self._measured(np.r_[middles - half, middles + half], np.r_[half, half], rows, columns)
            found = _joined([take_rows(found, ~split), halves])
        return found

    @cached_property
    def _central_weights(self) -> np.ndarray:
        channels, lags = self.taps.T
        weights = np.zeros((max(lags.max(), 1) + 1, self.ny, len(self.tails)))
        weights[lags, :, channels] = np.transpose([e.centre for e in self.ellipsoids])
        return weights

    @cached_property
    def _polynomial(self) -> np.ndarray:
        """The coefficients (lags, size, size) of the central model's P."""
        (A, B, C, D), weights = self.controller, self._central_weights
        state = slice(self.measured.stop, self.measured.stop + len(A))
        P = np.zeros((len(weights), state.stop, state.stop))
        P[0] = np.eye(state.stop)
        P[:, self.outputs, : len(self.tails)] -= weights
        P[0, self.measured, self.outputs] = -np.eye(self.ny)
        P[0, self.inputs, self.measured], P[0, self.inputs, state] = D, -C
        P[1, state, self.measured], P[1, state, state] = B, -A
        return P

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Limits on each entry's derivative in frequency: of the central P, and of a member's difference from it."""
        central = np.tensordot(np.arange(len(self._polynomial)), np.abs(self._polynomial), 1)
        apart, (channels, lags) = np.zeros_like(central), self.taps.T
        for i, ellipsoid in enumerate(self.ellipsoids):
            for c in np.unique(channels):
                moved = lags[channels == c, None] * ellipsoid.axes[channels == c]
                apart[i, c] = min(
                    np.linalg.norm(moved, axis=1).sum(), np.linalg.norm(moved, 2) * len(moved) ** 0.5
                )
        return central, apart

    def _measured(self, angles: np.ndarray, half: np.ndarray, rows: slice, columns: slice) -> Cover:
        pieces = np.array_split(
            np.arange(len(angles)), 1 + len(angles) * len(self.taps) * len(self._slopes[0]) // 2**21
        )
        return _joined([self._piece(angles[part], half[part], rows, columns) for part in pieces if len(part)])

    def _piece(self, angles: np.ndarray, half: np.ndarray, rows: slice, columns: slice) -> Cover:
        M, nz, (channels, lags) = self.inverse(angles), len(self.tails), self.taps.T
        phasors = np.exp(-1j * np.outer(angles, lags))
        # With D a member's difference from the central P: limits on |D|, and on |D M|.
        direct, through, tails = np.zeros((3, *M.shape))
        tails[:, self.outputs, :nz], own = self.tails, np.zeros((2, len(angles), self.ny))
        for i, ellipsoid in enumerate(self.ellipsoids):
            parts = [_times(phasors[:, channels == c], ellipsoid.axes[channels == c]) for c in range(nz)]
            moved = M[:, :nz].mT @ (images := np.stack(parts, axis=1))
            direct[:, i, :nz], through[:, i] = longest_axis(images), longest_axis(moved)
            own[:, :, i] = nearness(moved[:, i])
        sizes, diagonal = np.abs(M), (slice(None), range(self.ny), range(self.ny))
        loop, gauge = through.copy(), through.copy()
        loop[diagonal], gauge[diagonal] = own
        excess = np.abs(np.linalg.eigvals((gauge + tails @ sizes)[:, self.outputs, self.outputs])).max(axis=1)

        def within(width: np.ndarray) -> Discs:
            central, apart = width * self._slopes[0], width * self._slopes[1] + tails
            response = sizes[..., columns]
            drift = _dominated(central @ sizes, central @ response)
            drift = np.where(np.isfinite(drift), sizes @ np.nan_to_num(drift, posinf=0.0), np.inf)
            push = (
                through[..., columns] + apart @ response + (direct + apart) @ np.nan_to_num(drift, posinf=0.0)
            )
            inner = _dominated(loop + (central + apart) @ sizes, push)
            radius = np.where(np.isfinite(inner + drift), sizes @ np.nan_to_num(inner, posinf=0.0), np.inf)
            return Discs(M[:, rows, columns], radius[:, rows], drift[:, rows], excess)

        return Cover(angles, half, within(np.zeros((1, 1, 1))), within(half[:, None, None]))


def nearness(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the ellipses {row @ z: |z| <= 1}: 1 less a lower bound on the distance from -1, and the size at which
    each would just reach it, as a share of its own. Any direction's supporting line gives both."""
    x, y = images.real, images.imag
    xx, xy, yy = (x * x).sum(axis=1), (x * y).sum(axis=1), (y * y).sum(axis=1)
    turns = np.column_stack([np.arctan2(-xy, yy + 1e-300), np.tile(DIRECTIONS, (len(x), 1))])
    cos, sin = np.cos(turns), np.sin(turns)
    squares = cos**2 * xx[:, None] + 2 * cos * sin * xy[:, None] + sin**2 * yy[:, None]
    support = np.sqrt(np.maximum(squares, 0.0) + 1e-14 * (xx + yy)[:, None])
    return 1 - np.maximum((cos - support).max(axis=1), 0.0), (support / np.maximum(cos, 1e-300)).min(axis=1)


def _dominated(gain: np.ndarray, push: np.ndarray) -> np.ndarray:
    """The limit on any w >= 0 with w <= push + gain @ w. It is infinite unless `gain`'s spectral radius is below 1.

    That holds exactly if (I - gain) x = 1 has a positive solution.
    """
    size = gain.shape[-1]
    both = np.concatenate([np.ones((len(gain), size, 1)), push], axis=-1)
    solved = np.linalg.solve(np.eye(size) * (1 - 1e-9) - gain, both)
    return np.where((solved[..., :1] > 0).all(axis=1, keepdims=True), np.abs(solved[..., 1:]), np.inf)


def _times(phasors: np.ndarray, real: np.ndarray) -> np.ndarray:
    return phasors.real @ real + 1j * (phasors.imag @ real)


def _joined(covers: list[Cover]) -> Cover:
    angles, half, points, wholes = zip(*covers, strict=True)
    discs = (Discs(*map(np.concatenate, zip(*parts, strict=True))) for parts in (points, wholes))
    return Cover(np.concatenate(angles), np.concatenate(half), *discs)
