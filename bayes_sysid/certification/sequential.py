"""The sequential certificate, which assumes nothing about the data (docs/theory/sequential.md)."""

import math

import numpy as np

from ..inference.draws import Draws
from .baselines import measure_baselines
from .certificate import Certificate
from .choices import GRID_PRICES, GRID_STEPS
from .ledger import Ledger


def sequential_excess(losses: np.ndarray, *, rate: float, centre: float) -> np.ndarray:
    """g(loss) such that, for losses in [0, clip] and 0 < rate < 1 / (clip - centre),

        R <= mean(loss + g(loss)) + K / (rate N),

    where R is the mean over the N rows of each loss's expectation given the rows before it, and K the ledger's
    budget. g is never negative, and about rate (loss - centre)^2 / 2.
    """
    return centre - losses - np.log1p(rate * (centre - losses)) / rate


def sequential_certificate(
    ledger: Ledger, estimate: str, point: Draws | None, confidence: float
) -> Certificate:
    """`point` is the one model to certify through its distance from the draws, if any."""
    size, size_price = ledger.error_size(math.sqrt(2))
    ny, rows = len(size), ledger.rows
    centre, clip = float(ny), ny + 8 * math.sqrt(ny)  # in units in which each error is about 1
    unit, weights = (float(size[0]) ** 2, np.ones(1)) if ny == 1 else (1.0, 1 / size)
    prices = {**ledger.prices, "the clip": size_price}
    fixed = sum(prices.values()) - math.log(1 - confidence)

    # The grid is centred on the best rate for Gaussian errors and a typical KL, both known beforehand.
    typical = 6 + min(ledger.reference.lead_in.design.count + ledger.reference.lead_in.parameters.size, 40)
    rates = (
        -np.expm1(-(clip - centre) * math.sqrt(typical / (ny * rows)) * 2.0**GRID_STEPS)
        * 0.99
        / (clip - centre)
    )

    def clipped(errors: np.ndarray) -> np.ndarray:
        return np.fmin(((errors / size) ** 2).sum(axis=-1), clip)  # fmin sends NaN to the clip

    together = (
        ledger.draws if point is None else Draws(*map(np.concatenate, zip(ledger.draws, point, strict=True)))
    )
    count, best, sums = len(ledger.draws.x), None, np.zeros(6)
    with np.errstate(over="ignore", invalid="ignore"):
        for errors in ledger.errors(together):
            losses = clipped(errors[:count])
            if best is None:  # any rule may pick the rate, since the pick is paid for
                sample = losses[:: 1 + losses.size // 50_000]
                costs = [sequential_excess(sample, rate=rate, centre=centre).mean() for rate in rates]
                best = int(np.argmin(costs + (ledger.kl + fixed + GRID_PRICES) / (rates * rows)))
            own = losses if point is None else clipped(errors[count:])
            apart = np.zeros((1, 1)) if point is None else clipped(errors[:count] - errors[count:])
            parts = (
                losses,
                sequential_excess(losses, rate=rates[best], centre=centre),
                own,
                own == clip,
                apart,
                ((errors[0 if point is None else count :] / size) ** 2).sum(axis=-1),
            )
            sums += [part.mean(axis=0).sum() for part in parts]
    average, spread, empirical, clipped_share, distance, unclipped = sums / rows

    prices["the rate"], per_nat = float(GRID_PRICES[best]), 1 / (rates[best] * rows)
    terms = {
        "the draws' mean loss on the scored rows": average,
        "the spread of that loss": spread,
        "KL from the reference prior": ledger.kl * per_nat,
        "confidence and paid choices": (fixed + prices["the rate"]) * per_nat,
    }
    if point is not None and (risk := sum(terms.values())) >= 0:
        terms["this model's distance from the draws"] = distance + 2 * math.sqrt(risk * distance)

    error = "squared one-step error" if ny == 1 else "sum of squared, weighted one-step errors"
    bound, rivals = (
        sum(terms.values()) * unit,
        measure_baselines(ledger.posterior._problem, ledger.first, clipped),
    )
    baselines = {**rivals, "unclipped": float(np.nan_to_num(unclipped, nan=np.inf, posinf=np.inf))}
    return Certificate(
        method="sequential",
        estimate=estimate,
        quantity=f"the {error} (clipped at {clip * unit:.4g}) to be expected of {ledger.subject(estimate)}, "
        "from the same pasts with fresh noise,",
        confidence=confidence,
        bound=bound,
        empirical=float(empirical * unit),
        kl=ledger.kl,
        trivial=clip * unit,
        trivial_reason="the clip",
        rows=rows,
        terms={name: float(value * unit) for name, value in terms.items()},
        checked=ledger.checked,
        assumed=ledger.assumed,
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
            "rate": float(rates[best]) / unit,
            "centre": centre * unit,
            "lead_in_rows": ledger.first,
            "draws": count,
            "subject": ledger.subject(estimate),
        },
        baselines={name: value * unit for name, value in baselines.items()},
    )
