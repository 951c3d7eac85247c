"""The Kalman filter that carries a predictor across missing outputs, in JAX (docs/theory/gaps.md).

Put any numbers in the gaps, and let `errors` be the predictor's errors on that record. The state that it would
have had on the whole, true record differs by an unknown d, and the true innovations e obey

    d+ = A d + K (e - errors),     errors = C d + e for each output that was measured.

So only the states that past outputs reach are filtered, and the numbers in the gaps cancel.

Arrays end in an axis of lanes: stretches of rows that are filtered side by side. Means have an axis of columns
before that, which share one covariance.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve

from .system import System, compact


class Feedback(NamedTuple):
    """The part of a model through which innovations of covariance `cov` reach later outputs."""

    A: Any
    K: Any
    C: Any
    cov: Any

    @classmethod
    def of(cls, predictor: System, states: np.ndarray, cov: Any) -> "Feedback":
        """From the `states` of a predictor. In NumPy or JAX, with any batch axes."""
        K, C = predictor.B[..., states, : predictor.C.shape[-2]], predictor.C[..., states]
        return cls(predictor.A[..., states[:, None], states] + K @ C, K, C, cov)


class Belief(NamedTuple):
    """A Gaussian: `mean` is (entries, columns, lanes), and `cov` is (entries, entries, lanes)."""

    mean: Any
    cov: Any


def fed_states(A: np.ndarray, K: np.ndarray) -> np.ndarray:
    """The states to which a chain of nonzero entries leads from the outputs."""
    links, reached = compact(np.abs(A)), K.any(axis=1)
    while ((more := reached | (links @ reached > 0)) != reached).any():
        reached = more
    return np.flatnonzero(reached)


def predicted(feedback: Feedback, state: Belief, errors: jax.Array) -> Belief:
    """The row's prediction less its value, for each output, stacked on the next state."""
    A, K, C, cov = feedback
    forward, noise = jnp.vstack([C, A]), jnp.vstack([jnp.eye(len(C)), K])
    mean = _times(forward, state.mean) - _times(noise, errors)
    spread = _times(forward, _times(forward, state.cov).swapaxes(0, 1))
    # Rounding's asymmetric part would grow with an unstable plant.
    return Belief(mean, (spread + spread.swapaxes(0, 1)) / 2 + (noise @ cov @ noise.T)[:, :, None])


def measured(joint: Belief, seen: jax.Array) -> tuple[Belief, jax.Array, jax.Array]:
    """The rest of `joint` given the outputs that were `seen`, with each one's error and variance given those before.

    An output that was not seen gets the error 0 and the variance 1.
    """
    (mean, cov), errors, variances = joint, [], []
    for known in seen:
        errors.append(jnp.where(known[None], -mean[0], 0.0))
        variances.append(jnp.where(known, cov[0, 0], 1.0))
        gain = cov[1:, 0] * (known / variances[-1])[None]
        mean = mean[1:] + gain[:, None] * errors[-1][None]
        cov = cov[1:, 1:] - gain[:, None] * cov[None, 1:, 0]
    return Belief(mean, cov), jnp.stack(errors), jnp.stack(variances)


def joined(ends: Belief, grams: jax.Array) -> tuple[Belief, jax.Array, jax.Array]:
    """Each lane's state at its start, if it follows the lane before, and the sums over all the lanes' rows.

    Each lane was filtered from a start that was taken as known, with one column for each of its entries before the
    data's columns. `grams` (lanes, columns, columns) has the products of the standardised errors. The sums are
    those products for the data's columns, and what the unknown starts add to the errors' log variances.
    """
    n, columns = ends.mean.shape[:2]

    def link(start: Belief, lane: Any) -> tuple[Belief, Any]:
        moves, added, gram = lane
        factors = lu_factor(jnp.eye(n) + start.cov @ gram[:n, :n])
        points = jnp.vstack([start.mean, jnp.eye(columns - n)])
        cov, pull = lu_solve(factors, start.cov), gram[:n] @ points
        shift = cov @ pull
        products = start.mean.T @ pull + gram[n:] @ points - pull.T @ shift
        mean = moves[:, n:] + moves[:, :n] @ (start.mean - shift)
        cov = moves[:, :n] @ cov @ moves[:, :n].T + added
        log_size = jnp.log(jnp.abs(jnp.diag(factors[0]))).sum()
        return Belief(mean, (cov + cov.T) / 2), (start, products, log_size)

    lanes = *(jnp.moveaxis(part, -1, 0) for part in ends), grams
    first = Belief(jnp.zeros((n, columns - n)), jnp.zeros((n, n)))
    starts, products, log_sizes = jax.lax.scan(link, first, lanes)[1]
    return Belief(*(jnp.moveaxis(part, 0, -1) for part in starts)), products.sum(axis=0), log_sizes.sum()


def _times(matrix: jax.Array, table: jax.Array) -> jax.Array:
    return jnp.einsum("ij,jkl->ikl", matrix, table)
