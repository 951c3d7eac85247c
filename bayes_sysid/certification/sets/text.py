"""A confidence set in words."""

import math
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...inference.summary import reading_name
from ...lti.model import Model
from ..certificate import WIDTH
from .answers import Band, Figure

if TYPE_CHECKING:
    from .confidence_set import ConfidenceSet


def describe(
    found: "ConfidenceSet",
    model: Model,
    readings: dict[str, np.ndarray],
    *,
    part: str,
    drawn: str,
    any_order: bool,
    searched: bool,
) -> str:
    """`model` is the MAP, whose "plant" or "predictor" `part` is judged, and `drawn` names the draws."""
    lines = [_opening(found)]
    if found.empty:
        lines.append("No model was found in it, so an assumption is probably false.")
    lines += _intervals(found, model, readings)
    size = found.baselines["zero"]
    lines.append(_sentence(f"The H2 error of the MAP's {part}", found.h2_error(of=part)))
    if found.informative:
        lines[-1] += f" The zero model is {size:.4g} from the MAP."
    else:
        lines[-1] += f" That is NOT INFORMATIVE: the zero model is no farther from the MAP ({size:.4g})."
    if not any_order:
        lines.append(_sentence("The MAP's parameter error", found.parameter_error()))
    if found.excess_risk:
        lines.append(_sentence(f"The excess squared error of {drawn},", found.excess_risk))
    lines.append(f"The set's radius in standard errors is {found.radius}.")
    if searched:
        lines.append(
            "A numerical figure comes from a search. The true one can be larger, so it is no guarantee."
        )
    lines += [f"Assumed: {text}" for text in found.assumed]
    lines += [f"WARNING: {text}" for text in found.warnings]
    filled = [textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines]
    return "\n".join(["Confidence set", *filled])


def _opening(found: "ConfidenceSet") -> str:
    level = f"{100 * found.confidence:.10g}%"
    claim = (
        f"If the assumptions below hold, the true system is in this set with probability at least {level}."
    )
    if found.warnings:
        return f"{claim} Read the warnings first."
    if not found.guarantee:
        return (
            f"{claim} The memory was proposed from this record, so all of it is an estimate, not a guarantee."
        )
    return claim


def _intervals(found: "ConfidenceSet", model: Model, readings: dict[str, np.ndarray]) -> Iterator[str]:
    intervals = found.parameter_intervals()
    for name, band in intervals.items():
        for index in np.ndindex(band.lower.shape):
            if name not in readings:
                yield _interval(f"The parameter {name}{list(index) if index else ''}", band, index)
            elif (present := readings[name])[index]:
                yield _interval(f"The parameter {reading_name(name, index, present, model)}", band, index)
    if intervals and readings:  # a process model's gains are among its parameters
        return
    for i, j in np.ndindex(model.ny, model.nu):
        what = f"The DC gain from {model.input_names[j]} to {model.output_names[i]}"
        yield _interval(what, found.dc_gain_interval(), (i, j))


def _sentence(what: str, figure: Figure) -> str:
    """Only a proved, finite figure is an upper limit."""
    if figure.value == math.inf:
        return f"{what} gets no finite limit from this set{'' if figure.exact else ' (numerical)'}."
    return f"{what} is at most {figure}." if figure.exact else f"{what} was found to reach {figure}."


def _interval(what: str, band: Band, index: tuple[int, ...]) -> str:
    lower, upper = band.lower[index], band.upper[index]
    if lower == -math.inf and upper == math.inf:
        return _sentence(what, Figure(math.inf, band.exact))
    limits = f"{lower:.4g} to {upper:.4g}"
    return (
        f"{what} is from {limits} (exact)."
        if band.exact
        else f"{what} was found to range from {limits} (numerical)."
    )
