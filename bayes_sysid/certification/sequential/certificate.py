"""The sequential inequality applied to a posterior, and put into words."""

import math

import numpy as np

from ...model.draws import Draws
from ..baselines import measure_baselines
from ..budget.change_of_measure import Budget
from ..certificate import Certificate
from .bound import best_rate, distance_term, sequential_excess

DISTANCE = "this model's distance from the draws"
MEAN_LOSS, SPREAD = "the draws' mean loss on the scored rows", "the spread of that loss"
KL, PAID = "KL from the reference prior", "confidence and paid choices"


def sequential_certificate(
    budget: Budget, estimate: str, point: Draws | None, confidence: float
) -> Certificate:
    """`point` is the one model to certify through its distance from the draws, if any."""
    size, size_price = budget.error_size(math.sqrt(2))
    ny, rows, count = len(size), budget.rows, len(budget.draws)
    centre, clip = float(ny), ny + 8 * math.sqrt(ny)  # in units in which each error is about 1
    unit, weights = (float(size[0]) ** 2, np.ones(1)) if ny == 1 else (1.0, 1 / size)
    prices = {**budget.prices, "the clip": size_price}
    nats = sum(prices.values()) - math.log(1 - confidence)
    guess = math.sqrt(budget.typical_nats / (ny * rows))  # the best rate for Gaussian errors

    def clipped(errors: np.ndarray) -> np.ndarray:
        return np.fmin(((errors / size) ** 2).sum(axis=-1), clip)  # fmin sends NaN to the clip

    rate, sums = None, np.zeros(6)
    with np.errstate(over="ignore", invalid="ignore"):
        for errors in budget.errors(budget.draws.joined(point)):
            losses = clipped(errors[:count])
            rate = rate or best_rate(
                losses, guess=guess, centre=centre, clip=clip, budget=budget.kl + nats, rows=rows
            )
            excess = sequential_excess(losses, rate=rate.value, centre=centre)
            own = ((errors[0 if point is None else count :] / size) ** 2).sum(axis=-1)
            apart = np.zeros((1, 1)) if point is None else clipped(errors[:count] - errors[count:])
            parts = (losses, excess, np.fmin(own, clip), ~(own < clip), apart, own)
            sums += [part.mean(axis=0).sum() for part in parts]
    average, spread, empirical, clipped_share, distance, unclipped = sums / rows

    assert rate is not None
    prices["the rate"] = rate.price
    values = rate.terms(loss=average, excess=spread, kl=budget.kl, nats=nats, rows=rows)
    terms = dict(zip((MEAN_LOSS, SPREAD, KL, PAID), values, strict=True))
    if point is not None and sum(values) >= 0:
        terms[DISTANCE] = distance_term(risk=sum(values), squared_distance=distance)

    error = "squared one-step error" if ny == 1 else "sum of squared, weighted one-step errors"
    rivals = measure_baselines(budget.sample.problem, budget.first, clipped)
    baselines = {**rivals, "unclipped": float(np.nan_to_num(unclipped, nan=np.inf, posinf=np.inf))}
    return Certificate(
        method="sequential",
        estimate=estimate,
        quantity=f"the {error} (clipped at {clip * unit:.4g}) to be expected of {budget.subject(estimate)}, "
        "from the same pasts with fresh noise,",
        confidence=confidence,
        bound=sum(terms.values()) * unit,
        empirical=float(empirical * unit),
        kl=budget.kl,
        trivial=clip * unit,
        trivial_reason="the clip",
        rows=rows,
        terms={name: float(value * unit) for name, value in terms.items()},
        checked=budget.checked,
        assumed=budget.assumed,
        notes=(
            f"The loss measured on the scored rows is {empirical * unit:.4g}; {clipped_share:.1%} of them were "
            "clipped, and the part of an error beyond the clip is not covered.",
            "It covers one-step prediction only: not free-run simulation, nor operating conditions that the "
            "record did not visit. Nothing is assumed about the plant, the input or the noise.",
        ),
        weights=tuple(map(float, weights)),
        prices=prices,
        details={
            "clip": clip * unit,
            "clipped_share": float(clipped_share),
            "rate": rate.value / unit,
            "centre": centre * unit,
            "lead_in_rows": budget.first,
            "draws": count,
            "subject": budget.subject(estimate),
        },
        baselines={name: value * unit for name, value in baselines.items()},
    )
