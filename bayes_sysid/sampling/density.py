"""All that the search and the sampler know of a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .evaluation import GRADIENTS, VALUES, evaluate

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Gradients = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class LogDensity(ABC):
    """An unnormalised density of a vector x, which is about standard under the prior. It is a JAX pytree."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def has_edge(self) -> bool:
        """Whether it is zero in places, so that an infinite potential is no sign of trouble."""
        return False

    @property
    def extras(self) -> int:
        """How many further numbers its details depend on."""
        return 0

    @abstractmethod
    def potential(self, x: jax.Array) -> jax.Array:
        """-ln of the density."""

    def detailed(self, x: jax.Array, extras: jax.Array) -> tuple[jax.Array, Any]:
        """The potential, and whatever else is found on the way to it."""
        return self.potential(x), None

    def potentials(self, x: np.ndarray) -> np.ndarray:
        """For each row, in NumPy."""
        return evaluate(self, x, VALUES).potential

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, with their gradients."""
        found = evaluate(self, x, GRADIENTS)
        return where_finite(found.potential, found.gradient)


def where_finite(values: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where either cannot be computed, the potential is infinite."""
    good = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
    return np.where(good, values, np.inf), np.where(good[:, None], gradients, 0.0)


def objective(density: LogDensity) -> Objective:
    """The same for one point, in NumPy."""

    def at(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density.gradients(x[None])
        return float(value[0]), gradient[0].copy()

    return at


def typical_offset(density: LogDensity, centre: np.ndarray, offset: np.ndarray) -> tuple[float, float]:
    """The share of an `offset` from a mode at which a chain may start, with the potential there."""
    f = objective(density)
    ceiling = f(centre)[0] + 2 * density.size + 5
    for share in (*0.5 ** np.arange(8), 0.0):
        if (value := f(centre + share * offset)[0]) < ceiling:
            break
    return share, value
