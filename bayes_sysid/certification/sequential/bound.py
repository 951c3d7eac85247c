"""The sequential inequality, which assumes nothing about the data (docs/theory/sequential.md)."""

import math
from typing import NamedTuple

import numpy as np

from ..budget.choices import GRID_PRICES, GRID_STEPS


def sequential_excess(losses: np.ndarray, *, rate: float, centre: float) -> np.ndarray:
    """g(loss) such that, for losses in [0, clip] and 0 < rate < 1 / (clip - centre),

        R <= mean(loss + g(loss)) + K / (rate N),

    where R is the mean over the N rows of each loss's expectation given the rows before it, and K the
    budget. g is never negative, and about rate (loss - centre)^2 / 2.
    """
    return centre - losses - np.log1p(rate * (centre - losses)) / rate


class Rate(NamedTuple):
    value: float
    price: float

    def terms(self, *, loss: float, excess: float, kl: float, nats: float, rows: int) -> list[float]:
        """Their sum is the bound. `loss` and `excess` are means, and `nats` is the budget less the KL."""
        per_nat = 1 / (self.value * rows)
        return [loss, excess, kl * per_nat, (nats + self.price) * per_nat]


def best_rate(
    losses: np.ndarray, *, guess: float, centre: float, clip: float, budget: float, rows: int
) -> Rate:
    """From a grid about a `guess` that was fixed beforehand. Any rule may pick, since the pick is paid for."""
    rates = -np.expm1(-(clip - centre) * guess * 2.0**GRID_STEPS) * 0.99 / (clip - centre)
    sample = losses[:: 1 + losses.size // 50_000]
    costs = [sequential_excess(sample, rate=rate, centre=centre).mean() for rate in rates]
    best = int(np.argmin(costs + (budget + GRID_PRICES) / (rates * rows)))
    return Rate(float(rates[best]), float(GRID_PRICES[best]))


def distance_term(*, risk: float, squared_distance: float) -> float:
    """What the triangle inequality adds to the draws' `risk`, for a model at that distance from them."""
    return squared_distance + 2 * math.sqrt(risk * squared_distance)
