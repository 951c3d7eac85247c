"""Stable polynomials from free coordinates, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def stable_polynomial(coordinates: jax.Array, radius: Any, length: int) -> jax.Array:
    """c_1 ... c_length of a monic polynomial with roots within `radius` and reflection coefficients tanh."""
    c = jnp.zeros(0)
    for reflection in jnp.tanh(coordinates):
        c = jnp.append(c + reflection * c[::-1], reflection)
    return jnp.pad(c * radius ** np.arange(1, len(c) + 1), (0, length - len(c)))


def observer(c: jax.Array) -> jax.Array:
    """The state matrix whose first state is its input filtered by 1 / C(q)."""
    return jnp.eye(len(c), k=1) - c[:, None] * np.eye(1, len(c))
