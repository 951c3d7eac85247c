"""The usual step of a series of times, which may jitter, skip samples or be rounded."""

import numpy as np

JITTER = 0.2  # a step this close to the usual one, as a fraction of it, passes in silence
BREAK = 0.5  # a step this far from it is not one sampling period
_MILLISECOND = 1e-3


def regular_steps(steps: np.ndarray) -> np.ndarray:
    forward = np.sort(steps[steps > 0])
    usual = forward[(len(forward) - 1) // 2] if forward.size else np.nan
    return np.abs(steps / usual - 1) < BREAK - 1e-9


def shortest(value: float, noise: float) -> float:
    """Drop the digits that only noise put there: 0.1, not 0.09999999999999999."""
    return next(short for n in range(17) if abs((short := float(f"{value:.{n}e}")) - value) <= noise)


def mean_step(steps: np.ndarray) -> float:
    """With no more digits than their jitter supports."""
    return shortest(float(steps.mean()), 3 * steps.std() / np.sqrt(len(steps)) + 1e-9 * steps.mean())


def exact_step(times: np.ndarray) -> float | None:
    """The step of an exact grid that these times lie on, even if most of its rows were dropped."""
    steps = np.diff(times[~np.isnan(times)])
    steps = steps[steps > 0]
    multiples = steps / steps.min(initial=np.inf)
    common = (multiples < 1.5).sum() >= max(3, 0.02 * len(steps))
    exact = common and np.allclose(multiples, multiples.round(), rtol=1e-4)
    return mean_step(steps[multiples < 1.5]) if exact else None


def fastest_step(times: np.ndarray) -> float:
    """The shortest step that is common."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    short = np.quantile(steps, 0.2, method="lower")
    return exact_step(times) or mean_step(steps[np.abs(steps / short - 1) < BREAK])


def fallback_steps(times: np.ndarray | None) -> tuple[float | None, float | None]:
    """For times that are uneven: the step of a grid for them, and the rows' own step if the stamps seem wrong."""
    if times is None or not (regular := regular_steps(steps := np.diff(times))).any():
        return None, None
    if np.mean(steps == 0) > 0.1:  # a coarse clock gives several rows one stamp
        ticks = np.flatnonzero(regular)
        rows_in_a_tick = np.diff(ticks).mean() if len(ticks) > 1 else len(times) / 2
        return fastest_step(times), float(f"{steps[regular].mean() / rows_in_a_tick:.3g}")
    if (steps < 0).any():
        return None, float(f"{steps[regular].mean():.6g}")
    return fastest_step(times), None


def without_rounding(times: np.ndarray) -> np.ndarray:
    """The even times that were rounded to these, if there are such: 400 Hz is stamped 0, 2, 5, 8, 10 ms.

    Rounding leaves steps of two neighbouring sizes, in a pattern that never strays from a line by more than the
    last digit. Any other step is a gap, and stays one.
    """
    steps = np.diff(times)
    tick = _last_digit(steps[np.isfinite(steps)])
    if tick is None:
        return times
    ticks = np.round(steps / tick)
    short = np.floor(np.mean(ticks[np.abs(ticks - np.nanmedian(ticks)) <= 1]))
    usual = (ticks == short) | (ticks == short + 1)
    rarer = min(np.count_nonzero(ticks == short), np.count_nonzero(ticks == short + 1))
    if not 0 <= short <= 1 / JITTER or rarer < 3 or usual.mean() < 0.9:
        return times
    # Steps of 1 and 2 may as well be lost rows, and steps of 0 and 1 repeated ones. A spreadsheet keeps
    # milliseconds, so only at that digit is rounding the likelier cause.
    if short < 2 and (tick != _MILLISECOND or rarer < 0.1 * len(steps)):
        return times

    runs = np.split(times, np.flatnonzero(~usual) + 1)
    longest = max(runs, key=len)
    slope = np.polyfit(np.arange(len(longest)), longest - longest[0], 1)[0]
    step = shortest(slope, 0.2 * tick / len(longest))
    lines = []
    for run in runs:
        line = step * np.arange(len(run))
        if np.ptp(run - line) > 1.25 * tick:
            return times
        lines.append(line + np.mean(run - line - longest[0]))
    return np.concatenate(lines)


def _last_digit(steps: np.ndarray) -> float | None:
    """The power of ten, up to 1, of which every step is a multiple. Times whose steps are all alike have none."""
    if len(steps) < 6 or np.ptp(steps) <= 1e-3 * np.abs(steps).max():
        return None
    for digits in range(10):
        ticks = steps * 10**digits
        if np.abs(ticks).max() > 0.5 and np.allclose(ticks, ticks.round(), rtol=0, atol=0.01):
            return 1 / 10**digits
    return None
