"""A recursion's states, with derivatives that cost little more than the recursion does.

XLA runs a loop as one kernel only if its body is small, and otherwise about 30 times slower. The loops that JAX would
derive are not small. So each row's slopes are found for all rows at once, and only a linear recursion is left to loop.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ...core.tables import restarted_run

FEW_STATES = 8  # with more, the slopes of all rows take too much room
FEW_LINEAR_STATES = 2  # with more, the loop of a gradient is no longer small

Advance = Callable[[Any, jax.Array, Any], jax.Array]


def states_along(advance: Advance, constants: Any, first: jax.Array, rows: Any) -> jax.Array:
    """The state before each row, where `advance(constants, state, row)` gives the next."""
    return (_by_slopes if len(first) <= FEW_STATES else _looped)(advance, constants, first, rows)


def _looped(advance: Advance, constants: Any, first: jax.Array, rows: Any) -> jax.Array:
    return lax.scan(lambda state, row: (advance(constants, state, row), state), first, rows)[1]


_by_slopes = jax.custom_jvp(_looped, nondiff_argnums=(0,))


@_by_slopes.defjvp
def _tangents(advance: Advance, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (constants, _, rows), states = primals, _by_slopes(advance, *primals)
    return states, _carried(advance, constants, states, rows, tangents)


@partial(jax.checkpoint, static_argnums=0, prevent_cse=False)
def _carried(advance: Advance, constants: Any, states: jax.Array, rows: Any, tangents: Any) -> jax.Array:
    """The checkpoint puts the slopes off until the way back, which the sampler's program skips for a mere value."""
    each = partial(jax.vmap, in_axes=(None, 0, 0))
    slopes = each(jax.jacfwd(advance, 1))(constants, states, rows)
    pushes = jax.jvp(lambda c, r: each(advance)(c, states, r), (constants, rows), tangents[::2])[1]
    return _looped(_linear, None, tangents[1], (slopes, pushes))


def _linear(_: None, state: jax.Array, row: tuple[jax.Array, jax.Array]) -> jax.Array:
    return times(row[0], state) + row[1]


def times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Their product, in a form that XLA fuses into a row's other arithmetic."""
    return (matrix * vector[None]).sum(axis=1)


def linear_states(A: jax.Array, pushes: jax.Array, age: jax.Array) -> jax.Array:
    """x[t] = A x[t - 1] + pushes[t], but x[t] = pushes[t] where `age` is 0. Each turn doubles the rows that x holds."""
    if len(A) <= FEW_LINEAR_STATES:
        return restarted_run(A.T, pushes, 1.0 * (age > 0))

    def double(turn: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, power = found
        earlier = jnp.where(age[:, None] >= 2**turn, jnp.roll(x, 2**turn, axis=0), 0.0)
        return x + earlier @ power.T, power @ power

    return lax.fori_loop(0, (len(pushes) - 1).bit_length(), double, (pushes, A))[0]
