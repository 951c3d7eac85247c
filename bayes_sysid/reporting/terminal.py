"""The findings as text: the plant first, then the held-out rows, the verdict and the guarantee."""

import textwrap
from collections.abc import Callable

import numpy as np

from ..checks.verdict.response import MOST_PATHS, Response
from ..core.words import in_words
from ..data.units import time_unit
from ..inference.posterior import sample_of
from ..inference.summary import choice_lines
from . import answers
from .findings import Findings, describe
from .plant import path_name

WIDTH = 100
TIMES = 5  # at which the step response is listed


def as_text(findings: Findings, spelled: Callable[[str], str], details: bool) -> str:
    """`spelled` puts advice in the reader's terms."""
    prediction, guarantee = answers.prediction(findings), answers.guarantee(findings)
    parts = [
        "\n".join(textwrap.fill(spelled(line), WIDTH) for line in describe(findings.posterior).splitlines()),
        _plant(findings),
        _steps(findings),
        f"Held-out rows: {prediction.headline}\n{_indented(spelled, prediction.lines)}",
        str(findings.verdict._spelled(spelled)),
        "\n  ".join([f"Guarantee: {guarantee.headline}", *map(spelled, guarantee.lines)]),
        _choice(findings),
    ]
    more = (
        map(spelled, _details(findings))
        if details
        else ["--details adds the diagnostics, scores and assumptions."]
    )
    return "\n\n".join(filter(None, [*parts, *more]))


def _indented(spelled: Callable[[str], str], lines: tuple[str, ...]) -> str:
    return "\n".join(
        textwrap.fill(spelled(line), WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines
    )


def _plant(findings: Findings) -> str:
    every = [reading for group in findings.plant.values() for reading in group]
    if not every:
        return ""
    names, values = max(len(r.name) for r in every), max(len(r.value) for r in every)
    lines = ["The plant, as medians and 90% intervals"]
    for title, group in findings.plant.items():
        lines += [f"  {title}", *(f"    {r.name:{names}}  {r.value:{values}}  ({r.interval})" for r in group)]
    return "\n".join(lines)


def _steps(findings: Findings) -> str:
    posterior, first = findings.posterior, findings.posterior.records[0]
    if not (findings.linear and 0 < first.ny * first.nu <= MOST_PATHS):
        return ""
    with np.errstate(all="ignore"):
        response = Response.of(posterior, findings.linear)
    lags = np.unique(np.linspace(0, response.lags - 1, TIMES + 1)[1:].round().astype(int))
    rows = [["after", *(f"{lag * first.dt:g} {time_unit(first)}".strip() for lag in lags)]]
    for i, j in np.ndindex(first.ny, first.nu):
        pairs = zip(response.steps[lags, i, j], response.half_widths[lags, i, j], strict=True)
        cells = [f"{_rounded(value, 3)} +-{_rounded(half, 1)}" for value, half in pairs]
        rows.append([path_name(first, i, j), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(["The response to a unit step, with its 90% band", *lines])


def _rounded(number: float, digits: int) -> str:
    return f"{float(f'{number:.{digits}g}'):g}"


def _choice(findings: Findings) -> str:
    if findings.selection is None:
        return "\n".join(choice_lines(sample_of(findings.posterior)))
    lines = [
        f"  {row.weight:4.0%}  {in_words(row.structure)}, log evidence {row.log_evidence:.1f}"
        for row in findings.selection.ranking
    ]
    lines += [f"  {name} failed: {reason}" for name, reason in findings.selection.failed.items()]
    return "\n".join(["The structures that were compared, with their weights in the pool", *lines])


def _details(findings: Findings) -> list[str]:
    def part(name: str) -> str:
        missing = findings.missing.get(name)
        return textwrap.fill(f"No {name}: {missing}", WIDTH) if missing else str(getattr(findings, name))

    return [str(findings.posterior.diagnostics), *map(part, ("residuals", "comparison", "certificate"))]
