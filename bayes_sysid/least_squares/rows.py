"""The rows on which candidates are compared. Signals are (channels, records, rows), with short records padded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.disturbance import MAX_ZERO
from ..core.structure import MAX_DELAY
from ..data.excitation import TOGETHER, shared_variance
from ..data.missing import held, lacks_neighbours
from ..data.record import Data
from ..data.scaling import Scaling

MOST_ROWS, MOST_RECORDS = 8000, 4
FIRST_ROWS = 2  # of each record, which only start the noise filter
MEMORIES = 20  # of a noise filter, which a record must span


@dataclass(frozen=True, eq=False)
class Rows:
    """`y` and `u` are scaled, and less their first values. A missing output is held, from the row `last`."""

    y: np.ndarray
    u: np.ndarray
    last: np.ndarray
    scored: np.ndarray
    lengths: tuple[int, ...]
    steady: bool  # whether the plant is taken to be at rest at the first row
    values: np.ndarray  # of each output, to which costs are scaled whichever rows are scored
    scaling: Scaling  # of the first record

    @classmethod
    def of(cls, records: Sequence[Data], steady: bool, baseline: bool = False) -> Rows:
        """If the first rows are a step's short `baseline`, they are scored too."""
        ny, size, scale = records[0].ny, max(map(len, records)), sizes_of(records)
        z = np.zeros((len(scale), len(records), size))
        seen = np.zeros((ny, len(records), size), bool)
        for index, record in enumerate(records):
            own = np.hstack([held(record.y), record.u])
            z[:, index, : len(record)] = ((own - own[0]) / scale).T
            seen[:, index, : len(record)] = ~np.isnan(record.y.T)
        last = np.maximum.accumulate(seen * np.arange(size), axis=-1)
        scored = seen & (np.roll(seen, 1, axis=-1) | lacks_neighbours(records))
        scored[..., :FIRST_ROWS] = seen[..., :FIRST_ROWS] & baseline
        lengths, first = tuple(map(len, records)), np.r_[held(records[0].y)[0], records[0].u[0]]
        return cls(
            z[:ny], z[ny:], last, scored, lengths, steady, scored.sum(axis=(1, 2)), Scaling(first, scale)
        )

    @property
    def size(self) -> int:
        return self.y.shape[-1]

    @cached_property
    def has_baseline(self) -> bool:
        """Then nothing else may explain the first rows: neither a disturbance's start, nor a slope before the step."""
        return bool(self.scored[..., :FIRST_ROWS].any())

    @property
    def noise_radius(self) -> float:
        """Of a noise filter's poles. With a longer memory, least squares can read the future from its own start."""
        return float(np.clip(1 - MEMORIES / self.size, 0.8, MAX_ZERO))

    @property
    def longest_delay(self) -> int:
        """Of a state-space model."""
        return min(self.size // 2, MAX_DELAY)

    @cached_property
    def shared(self) -> np.ndarray:
        """The share of each input's variance that the others explain."""
        u = np.vstack(self.samples())[:, len(self.y) :]
        return shared_variance(u) if u.shape[1] > 1 else np.zeros(u.shape[1])

    @property
    def together(self) -> np.ndarray:
        """Which inputs the others can stand in for."""
        return self.shared > TOGETHER

    @cached_property
    def has_gaps(self) -> bool:
        return any((self.last[:, k, :n] != np.arange(n)).any() for k, n in enumerate(self.lengths))

    @cached_property
    def pulses(self) -> np.ndarray:
        """A signal for each record, with a 1 in its first row."""
        return np.eye(len(self.lengths))[:, :, None] * np.eye(1, self.size)

    def output(self, i: int) -> Rows:
        own = slice(i, i + 1)
        return replace(
            self, y=self.y[own], last=self.last[own], scored=self.scored[own], values=self.values[own]
        )

    def samples(self) -> list[np.ndarray]:
        """Each record's (y, u), with time as axis 0."""
        return [np.vstack([self.y[:, k, :n], self.u[:, k, :n]]).T for k, n in enumerate(self.lengths)]

    def blocks(self, count: int) -> np.ndarray:
        """(records, rows): the number of each row's block, if the records are cut into so many."""
        starts = np.cumsum([0, *self.lengths[:-1]])
        return (starts[:, None] + np.arange(self.size)) * count // sum(self.lengths)


def sizes_of(records: Sequence[Data]) -> np.ndarray:
    """Each channel's deviation, or 1 if it does not move in these records."""
    scale = Scaling.of(records).scale
    return np.where(scale > 0, scale, 1.0)


def late(signals: np.ndarray, rows: int) -> np.ndarray:
    """Delayed along the last axis, with zeros before."""
    delayed = np.zeros_like(signals)
    delayed[..., rows:] = signals[..., : max(signals.shape[-1] - rows, 0)]
    return delayed


def liveliest_places(records: Sequence[Data], scaling: Scaling) -> list[tuple[int, slice]]:
    """At most `MOST_ROWS` rows of the longest records: each one's number, and the stretch in which it varies most."""
    kept = sorted(range(len(records)), key=lambda index: -len(records[index]))[:MOST_RECORDS]
    kept = [index for index in kept if 4 * len(records[index]) > len(records[kept[0]])]
    size, sizes = MOST_ROWS // len(kept), np.split(scaling.scale, [records[0].ny])

    def variety(part: Data) -> float:
        spreads = part.u.std(axis=0) / sizes[1] if part.nu else held(part.y).std(axis=0) / sizes[0]
        return float(np.sqrt(spreads).sum() * np.mean(~np.isnan(part.y)))

    def best_stretch(record: Data) -> slice:
        starts = np.unique(np.linspace(0, max(len(record) - size, 0), 30).astype(int))
        return max(
            (slice(start, start + size) for start in starts.tolist()), key=lambda rows: variety(record[rows])
        )

    return [(index, best_stretch(records[index])) for index in kept]
