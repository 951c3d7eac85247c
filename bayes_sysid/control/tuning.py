"""The PI or PID controller with the most integral action that most draws can bear (docs/control.md)."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import optimize, stats

from ..checks.linear import require_linear_draws, source_of
from ..checks.verdict.assess import assess
from ..checks.verdict.result import Verdict
from ..errors import NotApplicableError, SysIdWarning, require_flag, require_number
from ..inference.linearised import Linearised
from ..inference.posterior import Posterior, sample_of
from ..lti.arrays import positive_array
from ..lti.model import Model
from .pid import Tuning
from .pid_search import Plants, best_shape, detuned
from .steady import steady_behaviour

SEARCH_DRAWS = 60  # on which the shape of the controller is chosen. Its strength is then set on all
TOO_WIDE = 0.5  # of the integral gain that a typical draw alone would allow
UNLIKE_SIZES = 30.0
DERIVATIVE_RISK = (
    0.5  # of the risk allowed. A derivative acts where the record says least, and the prior most
)
FAILED_A_CHECK = "The model has failed a check, so this controller may not suit the plant."
NOISE_SHARE = 0.05  # of an input's range in the fitted records, by which noise may move it by default


def tune_pi(
    posterior: Posterior | Linearised,
    max_sensitivity: float = 1.6,
    probability: float = 0.95,
    *,
    output: str | int | None = None,
    input: str | int | None = None,
    draws: int = 500,
    force: bool = False,
) -> Tuning:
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
    Tuning
        Its `gain` is in input units per output unit, and its `integral_time` in the record's unit of time. If no
        controller will do, the gain is 0, and a warning says so.

    Notes
    -----
    The ratio of the two gains is chosen on 60 draws, and their strength on all. The draws are only a sample, so the
    number that may fail is the 10% quantile of the binomial count that `probability` implies. Several loops get the
    largest product of their integral gains, and the limit applies to the whole sensitivity matrix, in the outputs' own
    units. The result keeps its `warnings`: of a posterior that is too wide, of a failed check, of a range of gains, and
    of outputs that differ much in size.
    """
    return _warned(tuned(posterior, max_sensitivity, probability, output, input, draws, force))


def tune_pid(
    posterior: Posterior | Linearised,
    max_sensitivity: float = 1.6,
    probability: float = 0.95,
    *,
    max_noise: Any = None,
    output: str | int | None = None,
    input: str | int | None = None,
    draws: int = 500,
    force: bool = False,
) -> Tuning:
    """The PID controller with the largest integral gain that most of the posterior's plants, and the valve, can bear.

    The derivative is filtered, and its time is at most a quarter of the integral time.

    Parameters
    ----------
    posterior, max_sensitivity, probability, output, input, draws, force
        As in `tune_pi`.
    max_noise
        The largest deviation by which the sensors' noise may move each loop's input, in that input's unit. By default
        it is 5% of the range that the input covered in the fitted records.

    Returns
    -------
    Tuning
        It has `gain`, `integral_time`, `derivative_time` and `filter_time`. The last two are 0 if a derivative gains
        nothing.

    Notes
    -----
    The derivative time is from 1 to 10 times the filter time. A derivative acts at high frequencies, of which a record
    says least, so only half as many draws may fail as in `tune_pi`. It gains most on two lags of about the same size,
    and little where the dead time dominates.
    """
    options = {"derivative": True, "max_noise": max_noise}
    return _warned(tuned(posterior, max_sensitivity, probability, output, input, draws, force, **options))


def _warned(tuning: Tuning) -> Tuning:
    for message in tuning.warnings:
        warnings.warn(message, SysIdWarning, stacklevel=3)
    return tuning


