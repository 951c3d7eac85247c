"""Whether the inputs move in enough different ways to tell a model's coefficients apart."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from .record import CHUNK_ROWS, Data, as_records
from .scaling import Scaling

FLOOR = 1e-6  # a pattern counts if it has this share of an input's power, a thousandth of its amplitude
MAX_COLUMNS = 200
MOST_POINTS = 2**15
TOGETHER = 0.9  # of an input's variance. If the others explain more, they can stand in for it
LONE_STEP = 0.9  # of an input's variance, which two levels explain


def excitation_warning(records: Data | Sequence[Data], lags: int, steady: bool = False) -> str | None:
    """Advice if the inputs are not persistently exciting of order `lags`, and otherwise None.

    The test is the numerical rank of the covariance of `lags` consecutive rows of the inputs. The order is at
    least 3, which one sinusoid fails, and is lowered to what the records' length can show. If the plant began
    `steady`, the first inputs had been held before.
    """
    records = as_records(records)
    first, nu = records[0], records[0].nu
    if not nu:
        return None
    lags = min(max(lags, 3), max(MAX_COLUMNS // nu, 3), max(map(len, records)) // (2 * nu + 2))
    if lags < 1:
        return None
    covariance = _window_covariance(records, lags, steady)
    if _rank(covariance) == lags * nu:
        return None

    orders = [_rank(covariance[i::nu, i::nu]) for i in range(nu)]
    named = zip(first.input_names, orders, strict=True)
    if weak := [f"{name!r} reaches only order {order}" for name, order in named if order < lags]:
        return (
            f"The excitation is poor: the model needs inputs that are persistently exciting of order {lags}, "
            f"but {' and '.join(weak)} (one sinusoid has order 2, and many that lie close together have "
            "little more). At the frequencies that the input lacks, the model rests on its prior and not on the "
            "record. Use an input that covers a wider band, such as a PRBS, or a smaller model."
        )
    return (
        f"The excitation is poor: together the inputs are not persistently exciting of order {lags}. One "
        "nearly follows from the others, so the record cannot tell their effects apart. Move them "
        "independently, or leave one out."
    )


def shared_variance(u: np.ndarray) -> np.ndarray:
    """For each input, the share of its variance that the others explain."""
    z = (u - u.mean(axis=0)) / np.where(np.ptp(u, axis=0) > 0, u.std(axis=0), 1.0)
    return 1 - 1 / np.diag(np.linalg.inv(z.T @ z / len(z) + 1e-12 * np.eye(z.shape[1]))).clip(1.0)


def opens_with_a_lone_step(record: Data) -> bool:
    return lone_step_row(record) is not None


def lone_step_row(record: Data) -> int | None:
    """That of the first input to move, if it steps only once. The last quarter may be too late for a response."""
    u = record.u[: 3 * len(record) // 4]
    if len(u) < 2 or not (moves := np.ptp(u, axis=0) > 0).any():
        return None
    u, before = u[:, moves], np.arange(1, len(u))[:, None]
    u = (u - u.mean(axis=0)) / u.std(axis=0)
    explained = u.cumsum(axis=0)[:-1] ** 2 / (before * (len(u) - before))
    lone = explained.argmax(axis=0)[explained.max(axis=0) > LONE_STEP]
    if len(lone) and (u[: lone.min() + 1].var(axis=0) < 1 - LONE_STEP).all():
        return int(lone.min()) + 1
    return None


def input_moves(inputs: Sequence[np.ndarray]) -> np.ndarray:
    """How many separate moves each input makes: the smaller of two counts, which agree on a square wave.

    One is the number of rows over the lag at which the autocorrelation first falls below a half. The other, for
    a brief pulse, is four times the effective number of steps. A long record is thinned to `MOST_POINTS` rows first.
    """
    stride = 1 + sum(map(len, inputs)) // MOST_POINTS
    parts = [u[::stride] for u in inputs]
    size = np.maximum(np.abs(np.concatenate(parts)).max(axis=0), np.finfo(float).tiny)
    parts = [part / size for part in parts]
    joined = np.concatenate(parts)
    lags = max(map(len, parts)) + 1
    sums = np.sum([autocorrelation_sums(part - joined.mean(axis=0), lags) for part in parts], axis=0)
    by_lag = len(joined) / np.maximum(np.argmax(sums < sums[0] / 2, axis=0), 1)
    steps = np.concatenate([np.diff(part, axis=0) for part in parts]) ** 2
    by_steps = 4 * steps.sum(axis=0) ** 2 / np.maximum((steps**2).sum(axis=0), np.finfo(float).tiny)
    return np.maximum(np.minimum(by_lag, by_steps), 1.0)


def autocorrelation_sums(values: np.ndarray, lags: int) -> np.ndarray:
    """Each column's sum of v(t) v(t - k), for k = 0 ... lags - 1."""
    size = fft.next_fast_len(len(values) + lags, real=True)
    return fft.irfft(np.abs(fft.rfft(values, size, axis=0)) ** 2, size, axis=0)[:lags]


def _rank(covariance: np.ndarray) -> int:
    return int(np.sum(np.linalg.eigvalsh(covariance) > FLOOR))


def _window_covariance(records: tuple[Data, ...], lags: int, steady: bool = False) -> np.ndarray:
    """The covariance of `lags` consecutive rows of the standardised inputs, or a lower bound of full rank."""
    ny, scaling = records[0].ny, Scaling.of(records)
    center, scale = scaling.center[ny:], np.where(scaling.scale[ny:] > 0, scaling.scale[ny:], 1.0)
    size = lags * len(center)
    total = sum(max(len(record) - lags + 1, 0) for record in records)
    products, sums, count = np.zeros((size, size)), np.zeros(size), 0
    for record in records:
        for start in range(0, len(record) - lags + 1, CHUNK_ROWS):
            u = (record.u[start : start + CHUNK_ROWS + lags - 1] - center) / scale
            u = np.pad(u, ((lags * (steady and not start), 0), (0, 0)), "edge")
            rows = len(u) - lags + 1
            products += _window_products(u, lags)
            sums += np.concatenate([u[k : k + rows].sum(axis=0) for k in range(lags)])
            count += rows
            covariance = (products - np.outer(sums, sums) / count) / total
            if _rank(covariance) == size:  # more rows can only add to it
                return covariance
    return covariance


def _window_products(u: np.ndarray, lags: int) -> np.ndarray:
    """The sum of each window's outer product. A block is its upper-left neighbour, moved on by one row."""
    rows, nu = len(u) - lags + 1, u.shape[1]
    blocks = np.empty((lags, nu, lags, nu))
    for k in range(lags):
        blocks[0, :, k] = u[:rows].T @ u[k : k + rows]
        blocks[k, :, 0] = blocks[0, :, k].T
    for j in range(1, lags):
        change = np.multiply.outer(u[rows + j - 1], u[rows:]) - np.multiply.outer(u[j - 1], u[: lags - 1])
        blocks[j, :, 1:] = blocks[j - 1, :, :-1] + change
    return blocks.reshape(lags * nu, lags * nu)
