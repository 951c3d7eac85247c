"""Which rows of a record a posterior has not been fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.missing import held
from ..data.record import Data

PROBE = 10  # this many equal rows in succession count as the same stretch


class HeldOut(NamedTuple):
    """The rows of `record` from `start` on. `index_of_record` is its place among those given."""

    record: Data
    start: int
    index_of_record: int


def held_out(fitted: Sequence[Data], records: Sequence[Data]) -> HeldOut | None:
    """The longest stretch that ends a record and follows every fitted row in it."""
    ends = [HeldOut(r, max(_last_shared_row(r, own) for own in fitted), i) for i, r in enumerate(records)]
    unseen = [end for end in ends if end.start < len(end.record)]
    return max(unseen, key=lambda end: len(end.record) - end.start, default=None)


def _last_shared_row(record: Data, fitted: Data) -> int:
    """The row of `record` at which its overlap with `fitted` ends. Either may start inside the other."""
    inside = _position(fitted, record)
    if inside is not None:
        return min(inside + len(fitted), len(record))
    inside = _position(record, fitted)
    return 0 if inside is None else min(len(fitted) - inside, len(record))


def _position(part: Data, whole: Data) -> int | None:
    """The first row from which `whole` repeats `part`, until one of them ends."""
    starts = np.arange(len(whole) - min(PROBE, len(part), len(whole)) + 1)
    changes = (np.abs(np.diff(held(part.y), axis=0)) > 0).any(axis=1)
    telling_rows = np.flatnonzero(changes)[:PROBE] + 1
    for row in (0, *telling_rows):
        values = whole.y[np.minimum(starts + row, len(whole) - 1)]
        agrees = np.isclose(values, part.y[row], rtol=0, atol=0, equal_nan=True).all(axis=1)
        starts = starts[agrees | (starts + row >= len(whole))]
    for start in starts:
        tail = whole[start : start + len(part)]
        head = part[: len(tail)]
        if np.array_equal(tail.y, head.y, equal_nan=True) and np.array_equal(tail.u, head.u):
            return int(start)
    return None
