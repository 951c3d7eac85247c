"""An input between the moments at which it was logged: how long it may be held, and its value on a grid.

Times are counted in steps of the grid.
"""

from typing import NamedTuple

import numpy as np

from .steps import JITTER

SHORT_GAP = 10  # so many lost samples of an input may be bridged
EXACT = 1e-3  # times that differ by less are the same


class Held(NamedTuple):
    """An input's logged values, and the spans from `lost_from` to `lost_until` in which it is not known.

    A value that is stamped up to `slack` after a point of the grid still belongs to that point.
    """

    times: np.ndarray
    values: np.ndarray
    on_change: bool
    slack: float
    lost_from: np.ndarray
    lost_until: np.ndarray


def usual_wait(times: np.ndarray) -> float:
    waits = np.diff(times)
    return float(np.median(waits[waits > 0])) if (waits > 0).any() else 1.0


def slack_of(times: np.ndarray) -> float:
    return min(JITTER, 0.4 * usual_wait(times))


def hold(times: np.ndarray, values: np.ndarray, logged: np.ndarray) -> Held:
    """`values` are NaN where the logger flagged a loss. `logged` are the times of all the signals."""
    flags = times[np.isnan(values)]
    times, values = times[~np.isnan(values)], values[~np.isnan(values)]
    latest = np.r_[np.diff(times) > 0, True]  # of the values that share a stamp
    times, values = times[latest], values[latest]
    if not _logged_on_change(times, values, logged):
        return Held(times, values, False, slack_of(times), *_outages(times, logged[-1]))
    # Silence now means "no change", unless the logger flagged a loss or every signal fell silent.
    recovery = np.r_[times, logged[-1] + 1][np.searchsorted(times, flags)]
    long = recovery - flags > SHORT_GAP
    silent_from, silent_until = _outages(logged, logged[-1])
    return Held(
        times, values, True, EXACT, np.r_[flags[long], silent_from], np.r_[recovery[long], silent_until]
    )


def _logged_on_change(times: np.ndarray, values: np.ndarray, logged: np.ndarray) -> bool:
    """Such an input is logged seldom and hardly repeats itself. Its waits vary, or it has but a few levels."""
    if 2 * len(times) > len(logged):
        return False
    if len(times) < 4:
        return True
    steady = np.mean(np.abs(np.diff(times) / usual_wait(times) - 1) < JITTER) >= 0.75
    return bool(np.mean(np.diff(values) == 0) <= 0.25 and (not steady or 2 * len(set(values)) <= len(values)))


def _outages(times: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the next value was due and where it came, if the wait was far longer than this signal's others."""
    waits = np.diff(np.r_[times, end + 1])
    patience = (SHORT_GAP + 1) * max(1.0, float(np.quantile(waits, 0.75, method="lower")))
    alike = np.abs(waits[1:] / waits[:-1] - 1) < JITTER
    slower_rates = waits[1:-1][alike[1:] & alike[:-1]]  # three like waits in a row are no outage
    long = waits > max(patience + 0.5, 1.5 * slower_rates.max(initial=0))
    return times[long] + max(1.0, min(usual_wait(times), patience)), (times + waits)[long]


def on_grid(held: Held, grid: np.ndarray, read_at: np.ndarray) -> tuple[np.ndarray, bool]:
    """The value in force at each point, or when its outputs were `read_at`, and whether any is a mean instead.

    Where several values were logged within one step, the plant felt them all. One of them would stand for
    the whole step by chance, so the step gets the mean of the held signal.
    """

    def in_force(moments: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(held.times, moments, side="right") - 1, 0)

    now = in_force(np.maximum(grid + held.slack, read_at + EXACT))
    following = np.where(np.diff(grid, append=np.inf) == 1, np.roll(now, -1), in_force(grid + 1 + held.slack))
    several = following - now > 1
    values = held.values[now]
    if several.any():
        step = np.floor(held.times[1:])
        row = np.minimum(np.searchsorted(grid, step), len(grid) - 1)
        inside = (grid[row] == step) & (held.times[1:] > step)
        shares = np.diff(held.values) * (
            step + 1 - held.times[1:]
        )  # each change acts for the rest of its step
        means = held.values[in_force(grid)] + np.bincount(row[inside], shares[inside], len(grid))
        values[several] = means[several]
    return values, bool(several.any())
