"""Choices among alternatives fixed beforehand, and what they cost.

An alternative with weight w adds ln(1/w) nats to a certificate. The weights of each choice sum to at most 1.
"""

import math

import numpy as np

FALLBACK_WEIGHT = 0.1  # kept for draws that stand in for chains that have not converged
GRID_STEPS = np.arange(-5, 6)
_GRID_WEIGHTS = np.array([0.01, 0.01, 0.02, 0.04, 0.12, 0.6, 0.12, 0.04, 0.02, 0.01, 0.01])
GRID_PRICES = -np.log(_GRID_WEIGHTS)  # of a first guess times 2^step


def draw_count(rows: int, ny: int) -> int:
    """How many draws a certificate speaks of. It depends on the record's shape alone, so it is free."""
    return int(np.clip(4e6 // (rows * ny), 20, 200))


def draw_prices(converged: bool) -> dict[str, float]:
    return {"the kind of draws": -math.log(1 - FALLBACK_WEIGHT if converged else FALLBACK_WEIGHT)}


def paid_rescaling(guess: np.ndarray, wanted: np.ndarray, base: float) -> tuple[np.ndarray, float]:
    """`guess` times whole powers of `base` that bring it within a factor `base` of `wanted`, and their price.

    The power 0 has weight 0.9, and the power k has weight 0.05 / (|k| (|k| + 1)).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        powers = np.trunc((np.log(wanted) - np.log(guess)) / math.log(base))
    powers = np.where(np.isfinite(powers), powers, 0.0)
    return guess * base**powers, float(sum(power_price(int(k)) for k in powers))


def power_price(power: int) -> float:
    return math.log(20 * abs(power) * (abs(power) + 1)) if power else -math.log(0.9)
