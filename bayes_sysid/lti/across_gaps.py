"""Running the Kalman filter over one record, from NumPy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.programs import compiled
from ..runtime.threads import float64
from .kalman import Belief, Feedback, measured, predicted
from .system import observability

STRETCH = 2048  # rows in one compiled call
SPIKE = 5.0  # deviations. A robust predictor skips a value that it missed by more,
LONGEST_SPIKE = 10  # but only so many in a row, since the plant may really have moved
FAR = 1e8  # times the noise's variance: a value with this much more noise says next to nothing
UNKNOWN = 1e4  # the same for the first outputs, before any has been measured


class Filtered(NamedTuple):
    """What the gaps add to each prediction (rows, ny, columns), and to its variance (rows, ny).

    `white` has the one-step errors, independent and of unit variance, and `log_variance` what they were scaled by.
    Both are 0 where nothing was `seen`. `state` follows the last row.
    """

    correction: np.ndarray
    variance: np.ndarray
    white: np.ndarray
    log_variance: np.ndarray
    seen: np.ndarray
    state: Belief


@float64
def filtered(
    feedback: Feedback,
    errors: np.ndarray,
    seen: np.ndarray,
    *,
    horizon: int = 1,
    robust: bool = False,
    start: np.ndarray | None = None,
) -> Filtered:
    """`errors` (rows, ny, columns) are one step ahead, and `start` is the state's covariance at row 0."""
    n, (rows, ny, columns), parts = len(feedback.A), errors.shape, []
    state = Belief(np.zeros((n, columns, 1)), np.zeros((n, n, 1)) if start is None else start[..., None])
    with np.errstate(over="ignore", invalid="ignore"):
        view = feedback.C @ np.linalg.matrix_power(feedback.A, horizon - 1)
    carried, limit = (state, np.zeros((ny, 1))), SPIKE if robust else math.inf
    size = max(STRETCH // columns, 128)
    for first in range(0, rows, size):
        count = min(size, rows - first)
        table = [_padded(values[first : first + count], size) for values in (errors, seen)]
        carried, found = jax.tree.map(np.asarray, _stretch(feedback, view, limit, carried, *table, count))
        parts.append([values[:count] for values in found])
    correction, variance, white, log_variance = map(np.concatenate, zip(*parts, strict=True))
    last = Belief(*(part[..., 0] for part in carried[0]))
    return Filtered(
        _later(correction, horizon - 1), _later(variance, horizon - 1), white, log_variance, seen, last
    )


def end_to_end(runs: Sequence[Filtered]) -> Filtered:
    """The runs over successive stretches of a record, as one."""
    *tables, states = zip(*runs, strict=True)
    return Filtered._make([*map(np.concatenate, tables), states[-1]])


@float64
def left_out(feedback: Feedback, errors: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each value (rows, ny) lies from what all other measured ones say of it, and the variance of that.

    The state at row 0 is taken as unknown, or it would hide a spike in the rows that it was fitted to.
    """
    size = max(STRETCH, 1 << (len(errors) - 1).bit_length())
    noise = np.where(seen, 0.0, FAR * np.diag(feedback.cov))
    early = observability(
        feedback.A, np.linalg.solve(np.linalg.cholesky(feedback.cov), feedback.C), len(feedback.A) + 5
    )
    start = UNKNOWN * np.linalg.pinv((early.mT @ early).sum(axis=0), 1e-8, hermitian=True)
    rows = (_padded(values, size) for values in (errors, noise, np.ones_like(seen)))
    slopes = _smoothed(feedback, start[..., None], *rows)
    pull, precision = (np.asarray(values)[: len(errors)] for values in slopes)
    return pull / precision, 1 / precision - noise


def _later(values: np.ndarray, rows: int) -> np.ndarray:
    """Moved down by so many rows, after zeros."""
    return np.insert(values, [0] * rows, 0.0, axis=0)[: len(values)]


def _padded(values: np.ndarray, rows: int) -> np.ndarray:
    """With an axis for one lane."""
    return np.pad(values, [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1))[..., None]


@compiled
def _stretch(
    feedback: Feedback, view: Any, limit: Any, carried: Any, errors: Any, seen: Any, count: Any
) -> tuple[Any, Any]:
    ny = len(view)

    def advance(row: Any, loop: Any) -> Any:
        (state, misses), tables = loop
        joint = predicted(feedback, state, errors[row])
        missed = joint.mean[:ny, 0] ** 2 > limit**2 * jnp.diagonal(joint.cov[:ny, :ny]).T
        misses = jnp.where(seen[row], missed * (misses + 1), misses)
        after, own, variances = measured(joint, seen[row] & ~(missed & (misses <= LONGEST_SPIKE)))
        added = view @ state.mean[..., 0], (view @ state.cov[..., 0] * view).sum(axis=1)
        found = *added, own[..., 0] / jnp.sqrt(variances), jnp.log(variances[:, 0])
        return (after, misses), [table.at[row].set(value) for table, value in zip(tables, found, strict=True)]

    tables = [jnp.zeros(shape) for shape in 2 * (errors.shape[:3], errors.shape[:2])]
    return jax.lax.fori_loop(0, count, advance, (carried, tables))


@compiled
def _smoothed(
    feedback: Feedback, cov: Any, errors: Any, noise: Any, real: Any
) -> tuple[jax.Array, jax.Array]:
    """The outputs' precision matrix times their errors, and its diagonal: both are derivatives of the filter's sums."""
    n = len(feedback.A)

    def sums(shift: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        def advance(state: Belief, row: Any) -> tuple[Belief, Any]:
            mean, spread = predicted(feedback, state, row[0][:, None])
            mean = mean - jnp.pad(row[1], ((0, n), (0, 0)))[:, None]
            spread = spread + jnp.diag(jnp.pad(row[2][:, 0], (0, n)))[..., None]
            state, own, variances = measured(Belief(mean, spread), row[3])
            return state, (own[:, 0], variances)

        start = Belief(jnp.zeros((n, 1, 1)), cov)
        own, variances = jax.lax.scan(advance, start, (errors, shift, noise, real))[1]
        return (own**2 / variances).sum() / 2, jnp.log(variances).sum()

    pull = jax.grad(lambda shift: sums(shift, noise)[0])(jnp.zeros_like(noise))
    return pull[..., 0], jax.grad(lambda noise: sums(jnp.zeros_like(noise), noise)[1])(noise)[..., 0]
