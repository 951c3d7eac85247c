"""The search for the setting with the most integral action that most of the draws can bear (docs/control.md).

A setting is (4, loops): the gains, the integral gains for each row, and the derivative and filter times in rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, optimize

from ..lti.model import Model
from ..lti.nyquist import encircles_nothing, loop_angles, pole_turns
from .margins import sensitivities

MOST_DERIVATIVE = 0.25  # of the integral time. With more, the best setting for a peak alone rings
FILTERS = 0.1, 1.0  # the limits of the filter time, as shares of the derivative time
SHORTEST_FILTER = 0.5  # rows. A shorter one rings when it is sampled


@dataclass(frozen=True, eq=False)
class Plants:
    """The draws' responses (draws, angles, loops, loops), with each loop's own path on the diagonal, and their poles.

    `limit` is on the peak sensitivity, and `max_noise` on what sensor noise of the covariance `noise_cov` does to each
    loop's input.
    """

    responses: np.ndarray
    poles: np.ndarray
    angles: np.ndarray
    noise_cov: np.ndarray
    limit: float
    max_noise: np.ndarray

    @classmethod
    def of(
        cls, models: list[Model], outputs: list[int], inputs: list[int], limit: float, max_noise: np.ndarray
    ) -> Plants:
        poles = stacked_poles([_poles(model, outputs, inputs) for model in models])
        angles = angles_for(poles, max(model.delayed.longest + model.delayed.order for model in models))
        responses = [model.frequency_response(angles / model.dt)[:, outputs][..., inputs] for model in models]
        noise_cov = np.mean([model.noise_model.cov for model in models[:: 1 + len(models) // 20]], axis=0)
        return cls(np.array(responses), poles, angles, noise_cov[np.ix_(outputs, outputs)], limit, max_noise)

    def with_gains(self, low: float, high: float) -> Plants:
        """Half of the draws at each end of a range of gains, in an order that `some` does not follow."""
        factors = np.random.default_rng(0).permutation(np.resize([low, high], len(self.poles)))
        return replace(self, responses=self.responses * factors[:, None, None, None])

    def some(self, count: int) -> Plants:
        step = -(-len(self.poles) // count)
        return replace(self, responses=self.responses[::step], poles=self.poles[::step])

    def peaks(self, setting: np.ndarray) -> np.ndarray:
        """Each draw's peak sensitivity, which is infinite if its loop is unstable."""
        gains, difference = sensitivities(self.responses * self._controller(setting)[:, None])
        integrators = (1 - np.exp(-1j * self.angles)) ** np.count_nonzero(setting[1])
        stable = encircles_nothing(difference * integrators * self._turns)
        return np.where(stable, gains.max(axis=1), np.inf)

    def noise(self, setting: np.ndarray) -> np.ndarray:
        """The deviation of each loop's input under white noise at the sensors, with the draws' mean as the plant."""
        controller = self._controller(setting)
        difference = np.eye(setting.shape[1]) + self._mean_response * controller[:, None]
        passed = controller[..., None] * linalg.inv(difference)
        power = (passed @ self.noise_cov * passed.conj()).real.sum(axis=-1)
        return np.sqrt(np.trapezoid(power, self.angles, axis=0) / np.pi)

    def strongest(self, setting: np.ndarray, misses: int, steps: int) -> float:
        """The largest c for which the `detuned` setting is quiet enough, and fails on at most `misses` draws.

        The result is 0 if there is none.
        """

        def holds(c: float) -> bool:
            trial = detuned(setting, c)
            if np.isfinite(self.max_noise).any() and (self.noise(trial) > self.max_noise).any():
                return False
            return int(np.sum(self.peaks(trial) > self.limit)) <= misses

        low = next(
            (c for c in (*1.3 ** -np.arange(8), 1.3, 1.7, *0.1 * 3.0 ** -np.arange(8)) if holds(c)), 0.0
        )
        high = 1.3 * low
        while 0 < high < 1e3 and holds(high):
            low, high = high, 1.3 * high
        for _ in range(steps if low else 0):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if holds(middle) else (low, middle)
        return low

    def _controller(self, setting: np.ndarray) -> np.ndarray:
        """(angles, loops), by Tustin's rule."""
        (gain, rate, derivative, lag), s = setting, 2j * np.tan(self.angles[:, None] / 2)
        return gain + rate / s + gain * derivative * s / (1 + lag * s)

    @cached_property
    def _turns(self) -> np.ndarray:
        return pole_turns(self.poles, self.angles)

    @cached_property
    def _mean_response(self) -> np.ndarray:
        return self.responses.mean(axis=0)


def stacked_poles(each: list[np.ndarray]) -> np.ndarray:
    """(draws, poles), padded with zeros."""
    return np.array([np.pad(own, (0, max(map(len, each)) - len(own))) for own in each])


