"""The Kalman filter of one output with very few states, which needs none of the lanes of `kalman.py`.

The gains are found first, and then applied to all columns. Each loop holds nothing but its own recursion, and so
does that of its adjoint. They then compile to machine loops, which are several times faster than XLA's general ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import scan, stop_gradient

from .kalman import Feedback

LOOP_ENTRIES = 10  # of a state. With more, XLA no longer makes a machine loop


def innovations(
    feedback: Feedback, columns: jax.Array, starts: jax.Array, seen: Any, follows: Any
) -> tuple[jax.Array, jax.Array]:
    """The errors of the signals `columns` (rows, columns) given their measured past, and the variance of each row.

    The prediction must be the first state. `starts` (rows, states, columns) has the state at each record's first
    row, where `follows` is 0.
    """
    A, K, n, goes_on = feedback.A, feedback.K[:, 0], len(feedback.A), jnp.roll(follows, -1)

    def advance(P: jax.Array, flags: jax.Array, A: Any, K: Any) -> jax.Array:
        """The next covariance, in units of the noise's variance."""
        half = (A[:, :, None] * P[None]).sum(axis=1)
        moved, pull = (half[:, None] * A[None]).sum(axis=2), half[:, 0] + K
        return flags[1] * (moved + jnp.outer(K, K) - flags[0] / (P[0, 0] + 1) * jnp.outer(pull, pull))

    def gains(across: jax.Array) -> tuple[jax.Array, jax.Array]:
        gain = (across @ A.T + K[None]) * (goes_on * seen / (across[:, 0] + 1))[:, None]
        return gain, goes_on[:, None, None] * A[None] - gain[:, :, None] * np.eye(1, n)[None]

    flags, held = jnp.stack([seen, goes_on], axis=1), stop_gradient((A, K))
    P = scan(lambda P, row: (advance(P, row, *held), P), jnp.zeros((n, n)), flags)[1]
    moves, following = gains(P[..., 0])[1], jax.vmap(lambda P, row: advance(P, row, A, K))(P, flags)
    squared = (moves[:, :, None, :, None] * moves[:, None, :, None, :]).reshape(-1, n * n, n * n)
    P = _solved(P.reshape(-1, n * n, 1), following.reshape(-1, n * n, 1), squared, P[0].reshape(-1, 1))

    gain, moves = gains(P[:, ::n, 0])
    pushes = gain[:, :, None] * columns[:, None] + jnp.roll(starts, -1, axis=0)
    states = _run(*stop_gradient((moves, pushes, starts[0])))
    errors = (
        columns
        - _solved(states, (moves[..., None] * states[:, None]).sum(axis=2) + pushes, moves, starts[0])[:, 0]
    )
    return errors * seen[:, None], jnp.where(seen, (P[:, 0, 0] + 1) * feedback.cov[0, 0], 1.0)


def _run(moves: jax.Array, pushes: jax.Array, first: jax.Array, reverse: bool = False) -> jax.Array:
    def step(x: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
        return (row[0][:, :, None] * x[None]).sum(axis=1) + row[1], x

    count = min(-(-first.size // LOOP_ENTRIES), first.shape[1]) if first.size <= 3 * LOOP_ENTRIES else 1
    groups = (jnp.array_split(part, count, axis=-1) for part in (pushes, first))
    runs = [scan(step, start, (moves, own), reverse=reverse)[1] for own, start in zip(*groups, strict=True)]
    return jnp.concatenate(runs, axis=-1)


@jax.custom_vjp
def _solved(states: jax.Array, following: jax.Array, moves: jax.Array, first: jax.Array) -> jax.Array:
    """The `states` of a recursion from `first`, which were found without derivatives, with their derivatives.

    `following` is each one's successor with that state held fixed, and `moves` is its Jacobian in that state.
    """
    return states


def _adjoint(moves: jax.Array, cotangent: jax.Array) -> Any:
    later = _run(moves.swapaxes(1, 2), cotangent, jnp.zeros_like(cotangent[0]), reverse=True)
    return None, later, None, cotangent[0] + moves[0].T @ later[0]


_solved.defvjp(lambda states, following, moves, first: (states, moves), _adjoint)
