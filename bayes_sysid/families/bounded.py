"""Priors on a compact set, which the mixing certificate needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist

from ..errors import require_number, set_fields


@dataclass(frozen=True)
class UniformPrior:
    """A prior with limits, as the mixing certificate needs: every coefficient is uniform about zero.

    Parameters
    ----------
    bound
        The largest magnitude, in the data's units: one number, or one for each coefficient.
    """

    bound: float | tuple[float, ...]
    bounded = True

    def __post_init__(self) -> None:
        set_fields(self, bound=positive_numbers("bound", self.bound))

    def over(self, count: int) -> dist.Distribution:
        bound = each("bound", self.bound, count)
        return dist.Uniform(-bound, bound)


@dataclass(frozen=True)
class TruncatedGaussianPrior:
    """A prior with limits, as the mixing certificate needs: every coefficient is a cut-off Gaussian about zero.

    Parameters
    ----------
    std, bound
        The Gaussian's deviation and the largest magnitude, in the data's units. Each is one number, or one for each
        coefficient.
    """

    std: float | tuple[float, ...]
    bound: float | tuple[float, ...]
    bounded = True

    def __post_init__(self) -> None:
        set_fields(self, std=positive_numbers("std", self.std), bound=positive_numbers("bound", self.bound))

    def over(self, count: int) -> dist.Distribution:
        bound = each("bound", self.bound, count)
        return dist.TruncatedNormal(0.0, each("std", self.std, count), low=-bound, high=bound)


BoundedPrior = UniformPrior | TruncatedGaussianPrior


def require_bounded(prior: Any) -> None:
    if prior is not None and not isinstance(prior, BoundedPrior):
        raise ValueError(
            f"`prior` must be a bs.UniformPrior or a bs.TruncatedGaussianPrior, not {prior!r}. FIR and ARX also "
            "take a bs.GaussianPrior. A NumPyro distribution goes to bs.fit(..., priors=...)."
        )


def each(name: str, values: float | tuple[float, ...], count: int) -> np.ndarray:
    if isinstance(values, tuple) and len(values) != count:
        raise ValueError(
            f"The prior's `{name}` has {len(values)} entries, but the model has {count} coefficients. "
            "Give one number, or one for each."
        )
    return np.broadcast_to(np.asarray(values, dtype=float), (count,))


def positive_numbers(name: str, values: Any) -> float | tuple[float, ...]:
    """One number, or a flat tuple of them."""
    table = np.asarray(values, dtype=object)
    if not table.ndim:
        return require_number(name, values)
    return tuple(require_number(name, v) for v in table.ravel())
