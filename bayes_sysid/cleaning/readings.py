"""What a sensor's readings suggest by themselves. Each function takes the measured values alone, in their order."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from .chance import BY_CHANCE

PLAIN = 8.0  # times a signal's usual move, by which a leap stands out without any model
LONGEST_SPIKE = 5  # rows
OUTSIDE = 4.0  # times the range of nine in ten values
LAGS = 10  # rows from which a rough model predicts a signal
NEIGHBOURS = 2 * LAGS  # on each side, which show how lively a signal is
TURNS = (360.0, 2 * math.pi)


class Suspect(NamedTuple):
    """Rows that may not be measurements. Unless it is `sure`, a model has to confirm that."""

    kind: str
    rows: np.ndarray
    sure: bool = False


def wraps(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and sizes of the leaps of an angle that reaches both ends of a turn."""
    for turn in TURNS:
        for low in (-turn / 2, 0.0):
            margins = np.array([y.min() - low, low + turn - y.max()]) / turn
            if ((margins > -1e-3) & (margins < 0.2)).all():
                sizes = turn * np.round(np.diff(y) / turn)
                return np.flatnonzero(sizes) + 1, sizes[sizes != 0]
    return np.zeros(0, int), np.zeros(0)


def stale_rows(y: np.ndarray) -> np.ndarray:
    """Those that only repeat the last reading of a sensor that is read less often than the log is written.

    Its readings change at even intervals. Those of a coarse sensor change at any time, and by one step.
    """
    changes = np.flatnonzero(np.diff(y)) + 1
    intervals = np.diff(changes)
    if len(intervals) < NEIGHBOURS or (period := int(np.bincount(intervals).argmax())) < 2:
        return np.zeros(0, int)
    is_regular = np.mean(np.abs(intervals - period) <= 1) > 0.5 and intervals.min() >= period - 1
    is_coarse = np.mean(np.abs(np.diff(y))[changes - 1] > 1.5 * resolution(y)) < 0.25
    if np.mean(intervals % period == 0) < 0.95 and (
        is_coarse or not is_regular or period == 2 > intervals.min()
    ):
        return np.zeros(0, int)
    starts = np.r_[0, changes, len(y)]
    counts = np.maximum(np.round(np.diff(starts) / period), 1).astype(
        int
    )  # a reading may equal the one before
    fresh = [start + period * np.arange(count) for start, count in zip(starts, counts, strict=False)]
    return np.setdiff1d(np.arange(len(y)), np.concatenate(fresh))


def piled_up(y: np.ndarray) -> list[Suspect]:
    """The rows at either end of the range, if far more readings lie there than just inside it."""
    levels, counts = np.unique(y, return_counts=True)
    found = []
    for limit, own in ((levels[0], counts[:6]), (levels[-1], counts[::-1][:6])):
        rows, inside = np.flatnonzero(y == limit), y[y != limit]
        if len(own) < 6 or own[0] < max(10, 3 * own[1:].max()) or len(inside) < 2 * NEIGHBOURS:
            continue
        leaps = np.abs(np.diff(y))[np.diff(y == limit)]
        froze_there = np.sum(leaps > PLAIN * usual_move(inside)) == 1
        if np.median(leaps) < np.ptp(inside) / 2 and not froze_there and np.mean(np.diff(inside) == 0) < 0.5:
            found.append(Suspect("clipped", rows))
    return found


