"""The derivatives of a recursion's states, against those that JAX derives from the plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from bayes_sysid.families.recurrent.states import _looped, states_along


def advance(constants, state, row):
    restart, u = row
    return jnp.tanh(constants["A"] @ jnp.where(restart, 1.0, state) + u)


def test_first_and_second_derivatives_are_those_of_the_plain_loop():
    rng = np.random.default_rng(0)
    restarts, weights = np.arange(12) == 7, rng.normal(size=(12, 2))

    def derivatives(run):
        def total(x):
            constants, first, u = unravel(x)
            return (run(advance, constants, first, (restarts, u)) * weights).sum()

        return jax.jit(lambda x: jax.jvp(jax.grad(total), (x,), (x,)))(x)

    with jax.enable_x64(True):
        x, unravel = ravel_pytree(
            ({"A": rng.normal(size=(2, 2))}, rng.normal(size=2), rng.normal(size=(12, 2)))
        )
        assert_allclose(derivatives(states_along), derivatives(_looped), atol=1e-12)
