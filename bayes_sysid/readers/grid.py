"""Signals with times of their own, on one even grid. Inputs are held, and outputs are never made up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .holding import SHORT_GAP, Held, hold, on_grid, slack_of
from .steps import shortest
from .table import UnevenError

MAX_ADDED_ROWS = 10**7


class Signal(NamedTuple):
    """What was logged of one channel, in the order of time. A NaN is a value that the logger flagged as lost."""

    title: str
    times: np.ndarray
    values: np.ndarray
    rows: np.ndarray  # the source's number for each value
    counted: str  # "row" or "index"

    def place(self, time: float) -> str:
        """Of the last value up to that time."""
        index = max(int(np.searchsorted(self.times, time, side="right")) - 1, 0)
        return f"{self.counted} {self.rows[index]}"


class Gridded(NamedTuple):
    """The stretches in which every input is known, one after another. Each of `breaks` starts a new one."""

    y: np.ndarray
    u: np.ndarray
    breaks: list[int]
    losses: list[str]  # why the record was cut or shortened
    notes: list[str]  # what was done to single channels


def signal_of(
    title: str, times: np.ndarray, values: np.ndarray, flagged: np.ndarray, rows: np.ndarray, counted: str
) -> Signal:
    """Without the cells that are blank or have no time."""
    given = ~np.isnan(times) & (flagged | ~np.isnan(values))
    if np.isnan(values[given]).all():
        raise DataError(f"No value of {title} has a time. Check `time`, or select another channel.")
    return Signal(title, times[given], values[given], rows[: len(given)][given], counted)


def fill_rows(outputs: Sequence[Signal], inputs: Sequence[Signal], rows: np.ndarray) -> Gridded:
    """The signals' times count samples, and the source has these `rows`.

    An input that begins a few rows late takes its first value there, so that the record keeps its first row.
    """
    held = [hold(signal.times, signal.values, rows) for signal in inputs]
    starts = [own.times[0] for own in held if own.on_change or own.times[0] - rows[0] > SHORT_GAP]
    grid, losses = _known_points(inputs, held, rows, max(starts, default=rows[0]), rows[-1], "")
    y = np.column_stack([_nearest(signal, grid)[0] for signal in outputs])
    u, notes = np.empty((len(grid), len(inputs))), []
    for channel, (signal, own) in enumerate(zip(inputs, held, strict=True)):
        u[:, channel] = on_grid(own, grid, grid)[0]
        before = np.searchsorted(own.times, grid, side="right") - 1
        ages = np.abs(grid - own.times[np.maximum(before, 0)])
        if ages.any():
            early = " Before its first value, it takes that value." if before[0] < 0 else ""
            notes.append(
                f"The input {signal.title} has no value in {np.count_nonzero(ages):,} of {len(grid):,} samples, "
                f"starting near {signal.place(grid[np.argmax(ages > 0)])}. It is held at its last value there, "
                f"for at most {ages.max():.0f} in a row.{early}"
            )
    return Gridded(y, u, _breaks(grid), losses, notes)


def resample(outputs: Sequence[Signal], inputs: Sequence[Signal], step: float, unit: str) -> Gridded:
    """A grid of this `step` through the first output's first reading."""
    origin = outputs[0].times[0]
    if max(abs(own.times[end] - origin) for own in (*outputs, *inputs) for end in (0, -1)) > 1e15 * step:
        raise DataError(f"A step of {step:g} is far too short for these times. Check them and `resample`.")
    outputs, inputs = (
        [signal._replace(times=np.round((signal.times - origin) / step, 6)) for signal in side]
        for side in (outputs, inputs)
    )
    logged = np.unique(np.concatenate([signal.times for signal in (*outputs, *inputs)]))
    held = [hold(signal.times, signal.values, logged) for signal in inputs]
    slack = slack_of(outputs[0].times)
    first = max((own.times[0] - own.slack for own in held), default=logged[0] - slack)
    grid, losses = _known_points(
        inputs, held, logged, first, logged[-1] + slack, ", or give a larger `resample`"
    )

    y, u, notes = np.empty((len(grid), len(outputs))), np.empty((len(grid), len(inputs))), []
    read_at = grid.copy()
    for channel, signal in enumerate(outputs):
        y[:, channel], moments = _nearest(signal, grid)
        read_at = np.maximum(read_at, moments)
        used, shift = np.isfinite(y[:, channel]).sum(), np.abs(moments - grid).max() * step
        if not used:
            raise DataError(
                f"The output {signal.title} has no value while the inputs are known. Check `time`."
            )
        moved = f", moved by at most {shortest(shift, 0.05 * shift):g} {unit}".rstrip() if shift else ""
        absent = f", and is missing in {len(grid) - used:,} rows" if used < len(grid) else ""
        total = np.isfinite(signal.values).sum()
        notes.append(
            f"The output {signal.title} has {used:,} of its {total:,} readings on the grid{moved}{absent}."
        )
    for channel, (signal, own) in enumerate(zip(inputs, held, strict=True)):
        u[:, channel], averaged = on_grid(own, grid, read_at)
        kind = " seems to be logged on change, and" if own.on_change else ""
        mean = ", and averaged over a step that has several" if averaged else ""
        notes.append(f"The input {signal.title}{kind} is held between its values{mean}.")
    return Gridded(y, u, _breaks(grid), losses, notes)


