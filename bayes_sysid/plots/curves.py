"""The curves of a model's nonlinear blocks."""

from typing import Any

import numpy as np

from ..checks.linear import curves_of
from ..errors import NotApplicableError, require_number
from ..inference.posterior import Posterior, sample_of
from .canvas import GREY, INK, band, grid, label, legend, result, with_unit
from .signals import band_name

DRAWS = 200


def curves(posterior: Posterior, *, level: float = 0.9, ax: Any = None) -> Any:
    """What each block of a `HammersteinWiener` model makes of its argument, with a band.

    A dotted line shows what no block would do. Marks along the bottom show the levels that an input was held at. In a
    pool, they are the leader's blocks.

    Parameters
    ----------
    posterior, level, ax
        As in `step`.
    """
    if not (best := curves_of(sample_of(posterior).model("map"))):
        raise NotApplicableError("This model has no nonlinear block to draw. Fit a bs.HammersteinWiener.")
    level, first = require_number("level", level, 0, 1), posterior.records[0]
    sample = sample_of(posterior)
    draws = zip(*map(curves_of, sample.problem.models(sample.draws.spread_out(DRAWS))), strict=True)
    axes = grid(ax, len(best), 1, size=(6.0, 3.6), sharex=False)
    for one, curve, others in zip(axes[:, 0], best, draws, strict=True):
        lower, upper = np.quantile([own.values for own in others], [(1 - level) / 2, (1 + level) / 2], axis=0)
        for k, values in enumerate(curve.values):
            one.plot(curve.levels, values, color=INK, linewidth=1.3, label=None if k else "MAP")
            band(one, curve.levels, lower[k], upper[k], label=None if k else band_name(posterior, level))
        one.plot(curve.levels[[0, -1]], curve.levels[[0, -1]], color=GREY, linewidth=0.8, linestyle=":")
        index = getattr(first, f"{curve.side}_names").index(curve.channel)
        name = with_unit(curve.channel, getattr(first, f"{curve.side}_units")[index])
        if curve.side == "input":
            _mark_levels(one, np.concatenate([record.u[:, index] for record in posterior.records]))
            label(one, x=name, y="After its block")
        else:
            label(one, x="Before its block", y=name)
    legend(axes)
    return result(axes)


def _mark_levels(ax: Any, u: np.ndarray) -> None:
    levels = np.unique(np.quantile(u, np.linspace(0, 1, 200), method="nearest"))
    ax.plot(levels, np.full(len(levels), 0.02), "|", color=GREY, transform=ax.get_xaxis_transform())
