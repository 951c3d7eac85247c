"""The Gaussian prior of the coefficients, given the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from .coordinates import log_normal


class CoefficientPrior(NamedTuple):
    """coefficients = mean + scale * g, where g has mean zero and the given precision (None: the identity)."""

    scale: Any
    precision: Any = None
    log_det_precision: Any = 0.0
    mean: Any = 0.0

    @classmethod
    def joined(cls, parts: Sequence[CoefficientPrior]) -> CoefficientPrior:
        """The prior of independent parts, end to end."""
        whole = cls(jnp.concatenate([part.scale for part in parts]))
        if any(np.ndim(part.mean) for part in parts):
            means = [jnp.broadcast_to(part.mean, len(part.scale)) for part in parts]
            whole = whole._replace(mean=jnp.concatenate(means))
        if all(part.precision is None for part in parts):
            return whole
        blocks = [np.eye(len(part.scale)) if part.precision is None else part.precision for part in parts]
        log_det = sum(part.log_det_precision for part in parts)
        return whole._replace(precision=block_diag(*blocks), log_det_precision=log_det)

    def at(self, g: Any) -> Any:
        return self.mean + self.scale * g

    def unit(self, coefficients: Any) -> Any:
        return (coefficients - self.mean) / self.scale

    @property
    def root(self) -> jax.Array:
        """Upper triangular, of the precision."""
        return jnp.eye(len(self.scale)) if self.precision is None else jnp.linalg.cholesky(self.precision).T

    def log_density(self, coefficients: jax.Array) -> jax.Array:
        g = self.unit(coefficients)
        excess = 0.0 if self.precision is None else g @ self.precision @ g - g @ g
        return log_normal(g) - jnp.log(self.scale).sum() + (self.log_det_precision - excess) / 2
