"""Plots of what a certificate is made of, and of how the paper's bound falls with the record's length."""

import math
import textwrap
from typing import Any

import numpy as np

from ..certification.certificate import RIVALS, Certificate
from ..certification.paper.planning import mixing_gap
from ..errors import require_number
from ..lti.arrays import as_array
from .canvas import BLUE, GREY, INK, PLAIN, RED, grid, label, legend

LINEAR_RANGE = 30  # the ratio of the bound to the trivial level beyond which the axis is logarithmic


def certificate(certificate: Certificate, *, ax: Any = None) -> Any:
    """The terms that add up to the bound, beside the baselines and the level at which it would say nothing.

    Parameters
    ----------
    certificate
        Any `Certificate`.
    ax
        As in `step`.
    """
    if not isinstance(certificate, Certificate):
        raise ValueError(f"Expected the result of `bs.certify`, not {type(certificate).__name__}.")
    rivals = {
        certificate._rivals[name]: value for name, value in certificate.baselines.items() if name in RIVALS
    }
    bound = "bound" if certificate.guarantee else "estimated bound"
    names = [*certificate.terms, bound, "trivial level", *rivals]
    values = np.array(
        [*certificate.terms.values(), certificate.bound, certificate.trivial, *rivals.values()], float
    )
    count, finite = len(certificate.terms), np.isfinite(values)
    axes = grid(ax, 1, 1, size=(7.5, 0.6 + 0.42 * len(names)))
    one, sizes = axes.item(), np.abs(values[finite & (values != 0)])
    compared = values[count:][finite[count:] & (values[count:] > 0)]
    wide = len(compared) > 1 and compared.max() > LINEAR_RANGE * compared.min()
    logarithmic = wide and not (values < 0).any()

    widths, starts = np.where(finite, values, 1.2 * sizes.max(initial=0) or 1.0), np.zeros(len(values))
    if logarithmic:  # lengths do not add on such an axis, so every bar starts at its left edge
        one.set_xscale("log")
        edge = max(sizes.min(), compared.min() * 1e-4) / 3
        starts[:], widths = edge, np.maximum(widths - edge, 0)
    else:
        starts[1:count] = np.cumsum((widths * finite)[:count])[:-1] * finite[1:count]
    verdict = BLUE if certificate.informative else RED
    colors = [*["#7fb8d8"] * count, verdict, *["#bbbbbb"] * (1 + len(rivals))]
    bars = one.barh(np.arange(len(names)), widths, left=starts, height=0.62, color=colors)
    for bar in np.array(bars, dtype=object)[~finite]:
        bar.set(hatch="//", edgecolor="white")
    texts = [f"{value:.3g}" if math.isfinite(value) else "not finite" for value in values]
    one.bar_label(bars, texts, padding=4, fontsize="small")
    one.set_yticks(np.arange(len(names)), [textwrap.fill(name, 34) for name in names], **PLAIN)
    one.axhline(count - 0.5, color=GREY, linewidth=0.6)
    one.grid(False, axis="y")
    one.use_sticky_edges = False
    one.margins(x=0.14)
    one.set(ylim=(len(names) - 0.5, -0.5), xlim=(min(starts.min(), (starts + widths).min()), None))
    claim = "guarantee" if certificate.guarantee else "estimate, not a guarantee"
    title = f"{certificate.method.capitalize()} ({certificate.estimate}): "
    title += f"{100 * certificate.confidence:g}% {claim}"
    quantity = textwrap.fill(certificate.quantity[:1].upper() + certificate.quantity[1:].rstrip(","), 70)
    if not certificate.informative:
        title += ", VACUOUS" if certificate.vacuous else ", NOT INFORMATIVE"
    label(one, title=title)
    one.set_xlabel(quantity, fontsize="small", **PLAIN)
    return one


def bound_against_rows(
    rows: Any = None, *, trivial: float | None = None, name: str | None = None, ax: Any = None, **options: Any
) -> Any:
    """The paper's bound against the number of rows.

    Parameters
    ----------
    rows
        A vector of lengths, by default from 10^2 to 10^12.
    trivial
        A level to mark, such as the outputs' variance. By default it is the largest loss that the constants allow,
        which exists only for bounded noise.
    name
        The curve's label.
    ax
        As in `step`. A second call with the same one adds another curve.
    **options
        The arguments of `mixing_gap`, without `n`.
    """
    if "n" in options:
        raise ValueError("Give the numbers of rows as `rows`, and leave out `n`.")
    counts = np.geomspace(1e2, 1e12, 61) if rows is None else np.sort(as_array("rows", rows).ravel())
    gaps = np.array([mixing_gap(n=round(n), **options) for n in counts])
    level = _largest_loss(options) if trivial is None else require_number("trivial", trivial)
    axes = grid(ax, 1, 1, size=(6.5, 3.6))
    one = axes.item()
    name = "" if name is None else str(name)
    name = name or f"{options.get('form', 'theorem')}, {options.get('loss', 'quadratic')} loss"
    one.loglog(counts, np.where(np.isfinite(gaps), gaps, np.nan), label=name)
    marked = f"trivial level, {level:.3g}"
    if math.isfinite(level) and marked not in [drawn.get_label() for drawn in one.lines]:
        one.axhline(level, color=INK, linestyle="--", linewidth=1, label=marked)
    one.margins(x=0)
    label(one, x="Rows N", y="Bound on true less empirical loss")
    legend(axes, columns=3)
    for text in one.get_legend().get_texts():
        text.set(**PLAIN)
    return one


def _largest_loss(options: dict[str, Any]) -> float:
    """|y| is at most b l1, and a prediction at most the predictors' l1 times that."""
    data, loss = options["data"], options.get("loss", "quadratic")
    if not data.bounded:
        return math.inf
    error = data.noise_size * data.l1 * (1 + options["predictors"].l1)
    return error * {"quadratic": error, "l1": math.sqrt(data.outputs or data.channels)}.get(loss, 1.0)
