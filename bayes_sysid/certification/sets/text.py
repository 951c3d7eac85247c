"""The sentences in which a confidence set is printed."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from ...core.words import reading_name
from ...lti.model import Model
from ..certificate import WIDTH
from .answers import Band, Figure


def laid_out(lines: list[str]) -> str:
    filled = [textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines]
    return "\n".join(["Confidence set", *filled])


def opening(confidence: float, guarantee: bool, warned: bool) -> str:
    level = f"{100 * confidence:.10g}%"
    claim = (
        f"If the assumptions below hold, the true system is in this set with probability at least {level}."
    )
    if warned:
        return f"{claim} Read the warnings first."
    if not guarantee:
        return (
            f"{claim} The memory was proposed from this record, so all of it is an estimate, not a guarantee."
        )
    return claim


def parameters(intervals: dict[str, Band], readings: dict[str, np.ndarray], model: Model) -> Iterator[str]:
    for name, band in intervals.items():
        for index in np.ndindex(band.lower.shape):
            if name not in readings:
                yield _interval(f"The parameter {name}{list(index) if index else ''}", band, index)
            elif (present := readings[name])[index]:
                yield _interval(f"The parameter {reading_name(name, index, present, model)}", band, index)


def dc_gains(band: Band, model: Model) -> Iterator[str]:
    for i, j in np.ndindex(model.ny, model.nu):
        yield _interval(f"The DC gain from {model.input_names[j]} to {model.output_names[i]}", band, (i, j))


def h2_error(part: str, error: Figure, size: float, informative: bool) -> str:
    """`part` is "plant" or "predictor", and `size` is its H2 norm in the MAP."""
    first = sentence(f"The H2 error of the MAP's {part}", error)
    if informative:
        return f"{first} The zero model is {size:.4g} from the MAP."
    return f"{first} That is NOT INFORMATIVE: the zero model is no farther from the MAP ({size:.4g})."


def sentence(what: str, figure: Figure) -> str:
    """Only a proved, finite figure is an upper limit."""
    if figure.value == math.inf:
        return f"{what} gets no finite limit from this set{'' if figure.exact else ' (numerical)'}."
    return f"{what} is at most {figure}." if figure.exact else f"{what} was found to reach {figure}."


def _interval(what: str, band: Band, index: tuple[int, ...]) -> str:
    lower, upper = band.lower[index], band.upper[index]
    if lower == -math.inf and upper == math.inf:
        return sentence(what, Figure(math.inf, band.exact))
    limits = f"{lower:.4g} to {upper:.4g}"
    return (
        f"{what} is from {limits} (exact)."
        if band.exact
        else f"{what} was found to range from {limits} (numerical)."
    )