def _known_points(
    inputs: Sequence[Signal], held: Sequence[Held], logged: np.ndarray, first: float, last: float, fix: str
) -> tuple[np.ndarray, list[str]]:
    """The whole numbers from `first` to `last` at which every input is known, and why others are left out."""
    losses = []
    for signal, own in zip(inputs, held, strict=True):
        if own.times[0] - own.slack >= first - 1 and np.ceil(first) - logged[0] >= 1:
            losses.append(f"The input {signal.title} has no value before {signal.place(own.times[0])}.")
        if own.lost_from.size:
            gap = own.lost_from.argmin()
            losses.append(
                f"The input {signal.title} has no value for {own.lost_until[gap] - own.lost_from[gap]:,.0f} samples "
                f"after {signal.place(own.lost_from[gap] - 0.5)}, which is too long to hold it."
            )
    lost_from = np.concatenate([[np.floor(last) + 1], *(own.lost_from - slack_of(own.times) for own in held)])
    lost_until = np.concatenate([[np.inf], *(own.lost_until - own.slack for own in held)])
    order = np.argsort(lost_from)
    starts = np.ceil(np.maximum.accumulate(np.r_[first, lost_until[order][:-1]]))
    lengths = np.maximum(np.ceil(lost_from[order]) - starts, 0)
    if lengths.sum() - len(logged) > min(100 * len(logged) + 10**5, MAX_ADDED_ROWS):
        raise UnevenError(
            f"An even grid would have {lengths.sum():.3g} rows, for {len(logged):,} times that were logged. "
            f"Look for a corrupt time stamp{fix}."
        )
    if not lengths.any():
        raise DataError(f"There is no time at which every input is known. {' '.join(losses)}")
    counts = lengths.astype(int)
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum()), losses


def _nearest(signal: Signal, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the nearest reading within half a step, or NaN, and the time of that reading."""
    times, values = (array[~np.isnan(signal.values)] for array in (signal.times, signal.values))
    points = np.floor(times + 0.5)
    order = np.lexsort((-np.abs(times - points), points))
    best = order[np.r_[np.diff(points[order]) > 0, True]]
    rows = np.minimum(np.searchsorted(grid, points[best]), len(grid) - 1)
    inside = grid[rows] == points[best]
    found, moments = np.full(len(grid), np.nan), grid.copy()
    found[rows[inside]], moments[rows[inside]] = values[best[inside]], times[best[inside]]
    return found, moments


def _breaks(grid: np.ndarray) -> list[int]:
    return (np.flatnonzero(np.diff(grid) > 1) + 1).tolist()
