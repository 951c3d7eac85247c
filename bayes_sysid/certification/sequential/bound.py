"""The sequential inequality, which assumes nothing about the data (docs/theory/sequential.md)."""

import math
from typing import NamedTuple

import numpy as np

from ..budget.choices import GRID_PRICES, GRID_STEPS


def sequential_excess(losses: np.ndarray, *, rate: float, centre: float) -> np.ndarray:
    """g(loss) such that, for losses in [0, clip] and 0 < rate < 1 / (clip - centre),

        R <= mean(loss + g(loss)) + K / (rate N),

    where R is the mean over the N rows of each loss's expectation given the rows before it, and K the
    budget. g is never negative, and about rate (loss - centre)^2 / 2. If each expectation is given only what
    was known k rows earlier, N / k takes the place of N.
    """
    return centre - losses - np.log1p(rate * (centre - losses)) / rate


class Rate(NamedTuple):
    value: float
    price: float

    def terms(self, *, loss: float, excess: float, kl: float, nats: float, rows: float) -> list[float]:
        """Their sum is the bound. `loss` and `excess` are means, and `nats` is the budget less the KL."""
        per_nat = 1 / (self.value * rows)
        return [loss, excess, kl * per_nat, (nats + self.price) * per_nat]


def best_rate(
    losses: np.ndarray, *, guess: float, centre: float, clip: float, budget: float, rows: float
) -> Rate:
    """From a grid about a `guess` that was fixed beforehand. Any rule may pick, since the pick is paid for."""
    rates = -np.expm1(-(clip - centre) * guess * 2.0**GRID_STEPS) * 0.99 / (clip - centre)
    sample = losses[:: 1 + losses.size // 50_000]
    costs = [sequential_excess(sample, rate=rate, centre=centre).mean() for rate in rates]
    best = int(np.argmin(costs + (budget + GRID_PRICES) / (rates * rows)))
    return Rate(float(rates[best]), float(GRID_PRICES[best]))


class Closeness(NamedTuple):
    """Of the draws' predictions to one model's, as means over the rows: B^2, V and T^2 in the proof."""

    squared_bias: float
    spread: float
    squared_overshoot: float


def closeness_sums(apart: np.ndarray, *, margin: float, clip: float) -> np.ndarray:
    """The sums for `Closeness`, from the weighted differences (draws, rows, ny) of the predictions.

    Each is shrunk to a length of at most `margin`. One that is not finite is shrunk to zero, and pays the clip.
    """
    lengths = np.sqrt((apart**2).sum(axis=-1))
    share = margin / np.maximum(lengths, max(margin, 1e-300))
    shrunk = np.where(np.isfinite(lengths)[..., None], apart * share[..., None], 0.0)
    overshoot = np.fmin(np.maximum(lengths - margin, 0.0) ** 2, clip)
    return np.array(
        [(shrunk.mean(axis=0) ** 2).sum(), (shrunk**2).sum() / len(apart), overshoot.sum() / len(apart)]
    )


def one_model_bound(risk: float, closeness: Closeness) -> float:
    """If the draws' risk at the clip (sqrt(c) + margin)^2 is at most `risk`, with margin <= sqrt(c), then the
    one model's risk R at the clip c obeys

        sqrt(R) <= B + sqrt((sqrt(risk) + T)^2 - V + B^2).

    The model may have been chosen in any way, and afterwards. Values that contradict `risk` give infinity.
    """
    bias, spread, overshoot = closeness
    inner = (math.sqrt(risk) + math.sqrt(overshoot)) ** 2 - spread + bias if risk >= 0 else math.nan
    return (math.sqrt(bias) + math.sqrt(inner)) ** 2 if inner >= 0 else math.inf
