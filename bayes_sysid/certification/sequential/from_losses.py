"""The sequential certificate for any model at all, from its draws' losses and a KL."""

import math
from typing import Any

import numpy as np

from ...errors import require_number
from ...lti.arrays import as_array
from ..budget.change_of_measure import LEAST_KL
from ..certificate import Certificate
from .bound import Rate, best_rate, sequential_excess
from .certificate import KL, MEAN_LOSS, PAID, SPREAD

CENTRES = 0.5 ** np.arange(1, 8)  # shares of the clip. Picking one is paid for
TYPICAL_NATS = 12.0


def sequential_bound(losses: Any, kl: float, clip: float, confidence: float = 0.95) -> Certificate:
    """Bound the mean loss to be expected of some draws, from the same pasts with fresh noise.

    The prior, the loss and `clip` must not depend on these rows.

    Parameters
    ----------
    losses
        (draws, rows): each draw's non-negative loss on each row, whose prediction uses earlier rows only.
    kl
        The mean over these draws of ln(rho / prior), where rho is the density that they were drawn from.
    clip
        The losses are cut off at this value.
    confidence
        The probability of the statement.

    Returns
    -------
    Certificate
        Its `bound` is on the clipped loss, in the units of `losses`.
    """
    table, clip = np.atleast_2d(as_array("losses", losses)), require_number("clip", clip, 1e-100, 1e100)
    if table.ndim > 2 or not table.size or table.min() < 0:
        raise ValueError(f"`losses` has shape {table.shape}. Give (draws, rows), with no value below zero.")
    kl, confidence = require_number("kl", kl, LEAST_KL), require_number("confidence", confidence, 0, 1)
    (count, rows), clipped = table.shape, np.minimum(table, clip)
    nats = math.log(len(CENTRES) / (1 - confidence))

    def about(centre: float) -> tuple[list[float], Rate, float]:
        guess = math.sqrt(TYPICAL_NATS / rows) / centre
        rate = best_rate(clipped, guess=guess, centre=centre, clip=clip, budget=kl + nats, rows=rows)
        excess = float(sequential_excess(clipped, rate=rate.value, centre=centre).mean())
        return (
            rate.terms(loss=float(clipped.mean()), excess=excess, kl=kl, nats=nats, rows=rows),
            rate,
            centre,
        )

    values, rate, centre = min(map(about, clip * CENTRES), key=lambda found: sum(found[0]))
    return Certificate(
        method="sequential",
        estimate="given draws",
        quantity=f"the loss (clipped at {clip:.4g}) to be expected of these {count} draws on average, from the "
        "same pasts with fresh noise,",
        confidence=confidence,
        bound=sum(values),
        empirical=values[0],
        kl=kl,
        trivial=clip,
        trivial_reason="the clip",
        rows=rows,
        terms=dict(zip((MEAN_LOSS, SPREAD, KL, PAID), values, strict=True)),
        checked=(),
        assumed=(
            "Each row's loss depends on that row, on earlier rows and on the draw, and on nothing else. So no "
            "scaling or initial state was learned from these rows, unless it is part of the draw.",
            "The prior, the loss and the clip were chosen without looking at these rows.",
            "`kl` is the mean of ln(rho / prior) at these very draws, which follow rho.",
        ),
        scope=f"Not covered: the part beyond the clip, which {np.mean(table > clip):.1%} of the losses have.",
        prices={"the centre": math.log(len(CENTRES)), "the rate": rate.price},
        details={"clip": clip, "rate": rate.value, "centre": float(centre), "draws": count},
        baselines={"unclipped": float(table.mean())},
    )
