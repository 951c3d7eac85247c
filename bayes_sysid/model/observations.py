"""How prediction errors weigh on a model: through a noise density, or through a loss at a given temperature."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np
import numpyro.distributions as dist

from ..lti.predictors import filled
from .losses import Loss
from .protocols import Params

NOISE_SITES = ("noise_scale", "noise_coupling")


class Observation(Protocol):
    """`errors` (rows, ny) are those of the scaled outputs, whose sizes in the data's units are `scale`."""

    @property
    def loss(self) -> Loss: ...
    @property
    def inverse_temperature(self) -> Any: ...

    def priors(self, ny: int) -> dict[str, dist.Distribution]:
        """Its own sites."""

    def log_weights(self, params: Params, errors: Any, scale: Any, rows: Any) -> Any:
        """ln of the factor that each row contributes, in a record of `rows` rows."""

    def whitener(self, params: Params) -> Any:
        """The lower triangular matrix that standardises an innovation, if the noise is inferred. Else None."""

    def covariance(self, params: Params) -> Any:
        """That of the innovations, or None if it has to be measured on the errors."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Noise:
    """Ordinary Bayes. The whitened innovations have the density that `loss` stands for."""

    loss: Loss
    floor: float = 1e-8  # of an output's scale. It keeps the posterior of a noise-free record proper
    inverse_temperature = None

    def priors(self, ny: int) -> dict[str, dist.Distribution]:
        priors = {"noise_scale": dist.LogNormal(np.full(ny, math.log(0.1)), 3.0)}
        if ny > 1:
            priors["noise_coupling"] = dist.Normal(np.zeros(ny * (ny - 1) // 2), 2.0)
        return priors

    def log_weights(self, params: Params, errors: Any, scale: Any, rows: Any) -> Any:
        return self.log_peak(params) - self.loss.energy(errors @ self.whitener(params).mT)

    def log_peak(self, params: Params) -> Any:
        size = params["noise_scale"]
        return -size.__array_namespace__().log(self.floor + size).sum() - self.loss.log_volume(len(size))

    def whitener(self, params: Params) -> Any:
        size = params["noise_scale"]
        ny, lower = size.shape[-1], np.eye(size.shape[-1])
        if ny > 1:
            lower = filled(params["noise_coupling"], np.tri(ny, k=-1, dtype=bool), lower)
        return lower[(None,) * (size.ndim + 1 - lower.ndim)] / (self.floor + size)[..., None, :]

    def covariance(self, params: Params) -> Any:
        whitener = self.whitener(params)
        root = whitener.__array_namespace__().linalg.inv(whitener)
        return root @ root.mT * self.loss.variance(root.shape[-1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gibbs:
    """exp(-inverse_temperature x mean loss), with the loss in the data's units."""

    loss: Loss = field(metadata={"static": True})
    inverse_temperature: Any

    def priors(self, ny: int) -> dict[str, dist.Distribution]:
        return {}

    def log_weights(self, params: Params, errors: Any, scale: Any, rows: Any) -> Any:
        return -self.inverse_temperature / rows * self.loss(errors * scale[None])

    def whitener(self, params: Params) -> None:
        return None

    def covariance(self, params: Params) -> None:
        return None
