"""All that the search and the sampler know of a posterior."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Gradients = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class LogDensity(Protocol):
    """An unnormalised density of a vector x, which is about standard under the prior. It is a JAX pytree."""

    @property
    def size(self) -> int: ...
    @property
    def has_edge(self) -> bool:
        """Whether it is zero in places, so that an infinite potential is no sign of trouble."""

    @property
    def gradient_in_values(self) -> float:
        """How many values of the density cost as much as one gradient. It is counted, so that a seed repeats."""

    def potential(self, x: jax.Array) -> jax.Array:
        """-ln of the density."""

    def potentials(self, x: np.ndarray) -> np.ndarray:
        """The same for each row, in NumPy."""

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`potential_and_gradient` for each row, in NumPy."""


@jax.jit  # so that it is traced once for the search and the sampler
def potential_and_gradient(density: LogDensity, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where either cannot be computed, the potential is infinite."""
    value, gradient = jax.value_and_grad(density.potential)(x)
    good = jnp.isfinite(value + gradient.sum())
    return jnp.where(good, value, jnp.inf), jnp.where(good, gradient, 0.0)


def objective(density: LogDensity) -> Objective:
    """The same for one point, in NumPy."""

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density.gradients(x[None])
        return float(value[0]), gradient[0].copy()

    return evaluate


def typical_offset(
    density: LogDensity, centre: np.ndarray, offset: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The share of an `offset` from a mode at which a chain may start, with the potential and its gradient there."""
    f = objective(density)
    ceiling = f(centre)[0] + 2 * density.size + 5
    for share in (*0.5 ** np.arange(8), 0.0):
        value, gradient = f(centre + share * offset)
        if value < ceiling:
            break
    return share, value, gradient
