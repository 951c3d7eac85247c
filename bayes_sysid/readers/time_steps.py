"""The sampling time of a time column, and the places where the sampling breaks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import to_numbers
from .dates import looks_like_dates, to_seconds
from .layout import TEXT
from .table import Table

JITTER = 0.2  # a step this close to the usual one, as a fraction of it, passes in silence
BREAK = 0.5  # a step this far from it is not one sampling period

TIME_NAME = re.compile(
    r"t|zeit|temps|tiempo|(elapsed|date)?[ _]?(time(stamp)?|date)([ _]\w+)?", re.IGNORECASE
)


class Sampling(NamedTuple):
    dt: float
    unit: str
    times: np.ndarray  # NaN where the cell is missing
    breaks: np.ndarray  # the rows that do not follow their predecessor by one period
    doubts: list[str]  # what deserves a warning


def measure(
    table: Table, positions: Sequence[int], *, decimal: str | None, day_first: bool | None, dt: float | None
) -> Sampling:
    """`positions` is the time column, or a column of dates and one of times of day."""
    times, unit = _times(table, positions, decimal, day_first, dt)
    steps = np.diff(times)
    forward = np.sort(steps[steps > 0])
    if not forward.size:
        if dt is not None and len(times) == 1:
            return Sampling(dt, unit, times, np.array([], dtype=int), [])
        cause = "runs backwards: put the oldest row first" if (steps < 0).any() else "never advances"
        raise DataError(
            f"{table.where(min(1, len(times) - 1))}: time in {table.title(positions[0])} {cause}. "
            "If this is not the time, leave out `time` and give `dt`."
        )
    usual = forward[(len(forward) - 1) // 2]
    regular = np.abs(steps / usual - 1) < BREAK - 1e-9
    mean = float(steps[regular].mean())
    # Drop the digits that only rounding put there: 0.1, not 0.09999999999999999.
    noise = max(float(np.spacing(np.nanmax(np.abs(times)))) * 2 / regular.sum(), mean * 1e-12)
    measured = next(short for n in range(17) if abs((short := float(f"{mean:.{n}e}")) - mean) <= noise)
    if dt is not None and abs(dt / measured - 1) > 0.02:
        raise DataError(
            f"{table.source}: dt={dt:g}, but {table.title(positions[0])} advances by {measured:g} "
            f"{unit or 'of its units'} a row. Give only one of `dt` and `time`."
        )
    doubts = _doubts(table, times, steps / mean - 1, regular, measured)
    if not unit and 25569 < times[0] < 73050 and measured < 1 and _is_day_fraction(measured):
        doubts.append(
            f"{table.source}: {table.title(positions[0])} looks like a spreadsheet's dates, so dt is "
            f"in days. For seconds, leave out `time` and pass dt={measured * 86400:.0f}."
        )
    return Sampling(dt or measured, unit, times, np.flatnonzero(~regular & ~np.isnan(steps)) + 1, doubts)


def describe_break(sampling: Sampling, index: int) -> str:
    step = sampling.times[index] - sampling.times[index - 1]
    unit = f" {sampling.unit}".rstrip()
    if step == 0:
        return "time repeats that of the row before"
    if step < 0:
        return f"time runs backwards by {-step:g}{unit}"
    kind = "has a gap" if step > sampling.dt else "is irregular"
    return f"time {kind}, with a step of {step:g}{unit} where the usual one is {sampling.dt:g}{unit}"


def _times(
    table: Table, positions: Sequence[int], decimal: str | None, day_first: bool | None, dt: float | None
) -> tuple[np.ndarray, str]:
    column = table.columns[positions[0]]
    cells = column.cells
    if len(positions) > 1:
        parts = [table.columns[position].cells for position in positions]
        if len(parts) > 2 or not all(map(looks_like_dates, parts)):
            raise DataError("`time` must be one column, or a column of dates and one of times of day.")
        if parts[1].dtype.kind == "m" and parts[0].dtype.kind == "M":
            cells = parts[0] + parts[1]
        else:
            pairs = zip(*(part.astype(TEXT).tolist() for part in parts), strict=True)
            joined = [
                f"{re.sub(r'[ T]00:00:00[.0]*$', '', a.strip())} {b.strip()}" if b else "" for a, b in pairs
            ]
            cells = np.array(joined, dtype=TEXT)
    if looks_like_dates(cells):
        return to_seconds(cells, table.where, day_first, dt), "s"
    if cells.dtype.kind in "iu":  # nanoseconds since 1970 have more digits than a float
        return (cells.astype(np.int64) - cells.astype(np.int64)[0]).astype(float), column.unit
    return to_numbers(table, positions[0], decimal), column.unit


def _is_day_fraction(step: float) -> bool:
    seconds = step * 86400
    return seconds > 0.5 and abs(seconds - round(seconds)) < 1e-3 and abs(step - round(step, 8)) > 1e-10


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
    return [f"{found}. The rows are taken as evenly spaced at dt={dt:g}. Resample if that is too coarse."]
