"""What no single linear model holds: a plant that changes in time or with its level, backlash, and saturation."""

from typing import NamedTuple

import numpy as np

from ...inference.advice import for_nonlinearity
from ...inference.posterior import Posterior
from ..linear import as_linear
from .regression import Regression
from .result import Check
from .signals import Signals

CHANGED, HUGE = 0.05, 0.30  # as shares of the step response
SATURATED = 0.5  # of the gain, which must be lost at an end of the range
REACH = 1.7  # deviations of the level, within which the gains are judged
LEAST_GAIN = 0.2  # over the model's. No controller can allow for a plant that does not answer
EXPLANATIONS = ("stretches", "levels", "backlash", "ends")


class Finding(NamedTuple):
    """The plant's gain lies between `low` and `high` times the model's."""

    check: Check
    low: float = 1.0
    high: float = 1.0


def changes_found(
    posterior: Posterior, regression: Regression, signals: Signals
) -> tuple[list[Check], tuple[float, float]]:
    """With the range of the gains. The explanations overlap, so the clearest goes first."""
    given, findings = ["misfit", "gains", "trends"], []
    readers = {"stretches": _in_time, "levels": _with_level, "backlash": _backlash, "ends": _saturation}
    for name in sorted(EXPLANATIONS, key=lambda name: -regression.explained(name, *given).evidence):
        found = regression.explained(name, *given)
        if found.clear and (finding := readers[name](posterior, signals, found.weights)):
            given.append(name)
            findings.append(finding)
    harmful = [finding for finding in findings if finding.check.level != "good"]
    low, high = (float(np.prod([getattr(finding, end) for finding in harmful])) for end in ("low", "high"))
    return [finding.check for finding in findings], (max(low, LEAST_GAIN), high)


def _in_time(posterior: Posterior, signals: Signals, weights: np.ndarray) -> Finding:
    change = np.sqrt((signals.by_stretch(weights) ** 2).mean(axis=0))
    lead = "The plant changes: its step response differs between stretches of the record"
    remedy = "Fit the stretches apart to see how, and leave a controller that much margin."
    return Finding(_sized(posterior, signals, change, "change", lead, remedy)[0])


def _with_level(posterior: Posterior, signals: Signals, weights: np.ndarray) -> Finding:
    lead = "The plant is not linear: its gain changes between operating levels"
    remedy = for_nonlinearity(posterior, "fit rows near the level at which it will work")
    if not as_linear(posterior.map()):
        lead = (
            "The model misses a nonlinearity: the plant's gain departs from its own between operating levels"
        )
    check, size = _sized(posterior, signals, signals.by_level(weights), "levels", lead, remedy)
    return Finding(check, 1 - REACH * size, 1 + REACH * size)


def _sized(
    posterior: Posterior, signals: Signals, change: np.ndarray, topic: str, lead: str, remedy: str
) -> tuple[Check, float]:
    response = signals.response
    size = response.share(change[: response.lags])
    text = f"{lead}, by about {percent(size)}{most_of_all(posterior, *response.largest_path(change))}."
    level = "good" if size < CHANGED else "bad" if size > HUGE else "care"
    return Check(topic, level, f"{text} {'That is little.' if level == 'good' else remedy}"), size


def _backlash(posterior: Posterior, signals: Signals, weights: np.ndarray) -> Finding | None:
    """Each reversal loses the play, so the model's gain falls short of that for a move which carries on."""
    response = signals.response
    table = weights.reshape(response.units.shape)
    sizes = np.abs(response.steps[: response.lags] / response.units).max(axis=0)
    i, j = np.unravel_index((table * sizes).argmax(), table.shape)
    if table[i, j] <= 0:
        return None
    moves = np.abs(np.concatenate([np.diff(record.u[:, j]) for record in signals.records]))
    usual, lost = moves @ moves / moves.sum(), 2 * table[i, j] * response.input_scale[j]
    factor = 1 + lost / usual  # the weight is in terms of the model's gain, which is too small by as much
    text = (
        f"The input {posterior.records[0].input_names[j]!r} seems to have backlash or to stick: about "
        f"{lost / factor:.2g} of its move is lost at each reversal."
    )
    if (factor - 1) * sizes[i, j] < CHANGED:
        return Finding(Check("backlash", "good", f"{text} That is little."))
    effect = f"A move that carries on acts up to {factor:.2g} times as strongly as the model says."
    remedy = for_nonlinearity(posterior, "have the valve mended")
    return Finding(Check("backlash", "care", f"{text} {effect} {remedy}"), 1.0, factor)


def _saturation(posterior: Posterior, signals: Signals, weights: np.ndarray) -> Finding | None:
    """None if the gain only bends. The model's is then a compromise, and too small for the middle of the range."""
    response, first = signals.response, posterior.records[0]
    of_inputs, of_outputs = np.split(weights.reshape(2, -1), [response.units.size], axis=1)
    sizes = np.abs(response.steps[: response.lags] / response.units).max(axis=0)
    lost = of_inputs.reshape(2, *sizes.shape) * sizes
    signs = np.sign(response.steps[response.lags - 1])
    # An output's upper end goes with an input's lower one if the gain is negative.
    lost = lost + np.where(signs > 0, of_outputs[:, :, None], of_outputs[::-1, :, None]) * sizes
    end, i, j = np.unravel_index(lost.argmax(), lost.shape)
    if lost[end, i, j] < SATURATED or lost[1 - end, i, j] < -SATURATED / 2:
        return None
    ends = "both ends" if lost[1 - end, i, j] > SATURATED else f"the {('lower', 'upper')[end]} end"
    text = (
        f"The plant saturates: {first.output_names[i]!r} answers {first.input_names[j]!r} far less at {ends} of its "
        f"range. {for_nonlinearity(posterior, 'fit rows that keep clear of that')}"
    )
    return Finding(
        Check("saturation", "care", text), 1.0, 1 + float(np.maximum(lost[:, i, j], 0.0).mean()) / 2
    )


def most_of_all(posterior: Posterior, i: int, j: int) -> str:
    first = posterior.records[0]
    if first.ny * first.nu == 1:
        return ""
    return f", most of all from {first.input_names[j]!r} to {first.output_names[i]!r}"


def percent(share: float) -> str:
    if share > 5:
        return "500% or more"
    return f"{share:.1%}" if share < 0.02 else f"{share:.0%}"
