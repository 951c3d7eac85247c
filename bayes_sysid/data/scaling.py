"""The centre and scale that take a record to the dimensionless signals z = (y, u) on which models work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .record import CHUNK_ROWS, Data


@dataclass(frozen=True, eq=False)
class Scaling:
    """z = ((y, u) - center) / scale, outputs first."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def identity(cls, channels: int) -> Scaling:
        return cls(np.zeros(channels), np.ones(channels))

    @classmethod
    def of(cls, records: Sequence[Data], centered: bool = True) -> Scaling:
        """The mean and the deviation about it, or zero and the root mean square. A constant has scale 0.

        Only measured values count.
        """
        rows = np.maximum(sum((z == z).sum(axis=1, keepdims=True) for z in _chunks(records)), 1)
        largest = [np.fmax.reduce(np.abs(z), axis=1, initial=np.finfo(float).tiny) for z in _chunks(records)]
        size = np.max(largest, axis=0)[:, None]  # no square can overflow
        center = np.zeros_like(size)
        if centered:
            center = sum(_sum(z / size) for z in _chunks(records)) / rows + center
        squares = sum(_sum((z / size - center) ** 2) for z in _chunks(records))
        return cls((center * size)[:, 0], (np.sqrt(squares / rows) * size)[:, 0])


def _sum(values: np.ndarray) -> np.ndarray:
    plain = values.sum(axis=1, keepdims=True)
    return np.nansum(values, axis=1, keepdims=True) if np.isnan(plain).any() else plain


def _chunks(records: Sequence[Data]) -> Iterator[np.ndarray]:
    for record in records:
        for start in range(0, len(record), CHUNK_ROWS):
            part = record[start : start + CHUNK_ROWS]
            yield np.array([*part.y.T, *part.u.T])


@dataclass(frozen=True, eq=False)
class Signals:
    """A record's scaled signals, read a stretch at a time.

    The first `skip` rows serve only as history, and row 0 here is the first row after them. The inputs
    arrive `delay` rows late, which is one number or one for each. After the record every signal is zero. Before it
    too, unless the record starts `steady`: each then has its first value. If the record has placeholders, `missing`
    marks the outputs that they stand for.
    """

    record: Data
    scaling: Scaling
    skip: int = 0
    delay: Any = 0
    steady: bool = False
    missing: np.ndarray | None = None

    def __len__(self) -> int:
        return max(len(self.record) - self.skip, 0)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop` of z. A negative `start` reaches into the history."""
        ny, (center, scale) = self.record.ny, (self.scaling.center, self.scaling.scale)
        count = max(min(stop, len(self)) - start, 0)
        z = np.zeros((len(center), count))
        delays = [0] * ny + np.broadcast_to(self.delay, len(center) - ny).tolist()
        for channel, signal in enumerate([*self.record.y.T, *self.record.u.T]):
            first = start + self.skip - delays[channel]
            known = signal[max(first, 0) : max(first + count, 0)]
            before = min(max(-first, 0), count)
            z[channel, before : before + len(known)] = (known - center[channel]) / scale[channel]
            if self.steady and before and len(signal):
                z[channel, :before] = (signal[0] - center[channel]) / scale[channel]
        return z.T

    def stretches(self, size: int = CHUNK_ROWS) -> Iterator[tuple[int, int]]:
        return ((start, min(start + size, len(self))) for start in range(0, len(self), size))
