"""Rows that were meant to be evenly spaced, with their gaps kept as missing samples."""

from collections.abc import Callable

import numpy as np

from ..errors import DataError
from .columns import Selection
from .time_steps import BREAK, shortest


def sample_numbers(
    times: np.ndarray, dt: float, where: Callable[[int], str], unit: str, fix: str
) -> np.ndarray:
    """Count the samples up to each of these rising times. Each step is rounded, so a clock may drift."""
    steps = np.diff(times) / dt
    counts = np.floor(steps + 0.5 + 1e-9)
    off = (steps > 1 + BREAK - 1e-9) & (np.abs(steps - counts) > 0.25)  # a restart may shift the grid once
    uneven = np.flatnonzero((steps <= BREAK + 1e-9) | off & (off.sum() > max(2, 0.05 * len(steps))))
    if uneven.size:
        row, unit = uneven[0] + 1, f" {unit}".rstrip()
        raise DataError(
            f"{where(row)}: time is uneven, with a step of {times[row] - times[row - 1]:g}{unit} where the usual "
            f"one is {dt:g}{unit} ({len(uneven)} in all). {fix.format(step=fastest_step(times))}"
        )
    return np.r_[0, np.cumsum(counts)]


def exact_step(times: np.ndarray) -> float | None:
    """The step of an exact grid that these times lie on, even if most of its rows were dropped."""
    steps = np.diff(times[~np.isnan(times)])
    steps = steps[steps > 0]
    multiples = steps / steps.min(initial=np.inf)
    common = (multiples < 1.5).sum() >= max(3, 0.02 * len(steps))
    exact = common and np.allclose(multiples, multiples.round(), rtol=1e-4)
    return _mean_step(steps[multiples < 1.5]) if exact else None


def fastest_step(times: np.ndarray) -> float:
    """The shortest step that is common."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    short = np.quantile(steps, 0.2, method="lower")
    return exact_step(times) or _mean_step(steps[np.abs(steps / short - 1) < BREAK])


def _mean_step(steps: np.ndarray) -> float:
    """With no more digits than their jitter supports."""
    return shortest(float(steps.mean()), 3 * steps.std() / np.sqrt(len(steps)) + 1e-9 * steps.mean())


def require_rising(selection: Selection) -> None:
    table, choice, _, sampling = selection
    known = np.flatnonzero(~np.isnan(sampling.times))
    back = np.flatnonzero(np.diff(sampling.times[known]) < 0)
    if back.size:
        before, after = (
            " ".join(str(table.columns[position].cells[row]).strip() for position in choice.clock)
            for row in known[back[0] : back[0] + 2]
        )
        raise DataError(
            f"{table.where(known[back[0] + 1])}: time runs backwards, from {before!r} to {after!r} ({len(back)} in "
            'all). If a new run starts there, pass gaps="split". If the rows are in order and only the stamps are '
            "wrong, as when day and month are swapped or the clocks change, leave out `time` and pass "
            f"dt={sampling.dt:g}."
        )


def number_rows(selection: Selection) -> tuple[np.ndarray, list[str]]:
    """Each row's number among the samples, or NaN for a row that is none, and notes on the rows that differ."""
    table, choice, readings, sampling = selection
    length, labels = len(readings[0].values), table.labels
    if choice.clock:
        require_rising(selection)
        values, times = np.column_stack([own.values for own in readings]), sampling.times.copy()
        same = (values[1:] == values[:-1]) | np.isnan(values[1:]) & np.isnan(values[:-1])
        times[1:][same.all(axis=1) & (np.diff(times) == 0)] = np.nan
        known, numbers = np.flatnonzero(~np.isnan(times)), np.full(length, np.nan)
        fix = "Pass resample={step:g}, or another step, to put the rows on an even grid."
        numbers[known] = sample_numbers(
            times[known], sampling.dt or 1.0, lambda row: table.where(known[row]), sampling.unit, fix
        )
    elif labels.times is not None and labels.breaks:
        try:
            numbers = index_numbers(labels.times, table.where)
        except DataError:
            if labels.certain:
                raise
            found = f"{table.where(labels.breaks[0])}: {labels.cause}"  # whole numbers may be mere labels
            return np.arange(length, dtype=float), [f"{found}. The rows are taken as consecutive samples."]
    else:
        numbers = (
            np.arange(length) + np.searchsorted(table.after_empty, np.arange(length), side="right") * 1.0
        )

    notes = skipped_notes(numbers, table.where)
    if (dropped := np.setdiff1d(np.flatnonzero(np.isnan(numbers)), np.array(table.damaged, int))).size:
        notes.append(
            f"{table.where(dropped[0])} has no time or repeats the row before, and is left out ({len(dropped)} in all)."
        )
    return numbers, notes


def index_numbers(times: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
    """The same for the times of a pandas index."""
    for row in np.flatnonzero(~(np.diff(times) > 0))[:1] + 1:
        raise DataError(
            f"{where(row)}: the index does not rise. Sort it, or cut several runs apart with bs.split_at_gaps. "
            "If the rows really are consecutive samples, use `.reset_index(drop=True)`."
        )
    fix = (
        'Use bs.Data.from_frame with gaps="keep" and resample={step:g}, which puts the rows on an even grid.'
    )
    return sample_numbers(times, fastest_step(times), where, "", fix)


def skipped_notes(numbers: np.ndarray, where: Callable[[int], str]) -> list[str]:
    known = np.flatnonzero(~np.isnan(numbers))
    skipped = np.diff(numbers[known]) - 1
    if not skipped.any():
        return []
    return [
        f"{where(known[np.argmax(skipped > 0) + 1])} follows a gap ({np.count_nonzero(skipped):,} in all). "
        f"The samples that were skipped ({skipped.sum():,.0f} in all) count as missing."
    ]
