"""A mean of several models' predictions that one stray model cannot carry off. In NumPy or JAX."""

from typing import Any

GUARD = 3.0  # times the distance from the median within which three quarters of the weight lies


def guarded_mean(values: Any, weights: Any) -> Any:
    """Over axis 0. The `weights` sum to 1."""
    return values.__array_namespace__().tensordot(weights, guarded(values, weights), axes=1)


def guarded(values: Any, weights: Any) -> Any:
    """With each that lies far from the others moved in to the guard."""
    xp, median = values.__array_namespace__(), _quantile(values, weights, 0.5)
    reach = GUARD * _quantile(xp.abs(values - median), weights, 0.75)
    return xp.clip(values, median - reach, median + reach)


def _quantile(values: Any, weights: Any, share: float) -> Any:
    xp = values.__array_namespace__()
    order = xp.argsort(values, axis=0)
    place = xp.argmax(xp.cumsum(xp.asarray(weights)[order], axis=0) > share - 1e-6, axis=0, keepdims=True)
    return xp.take_along_axis(values, xp.take_along_axis(order, place, axis=0), axis=0)
