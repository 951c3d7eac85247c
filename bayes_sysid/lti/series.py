"""Power series and Lyapunov sums of a stable matrix. Their cost follows its slowest pole.

The loops stop when the powers fall below rounding. JAX cannot reverse a loop of unknown length, so both
functions carry their own adjoint.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

BLOCK = 64  # lags for each turn of the loop; a power of two
NEGLIGIBLE = 1e-16


def powers(A: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A^0 ... A^(BLOCK-1), stacked, and A^BLOCK."""
    n = len(A)
    stack, leap = jnp.eye(n), A
    while len(stack) < BLOCK * n:
        stack, leap = jnp.concatenate([stack, stack @ leap]), leap @ leap
    return stack.reshape(BLOCK, n, n), leap


def _series(stack: jax.Array, leap: jax.Array, weights: jax.Array, filled: jax.Array) -> tuple[Any, Any]:
    n, flat = len(leap), stack.reshape(BLOCK, -1)

    def unfinished(state: Any) -> jax.Array:
        block, power, _ = state
        return (block < jnp.minimum(filled, len(weights))) & (jnp.abs(power).max() > NEGLIGIBLE)

    def add(state: Any) -> Any:
        block, power, total = state
        return block + 1, power @ leap, total + (weights[block] @ flat).reshape(-1, n) @ power

    blocks, power, total = lax.while_loop(unfinished, add, (1, leap, (weights[0] @ flat).reshape(-1, n)))
    cut_short = (blocks < filled) & (jnp.abs(power).max() > NEGLIGIBLE)
    return jnp.where(cut_short, jnp.nan, total).reshape(-1, n, n), (flat, leap, weights, blocks)


def _series_adjoint(saved: Any, cotangent: jax.Array) -> Any:
    flat, leap, weights, blocks = saved
    n, cotangent = len(leap), cotangent.reshape(-1, flat.shape[1])

    def step(turn: jax.Array, state: Any) -> Any:  # Horner's rule, from the last block to the first
        d_stack, later, d_leap = state
        part = (weights[blocks - 1 - turn].T @ cotangent).reshape(-1, n)
        return d_stack @ leap.T + part, later @ leap.T + flat.reshape(-1, n).T @ part, leap.T @ d_leap + later

    zero = jnp.zeros((n, n))
    d_stack, _, d_leap = lax.fori_loop(0, blocks, step, (jnp.zeros((BLOCK * n, n)), zero, zero))
    return d_stack.reshape(BLOCK, n, n), d_leap, None, None


@jax.custom_vjp
def series(stack: jax.Array, leap: jax.Array, weights: jax.Array, filled: jax.Array) -> jax.Array:
    """Sum over k of weights_j(k) A^k for each sequence j, from `powers(A)`.

    `weights` is (blocks, sequences, BLOCK). The sequences are zero after `filled` blocks; if that is more
    than `weights` holds and the powers have not died out by then, the result is NaN.
    """
    return _series(stack, leap, weights, filled)[0]


series.defvjp(_series, _series_adjoint)


def _doubling(A: jax.Array, S: jax.Array) -> jax.Array:
    def unfinished(state: Any) -> jax.Array:
        turn, power, _ = state
        return (turn < 40) & (jnp.abs(power).max() ** 2 > NEGLIGIBLE**1.25)

    def double(state: Any) -> Any:
        turn, power, total = state
        return turn + 1, power @ power, total + power.T @ total @ power

    turns, _, total = lax.while_loop(unfinished, double, (0, A, S))
    return jnp.where(turns < 40, total, jnp.nan)


@jax.custom_vjp
def lyapunov(A: jax.Array, S: jax.Array) -> jax.Array:
    """P = A'PA + S. It is not finite unless A is stable."""
    return _doubling(A, S)


def _lyapunov_forward(A: jax.Array, S: jax.Array) -> Any:
    P = _doubling(A, S)
    return P, (A, P)


def _lyapunov_adjoint(saved: Any, cotangent: jax.Array) -> Any:
    A, P = saved
    d_S = _doubling(A.T, cotangent)
    return P @ A @ (d_S + d_S.T), d_S


lyapunov.defvjp(_lyapunov_forward, _lyapunov_adjoint)
