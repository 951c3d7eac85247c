"""The spectral inequality: the steady-state error, for Gaussian data (docs/theory/spectral.md)."""

import math

import numpy as np

from ...lti.norms import h2_norm
from ...lti.system import System, markov
from ..budget.choices import GRID_PRICES, GRID_STEPS


def spectral_factor(*, inverse_temperature: float, peak: float, rows: int, designed: bool = False) -> float:
    """With x = 2 lambda M / N, where M bounds every draw's error spectrum, and K the budget,

        the draws' mean error variance <= (mean loss + K / lambda) x / ln(1 + x) + D / N.

    For a designed input the factor is 1 + x, there is no D, and the bound is on the loss of a repeated run.
    """
    x = 2 * float(inverse_temperature) * peak / rows
    if designed or not 1e-12 < x < math.inf:
        return 1 + x
    return x / math.log1p(x)


def best_temperature(
    *, guess: float, loss: float, budget: float, peak: float, rows: int, designed: bool
) -> tuple[float, float, float]:
    """lambda from a grid about a `guess` that was fixed beforehand, with its factor and its price."""
    grid = guess * 2.0**GRID_STEPS
    factors = [spectral_factor(inverse_temperature=v, peak=peak, rows=rows, designed=designed) for v in grid]
    best = int(np.argmin((loss + (budget + GRID_PRICES) / grid) * factors))
    return float(grid[best]), factors[best], float(GRID_PRICES[best])


def distance_from_mean(own: System, others: list[System]) -> float:
    """At least the H2 distance between one system and the mean of the others: exact taps, and every tail in full."""
    lags = 200 + 2 * len(own.A)

    def tail(system: System) -> float:
        A, B, C, D = system
        return h2_norm(System(A, np.linalg.matrix_power(A, lags - 1) @ B, C, 0 * D))

    while tail(own) > 1e-4 * h2_norm(own) and lags < 5000:
        lags *= 2
    batches = (
        System(*map(np.array, zip(*others[i : i + 20], strict=True))) for i in range(0, len(others), 20)
    )
    mean = sum(markov(batch, lags).sum(axis=0) for batch in batches) / len(others)
    return float(np.linalg.norm(markov(own, lags) - mean) + tail(own) + np.mean([*map(tail, others)]))


def distance_term(*, risk: float, squared_distance: float) -> float:
    """What the triangle inequality adds to the draws' `risk`, for a model at that distance from them."""
    return squared_distance + 2 * math.sqrt(risk * squared_distance)
