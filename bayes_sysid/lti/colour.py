"""Whether errors are white: the Ljung-Box test, on any number of records and across gaps.

A signal is a list with one array (channels, rows) for each record. No lag crosses into the next record.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

FALSE_ALARM = 0.01  # of each verdict, over all channels together, and of each lag's band
DEFAULT_LAGS = 25
NOTABLE = 0.2  # as a correlation between errors
FEWEST_PAIRS = 10  # of measured values, for a lag to be tested
ROUNDING = 1e-11  # errors below this share of the output are not noise, and are not tested


class Whiteness(NamedTuple):
    """Each output's p-value, its autocorrelations (lags + 1, ny), and the usual number of pairs behind one."""

    p: np.ndarray
    autocorrelation: np.ndarray
    pairs: float


def are_coloured(errors: Sequence[np.ndarray]) -> bool:
    """The test's verdict on each record's errors (rows, ny), which are NaN in the gaps."""
    signal, seen = standardised(errors, errors), [~np.isnan(part).T * 1.0 for part in errors]
    products = lagged_products(signal, signal, usual_lags(seen))
    return bool(rejected(whiteness(products, seen).p).any())


def matter(correlations: np.ndarray, rows: float) -> np.ndarray:
    """Which correlations between errors are beyond chance, and also large enough to mislead a fit."""
    return np.abs(correlations) > max(NOTABLE, 4 / np.sqrt(rows))


def usual_lags(seen: list[np.ndarray]) -> int:
    """`seen` is 1 where an output was measured, and else 0. Sparse values need longer lags to meet."""
    longest, share = max(part.shape[1] for part in seen), np.hstack(seen).mean()
    return min(int(DEFAULT_LAGS / max(share, 0.1)), longest // 5)


def whiteness(products: np.ndarray, seen: list[np.ndarray]) -> Whiteness:
    """Each output's errors against the past errors of all outputs, from the `products` of the standardised ones."""
    lags = len(products) - 1
    if not all(part.all() for part in seen):
        return _across_gaps(products, lagged_products(seen, seen, lags))
    pairs = np.array([sum(max(part.shape[1] - k, 0) for part in seen) for k in range(lags + 1)])
    rows, correlations = pairs[0], products / pairs[0]
    shares, rank = explained(correlations[0], correlations[1:])
    statistic = rows * (rows + 2) * (shares / pairs[1:, None]).sum(axis=0)
    stretch = 1 + max(2 * lags - 5, 0) / rows  # on a short record its variance exceeds chi-squared's
    p = special.chdtrc(max(rank, 1) * lags / stretch, statistic / stretch)
    return Whiteness(p, np.diagonal(correlations, axis1=1, axis2=2).copy(), rows)


def _across_gaps(products: np.ndarray, pairs: np.ndarray) -> Whiteness:
    """The same test where each lag has its own number of `pairs` (k, i, j) of measured values."""
    sizes = np.sqrt(np.diagonal(products[0]) / np.diagonal(pairs[0])) + 1e-300
    used = pairs >= FEWEST_PAIRS
    correlations = np.where(used, products / np.maximum(pairs, 1), 0.0) / sizes[:, None] / sizes
    statistic, freedom = (correlations**2 * pairs)[1:].sum(axis=(0, 2)), used[1:].sum(axis=(0, 2))
    stretch = 1 + 2 * freedom / np.diagonal(pairs[0])
    own = np.diagonal(pairs[1:], axis1=1, axis2=2)
    usual = np.median(own[own >= FEWEST_PAIRS]) if (own >= FEWEST_PAIRS).any() else 1.0
    p = special.chdtrc(np.maximum(freedom, 1) / stretch, statistic / stretch)
    return Whiteness(p, np.diagonal(correlations, axis1=1, axis2=2).copy(), float(usual))


def rejected(p: np.ndarray) -> np.ndarray:
    """The p-values share the false alarms evenly."""
    return p * p.size < FALSE_ALARM


def standardised(parts: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The signal of `parts` (rows, channels), with mean 0 and variance 1 over all of them.

    A channel that is rounding error beside its reference is 0, as is a gap.
    """
    x = np.ascontiguousarray(np.concatenate(parts).T)
    x = np.nan_to_num(x - np.nanmean(x, axis=1, keepdims=True), copy=False)
    size = np.abs(x).max(axis=1)
    largest = [np.nanmax(np.abs(reference), axis=0, initial=0.0) for reference in references]
    moves = size > ROUNDING * np.max(largest, axis=0)
    x /= np.where(moves, size, np.inf)[:, None]
    x /= np.where(moves, x.std(axis=1), 1.0)[:, None]
    return np.split(x, np.cumsum([len(part) for part in parts])[:-1], axis=1)


def lagged_products(left: list[np.ndarray], right: list[np.ndarray], lags: int) -> np.ndarray:
    """The sums of left[i, t] right[j, t - k], as (k, i, j)."""
    sums = np.zeros((lags + 1, len(left[0]), len(right[0])))
    for a, b in zip(left, right, strict=True):
        for k in range(min(lags + 1, a.shape[1])):
            sums[k] += a[:, k:] @ b[:, : b.shape[1] - k].T
    return sums


def explained(gram: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, int]:
    """products' gram^-1 products over the last axis, and the rank of `gram`."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values[-1]
    return ((products @ vectors[:, kept]) ** 2 / values[kept]).sum(axis=-1), int(kept.sum())
