"""A record without its sensors' faults."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import set_fields
from .record import Data

STEPS = ("jump", "wrapped")


class Repair(NamedTuple):
    """A fault in one `channel` of (y, u). The `values` take the place of those in its `rows`, and NaN is missing.

    For the kinds in `STEPS` they are the sizes by which the reading leapt at those rows.
    """

    kind: str
    record: int
    channel: int
    rows: np.ndarray
    values: np.ndarray

    def as_missing(self) -> "Repair":
        return self if self.kind in STEPS else self._replace(values=np.full(len(self.rows), np.nan))


def repaired(record: Data, repairs: Sequence[Repair], anchor: int = -1) -> Data:
    """The reading keeps the level that it has at the row `anchor`."""
    if not repairs:
        return record
    z = np.hstack([record.y, record.u])
    for repair in repairs:
        if repair.kind not in STEPS:
            z[repair.rows, repair.channel] = repair.values
    for repair in repairs:
        if repair.kind in STEPS:
            level = level_of(repair.rows, repair.values, len(z))
            z[:, repair.channel] -= level - level[anchor]
    cleaned = record._with_outputs(z[:, : record.ny])
    set_fields(cleaned, u=z[:, record.ny :])
    return cleaned


def all_repaired(records: Sequence[Data], repairs: Sequence[Repair]) -> tuple[Data, ...]:
    return tuple(
        repaired(record, [repair for repair in repairs if repair.record == index])
        for index, record in enumerate(records)
    )


def level_of(rows: np.ndarray, sizes: np.ndarray, length: int) -> np.ndarray:
    """A signal that starts at zero, and leaps by the `sizes` at those `rows`."""
    return np.bincount(rows, sizes, length).cumsum()
