"""A loss that the user wrote."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

from ..runtime.threads import float64
from ..runtime.traced import Traced
from .losses import Loss

POINTS = 2**16  # over which its density is integrated


@dataclass(frozen=True)
class OwnLoss(Loss):
    of_row: Traced
    source: Callable[[Any], Any] = field(compare=False)
    name, title, convex, homogeneous = "custom", "given loss of the one-step error", False, False

    @classmethod
    def of(cls, function: Callable[[Any], Any], ny: int) -> OwnLoss:
        """The function may be written for one row (ny,) or for a table of rows. What it returns is summed."""
        failures = []
        for shape in ((ny,), (1, ny)):
            try:
                loss = cls(Traced(partial(_summed, function, shape), np.zeros(ny)), function)
            except (TypeError, IndexError, ValueError) as error:
                failures.append(str(error).splitlines()[0])
                continue
            if not np.isfinite(loss(np.outer([-1.0, 1e-3, 1.0], np.ones(ny)))).all():
                raise ValueError("`loss` is not finite at errors of -1, 0.001 and 1. Check its formula.")
            return loss
        raise ValueError(
            f"`loss` failed: {failures[0]} It is called with one row's errors, of shape ({ny},), and must use "
            "jax.numpy and no Python `if` on their values."
        )

    def __call__(self, errors: Any) -> Any:
        rows = jax.vmap(self.of_row)(errors.reshape(-1, errors.shape[-1]))
        return errors.__array_namespace__().asarray(rows).reshape(errors.shape[:-1])

    def require_density(self, ny: int) -> None:
        """exp(-loss) has a finite integral only if the loss outgrows ny ln|e| in every direction."""
        directions = np.vstack([np.eye(ny), np.ones(ny), np.resize([1.0, -1.0], ny)])
        near, far = (self(size * np.vstack([directions, -directions])) for size in (1e4, 1e8))
        with np.errstate(invalid="ignore"):
            if not ((far - near > (ny + 0.5) * math.log(1e4)) | (far == np.inf)).all():
                raise ValueError(
                    "exp(-loss) is no density, since this `loss` grows too slowly for large errors. So the "
                    "noise level cannot be inferred: give an `inverse_temperature`."
                )

    def log_volume(self, ny: int) -> float:
        return float(logsumexp(_quadrature(self, ny)[1]))

    def log_volumes(self, ny: int) -> list[float]:
        """Exact if the loss treats its outputs apart and alike. Otherwise a constant of the evidence is off."""
        at_zero = _at_zero(self, ny)
        return [0.0, *((self.log_volume(ny) + at_zero) * count / ny - at_zero for count in range(1, ny + 1))]

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        points, log_weights = _quadrature(self, shape[-1])
        return jax.random.choice(key, points, shape[:-1], p=softmax(log_weights))

    def variance(self, ny: int) -> None:
        return None


def _summed(function: Callable[[Any], Any], shape: tuple[int, ...], errors: jax.Array) -> jax.Array:
    return jnp.asarray(function(errors.reshape(shape)), float).sum()


@float64
def _at_zero(loss: OwnLoss, ny: int) -> float:
    with jax.ensure_compile_time_eval():
        return float(loss(np.zeros((1, ny)))[0])


@lru_cache(maxsize=16)
@float64
def _quadrature(loss: OwnLoss, ny: int) -> tuple[np.ndarray, np.ndarray]:
    """Points with Cauchy tails that fill the space evenly, and ln of the mass of exp(-loss) about each."""
    from scipy.stats import qmc

    points = np.tan(np.pi * (qmc.Sobol(ny, scramble=False).random(POINTS) + 0.5 / POINTS - 0.5))
    with jax.ensure_compile_time_eval():
        losses = np.nan_to_num(loss(points), nan=np.inf, posinf=np.inf)
    return points, np.log(np.pi * (1 + points**2)).sum(axis=1) - math.log(POINTS) - losses
