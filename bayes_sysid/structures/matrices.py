"""From the matrices that a user's function returns to a predictor, in JAX."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..lti.system import System
from ..model.protocols import Dims


def predictor_system(returned: Sequence[Any], dims: Dims, source: str, continuous: bool = False) -> System:
    """`returned` is (A, B, C, D) or (A, B, C, D, K), from the function called `source`."""
    n = len(jnp.atleast_2d(jnp.asarray(returned[0])))
    shapes = [(n, n), (n, dims.nu), (dims.ny, n), (dims.ny, dims.nu), (n, dims.ny)]
    A, B, C, D, K = map(partial(_matrix, source), "ABCDK", [*returned, 0][:5], shapes)
    if continuous:
        rates = jnp.pad(jnp.hstack([A, K, B]), ((0, dims.nz), (0, 0)))
        A, K, B = jnp.split(_exponential(dims.dt * rates)[:n], [n, n + dims.ny], axis=1)
    return System(A - K @ C, jnp.hstack([K, B - K @ D]), C, jnp.pad(D, ((0, 0), (dims.ny, 0))))


def _exponential(rates: jax.Array) -> jax.Array:
    """exp of [[A, B], [0, 0]] by scaling and squaring, kept as exp - I so that slow modes lose no digits."""
    small = rates / 2.0**30
    growth = small + small @ small / 2 + small @ small @ small / 6
    return np.eye(len(rates)) + jax.lax.fori_loop(0, 30, lambda _, g: 2 * g + g @ g, growth)


def _matrix(source: str, name: str, values: Any, shape: tuple[int, int]) -> jax.Array:
    matrix = jnp.asarray(values, dtype=float)
    if isinstance(values, int | float) and values == 0:
        return jnp.zeros(shape)
    if matrix.shape != shape and not (matrix.ndim < 2 and matrix.size == max(shape) == shape[0] * shape[1]):
        raise ValueError(f"{source} returned {name} of shape {matrix.shape}; this record needs {shape}.")
    return matrix.reshape(shape)
