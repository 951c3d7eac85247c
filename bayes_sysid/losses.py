"""Losses of one prediction error. Each works on NumPy and JAX arrays, along the last axis."""

import math
from typing import Any

from scipy import special

LOSSES = ("quadratic", "norm", "l1", "huber")


def loss_of(name: str, errors: Any, threshold: Any = 1.0) -> Any:
    """The loss of each row. Huber's is r^2 / (2 threshold) up to r = `threshold`, so its slope is at most 1."""
    xp = errors.__array_namespace__()
    if name == "l1":
        return xp.sum(xp.abs(errors), axis=-1)
    squared = xp.sum(errors**2, axis=-1)
    if name == "quadratic":
        return squared
    size = xp.sqrt(xp.maximum(squared, 1e-300))  # keeps the gradient finite at zero
    if name == "norm":
        return size
    return xp.where(size <= threshold, squared / (2 * threshold), size - threshold / 2)


def log_volume(name: str, ny: int) -> float:
    """ln of the integral of exp(-loss) over all errors, which makes a Lipschitz loss a noise density."""
    if name == "l1":
        return ny * math.log(2)
    return math.log(2 * math.pi ** (ny / 2) / math.gamma(ny / 2) * _radial_integral(name, ny))


def noise_variance(name: str, ny: int) -> float:
    """The variance of each entry of a whitened innovation, under the density that the loss stands for."""
    if name in ("quadratic", "l1"):
        return 1.0 if name == "quadratic" else 2.0
    return _radial_integral(name, ny + 2) / _radial_integral(name, ny) / ny


def _radial_integral(name: str, m: int) -> float:
    """The integral of r^(m-1) exp(-loss(r)) over r > 0."""
    if name == "norm":
        return math.gamma(m)
    inner = 2 ** (m / 2 - 1) * math.gamma(m / 2) * special.gammainc(m / 2, 0.5)
    return inner + math.exp(0.5) * math.gamma(m) * special.gammaincc(m, 1.0)
