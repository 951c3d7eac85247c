"""A free run's predictions, with derivatives that are quick when all of them are wanted at once.

Each row's own slopes are found by `vmap`, and a linear recursion then carries the state's slopes along. That is
several times faster than JAX's forward mode for a whole Jacobian, and somewhat slower for one gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

CHUNK = 32  # rows whose slopes are found at once, so that they stay in the cache

Step = Callable[[Any, jax.Array, Any], tuple[jax.Array, jax.Array]]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def free_run(step: Step, constants: Any, starts: jax.Array, rows: tuple[Any, Any]) -> jax.Array:
    """`rows` has the inputs, and whether a record begins at each row, from that row of `starts`."""
    return _run(step, constants, starts, rows)[1]


@free_run.defjvp
def _tangents(step: Step, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    states, predictions = _run(step, *primals)
    return predictions, _carried(step, states, primals, tangents[:2])


@partial(jax.checkpoint, static_argnums=0, prevent_cse=False)
def _carried(step: Step, states: jax.Array, primals: Any, tangents: Any) -> jax.Array:
    """The checkpoint puts the slopes off until the way back, which the sampler's program skips for a mere value."""
    (constants, starts, rows), n = primals, states.shape[1]
    flat, unravel = ravel_pytree(constants)

    def results(unknowns: jax.Array, state: jax.Array, start: jax.Array, row: Any) -> jax.Array:
        own, moved = jnp.split(unknowns, [len(flat)])
        return jnp.concatenate(step(unravel(own), jnp.where(row[1], start + moved, state), row[0]))

    def carry(slopes: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        found = row[0] + row[1] @ slopes
        return found[:n], found[n:]

    def chunk(slopes: jax.Array, part: Any) -> tuple[jax.Array, jax.Array]:
        own = jax.vmap(jax.jacrev(results, (0, 1)), (None, 0, 0, 0))(jnp.pad(flat, (0, n)), *part)
        return lax.scan(carry, slopes, own)

    table = lax.scan(chunk, jnp.zeros((n, len(flat) + n)), jax.tree.map(_in_chunks, (states, starts, rows)))[
        1
    ]
    table = table.reshape(-1, *table.shape[2:])[: len(states)]
    of_starts = (table[..., len(flat) :] * tangents[1][:, None]).sum(axis=-1)
    return table @ jnp.pad(ravel_pytree(tangents[0])[0], (0, n)) + of_starts


def _run(step: Step, constants: Any, starts: jax.Array, rows: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
    """The state before each row, and its prediction."""

    def each(state: jax.Array, start: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
        return step(constants, jnp.where(row[1], start, state), row[0])

    states = lax.scan(lambda state, row: (each(state, *row)[0], state), starts[0], (starts, rows))[1]
    return states, jax.vmap(each)(states, starts, rows)[1]


def _in_chunks(rows: jax.Array) -> jax.Array:
    padded = jnp.pad(rows, [(0, -len(rows) % CHUNK), *[(0, 0)] * (rows.ndim - 1)])
    return padded.reshape(-1, CHUNK, *rows.shape[1:])
