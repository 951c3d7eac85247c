"""A Gaussian prior on the taps of an FIR or ARX model, as in Remark D.5 of arXiv:2609.08740."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from ...core.coefficient_prior import CoefficientPrior
from ...errors import set_fields
from ...lti.arrays import as_array
from ...lti.wiring import is_covariance


@dataclass(frozen=True, eq=False, repr=False)
class GaussianPrior:
    """A Gaussian prior of your own on the taps of a `FIR` or an `ARX`, in the data's units.

    The taps are ordered by output, then by channel (outputs before inputs), then by lag.

    Parameters
    ----------
    mean
        One number, or (taps,).
    cov
        A matrix (taps, taps), a vector of variances or one variance.
    """

    mean: Any
    cov: Any
    bounded = False

    def __post_init__(self) -> None:
        mean, cov = as_array("mean", self.mean), as_array("cov", self.cov)
        if mean.ndim > 1 or cov.ndim > 2 or not mean.size or len({*mean.shape, *cov.shape}) > 1:
            raise ValueError(
                f"`mean` has shape {mean.shape} and `cov` {cov.shape}. Give a vector with one entry for each "
                "tap, and a square matrix of that size."
            )
        if not (is_covariance(cov) if cov.ndim == 2 else (cov > 0).all()):
            raise ValueError("`cov` must be symmetric and positive definite. Add a little to its diagonal.")
        set_fields(self, mean=mean, cov=cov)

    def require_size(self, count: int) -> None:
        for size in {*self.mean.shape, *self.cov.shape} - {count}:
            raise ValueError(
                f"The `GaussianPrior` is for {size} taps, but on this record the model has {count}."
            )

    def times(self, gain: Any) -> CoefficientPrior:
        """The prior of the taps times `gain`."""
        if self.cov.ndim < 2:
            return CoefficientPrior(gain * np.sqrt(self.cov), jnp.eye(len(gain)), 0.0, gain * self.mean)
        deviations = np.sqrt(np.diag(self.cov))
        root = np.linalg.inv(np.linalg.cholesky(self.cov / deviations / deviations[:, None]))
        return CoefficientPrior(
            gain * deviations, root.T @ root, 2 * np.log(np.diag(root)).sum(), gain * self.mean
        )

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.mean.shape, self.cov.shape, self.mean.tobytes(), self.cov.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GaussianPrior) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        mean, cov = (
            f"<{' x '.join(map(str, v.shape))}>" if v.ndim else f"{v:g}" for v in (self.mean, self.cov)
        )
        return f"GaussianPrior(mean={mean}, cov={cov})"
