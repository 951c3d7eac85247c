"""The PI controller with the most integral action that most of the posterior's plants can bear (docs/control.md)."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, stats

from ..checks.linear import require_linear_draws, source_of
from ..checks.verdict.assess import assess
from ..checks.verdict.result import Verdict
from ..errors import NotApplicableError, SysIdWarning, require_flag, require_number
from ..inference.linearised import Linearised
from ..inference.posterior import Posterior, sample_of
from ..lti.model import Model
from ..lti.nyquist import encircles_nothing, loop_angles, pole_turns
from .controllers import PIController
from .margins import sensitivities
from .steady import steady_behaviour

SEARCH_DRAWS = 60  # on which the shape of the controller is chosen. Its strength is then set on all
TOO_WIDE = 0.5  # of the integral gain that a typical draw alone would allow
UNLIKE_SIZES = 30.0


@dataclass(frozen=True, eq=False)
class Plants:
    """The draws' responses (draws, angles, loops, loops), with each loop's own path on the diagonal, and their poles.

    A setting is (2, loops): the gains, and the integral gains for each row.
    """

    responses: np.ndarray
    poles: np.ndarray
    angles: np.ndarray
    limit: float

    @classmethod
    def of(cls, models: list[Model], outputs: list[int], inputs: list[int], limit: float) -> Plants:
        each = [_poles(model, outputs, inputs) for model in models]
        poles = np.array([np.pad(own, (0, max(map(len, each)) - len(own))) for own in each])
        angles = loop_angles(
            poles[:: -(-len(poles) // 8)].ravel(),
            max(model.delayed.longest + model.delayed.order for model in models),
        )
        angles = np.union1d(angles, np.geomspace(1e-4, 1, 250))
        responses = [model.frequency_response(angles / model.dt)[:, outputs][..., inputs] for model in models]
        return cls(np.array(responses), poles, angles, limit)

    def with_gains(self, low: float, high: float) -> Plants:
        """Half of the draws at each end of a range of gains, in an order that `some` does not follow."""
        factors = np.random.default_rng(0).permutation(np.resize([low, high], len(self.poles)))
        return replace(self, responses=self.responses * factors[:, None, None, None])

    def some(self, count: int) -> Plants:
        step = -(-len(self.poles) // count)
        return replace(self, responses=self.responses[::step], poles=self.poles[::step])

    def peaks(self, setting: np.ndarray) -> np.ndarray:
        """Each draw's peak sensitivity, which is infinite if its loop is unstable."""
        controller = setting[0] + setting[1] / (2j * np.tan(self.angles[:, None] / 2))  # by Tustin's rule
        gains, difference = sensitivities(self.responses * controller[:, None])
        integrators = (1 - np.exp(-1j * self.angles)) ** np.count_nonzero(setting[1])
        stable = encircles_nothing(difference * integrators * self.turns)
        return np.where(stable, gains.max(axis=1), np.inf)

    @cached_property
    def turns(self) -> np.ndarray:
        return pole_turns(self.poles, self.angles)

    def strongest(self, setting: np.ndarray, misses: int, steps: int) -> float:
        """The largest c for which at most `misses` draws fail under the gains times c and integral gains times c^2.

        That is the way to detune a PI controller which suits an integrator too. The result is 0 if there is none.
        """

        def holds(c: float) -> bool:
            return int(np.sum(self.peaks(detuned(setting, c)) > self.limit)) <= misses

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


def detuned(setting: np.ndarray, c: float) -> np.ndarray:
    return setting * [[c], [c * c]]


