"""Exports in which each signal has times of its own: one row for each value, or a time column for each tag."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from .cells import is_value
from .columns import Choice, Selection, find_columns, positions
from .dates import looks_like_dates
from .grid import Signal, signal_of
from .missing import Reading, read_values, with_cells
from .quality import Quality, quality_of
from .request import Request
from .table import TEXT, Column, Table, labelled
from .time_steps import read_times, time_candidates

_TAG_NAME = re.compile(
    r"(tag|signal|sensor|variable|channel|point|parameter|metric|entity|topic|_?field)[ _]?(name|id)?|name",
    re.I,
)


class Tagged(NamedTuple):
    choice: Choice
    readings: list[Reading]  # of the outputs, then the inputs
    signals: list[Signal]
    unit: str  # of time
    notes: list[str]


class Long(NamedTuple):
    """A long table's `tags` as columns, and the `rows` of each."""

    tags: Table
    rows: list[np.ndarray]
    pair: list[int]  # the columns of the tags and of the values


def by_tag(table: Table, request: Request) -> Long:
    import pandas as pd

    pair = positions(table, request.long)
    if len(set(pair)) != 2:
        raise DataError(
            f"`long` must name two columns of {table.source}: that of the tags and that of the values."
        )
    table.require_same_length(pair)
    tags, values = (table.columns[position] for position in pair)
    names = pd.Series(np.strings.strip(tags.cells.astype(TEXT)).astype(object))
    groups = {name: rows for name, rows in names.groupby(names, sort=False).indices.items() if name}
    units = _named(table, "units?|uom|eng(ineering)?[ _]?units?")
    columns = []
    for name, rows in groups.items():
        unit = "" if units is None else str(units.cells[rows[0]])
        columns.append(labelled(name, values.cells[rows], unit))
    return Long(table._replace(columns=tuple(columns), time=None, kind="tag"), list(groups.values()), pair)


def from_long(table: Table, request: Request) -> Tagged:
    tags, rows, pair = by_tag(table, request)
    clock = positions(table, table.time if request.time is None else request.time)
    if not clock:
        clock = time_candidates(table, pair)
        if len(clock) != 1 and not is_date_and_clock(table, clock):
            raise DataError(f"{table.source}: say which column holds the time of each value, with `time`.")
    table.require_same_length(pair + clock)
    outputs, inputs = (_as_names(keys, tags) for keys in (request.outputs, request.inputs))
    choice = find_columns(tags, Request(outputs, inputs))
    times, unit = read_times(table, clock, request.dialect, request.dt)
    quality = quality_of(table, pair[1], pair, request)
    notes: list[str] = []
    readings, signals = [], []
    for position in choice.outputs + choice.inputs:
        own = tags._replace(rows=table.rows[rows[position]])
        reading = read_values(own, position, request, _at_rows(quality, rows[position]))
        readings.append(reading._replace(flagged=np.isnan(reading.values)))
        signals.append(_in_order(own, position, times[rows[position]], readings[-1], notes))
    return Tagged(choice, readings, signals, unit, notes)


def _at_rows(quality: Sequence[Quality], rows: np.ndarray) -> list[Quality]:
    return [own._replace(bad=own.bad[rows]) for own in quality]


def _as_names(keys: Any, tags: Table) -> Any:
    """Where tags are numbers, 101 means that tag and not a position."""
    if isinstance(keys, list | tuple):
        return [_as_names(key, tags) for key in keys]
    return str(keys) if any(str(keys) == column.label for column in tags.columns) else keys


def describe_tags(table: Table, request: Request) -> list[str]:
    """A line for each tag of a long table."""
    tags, rows, pair = by_tag(table, request)
    quality = quality_of(table, pair[1], pair, request)
    lines = []
    for position, column in enumerate(tags.columns[:200]):
        try:
            own = tags._replace(rows=table.rows[rows[position]])
            values = read_values(own, position, request, _at_rows(quality, rows[position])).values
            found = f"from {np.nanmin(values):g} to {np.nanmax(values):g}, {np.isnan(values).sum()} missing"
        except DataError as error:
            found = f"not usable. {error}"
        lines.append(f"Tag {column.label!r}: {len(column.cells)} rows, {found}")
    return lines


def is_date_and_clock(table: Table, clock: Sequence[int]) -> bool:
    """Whether these are a column of dates and one of times of day, and not the times of two tags."""
    if len(clock) != 2 or not all(looks_like_dates(table.columns[position].cells) for position in clock):
        return False
    first, second = (table.columns[position].cells for position in clock)
    timeless = [
        cells.dtype.kind == "m" or any(re.match(r"\s*\d+:", str(cell)) for cell in cells[:20])
        for cells in (first, second)
    ]
    return timeless == [False, True]


