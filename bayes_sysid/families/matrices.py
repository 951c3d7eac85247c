"""From the matrices that a user's function returns to a predictor, in JAX."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.protocols import Dims
from ..lti.series import lyapunov
from ..lti.system import System

DOUBLINGS = 30


def predictor_system(
    returned: Sequence[Any], dims: Dims, source: str, continuous: bool = False
) -> tuple[System, jax.Array | None]:
    """`returned` is (A, B, C, D), then K or (Q, R), from the function called `source`.

    Given Q and R, the predictor is the steady Kalman filter, and the second result is its innovations' covariance.
    """
    n, cov = len(jnp.atleast_2d(jnp.asarray(returned[0]))), None
    shapes = [(n, n), (n, dims.nu), (dims.ny, n), (dims.ny, dims.nu), (n, dims.ny)]
    gain = returned[4] if len(returned) == 5 else 0
    A, B, C, D, K = map(partial(_matrix, source), "ABCDK", [*returned[:4], gain], shapes)
    if len(returned) == 6:
        Q, R = map(partial(_covariance, source), "QR", returned[4:], (n, dims.ny))
        Q = _gathered(dims.dt * A, dims.dt * Q) if continuous else Q
    if continuous:
        rates = jnp.pad(jnp.hstack([A, K, B]), ((0, dims.nz), (0, 0)))
        A, K, B = jnp.split(exponential(dims.dt * rates)[:n], [n, n + dims.ny], axis=1)
    if len(returned) == 6:
        K, cov = _steady_filter(A, C, Q, R)
    return System(A - K @ C, jnp.hstack([K, B - K @ D]), C, jnp.pad(D, ((0, 0), (dims.ny, 0)))), cov


def _steady_filter(A: jax.Array, C: jax.Array, Q: jax.Array, R: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gain and the innovations' covariance."""

    def gain(P: jax.Array) -> tuple[jax.Array, jax.Array]:
        cov = C @ P @ C.T + R
        return jnp.linalg.solve(cov, C @ P @ A.T).T, cov

    P = _riccati(*jax.lax.stop_gradient((A, C.T @ jnp.linalg.solve(R, C), Q)))
    # The best gain is stationary, so the error's covariance under that fixed gain has the same derivative.
    K = jax.lax.stop_gradient(gain(P)[0])
    same = lyapunov((1 - 1e-10) * (A - K @ C).T, Q + K @ R @ K.T)
    change = (same + same.T) / 2
    return gain(P + (change - jax.lax.stop_gradient(change)))


def _riccati(A: jax.Array, G: jax.Array, Q: jax.Array) -> jax.Array:
    """P = A (P^-1 + G)^-1 A' + Q. Each turn doubles the number of rows over which the filter has run."""

    def double(state: Any) -> Any:
        turn, A, G, P, _ = state
        moved, spread = jnp.split(jnp.linalg.solve(jnp.eye(len(A)) + P @ G, jnp.hstack([A, P])), 2, axis=1)
        added = A @ spread @ A.T
        return (
            turn + 1,
            A @ moved,
            G + A.T @ G @ moved,
            P + added,
            (jnp.diag(added) > 1e-17 * jnp.diag(P)).any(),
        )

    P = jax.lax.while_loop(lambda state: (state[0] < 40) & state[-1], double, (0, A, G, Q, True))[3]
    return (P + P.T) / 2


def _gathered(rates: jax.Array, intensity: jax.Array) -> jax.Array:
    """The covariance that white noise builds up over one unit of time, by the same doubling as below."""
    small, cov = rates / 2.0**DOUBLINGS, intensity / 2.0**DOUBLINGS

    def double(_: Any, state: Any) -> Any:
        growth, cov = state
        moved = cov + growth @ cov
        return 2 * growth + growth @ growth, cov + moved + moved @ growth.T

    start = small + small @ small / 2, cov + (small @ cov + cov @ small.T) / 2
    return jax.lax.fori_loop(0, DOUBLINGS, double, start)[1]


def exponential(rates: jax.Array) -> jax.Array:
    """exp of [[A, B], [0, 0]] by scaling and squaring, kept as exp - I so that slow modes lose no digits."""
    small = rates / 2.0**DOUBLINGS
    growth = small + small @ small / 2 + small @ small @ small / 6
    return np.eye(len(rates)) + jax.lax.fori_loop(0, DOUBLINGS, lambda _, g: 2 * g + g @ g, growth)


def _covariance(source: str, name: str, values: Any, size: int) -> jax.Array:
    """A vector holds the variances of independent noises."""
    values = jnp.diag(jnp.asarray(values, float)) if jnp.asarray(values).ndim == 1 else values
    return _matrix(source, name, values, (size, size))


def _matrix(source: str, name: str, values: Any, shape: tuple[int, int]) -> jax.Array:
    matrix = jnp.asarray(values, dtype=float)
    if isinstance(values, int | float) and values == 0:
        return jnp.zeros(shape)
    if matrix.shape != shape and not (matrix.ndim < 2 and matrix.size == max(shape) == shape[0] * shape[1]):
        raise ValueError(f"{source} returned {name} of shape {matrix.shape}; this record needs {shape}.")
    return matrix.reshape(shape)
