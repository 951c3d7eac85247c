"""Arrays with gaps, as `Data(gaps="keep")` takes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..readers.grid import fill_rows, signal_of
from ..readers.index import check_index
from ..readers.keep import index_numbers, skipped_notes
from ..readers.order import runs_backwards
from ..readers.table import UnevenError


class RowPlaces(NamedTuple):
    """Where the rows belong. Without `numbers`, they are consecutive samples."""

    numbers: np.ndarray | None = None
    step: float | None = None  # of an index of dates or durations, in seconds
    newest_first: bool = False
    notes: tuple[str, ...] = ()


def place_rows(index: Any) -> RowPlaces:
    found = check_index(index)
    if not found.breaks or found.times is None:
        return RowPlaces(step=found.step)
    turned = found.certain and runs_backwards(found.times)
    if turned:
        found = check_index(index[::-1])
    assert found.times is not None

    def where(row: int) -> str:
        return f"Row {len(index) - 1 - row if turned else row} of the record"

    numbers = index_numbers(found.times, where)
    notes = skipped_notes(numbers, where)
    if turned:
        notes.append("The index has its newest row first, so the rows are turned round.")
    step = None if found.step is None else float(np.ptp(found.times) / numbers[-1])
    return RowPlaces(numbers, step, turned, tuple(notes))


def fill(
    y: np.ndarray, u: np.ndarray, names: Sequence[str], rows: RowPlaces
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The outputs with a row for every sample, the inputs held over short gaps, and notes on what was done."""
    labels = np.arange(len(y))
    if rows.newest_first:
        y, u, labels = y[::-1], u[::-1], labels[::-1]
    numbers = np.arange(len(y), dtype=float) if rows.numbers is None else rows.numbers
    signals = [
        signal_of(
            repr(name), numbers, np.where(np.isinf(values), np.nan, values), np.isinf(values), labels, "row"
        )
        for name, values in zip(names, [*y.T, *u.T], strict=True)
    ]
    gridded = fill_rows(signals[: y.shape[1]], signals[y.shape[1] :], numbers)
    if gridded.losses:
        raise UnevenError(" ".join(gridded.losses))
    return gridded.y, gridded.u, [*rows.notes, *gridded.notes]