def from_pairs(table: Table, choice: Choice, request: Request) -> Tagged:
    """As many time columns as signals pair off from left to right. Of fewer, each serves the signals after it."""
    chosen, clock = choice.outputs + choice.inputs, sorted(choice.clock)
    clocks = dict(zip(sorted(chosen), clock, strict=False))
    if len(clock) != len(chosen):
        clocks = {own: max((time for time in clock if time < own), default=-1) for own in chosen}
    if set(clocks.values()) != set(clock):
        raise DataError(
            f"{table.source}: cannot tell which time column belongs to which signal. "
            "In `time`, name one for each input and output that you select."
        )
    parts = [table.columns[position] for position in clock]
    if len({(looks_like_dates(part.cells), part.cells.dtype.kind in "fiu") for part in parts}) > 1 or (
        len({part.unit for part in parts} - {""}) > 1
    ):
        raise DataError(
            f"{table.source}: the time columns are of different kinds or units. Write them alike."
        )
    # Read as one column, they share their origin and their order of day and month.
    stacked = with_cells(table, clock[0], np.concatenate([part.cells for part in parts]))
    stacked = stacked._replace(rows=np.concatenate([table.rows[: len(part.cells)] for part in parts]))
    times, unit = read_times(stacked, clock[:1], request.dialect, request.dt)
    ends = np.cumsum([len(part.cells) for part in parts])
    times_of = dict(zip(clock, np.split(times, ends[:-1]), strict=True))

    pairs = ", ".join(f"{table.title(own)} by the column at position {clocks[own]}" for own in chosen)
    readings, signals, notes = [], [], [f"{table.source} times {pairs}."]
    for position in chosen:
        table.require_same_length([position, clocks[position]])
        readings.append(read_values(table, position, request, quality_of(table, position, chosen, request)))
        signals.append(_in_order(table, position, times_of[clocks[position]], readings[-1], notes))
    return Tagged(choice, readings, signals, unit, notes)


def _in_order(table: Table, position: int, times: np.ndarray, reading: Reading, notes: list[str]) -> Signal:
    title = table.title(position)
    signal = signal_of(title, times, reading.values, reading.flagged, table.rows, table.counted)
    for row in np.flatnonzero(np.isnan(times) & ~np.isnan(reading.values))[:1]:
        notes.append(f"{table.where(row)}: a value of {title} has no time. Such values are left out.")
    steps = np.diff(signal.times)
    if (steps >= 0).all():
        return signal
    newest_first = (steps <= 0).all()
    order = np.arange(len(signal.times))[::-1] if newest_first else np.argsort(signal.times, kind="stable")
    signal = signal._replace(times=signal.times[order], values=signal.values[order], rows=signal.rows[order])
    clash = (np.diff(signal.times) == 0) & (np.abs(np.diff(signal.values)) > 0) & (np.abs(np.diff(order)) > 1)
    for index in np.flatnonzero(clash)[:1]:
        raise DataError(
            f"{table.source}, {table.counted} {signal.rows[index + 1]}: {title} had another value at the same time in "
            f"{table.counted} {signal.rows[index]}. If the clocks changed, export the times in UTC. If these are "
            "several runs, export each on its own."
        )
    done = (
        "has its newest value first, and is turned round"
        if newest_first
        else "is out of order, and is sorted by time"
    )
    notes.append(f"In {table.source}, {title} {done}.")
    return signal


def _named(table: Table, pattern: str) -> Column | None:
    return next(
        (column for column in table.columns if re.fullmatch(pattern, column.name, re.IGNORECASE)), None
    )


def mixed_tags(table: Table, choice: Choice, request: Request) -> list[str]:
    """A long table that is read without `long` joins several signals into one. Refuse that, or warn of it."""
    if len(choice.outputs + choice.inputs) > 1:
        return []
    for position, column in enumerate(table.columns):
        named, cells = bool(_TAG_NAME.fullmatch(column.name)), column.cells
        worded = cells.dtype.kind == "T" and cells[0].strip() and not is_value(cells[0])
        if position in choice.outputs + choice.clock or not (named or worded and choice.clock):
            continue
        if (
            len(cells) != len(table.rows)
            or not 1 < len(tags := dict.fromkeys(cells.tolist())) <= len(cells) / 2
        ):
            continue
        restarts = np.zeros(0, dtype=int)
        if choice.clock:
            steps = np.diff(read_times(table, choice.clock, request.dialect, request.dt)[0])
            restarts = np.flatnonzero(steps * np.sign(np.nanmedian(steps) or 1) <= 0)
        overlap = restarts.size > 0 and np.mean(cells[restarts] != cells[restarts + 1]) > 0.9
        if named or overlap:
            values = table.columns[choice.outputs[0]]
            pair = f"{column.label or position!r}, {values.label or choice.outputs[0]!r}"
            message = (
                f"{table.source}: {table.title(choice.outputs[0])} seems to hold several signals, which "
                f"{table.title(position)} names ({', '.join(map(repr, list(tags)[:5]))}). If so, pass long=({pair}), "
                "and select those names as `inputs` and `outputs`."
            )
            if overlap and (named or request.gaps != "split"):
                raise DataError(message)
            return [message]
    return []


def other_clocks(selection: Selection) -> list[str]:
    """Warn where a signal follows a second time column, which differs from the chosen one."""
    table, choice = selection.table, selection.choice
    signals = choice.outputs + choice.inputs
    clocks = sorted({*choice.clock, *time_candidates(table, signals)})
    for position in signals if len(choice.clock) == 1 else ():
        own, chosen = (
            max((time for time in clocks if time < position), default=choice.clock[0]),
            choice.clock[0],
        )
        first, second = table.columns[own].cells, table.columns[chosen].cells
        apart = any(between not in clocks for between in range(min(own, chosen), max(own, chosen)))
        alike = first.dtype.kind == second.dtype.kind and looks_like_dates(first) == looks_like_dates(second)
        if apart and alike and not np.array_equal(first.astype(TEXT), second.astype(TEXT)):
            return [
                f"{table.source}: {table.title(position)} follows another time column, at position {own}, whose "
                "times differ. If each signal has its own, name them all in `time`."
            ]
    return []
