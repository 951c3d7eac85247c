"""A simulated plant that can be tested again and again, in the open or the closed loop, and that can change.

Times are in rows. Like `plant_tests.py`, it shares nothing with the package.
"""

from typing import NamedTuple

import numpy as np
from plant_tests import Path, TruePlant
from scipy import signal

import bayes_sysid as bs

KINDS = ("two lags", "lags alike", "level")
CAUSES = ("gain", "time_constant", "dead_time")
Rng = np.random.Generator


def random_steps(rng: Rng, rows: int, count: int, binary: bool = False) -> np.ndarray:
    """So many, at random rows, to random levels between -1 and 1 or to those two in turn."""
    changes = np.sort(rng.choice(np.arange(10, rows - 30), count, replace=False))
    levels = (-1.0) ** np.arange(count) if binary else rng.uniform(-1, 1, count)
    return np.r_[0, levels][np.searchsorted(changes, np.arange(rows), "right")]


class Rig(NamedTuple):
    """Its noise is that of `plant_tests.py`: a slow level of 8% of `size`, and white noise of 2%."""

    path: Path
    size: float

    @classmethod
    def of(cls, kind: str, rng: Rng) -> "Rig":
        gain, lag = rng.choice([-1, 1]) * rng.uniform(0.5, 3), rng.uniform(20, 80)
        if kind == "level":
            path = Path(gain / 100, rng.uniform(3, 25), (rng.uniform(5, 30),), integrator=True)
        elif kind == "lags alike":
            path = Path(gain, rng.uniform(2, 20), (lag, lag * rng.uniform(0.5, 0.95)))
        else:
            path = Path(gain, rng.uniform(5, 40), (lag, lag * rng.uniform(0.05, 0.5)))
        return cls(path, 0.4 * abs(gain))

    @property
    def structure(self) -> bs.ProcessModel:
        return bs.ProcessModel(len(self.path.lags), integrator=self.path.integrator)

    def steps(self, rng: Rng, rows: int) -> np.ndarray:
        """One for every 125 rows. For a level each is followed by its opposite, to keep it in range."""
        u = random_steps(rng, rows, rows // 125)
        return u * (-1.0) ** (np.arange(rows) // 60) if self.path.integrator else u

    def noise(self, rng: Rng, rows: int) -> np.ndarray:
        wander = signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], rng.normal(size=rows + 1000))[-rows:]
        return self.size * (0.08 * wander + 0.02 * rng.normal(size=rows))

    def test(self, u: np.ndarray, rng: Rng) -> bs.Data:
        return bs.Data(50 + self.path.response(u) + self.noise(rng, len(u)), 30 + u)

    def changed(self, cause: str, factor: float) -> Path:
        """Of the lags, only the slowest changes."""
        path = self.path
        if cause == "time_constant":
            return path._replace(lags=(path.lags[0] * factor, *path.lags[1:]))
        return path._replace(**{cause: getattr(path, cause) * factor})

    def later(self, new: Path, row: int, offset: float, closed: bool, rng: Rng, rows: int = 1500) -> bs.Data:
        """From that `row` on, the sensor reads the `new` path and the `offset`.

        If the loop is `closed`, a cautious PI controller follows steps in its setpoint.
        """
        old, u = self.path, random_steps(rng, rows, 12) if closed else self.steps(rng, rows)
        y = self.noise(rng, rows) + offset * (np.arange(rows) >= row)
        if not closed:
            y += np.where(np.arange(rows) < row, old.response(u), new.response(u))
            return bs.Data(50 + y, 30 + u)
        delay = old.dead_time + sum(old.lags[1 - old.integrator :]) + 5
        gain = (1 if old.integrator else old.lags[0]) / (old.gain * 3 * delay)
        integral_time = 12 * delay if old.integrator else old.lags[0]
        taps = [np.diff(path.step(rows), prepend=0) for path in (old, new)]
        setpoint, u, total = old.gain * 100**old.integrator * u, np.zeros(rows), 0.0
        for t in range(rows):
            y[t] += taps[t >= row][1 : t + 1] @ u[:t][::-1]
            total += (setpoint[t] - y[t]) / integral_time
            u[t] = gain * (setpoint[t] - y[t] + total)
        return bs.Data(50 + y, 30 + u)

    def peak(self, pid: object) -> float:
        """The true loop's peak sensitivity, or infinity."""
        plant = TruePlant([[self.path]])
        s = 1 / (1 / plant.difference - 0.5 + 1e-12)
        kp, ki, kd, lag = (
            getattr(pid, n) for n in ("gain", "integral_gain", "derivative_gain", "filter_time")
        )
        return plant.peak(np.array([kp]), np.array([ki]), (kd * s / (1 + lag * s))[:, None]) if kp else 1.0
