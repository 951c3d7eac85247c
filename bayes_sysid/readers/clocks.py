"""The columns that hold the time, where the user names none and gives no `dt`."""

from collections.abc import Sequence

import numpy as np

from .cells import is_missing
from .dates import either_order, looks_like_dates
from .order import COUNTDOWN, JUDGED_ROWS, first_numbers, runs_backwards
from .steps import regular_steps
from .table import TEXT, Table
from .tags import is_date_and_clock
from .time_steps import time_candidates


def evident_clock(table: Table, signals: Sequence[int]) -> list[int]:
    """One column, a date and a time of day, or a column for each signal. It is empty if none advances."""
    candidates = time_candidates(table, signals)
    for pair in zip(candidates, candidates[1:], strict=False):
        if is_date_and_clock(table, pair):
            return list(pair)
    evenness = {position: _evenness(table, position) for position in candidates}
    clocks = [position for position in candidates if evenness[position] > 0]
    if not clocks:
        return []

    # Side by side, clocks are two spellings of one time. With signals between them, each serves those after it.
    def serving(signal: int) -> int:
        last = max((clock for clock in clocks if clock < signal), default=None)
        group = clocks if last is None else [own for own in clocks if _adjacent(own, last, candidates)]
        return max(group, key=evenness.__getitem__)

    own = sorted(set(map(serving, signals)))
    stamps = [table.columns[position].cells.astype(TEXT) for position in own] if len(own) > 1 else []
    return own[:1] if all(np.array_equal(stamps[0], other) for other in stamps) else own


def _adjacent(one: int, other: int, candidates: Sequence[int]) -> bool:
    return all(between in candidates for between in range(min(one, other), max(one, other)))


def _evenness(table: Table, position: int) -> float:
    """The share of regular steps among the column's first rows, or 0 if it does not advance like time."""
    column = table.columns[position]
    cells = column.cells[:JUDGED_ROWS]
    if COUNTDOWN.search(column.name) or cells.dtype.kind in "cb" or all(is_missing(str(c)) for c in cells):
        return 0.0
    readings = either_order(cells) if looks_like_dates(cells) else [first_numbers(table, position)]
    if not readings:
        return 1 / JUDGED_ROWS  # dates with a misspelt one: a last choice, so that the error names its row
    shares = [0.0]
    for times in readings:
        steps = np.diff(times[~np.isnan(times)]) * (-1 if runs_backwards(times) else 1)
        if (steps > 0).sum() > 4 * (steps < 0).sum():
            shares.append(float(regular_steps(steps).mean()))
    return max(shares)
