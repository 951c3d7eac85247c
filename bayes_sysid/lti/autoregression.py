"""Autoregressions by least squares. One QR factor of the lagged rows serves every order."""

from collections.abc import Sequence

import numpy as np

from .system import triangular_factor

LONGEST_FILTER = 25
EXACT = 1e-9  # of a signal's deviation. Smaller errors count as this size


def lagged_factor(signals: Sequence[np.ndarray], lags: int) -> np.ndarray:
    """The triangular factor of the columns (lag 1, ..., the last lag, lag 0) of records (rows, channels).

    With m channels, its first m p rows give the fit of order p, and the rest what that leaves.
    """
    channels = signals[0].shape[1]
    R, step = np.zeros((0, channels * (lags + 1))), max(4096, 4 * channels * lags)
    for w in signals:
        for start in range(lags, len(w), step):
            stop = min(start + step, len(w))
            block = np.hstack([w[start - k : stop - k] for k in (*range(1, lags + 1), 0)])
            R = triangular_factor(np.vstack([R, block]))
    return R


def arx_errors(z: np.ndarray, ny: int, lags: int) -> np.ndarray:
    """What the past rows of z and its present inputs leave of its first `ny` channels, from row `lags` on."""
    known = np.hstack([z[lags:, ny:], *[z[lags - k : -k] for k in range(1, lags + 1)]])
    return z[lags:, :ny] - known @ np.linalg.lstsq(known, z[lags:, :ny], rcond=EXACT)[0]


def whitening_filter(errors: np.ndarray) -> np.ndarray:
    """For one channel (rows,), the filter with the best BIC. It is scaled to give a deviation of 1."""
    lags = min(LONGEST_FILTER, len(errors) // 10)
    R, rows = lagged_factor([errors[:, None]], lags), len(errors) - lags
    left = np.cumsum(R[::-1, -1] ** 2)[::-1] / rows + EXACT**2
    order = int(np.argmin(rows * np.log(left) + np.arange(len(left)) * np.log(rows)))
    return np.r_[1.0, -np.linalg.lstsq(R[:order, :order], R[:order, -1])[0]] / np.sqrt(left[order])
