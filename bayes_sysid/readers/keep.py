"""Rows that were meant to be evenly spaced, with their gaps kept as missing samples."""

from collections.abc import Callable

import numpy as np

from ..errors import DataError
from .columns import Selection
from .steps import BREAK, fallback_steps, fastest_step
from .table import UnevenError


def sample_numbers(times: np.ndarray, dt: float, where: Callable[[int], str], unit: str) -> np.ndarray:
    """Count the samples up to each of these rising times. Each step is rounded, so a clock may drift."""
    steps = np.diff(times) / dt
    counts = np.floor(steps + 0.5 + 1e-9)
    off = (steps > 1 + BREAK - 1e-9) & (np.abs(steps - counts) > 0.25)  # a restart may shift the grid once
    uneven = np.flatnonzero((steps <= BREAK + 1e-9) | off & (off.sum() > max(2, 0.05 * len(steps))))
    if uneven.size:
        row, unit = uneven[0] + 1, f" {unit}".rstrip()
        raise UnevenError(
            f"{where(row)}: time is uneven, with a step of {times[row] - times[row - 1]:g}{unit} where the usual "
            f"one is {dt:g}{unit} ({len(uneven)} in all).",
            *fallback_steps(times),
        )
    return np.r_[0, np.cumsum(counts)]


def require_rising(selection: Selection) -> None:
    table, choice, _, sampling = selection
    known = np.flatnonzero(~np.isnan(sampling.times))
    back = np.flatnonzero(np.diff(sampling.times[known]) < 0)
    if back.size:
        before, after = (
            " ".join(str(table.columns[position].cells[row]).strip() for position in choice.clock)
            for row in known[back[0] : back[0] + 2]
        )
        raise UnevenError(
            f"{table.where(known[back[0] + 1])}: time runs backwards, from {before!r} to {after!r} ({len(back)} in "
            "all).",
            dt=fallback_steps(sampling.times)[1],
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
        numbers[known] = sample_numbers(
            times[known], sampling.dt or 1.0, lambda row: table.where(known[row]), sampling.unit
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
        raise UnevenError(f"{where(row)}: the index does not rise.", dt=fallback_steps(times)[1])
    return sample_numbers(times, fastest_step(times), where, "")


def skipped_notes(numbers: np.ndarray, where: Callable[[int], str]) -> list[str]:
    known = np.flatnonzero(~np.isnan(numbers))
    skipped = np.diff(numbers[known]) - 1
    if not skipped.any():
        return []
    return [
        f"{where(known[np.argmax(skipped > 0) + 1])} follows a gap ({np.count_nonzero(skipped):,} in all). "
        f"The samples that were skipped ({skipped.sum():,.0f} in all) count as missing."
    ]
