"""Losses of one prediction error. Each works on NumPy and JAX arrays, along the last axis."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special


@dataclass(frozen=True)
class Loss(ABC):
    """As a noise density, a loss stands for exp(-energy) / volume on the whitened innovation."""

    name: ClassVar[str]
    title: ClassVar[str]
    quadratic: ClassVar[bool] = False
    convex: ClassVar[bool] = True
    homogeneous: ClassVar[bool] = True  # whether scaling the errors only scales the loss

    @abstractmethod
    def __call__(self, errors: Any) -> Any:
        """The loss of each row."""

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """Only a convex loss needs one."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fit` that choose it."""
        return {"loss": self.name}

    def energy(self, errors: Any) -> Any:
        return self(errors)

    def log_volume(self, ny: int) -> float:
        return math.log(2 * math.pi ** (ny / 2) / math.gamma(ny / 2) * self._radial_integral(ny))

    def log_volumes(self, ny: int) -> list[float]:
        """For a row in which 0 ... `ny` outputs were measured."""
        return [0.0, *map(self.log_volume, range(1, ny + 1))]

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Draws (..., ny) from the density: a random direction, and a radius from a table of its distribution."""
        radii, keys = np.linspace(0, 40 + 3 * shape[-1], 8001), jax.random.split(key)
        middles = (radii[1:] + radii[:-1]) / 2
        shares = special.softmax((shape[-1] - 1) * np.log(middles) - self.energy(middles[:, None]))
        radius = jnp.interp(jax.random.uniform(keys[0], (*shape[:-1], 1)), np.r_[0, shares.cumsum()], radii)
        direction = jax.random.normal(keys[1], shape)
        return radius * direction / _size(direction)[..., None]

    def variance(self, ny: int) -> float | None:
        """Of each entry under the density, if it is known to be finite."""
        return self._radial_integral(ny + 2) / self._radial_integral(ny) / ny

    def _radial_integral(self, m: int) -> float:
        """The integral of r^(m-1) exp(-energy(r)) over r > 0, for an energy that depends on the norm alone."""
        return math.gamma(m)


class Quadratic(Loss):
    name, title, quadratic = "quadratic", "squared one-step error", True

    def __call__(self, errors: Any) -> Any:
        return (errors**2).sum(axis=-1)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return 2 * errors

    def energy(self, errors: Any) -> Any:
        return self(errors) / 2

    def _radial_integral(self, m: int) -> float:
        return 2 ** (m / 2 - 1) * math.gamma(m / 2)


class Norm(Loss):
    name, title = "norm", "norm of the one-step error"

    def __call__(self, errors: Any) -> Any:
        return _size(errors)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return errors / _size(errors)[..., None]


class L1(Loss):
    name, title = "l1", "1-norm of the one-step error"

    def __call__(self, errors: Any) -> Any:
        return abs(errors).sum(axis=-1)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return np.sign(errors)

    def log_volume(self, ny: int) -> float:
        return ny * math.log(2)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.laplace(key, shape)

    def variance(self, ny: int) -> float:
        return 2.0


@dataclass(frozen=True)
class Huber(Loss):
    """r^2 / (2 threshold) up to r = `threshold`, and of slope 1 beyond. As a density it has the threshold 1."""

    threshold: float = 1.0
    name, title, homogeneous = "huber", "Huber loss of the one-step error", False

    @property
    def options(self) -> dict[str, Any]:
        return {"loss": self.name, "huber_threshold": self.threshold}

    def __call__(self, errors: Any) -> Any:
        r, k = _size(errors), self.threshold
        return errors.__array_namespace__().where(r <= k, (errors**2).sum(axis=-1) / (2 * k), r - k / 2)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return errors / np.maximum(_size(errors), self.threshold)[..., None]

    def _radial_integral(self, m: int) -> float:
        inner = 2 ** (m / 2 - 1) * math.gamma(m / 2) * special.gammainc(m / 2, 0.5)
        return inner + math.exp(0.5) * math.gamma(m) * special.gammaincc(m, 1.0)


class Student(Loss):
    """That of Student's density with one degree of freedom. `StudentNoise` infers the number instead."""

    name, title, convex, homogeneous = "student", "Student-t loss of the one-step error", False, False

    def __call__(self, errors: Any) -> Any:
        return errors.__array_namespace__().log1p((errors**2).sum(axis=-1))

    def variance(self, ny: int) -> None:
        return None


LOSSES = {loss.name: loss for loss in (Quadratic(), Norm(), L1(), Huber(), Student())}


def _size(errors: Any) -> Any:
    xp = errors.__array_namespace__()
    return xp.sqrt(xp.maximum((errors**2).sum(axis=-1), 1e-300))  # keeps the gradient finite at zero