def angles_for(poles: np.ndarray, order: int) -> np.ndarray:
    """One grid for all of the draws, which have up to `order` states and rows of delay."""
    return np.union1d(loop_angles(poles[:: -(-len(poles) // 8)].ravel(), order), np.geomspace(1e-4, 1, 250))


def detuned(setting: np.ndarray, c: float) -> np.ndarray:
    """The gains times c and the integral gains times c^2, which suits an integrator too. Times keep their limits."""
    gain, rate, derivative, lag = setting * [[c], [c * c], [1], [1]]
    integral = np.divide(gain, rate, out=np.zeros(len(gain)), where=rate != 0)
    derivative = np.minimum(derivative, MOST_DERIVATIVE * integral)
    lag = np.maximum(np.clip(lag, *np.outer(FILTERS, derivative)), SHORTEST_FILTER) * (derivative > 0)
    return np.array([gain, rate, derivative, lag]) + 0.0  # no negative zero


def best_shape(plants: Plants, probability: float, derivative: bool) -> np.ndarray:
    """From each loop's best PI setting alone to the best of all together, and from there to one with a `derivative`."""
    loops, misses = plants.responses.shape[-1], int((1 - probability) * len(plants.poles))
    start = np.pad(np.transpose([_alone(plants.some(7), k) for k in range(loops)]), ((0, 2), (0, 0)))
    if not plants.strongest(start, misses, 0):
        misses = len(plants.poles) // 2
    found = [_improved(plants, start, misses, 30 * loops**2)]
    if derivative:
        gain, rate = found[0][1][:2]
        longest = MOST_DERIVATIVE * gain / rate
        found.append(
            _improved(plants, np.array([2 * gain, 2 * rate, longest, longest / 4]), misses, 70 * loops)
        )
    return min(found, key=lambda own: own[0])[1]


def _improved(plants: Plants, start: np.ndarray, misses: int, trials: int) -> tuple[float, np.ndarray]:
    """The simplex method raises the product of the integral gains. It returns -ln of that, and the setting.

    It moves the entries that are not zero, but for the first gain, which the strength sets.
    """
    free = np.flatnonzero(start)[1:]
    best: dict[str, Any] = {"cost": math.inf, "setting": start, "strength": 1.0}

    def cost(x: np.ndarray) -> float:
        setting = start.copy()
        setting.flat[free] *= np.exp(x)
        setting[:2] *= [[best["strength"]], [best["strength"] ** 2]]
        if not (c := plants.strongest(setting, misses, 6)):
            return 1e3
        setting = detuned(setting, c)
        if (value := -np.log(np.abs(setting[1])).sum()) < best["cost"]:
            best.update(cost=value, setting=setting, strength=best["strength"] * c)
        return value

    simplex = -0.5 * np.eye(len(free) + 1, len(free), -1)
    options = {"initial_simplex": simplex, "xatol": 0.015, "fatol": 0.005, "maxfev": trials}
    optimize.minimize(cost, simplex[0], method="Nelder-Mead", options=options)
    return best["cost"], best["setting"]


def _alone(plants: Plants, loop: int) -> np.ndarray:
    """The best setting on a coarse grid for most of these few draws, with the other loops open."""
    responses = plants.responses[:, :, loop, loop]
    # The poles of the other paths stay in the test, and an integrator among them would fail it.
    single = replace(plants, responses=responses[..., None, None], poles=_without_others(plants, responses))
    sizes, found = np.median(np.abs(responses), axis=0), [(0.0, 0.0, 1e-9, 1e-12)]
    for crossover in np.geomspace(2e-4, 2.0, 25):
        for lead in np.geomspace(0.1, 20, 8):  # the integral time, times that frequency
            gain = 1 / max(np.interp(crossover, plants.angles, sizes) * math.hypot(1, 1 / lead), 1e-300)
            for setting in np.outer([1, -1], [gain, gain * crossover / lead]):
                share = np.mean(single.peaks(np.r_[setting, 0.0, 0.0][:, None]) <= plants.limit)
                found.append((min(float(share), 0.7), abs(setting[1]), setting[0], setting[1]))
    return np.array(max(found)[2:])


def _without_others(plants: Plants, responses: np.ndarray) -> np.ndarray:
    """The poles, with only as many at 1 as this path's response shows."""
    growth = np.log(np.abs(responses[:, 0] / responses[:, 1] + 1e-300)) / np.log(
        plants.angles[1] / plants.angles[0]
    )
    at_one = plants.poles == 1
    return np.where(
        at_one & (at_one.cumsum(axis=1) > np.nan_to_num(growth).round()[:, None]), 0.0, plants.poles
    )


def _poles(model: Model, outputs: list[int], inputs: list[int]) -> np.ndarray:
    """The plant's, less the integrators of a process model that these loops do not see."""
    poles = model.delayed_plant.poles().astype(complex)
    if model.continuous:
        integrates = model.continuous.denominators[outputs][:, inputs, -1] == 0
        poles[np.flatnonzero(poles == 1)[integrates.any(axis=1).sum() :]] = 0.0
    return poles