def stuck_runs(y: np.ndarray, answers: np.ndarray) -> list[Suspect]:
    """Runs of equal readings that begin or end with a leap, or that the noise around them rules out.

    `answers` marks the rows at which an input's step arrives, where a leap is the plant's own.
    """
    moves, edges = np.diff(y, prepend=y[0], append=y[-1]), np.r_[0, np.flatnonzero(np.diff(y)) + 1, len(y)]
    beside = np.maximum(np.abs(np.r_[0, moves[:-1]]), np.abs(np.r_[moves[1:], 0]))
    leaps = np.abs(moves) > np.maximum(PLAIN * (usual := usual_move(y)), 3 * beside)
    asked, outside, found = leaps & np.r_[answers, False], far_outside(y), []
    by_chance = asked.sum() < np.sum(np.diff(answers, prepend=False)) / 8  # under a quarter of the steps
    unasked = leaps if by_chance else leaps & ~asked
    for run in np.flatnonzero(np.diff(edges) > LONGEST_SPIKE):
        start, stop = edges[run : run + 2]
        returns = leaps[start] and leaps[stop] and moves[start] * moves[stop] < 0
        drops = outside[start] or returns and (unasked[start] or unasked[stop])
        sure = _is_improbable(y, start, stop)
        if drops:
            found.append(Suspect("dropout", np.arange(start, stop), sure))
        elif sure or start and unasked[stop]:
            found.append(Suspect("frozen", np.arange(start + (abs(moves[start]) < 3 * usual), stop), sure))
    return found


def _is_improbable(y: np.ndarray, start: int, stop: int) -> bool:
    """Whether noise shows on each side of the run, and would hardly repeat a reading so often."""
    sides = [np.diff(y[max(start - NEIGHBOURS, 0) : start + 1]), np.diff(y[stop : stop + NEIGHBOURS + 1])]
    if len(sides[0]) < NEIGHBOURS // 2:
        return False
    for moves in (side for side in sides if len(side) >= NEIGHBOURS // 2):
        bends = np.diff(moves)[np.abs(np.diff(moves)) > 1e-9 * np.ptp(y)]
        if np.mean(moves == 0) > 0.7 or np.sum(bends[1:] * bends[:-1] < 0) < 0.2 * len(moves):
            return False  # a sensor that is coarser than its noise, or a smooth curve
    moves = np.concatenate(sides)
    repeats, others = np.sum(moves == 0) + 1, np.sum(moves != 0) + 1
    chance = special.betaln(repeats + stop - start - 1, others) - special.betaln(repeats, others)
    if (usual := np.mean(np.delete(np.diff(y), slice(start, stop - 1)) == 0)) > 0.02:
        chance = max(
            chance, (stop - start - 1) * math.log((1 + usual) / 2)
        )  # it may be calmer than its sides
    return bool(repeats < others and chance < math.log(BY_CHANCE / len(y)))


def standing_out(y: np.ndarray, answers: np.ndarray) -> list[Suspect]:
    """Values far from the running median or the usual range. A model that was fitted with them might not show them.

    The answer to a lone step may leave that range too.
    """
    mirrored = np.pad(y, (0, LONGEST_SPIKE), "reflect")  # or the last value would be its own median
    middle = ndimage.median_filter(mirrored, 2 * LONGEST_SPIKE + 1, mode="nearest")[: len(y)]
    away = np.abs(y - middle) > PLAIN * usual_move(y)
    runs = ndimage.label(far_outside(y))[0]
    away |= (runs > 0) & ~np.isin(runs, runs[answers])
    return [Suspect("spike", np.array([row])) for row in np.flatnonzero(away)]


def far_outside(values: np.ndarray) -> np.ndarray:
    """Whether each lies far outside the range of nine in ten of them."""
    low, high = np.quantile(values, [0.05, 0.95])
    return (high > low) & (np.abs(values - (low + high) / 2) > OUTSIDE * (high - low))


def usual_size(errors: np.ndarray) -> float:
    """The deviation of Gaussian errors. A fifth of them may be wild, and most may be zero through rounding."""
    return float(np.quantile(np.abs(errors), 0.8) / special.ndtri(0.9)) if len(errors) else 0.0


def usual_move(y: np.ndarray) -> float:
    return max(usual_size(np.diff(y)), resolution(y) / 2)


def resolution(y: np.ndarray) -> float:
    """The step of a sensor's last digit, or next to nothing if its readings seldom repeat."""
    levels = np.unique(y)
    step = np.median(np.diff(levels)) if 2 < len(levels) < len(y) / 2 else 0.0
    return max(float(step), 1e-5 * usual_size(y - np.median(levels)), 1e-300)
