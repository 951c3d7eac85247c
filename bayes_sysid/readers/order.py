"""The order of a log's rows: newest first, and two rows with one stamp at an input's step."""

import re
from collections.abc import Sequence

import numpy as np

from .cells import parse_numbers
from .dates import either_order, looks_like_dates
from .index import check_times
from .missing import with_cells
from .steps import regular_steps
from .table import Table
from .time_steps import Sampling, time_candidates

JUDGED_ROWS = 200
COUNTDOWN = re.compile(r"remain|left|until|[ _]to", re.IGNORECASE)


def runs_backwards(times: np.ndarray) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    return bool((steps < 0).sum() > 4 * (steps > 0).sum())


def oldest_first(table: Table, clock: Sequence[int], signals: Sequence[int]) -> Table:
    """The table, turned round if its time falls. Without a `clock`, any column that looks like time tells."""
    readings = []
    for position in clock or time_candidates(table, signals):
        column = table.columns[position]
        cells = column.cells[:JUDGED_ROWS]
        if looks_like_dates(cells):
            readings += either_order(cells)[:1]
        elif cells.dtype.kind != "c":
            times = first_numbers(table, position)
            falls_evenly = 2 * regular_steps(-np.diff(times)).sum() >= len(times)
            if clock or falls_evenly and not COUNTDOWN.search(column.name) or not runs_backwards(times):
                readings.append(times)
    if not clock and table.labels.certain and table.labels.times is not None:
        readings.append(table.labels.times)
    if any(map(runs_backwards, readings)) and not any(runs_backwards(-times) for times in readings):
        return _turned(table, len(table.columns[[*clock, *signals][0]].cells))
    return table


def first_numbers(table: Table, position: int) -> np.ndarray:
    """With whichever decimal mark reads more of them."""
    head = with_cells(table, position, table.columns[position].cells[:JUDGED_ROWS])
    return min((parse_numbers(head, position, mark) for mark in ".,"), key=lambda own: len(own.unread)).values


def _turned(table: Table, length: int) -> Table:
    labels = table.labels
    after_empty = tuple(length - row for row in reversed(table.after_empty))
    if labels.times is not None:
        times = labels.times[::-1]
        found = check_times(-times if runs_backwards(times) else times, False)
        labels, after_empty = labels._replace(breaks=found.breaks, times=found.times), found.breaks
    return table._replace(
        columns=tuple(column._replace(cells=column.cells[::-1]) for column in table.columns),
        rows=table.rows[:length][::-1],
        damaged=tuple(length - 1 - row for row in reversed(table.damaged)),
        after_empty=after_empty,
        labels=labels,
        doubts=(*table.doubts, f"{table.source} has its newest row first, so the rows are turned round."),
    )


def with_both_rows(table: Table, sampling: Sampling, inputs: Sequence[np.ndarray]) -> Sampling:
    """A logger may write a row just before an input's step and one just after. Each then counts as a sample."""
    steps, breaks = np.diff(sampling.times), sampling.breaks
    stepped = np.zeros(len(breaks), dtype=bool)
    for values in inputs:
        stepped |= np.abs(values[breaks] - values[breaks - 1]) > 0
    alone = ~np.isin(breaks - 1, breaks) & ~np.isin(breaks + 1, breaks)  # else the clock is too coarse
    rows = breaks[(steps[breaks - 1] == 0) & stepped & alone]
    if not 0 < len(rows) <= max(3, 0.1 * len(steps)):  # so many would stretch time
        return sampling
    note = (
        f"{table.where(rows[0])}: time repeats where an input steps ({len(rows)} in all). Both rows are kept, which "
        f"adds one sample each time. To keep only the later row, pass resample={sampling.dt:g}."
    )
    added = np.searchsorted(rows, np.arange(len(sampling.times)), side="right")
    times = sampling.times + added * (sampling.dt or 1.0)
    return sampling._replace(times=times, breaks=np.setdiff1d(breaks, rows), doubts=[*sampling.doubts, note])
