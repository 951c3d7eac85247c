"""A few checksums by which a model can recognise the rows that it was fitted to, without holding them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .record import CHUNK_ROWS, Data

WINDOW = 16  # rows of the outputs in one checksum
COUNT = 256
MIX = np.uint64(0x9E3779B97F4A7C15)


class Marks(NamedTuple):
    sums: np.ndarray

    def found_in(self, y: np.ndarray) -> bool:
        stretches = (y[start : start + CHUNK_ROWS + WINDOW] for start in range(0, len(y), CHUNK_ROWS))
        return any(np.isin(self.sums, _checksums(rows)).any() for rows in stretches)


def marks_of(records: Sequence[Data]) -> Marks:
    """Of evenly spaced windows. One with few different values could recur by chance, and is left out."""
    step, sums = max(sum(map(len, records)) // COUNT, WINDOW), [np.zeros(0, np.uint64)]
    for record in records:
        windows = (record.y[start : start + WINDOW] for start in range(0, len(record), step))
        sums += [_checksums(window) for window in windows if len(np.unique(window)) > WINDOW // 2]
    return Marks(np.concatenate(sums))


def _checksums(y: np.ndarray) -> np.ndarray:
    """One for each window. Whole numbers that wrap round keep it exact."""
    bits, sums = np.ascontiguousarray(y).view(np.uint64), np.zeros(max(len(y) - WINDOW + 1, 0), np.uint64)
    for lag in range(WINDOW):
        for column in bits[lag : lag + len(sums)].T:
            sums = (sums ^ (sums >> np.uint64(29)) ^ column) * MIX
    return sums
