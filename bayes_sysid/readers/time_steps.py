"""The sampling time of a time column, and the places where the sampling breaks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import parse_numbers, require_read
from .dates import looks_like_dates, to_seconds
from .exports import counts_days, packed_seconds
from .steps import JITTER, regular_steps, shortest, without_rounding
from .table import TEXT, Dialect, Table

TIME_NAME = re.compile(
    r"t|tout|zeit|temps|tiempo|(elapsed|date)?[ _]?(time(stamp)?|date)([ _]\w+)?", re.IGNORECASE
)


class Sampling(NamedTuple):
    dt: float | None
    unit: str
    times: np.ndarray  # NaN where the cell is missing
    breaks: np.ndarray  # the rows that do not follow their predecessor by one period
    doubts: list[str]  # what deserves a warning


def measure(table: Table, positions: Sequence[int], dialect: Dialect, dt: float | None) -> Sampling:
    """`positions` is the time column, or a column of dates and one of times of day."""
    times, unit = read_times(table, positions, dialect, dt)
    times = without_rounding(times)
    regular = regular_steps(steps := np.diff(times))
    if not regular.any():
        if dt is not None and len(times) == 1:
            return Sampling(dt, unit, times, np.array([], dtype=int), [])
        raise DataError(
            f"{table.where(min(1, len(times) - 1))}: time in {table.title(positions[0])} never advances. "
            f"If this is not the time, {table.without_time()}give `dt`."
        )
    mean = float(steps[regular].mean())
    measured = shortest(mean, max(np.spacing(np.nanmax(np.abs(times))) * 2 / regular.sum(), mean * 1e-12))
    if dt is not None and abs(dt / measured - 1) > 0.02:
        raise DataError(
            f"{table.source}: dt={dt:g}, but {table.title(positions[0])} advances by {measured:g} "
            f"{unit or 'of its units'} a row. Leave out `dt`, or {table.without_time()}keep it."
        )
    doubts = _doubts(table, times, steps / mean - 1, regular, measured)
    if not unit and counts_days(times[0], measured):
        doubts.append(
            f"{table.source}: {table.title(positions[0])} looks like a spreadsheet's times, so dt is "
            f"in days. For seconds, {table.without_time()}pass dt={measured * 86400:.0f}."
        )
    return Sampling(dt or measured, unit, times, np.flatnonzero(~regular & ~np.isnan(steps)) + 1, doubts)


def describe_break(sampling: Sampling, index: int) -> str:
    step = sampling.times[index] - sampling.times[index - 1]
    unit = f" {sampling.unit}".rstrip()
    if step == 0:
        return "time repeats that of the row before"
    if step < 0:
        return f"time runs backwards by {-step:g}{unit}"
    kind = "has a gap" if step > (sampling.dt or 0) else "is irregular"
    return f"time {kind}, with a step of {step:g}{unit} where the usual one is {sampling.dt:g}{unit}"


def is_time_name(name: str) -> bool:
    """T is a temperature."""
    return name != "T" and bool(TIME_NAME.fullmatch(name))


def time_candidates(table: Table, signals: Sequence[int]) -> list[int]:
    """The other columns of the signals' length that hold dates or are named like time."""
    return [
        position
        for position, column in enumerate(table.columns)
        if position not in signals and len(column.cells) == len(table.columns[signals[0]].cells)
        if is_time_name(column.name) or looks_like_dates(column.cells)
    ]


def untimed_doubts(table: Table, signals: Sequence[int]) -> list[str]:
    """What speaks against the sampling time, if the user gave neither `time` nor `dt`."""
    for position in time_candidates(table, signals):
        if table.dt is None and TIME_NAME.fullmatch(table.columns[position].name):
            found = f"{table.source}: dt is set to 1, as {table.title(position)} does not advance like time"
            return [f"{found}. Give `dt`."]
    stray = f"{table.source}: dt is set to 1, as {table.stray_dt} may not be the signals' own. Give `dt`."
    return [stray] if table.stray_dt else []


def read_times(table: Table, at: Sequence[int], dialect: Dialect, dt: float | None) -> tuple[np.ndarray, str]:
    """The times in the columns `at`, with NaN for missing cells, and their unit."""
    cells, *clock = (table.columns[position].cells for position in at)
    if len(clock) > 1 or clock and not (looks_like_dates(cells) and looks_like_dates(clock[0])):
        raise DataError("`time` must be one column, or a column of dates and one of times of day.")
    if clock and (cells.dtype.kind, clock[0].dtype.kind) == ("M", "m"):
        cells = cells + clock[0]
    elif clock:
        days = [re.sub(r"[ T]00:00:00[.0]*$", "", day.strip()) for day in cells.astype(TEXT).tolist()]
        cells = np.where(clock[0].astype(TEXT) == "", "", np.array(days, TEXT) + " " + clock[0].astype(TEXT))
    if looks_like_dates(cells):
        return to_seconds(cells, table.where, dialect.day_first, dt), "s"
    times, unit, unread = parse_numbers(table, at[0], dialect.decimal)
    require_read(table, at[0], unread)
    if unit == "Sequence" and table.dt:  # an oscilloscope counts its samples
        return times * table.dt, "s"
    if (packed := packed_seconds(times)) is not None:
        return packed, "s"
    if cells.dtype.kind in "iu":  # nanoseconds since 1970 have more digits than a float
        times = (cells.astype(np.int64) - cells.astype(np.int64)[0]).astype(float)
    return times, unit


def _doubts(table: Table, times: np.ndarray, errors: np.ndarray, regular: np.ndarray, dt: float) -> list[str]:
    errors = np.where(regular, errors, 0.0)
    uneven = np.flatnonzero(np.abs(errors) > JITTER)
    drift = np.abs(np.cumsum(errors))
    if uneven.size:
        row = uneven[0] + 1
        found = f"{table.where(row)}: time advances by {times[row] - times[row - 1]:g}"
        found += f", and {uneven.size} of {len(errors)} steps are more than {JITTER:.0%} off"
    elif drift.max() > max(1.0, 0.01 * len(times)):
        found = f"{table.where(int(drift.argmax()) + 1)}: the sampling rate changes"
        found += f", and time is {drift.max():.1f} samples off an even grid"
    else:
        return []
    return [f"{found}. The rows are taken as evenly spaced at dt={dt:g}, unless you give `resample`."]