def tune_pi(
    posterior: Posterior | Linearised,
    max_sensitivity: float = 1.6,
    probability: float = 0.95,
    *,
    output: str | int | None = None,
    input: str | int | None = None,
    draws: int = 500,
    force: bool = False,
) -> PIController:
    """The PI controller with the largest integral gain that most of the posterior's plants can bear.

    A square plant gets one loop for each output, paired by the relative gains and tuned together. If `assess` finds
    that the plant is not linear, the controller must suit the whole range of its gains.

    Parameters
    ----------
    posterior
        That of a linear structure, or a nonlinear one that is `linearised` at an operating point.
    max_sensitivity
        The limit on the loop's peak sensitivity. From 1.2 to 2 is usual, and lower is calmer.
    probability
        The posterior probability with which the loop must be stable and under that limit.
    output, input
        A name or a position of each, to tune a single loop while all others are open.
    draws
        The most draws on which that is judged.
    force
        Whether to tune even a model that `assess` calls bad. By default that is refused.

    Returns
    -------
    PIController
        Its `gain` is in input units per output unit, and its `integral_time` in the record's unit of time. If no
        controller will do, the gain is 0, and a warning says so.
    """
    limit = require_number("max_sensitivity", max_sensitivity, 1)
    probability = require_number("probability", probability, 0, 1)
    models, record = require_linear_draws(posterior, draws, "`tune_pi`"), posterior.records[0]
    if len(models) * (1 - probability) < 1 - 1e-9:
        raise ValueError(
            f"{len(models)} draws cannot show a `probability` of {probability:g}. Lower it, or raise `draws` here "
            f"and in the fit to at least {math.ceil(1 / (1 - probability))}."
        )
    posterior = source_of(posterior)
    outputs, inputs = _loops(posterior, models, output, input)
    verdict = assess(posterior)
    if not require_flag("force", force) and verdict.level == "bad":
        reasons = " ".join(check.text for check in verdict.checks if check.level == "bad")
        raise NotApplicableError(
            f"The model is not yet fit for use, so no controller was tuned. {reasons} To tune it all the same, pass "
            "force=True."
        )
    plants = Plants.of(models, outputs, inputs, limit).with_gains(*verdict.gain_range)
    setting = _best_shape(plants.some(SEARCH_DRAWS), probability)
    # The draws are a sample, so fewer of them may fail than the probability alone would allow.
    strength = plants.strongest(setting, int(stats.binom.ppf(0.1, len(models), 1 - probability)), 10)
    cautions = _about_width(strength, plants.strongest(setting, len(models) // 2, 6), probability)
    cautions += _failed_checks(posterior, verdict, outputs)
    for message in cautions:
        warnings.warn(message, SysIdWarning, stacklevel=2)

    gains, rates = setting = detuned(setting, strength) + 0.0
    times = gains / rates * record.dt if strength else np.full(len(gains), np.inf)
    peaks = plants.peaks(setting)
    loops = tuple(
        (record.output_names[i], record.input_names[j]) for i, j in zip(outputs, inputs, strict=True)
    )
    return PIController(
        gain=gains.item() if len(loops) == 1 else gains,
        integral_time=times.item() if len(loops) == 1 else times,
        loops=loops,
        max_sensitivity=limit,
        probability=float(np.mean(peaks <= limit)),
        peak_sensitivity=peaks,
        warnings=tuple(cautions),
    )


def _best_shape(plants: Plants, probability: float) -> np.ndarray:
    """From each loop's best setting alone, the simplex method raises the product of the integral gains."""
    loops, misses = plants.responses.shape[-1], int((1 - probability) * len(plants.poles))
    start = np.transpose([_alone(plants.some(7), k) for k in range(loops)])
    if not plants.strongest(start, misses, 0):
        misses = len(plants.poles) // 2
    best: dict[str, Any] = {"cost": math.inf, "setting": start, "strength": 1.0}

    def cost(x: np.ndarray) -> float:
        setting = detuned(start * np.exp(np.r_[0.0, x]).reshape(2, loops), best["strength"])
        if not (c := plants.strongest(setting, misses, 6)):
            return 1e3
        setting = detuned(setting, c)
        if (value := -np.log(np.abs(setting[1])).sum()) < best["cost"]:
            best.update(cost=value, setting=setting, strength=best["strength"] * c)
        return value

    simplex = -0.5 * np.eye(2 * loops, 2 * loops - 1, -1)
    options = {"initial_simplex": simplex, "xatol": 0.03, "fatol": 0.01, "maxfev": 30 * loops**2}
    optimize.minimize(cost, simplex[0], method="Nelder-Mead", options=options)
    return best["setting"]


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
                share = np.mean(single.peaks(setting[:, None]) <= plants.limit)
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


def _loops(
    posterior: Posterior, models: list[Model], output: Any, source: Any
) -> tuple[list[int], list[int]]:
    """Each loop's output and input."""
    record = posterior.records[0]
    if output is None and source is None and record.ny == record.nu > 1:
        relative = steady_behaviour(models, max(map(len, posterior.records))).relative_gain
        wrong_sign = np.mean(~(relative > 0), axis=0)
        typical = np.abs(np.nan_to_num(np.median(relative, axis=0)))
        costs = 100 * wrong_sign + np.abs(np.log(typical + 1e-9))
        outputs, inputs = optimize.linear_sum_assignment(costs)
        return outputs.tolist(), inputs.tolist()
    i, j = _position("output", output, record.output_names), _position("input", source, record.input_names)
    return [i], [j]


def _position(side: str, given: Any, names: tuple[str, ...]) -> int:
    if given is None and len(names) > 1:
        raise NotApplicableError(
            f"The plant has the {side}s {list(names)}. Choose the loop's with `{side}=`."
        )
    if isinstance(given, str) and given in names:
        return names.index(given)
    if given is None:
        return 0
    is_count = isinstance(given, int | np.integer) and not isinstance(given, bool)
    if is_count and 0 <= given < len(names):
        return int(given)
    raise ValueError(f"`{side}` must be one of {list(names)} or its position, but is {given!r}.")


def _about_width(strength: float, typical: float, probability: float) -> list[str]:
    advice = "Fit a longer record, or one with larger moves of the input."
    if not typical:
        return [
            "No PI controller was found that keeps the peak sensitivity under the limit, so this one does nothing. The "
            "posterior may be too wide to tell the sign of the gain, or the plant may need more than PI control."
        ]
    if not strength:
        return [
            f"The posterior is too wide: no PI controller suits {probability:.0%} of its draws, so this one does "
            f"nothing. {advice}"
        ]
    if (share := (strength / typical) ** 2) < TOO_WIDE:
        return [
            f"The posterior is too wide: the controller has only {share:.0%} of the integral gain that a "
            f"typical draw would allow. {advice}"
        ]
    return []


def _failed_checks(posterior: Posterior, verdict: Verdict, outputs: list[int]) -> list[str]:
    messages = [
        f"The model has failed a check, so this controller may not suit the plant. {check.text}"
        for check in verdict.checks
        if check.level != "good"
    ]
    if (gains := verdict.gain_range) != (1.0, 1.0):
        messages.append(
            f"The controller allows for a gain of {gains[0]:.2g} to {gains[1]:.2g} times the model's."
        )
    sizes = np.nanstd(sample_of(posterior).problem.outputs, axis=0)[outputs]
    if sizes.max() > UNLIKE_SIZES * sizes.min():
        messages.append(
            "The outputs differ much in size, and the peak sensitivity compares them in their own units, which may "
            "detune the loops. Use units in which they are alike, or tune one loop at a time with `output=`."
        )
    return messages
