"""How well a story of what has happened explains one output of a new record (docs/monitoring.md).

The errors are those of the draws' mean in a free run. They are whitened, which keeps the comparison right in a closed
loop. The record's level, its unknown past and the draws' own spread may explain what they can. Gaps are closed up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, linalg, signal

from ...cleaning.chance import DECISIVE
from ...lti.autoregression import whitening_filter
from ..steps import extended
from .paths import Path

SHORTEST_STRETCH = 30  # values, with a noise level of their own
SEEN = 0.2  # deviations. A direction of the draws' spread that moves the errors less is left out


class Story(NamedTuple):
    """Each path moved by its `sizes` (paths, 3) at that `row`, and the level shifted at each of the rows `shifts`."""

    sizes: np.ndarray
    stretches: bool = False
    row: int = 0
    shifts: tuple[int, ...] = ()


class Noise(NamedTuple):
    """Of the whole `deviation`. The `filter` leaves errors of the two `sizes`, before and from the value `since`."""

    deviation: float
    filter: np.ndarray
    sizes: tuple[float, float] = (1.0, 1.0)
    since: int = 0

    @classmethod
    def steady(cls, errors: np.ndarray) -> Noise:
        deviation = float(errors.std()) + 1e-150
        return cls(deviation, whitening_filter((errors - errors.mean()) / deviation) / deviation)

    @classmethod
    def of(cls, errors: np.ndarray) -> Noise:
        """With a change of its size, if one is clear."""
        steady = cls.steady(errors)
        squares = steady.whitened(errors - errors.mean()) ** 2 + 1e-12
        before = np.arange(SHORTEST_STRETCH, len(squares) - SHORTEST_STRETCH)
        if not len(before):
            return steady
        counts, sums = np.array([before, len(squares) - before]), squares.cumsum()[before - 1]
        variances = np.array([sums, squares.sum() - sums]) / counts
        gains = (counts * np.log(squares.mean() / variances)).sum(axis=0) / 2
        if gains.max() < DECISIVE + np.log(len(squares)):
            return steady
        early, late = np.sqrt(variances[:, gains.argmax()])
        return steady._replace(sizes=(early, late), since=int(before[gains.argmax()]))

    @property
    def latest(self) -> float:
        """The innovations' deviation at the end."""
        return self.sizes[1] / self.filter[0]

    def weights(self, count: int) -> np.ndarray:
        """The first values lack a past to be predicted from, so they count as having the whole deviation."""
        weights = 1 / np.repeat(self.sizes, [self.since, count - self.since])
        weights[: len(self.filter) - 1] /= np.abs(self.filter).max() * self.deviation
        return weights

    def whitened(self, table: np.ndarray) -> np.ndarray:
        return signal.lfilter(self.filter, [1.0], table) * self.weights(table.shape[-1])


@dataclass(frozen=True, eq=False)
class Output:
    """Only the `rows` count. `moves` (all rows, nu) are the inputs' differences.

    Over those rows the `errors` may hold any level. With standard normal weights they may also hold the draws'
    `spread`, and what is left of the answers to `earlier` moves.
    """

    paths: Sequence[Path]
    moves: np.ndarray
    rows: np.ndarray
    errors: np.ndarray
    earlier: np.ndarray
    spread: np.ndarray
    noise: Noise
    _bases: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def leader(self) -> Path:
        """The path that moves the output most."""
        return max(self.paths, key=lambda path: np.abs(path.step).max() * self.moves[:, path.source].std())

    def added(self, story: Story) -> np.ndarray:
        """What the paths' moves add to the output. They act on the inputs' moves from the story's row on."""
        total = np.zeros(count := len(self.moves))
        for path, sizes in zip(self.paths, story.sizes, strict=True):
            if sizes.any():
                change = path.moved_step(sizes, story.stretches, count) - extended(
                    path.step, count, path.integrates
                )
                total[story.row :] += response_to(self.moves[story.row :, path.source], change)
        return total[self.rows]

    def left(self, story: Story) -> np.ndarray:
        """The whitened errors that nothing explains, followed by the spread's weights."""
        basis = self._basis(story.shifts)[0]
        white = self.noise.whitened(self.errors - self.added(story))
        white = np.pad(white, (0, basis.shape[1] - len(white)))
        return white - basis @ white @ basis

    def cost(self, story: Story) -> float:
        """-ln of the likelihood, with a price for the noise's filter, but for a constant."""
        weights, left = self.noise.weights(len(self.rows)) * self.noise.filter[0], self.left(story)
        misfit = len(weights) * np.log(left @ left / len(weights) + 1e-12) / 2 - np.log(weights).sum()
        return float(misfit + len(self.noise.filter) * np.log(len(weights)) / 2)

    def disturbance(self, story: Story) -> np.ndarray:
        """What is left of the errors before they are whitened."""
        basis, signals = self._basis(story.shifts)
        white = self.noise.whitened(errors := self.errors - self.added(story))
        return errors - basis[:, : len(white)] @ white @ signals

    def with_noise_of(self, story: Story) -> Output:
        return replace(self, noise=Noise.of(self.disturbance(story)))

    def shift_shapes(self, row: int) -> np.ndarray:
        """(2, all rows): a step at the sensor, and one in a load, which passes through the plant."""
        path, count = self.leader, len(self.moves)
        load = extended(path.step, count + int(path.dead_time), path.integrates)[int(path.dead_time) :]
        return np.pad([np.ones(count), load], ((0, 0), (row, 0)))[:, :count]

    def _basis(self, shifts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal rows that span what may be explained away, and the signals that they are the whitened form of."""
        if shifts not in self._bases:
            free = [np.ones(len(self.rows)), *(self.shift_shapes(row)[:, self.rows] for row in shifts)]
            signals = np.vstack([*free, self._doubts])
            priors = np.eye(len(signals))[:, len(signals) - len(self._doubts) :]
            table = np.hstack([self.noise.whitened(signals), priors])
            norms = np.linalg.norm(table, axis=1, keepdims=True) + 1e-300
            mixes, sizes, basis = linalg.svd(table / norms, full_matrices=False)
            kept = sizes > 1e-9
            self._bases[shifts] = basis[kept], (mixes[:, kept] / sizes[kept]).T @ (signals / norms)
        return self._bases[shifts]

    @cached_property
    def _doubts(self) -> np.ndarray:
        """The directions of `spread` and `earlier` that the errors can show."""
        white = self.noise.whitened(signals := np.vstack([self.spread, self.earlier]))
        sizes, mixes = np.linalg.eigh(white @ white.T)
        return mixes[:, sizes > max(SEEN**2, 1e-14 * sizes[-1])].T @ signals


def response_to(moves: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Along the last axis, for an input with these `moves`."""
    rows = moves.shape[-1]
    size = fft.next_fast_len(2 * rows, real=True)
    return fft.irfft(fft.rfft(moves, size) * fft.rfft(step[..., :rows], size), size)[..., :rows]
