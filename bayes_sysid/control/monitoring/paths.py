"""What it means for the gain, the time constant or the dead time of any linear path to move. Times are in rows.

A move is three sizes, which are 0 if nothing moved: the gain's relative change, the logarithm of the time constant's
ratio, and the added dead time in the path's `delay_unit`. A longer time constant either slows the slowest lag alone, or
`stretches` the whole response after the dead time.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import signal

from ...lti.settling import RISEN, rise_and_dead_time
from ..steps import Steps, extended

CAUSES = ("gain", "time_constant", "dead_time")


@dataclass(frozen=True, eq=False)
class Path:
    """From the input `source` to one output, with its mean `step` response. `lag` is about its slowest."""

    source: int
    step: np.ndarray
    integrates: bool
    dead_time: float
    lag: float

    @classmethod
    def of(cls, steps: Steps, i: int, j: int) -> "Path":
        step, integrates = steps.table[:, :, i, j].mean(axis=0), bool(steps.integrates[i, j])
        sizes = np.abs(np.diff(step, prepend=0.0) if integrates else step)
        dead_time = rise_and_dead_time(sizes[None])[1].item()
        if all(forms := [model.continuous for model in steps.models]):
            dead_time = np.median([form.dead_times[i, j] for form in forms if form]) / steps.models[0].dt
        risen = np.maximum.accumulate(sizes) / sizes.max()
        once, twice = np.interp([RISEN, 1 - (1 - RISEN) ** 2], risen, np.arange(len(risen)))
        return cls(j, step, integrates, float(dead_time), float(max(twice - once, 0.5)))

    @property
    def delay_unit(self) -> float:
        """The dead time, unless that is so short that its share would not matter."""
        return max(self.dead_time, 0.08 * self.lag, 4.0)

    def moved_step(self, sizes: np.ndarray, stretches: bool, rows: int) -> np.ndarray:
        gain, slower, later = 1 + sizes[0], np.exp(sizes[1]), sizes[2] * self.delay_unit
        times = np.arange(rows) - later
        if stretches:
            times = np.minimum(times, self.dead_time) + np.maximum(times - self.dead_time, 0) / slower
        step = extended(self.step, max(int(times[-1]) + 2, 2), self.integrates)
        step = np.interp(times, np.arange(-1, len(step)), np.r_[0.0, step])
        if stretches:
            return gain * slower**self.integrates * step
        return gain * signal.lfilter(*self._other_lag(slower), step)

    def moved_response(
        self,
        response: Callable[[np.ndarray], np.ndarray],
        sizes: np.ndarray,
        stretches: bool,
        angles: np.ndarray,
    ) -> np.ndarray:
        """The same move of a draw's frequency `response`."""
        gain, slower, later = 1 + sizes[0], np.exp(sizes[1]), sizes[2] * self.delay_unit
        factor = gain * np.exp(-1j * angles * later)
        if not stretches:
            return factor * signal.freqz(*self._other_lag(slower), angles)[1] * response(angles)
        own = np.minimum(slower * angles, np.pi)
        pivot = np.exp(
            1j * (own - angles) * (self.dead_time + 0.5)
        )  # holding the input delays it by half a row
        return factor * slower**self.integrates * pivot * response(own)

    def _other_lag(self, slower: float) -> tuple[list[float], list[float]]:
        """(1 + lag s) / (1 + slower lag s), by Tustin's rule."""
        return [1 + 2 * self.lag, 1 - 2 * self.lag], [1 + 2 * slower * self.lag, 1 - 2 * slower * self.lag]
