"""What every structure has in common.

A structure has a few *parameters* with any prior (poles, kernel hyperparameters). Given those, its prediction
is linear in its *coefficients*, whose prior is Gaussian. All of it refers to the scaled signals z = (y, u).
There are two families: a `Filter` has a state, and a `Regression` reads a finite window of the past.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import Distribution

from ..lti.system import System
from .bounded import BoundedPrior

Params = dict[str, Any]
MAX_DELAY = 1000


@dataclass(frozen=True)
class Dims:
    ny: int
    nu: int
    dt: float = 1.0

    @property
    def nz(self) -> int:
        return self.ny + self.nu


class GaussianPrior(NamedTuple):
    """coefficients = scale * g, where g has mean zero and the given precision (None: the identity)."""

    scale: Any
    precision: Any = None
    log_det_precision: Any = 0.0


class Structure(ABC):
    """Subclasses are frozen dataclasses. Methods that take `params` run under `jit` unless they say NumPy."""

    delay: int
    prior: BoundedPrior | None = None
    hyperparameters: tuple[str, ...] = ()  # parameters that shape the coefficients' prior and nothing else
    linear = True
    uses_dt = False
    initial_std = 30.0  # the prior deviation of each entry of an initial state

    @property
    def tilted_poles(self) -> str | None:
        """Whose poles `log_tilt` holds back, "predictor" or "plant", if a record may raise its weight."""
        return None

    @property
    def physical(self) -> bool:
        """Whether the priors refer to the user's units, so that the record is neither centred nor scaled."""
        return self.prior is not None

    @abstractmethod
    def priors(self, dims: Dims) -> dict[str, Distribution]:
        """The prior of each parameter."""

    @abstractmethod
    def size(self, dims: Dims) -> int:
        """The number of coefficients."""

    @abstractmethod
    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> GaussianPrior:
        """`scale` is that of the channels, for priors that the user gave in the data's units."""

    @abstractmethod
    def template(self, params: Params, dims: Dims) -> Any:
        """What the parameters alone say about the predictor."""

    @property
    @abstractmethod
    def memory(self) -> int:
        """How many of a record's first rows serve only as history."""

    def states(self, dims: Dims) -> int:
        """The length of the initial state that is estimated for each record."""
        return 0

    def log_tilt(self, params: Params) -> Any:
        """ln of a factor, at most 1, that multiplies the parameters' priors. It need not be normalised."""
        return 0.0

    def snapshot(self, dims: Dims) -> Structure:
        """The structure as it is now, for a fit to keep. Only one that calls the user's code can change."""
        return self

    @property
    def source(self) -> Structure:
        """The structure that the user gave, of which this may be a snapshot."""
        return self

    def unrestricted(self) -> Structure:
        """The same predictors without a bounded prior, so that all linear coefficients are free."""
        return replace(self, prior=None) if self.prior else self  # type: ignore[type-var]

    def check(self, dims: Dims) -> None:  # noqa: B027
        """Raise if the structure makes no sense for these channels."""

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        """Informed guesses from which to search, in NumPy. A parameter that is left out starts mid-prior."""
        return []

    def rescaled(self, params: Params, dims: Dims, ratio: np.ndarray) -> tuple[Params, Any]:
        """The parameters of the same predictors for the signals `ratio * z`, in NumPy, with a batch axis.

        Also returns ln |det| of the map, where a positive parameter is measured by its logarithm.
        """
        return params, 0.0


class Filter(Structure):
    """x+ = Ax + Bz, prediction = Cx + Dz. The coefficients add to some entries of B and D.

    The inputs in z are already `shift` rows late. `max_pole` bounds the poles of A; None means no bound.
    """

    max_pole: float | None

    @abstractmethod
    def template(self, params: Params, dims: Dims) -> System:
        """The predictor when all coefficients are zero."""

    @abstractmethod
    def free(self, dims: Dims) -> np.ndarray:
        """A mask over B stacked on D. The coefficients fill it row by row."""

    @abstractmethod
    def basis_change(self, template: System, dims: Dims, ratio: np.ndarray) -> np.ndarray:
        """T such that the predictors that `rescaled` describes have the state Tx. NumPy, batched."""

    def channels(self, dims: Dims) -> np.ndarray:
        """The channel of z that each coefficient multiplies."""
        return np.nonzero(self.free(dims))[1]

    def size(self, dims: Dims) -> int:
        return int(self.free(dims).sum())

    def states(self, dims: Dims) -> int:
        return len(self.free(dims)) - dims.ny

    @property
    def shift(self) -> int:
        return self.delay

    @property
    def memory(self) -> int:
        return max(self.shift, 0)

    def predictor(self, template: System, coefficients: Any, dims: Dims) -> System:
        """Add the coefficients, in NumPy or JAX, with any batch axes."""
        xp, free = coefficients.__array_namespace__(), self.free(dims)
        padded = xp.concat([xp.zeros((*coefficients.shape[:-1], 1)), coefficients], axis=-1)
        added, n = padded[..., np.cumsum(free).reshape(free.shape) * free], self.states(dims)
        return template._replace(B=template.B + added[..., :n, :], D=template.D + added[..., n:, :])


class Regression(Structure):
    """prediction = weights @ regressors, with the same regressors for every output."""

    @abstractmethod
    def taps(self, dims: Dims) -> np.ndarray:
        """The (channel of z, lag) of each past value that is read."""

    def width(self, dims: Dims) -> int:
        return len(self.taps(dims))

    def size(self, dims: Dims) -> int:
        return 0 if self.prior else dims.ny * self.width(dims)

    def template(self, params: Params, dims: Dims) -> Any:
        """The weights that are parameters: all of them under a bounded prior, and otherwise none."""
        return params["bounded_coefficients"].ravel() if self.prior else np.zeros(0)

    def weights(self, template: Any, coefficients: Any, dims: Dims) -> Any:
        flat = template if self.prior else coefficients
        return flat.reshape(*flat.shape[:-1], dims.ny, self.width(dims))

    def regressors(self, z: np.ndarray, dims: Dims) -> np.ndarray:
        """One row for each row of `z` after the first `memory`, in NumPy."""
        channels, lags = self.taps(dims).T
        return z[np.arange(self.memory, len(z))[:, None] - lags, channels]
