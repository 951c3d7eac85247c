"""How prediction errors weigh on a model: through a noise density, or through a loss at a given temperature."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import LowerCholeskyAffine
from scipy import special

from ..lti.predictors import filled
from .losses import Loss
from .protocols import Params

NOISE_SITES = ("noise_scale", "noise_coupling", "noise_df")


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

    def distribution(self, params: Params, prediction: Any, scale: Any) -> dist.Distribution | None:
        """That of each row's outputs about its `prediction`, in the data's units, if there is one."""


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
        variance = self.loss.variance(params["noise_scale"].shape[-1])
        return None if variance is None else self.root(params) @ self.root(params).mT * variance

    def root(self, params: Params) -> Any:
        whitener = self.whitener(params)
        return whitener.__array_namespace__().tril(whitener.__array_namespace__().linalg.inv(whitener))

    def distribution(self, params: Params, prediction: Any, scale: Any) -> dist.Distribution:
        root = scale[:, None] * self.root(params)
        if self.loss.quadratic:
            return dist.MultivariateNormal(prediction, scale_tril=root)
        standard = _LossDensity(self.loss, prediction.shape)
        return dist.TransformedDistribution(standard, LowerCholeskyAffine(prediction, root))


@jax.tree_util.register_static
@dataclass(frozen=True)
class StudentNoise(Noise):
    """The whitened innovations follow Student's multivariate density, with unknown degrees of freedom."""

    def priors(self, ny: int) -> dict[str, dist.Distribution]:
        return super().priors(ny) | {"noise_df": dist.Gamma(2.0, 0.1)}

    def log_weights(self, params: Params, errors: Any, scale: Any, rows: Any) -> Any:
        df, ny, xp = params["noise_df"], errors.shape[-1], errors.__array_namespace__()
        log_gamma = special.gammaln if xp is np else jax.scipy.special.gammaln
        constant = log_gamma((df + ny) / 2) - log_gamma(df / 2) - ny / 2 * xp.log(df * math.pi)
        constant -= xp.log(self.floor + params["noise_scale"]).sum()
        return constant - (df + ny) / 2 * self.loss(errors @ self.whitener(params).mT / xp.sqrt(df))

    def distribution(self, params: Params, prediction: Any, scale: Any) -> dist.Distribution:
        # With a single `df`, NumPyro would draw one chi-squared variable for all rows.
        df = jnp.broadcast_to(params["noise_df"], prediction.shape[:-1])
        return dist.MultivariateStudentT(df, prediction, scale[:, None] * self.root(params))


class _LossDensity(dist.Distribution):
    """exp(-energy) / volume, for each row."""

    support = constraints.real_vector
    pytree_aux_fields = ("loss",)

    def __init__(self, loss: Loss, shape: tuple[int, ...]) -> None:
        self.loss = loss
        super().__init__(shape[:-1], shape[-1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.loss.noise(key, self.shape(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return -self.loss.energy(jnp.asarray(value)) - self.loss.log_volume(self.event_shape[0])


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

    def distribution(self, params: Params, prediction: Any, scale: Any) -> None:
        return None
