"""Small filters run over long signals in JAX, a block of rows at a time, so that the work is in matrix products."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .system import System

BLOCK_ROWS = 32


def filter_in_blocks(system: System, signals: jax.Array, first: Any) -> tuple[jax.Array, jax.Array]:
    """The responses (outputs, signals, rows) of a filter with one input, and its free ones (outputs, states, rows).

    B and D are vectors. A run begins at each block that is marked as `first`: from zero for the `signals`
    (signals, rows), and from each unit state for the free responses.
    """
    (A, B, C, D), size = system, BLOCK_ROWS
    n, count = len(A), len(signals)
    leap, powers = lax.scan(lambda power, _: (_times(power, A), power), jnp.eye(n), length=size)
    seen, reach = (C[None, :, :, None] * powers[:, None]).sum(axis=2), (powers * B[None, None]).sum(axis=2)
    taps = jnp.concatenate([D[None], (seen[:-1] * B[None, None]).sum(axis=2)]).T
    # Rows of one entry less than the period each begin one place earlier, which lays out the Toeplitz matrix.
    repeated = jnp.tile(jnp.pad(taps, ((0, 0), (0, size + 1))), (1, size))
    toeplitz = repeated[:, : 2 * size**2].reshape(-1, size, 2 * size)[..., :size]

    blocks = signals.reshape(-1, size)
    pushes = jnp.pad((blocks @ reach[::-1]).reshape(count, -1, n).swapaxes(0, 1), ((0, 0), (0, n), (0, 0)))
    begin = np.eye(count + n, n, -count)

    def step(state: jax.Array, block: Any) -> tuple[jax.Array, jax.Array]:
        state = jnp.where(block[0], begin, state)
        return _times(state, leap.T) + block[1], state

    starts = lax.scan(step, jnp.zeros_like(begin), (first, pushes))[1].swapaxes(0, 1).reshape(-1, n)
    carried = jnp.stack([starts @ seen[:, output].T for output in range(len(C))]).reshape(
        len(C), count + n, -1
    )
    within = jnp.stack([blocks @ matrix for matrix in toeplitz]).reshape(len(C), count, -1)
    return within + carried[:, :count], carried[:, count:]


def _times(left: jax.Array, right: jax.Array) -> jax.Array:
    """For tiny matrices inside a loop, this compiles to far less than `@` does."""
    return (left[:, :, None] * right[None]).sum(axis=1)