def tuned(
    posterior: Posterior | Linearised,
    max_sensitivity: float = 1.6,
    probability: float = 0.95,
    output: str | int | None = None,
    input: str | int | None = None,
    draws: int = 500,
    force: bool = False,
    *,
    derivative: bool = False,
    max_noise: Any = None,
    verdict: Verdict | None = None,
) -> Tuning:
    """The work of both tuners, which raises no warning. `verdict` is the posterior's, if the caller has it."""
    limit = require_number("max_sensitivity", max_sensitivity, 1)
    probability, force = require_number("probability", probability, 0, 1), require_flag("force", force)
    models, record = require_linear_draws(posterior, draws, "Tuning"), posterior.records[0]
    if len(models) * (1 - probability) < 1 - 1e-9:
        raise ValueError(
            f"{len(models)} draws cannot show a `probability` of {probability:g}. Lower it, or raise `draws` here "
            f"and in the fit to at least {math.ceil(1 / (1 - probability))}."
        )
    posterior = source_of(posterior)
    outputs, inputs = _loops(posterior, models, output, input)
    max_noise = _noise_limits(posterior, inputs, max_noise) if derivative else np.full(len(inputs), np.inf)
    verdict = verdict or assess(posterior)
    if verdict.level == "bad" and not force:
        reasons = " ".join(check.text for check in verdict.checks if check.level == "bad")
        raise NotApplicableError(
            f"The model is not yet fit for use, so no controller was tuned. {reasons} To tune it all the same, pass "
            "force=True."
        )
    plants = Plants.of(models, outputs, inputs, limit, max_noise).with_gains(*verdict.gain_range)
    setting = best_shape(plants.some(SEARCH_DRAWS), probability, derivative)
    # The draws are a sample, so fewer of them may fail than the probability alone would allow.
    risk = (1 - probability) * (DERIVATIVE_RISK if derivative else 1.0)
    strength = plants.strongest(setting, int(stats.binom.ppf(0.1, len(models), risk)), 10)
    cautions = _about_width(strength, plants.strongest(setting, len(models) // 2, 6), probability)
    cautions += _failed_checks(posterior, verdict, outputs)

    gains, rates, derivatives, lags = setting = detuned(setting, strength)
    peaks = plants.peaks(setting)
    of_each_loop = {
        "gain": gains,
        "integral_time": gains / rates * record.dt if strength else np.full(len(gains), np.inf),
        "derivative_time": derivatives * record.dt,
        "filter_time": lags * record.dt,
        "noise": plants.noise(setting),
        "max_noise": max_noise,
    }
    return Tuning(
        **{name: values.item() if len(gains) == 1 else values for name, values in of_each_loop.items()},
        loops=tuple(
            (record.output_names[i], record.input_names[j]) for i, j in zip(outputs, inputs, strict=True)
        ),
        max_sensitivity=limit,
        probability=float(np.mean(peaks <= limit)),
        peak_sensitivity=peaks,
        warnings=tuple(cautions),
        _record=record[:1],
    )


def _noise_limits(posterior: Posterior, inputs: list[int], given: Any) -> np.ndarray:
    if given is not None:
        return positive_array("max_noise", given, len(inputs))
    low, high = sample_of(posterior).problem.visited
    return NOISE_SHARE * (high - low)[inputs]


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
            "No controller was found that keeps within the limits, so this one does nothing. The posterior may be too "
            "wide to tell the sign of the gain, or the plant may need another kind of control."
        ]
    if not strength:
        return [
            f"The posterior is too wide: no controller suits {probability:.0%} of its draws, so this one does "
            f"nothing. {advice}"
        ]
    if (share := (strength / typical) ** 2) < TOO_WIDE:
        return [
            f"The posterior is too wide: the controller has only {share:.0%} of the integral gain that a "
            f"typical draw would allow. {advice}"
        ]
    return []


def _failed_checks(posterior: Posterior, verdict: Verdict, outputs: list[int]) -> list[str]:
    messages = [f"{FAILED_A_CHECK} {check.text}" for check in verdict.checks if check.level != "good"]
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
