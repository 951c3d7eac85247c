"""How prediction errors weigh on a model: through a noise density, or through a loss at a given temperature."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import LowerCholeskyAffine
from scipy import special

from ..lti.predictors import filled
from ..runtime.batches import map_rows, take_rows
from ..runtime.traced import Traced
from .losses import Loss, Quadratic
from .protocols import Params

NOISE_SITES = NOISE_SCALE, NOISE_COUPLING, NOISE_DF = "noise_scale", "noise_coupling", "noise_df"


class Measured(NamedTuple):
    """Each output's error and its variance (rows, ny), given the measured past and the row's earlier outputs.

    One that was not `seen` has the error 0 and the variance 1.
    """

    errors: Any
    variances: Any
    seen: Any

    @property
    def white(self) -> Any:
        return self.errors / jnp.sqrt(self.variances)

    @property
    def log_size(self) -> Any:
        return jnp.log(self.variances).sum(axis=-1) / 2

    def covariance(self, spread: Any) -> Any:
        """That of the innovations, as these errors show it if the filter took it to be `spread`."""
        sized = (
            self.white / jnp.sqrt(jnp.maximum(self.seen.sum(axis=0), 1))[None] @ jnp.linalg.cholesky(spread).T
        )
        return sized.T @ sized


@dataclass(frozen=True)
class GivenCovariance:
    """The last of what `program` returns for some of the parameters. In JAX for one draw, or in NumPy for any."""

    program: Traced

    def __call__(self, params: Params) -> Any:
        (examples,) = self.program.examples
        own, name = {name: params[name] for name in examples}, next(iter(examples))
        if isinstance(own[name], jax.Array):
            return self.program(own)[-1]
        if np.ndim(own[name]) == examples[name].ndim:
            return self(take_rows(jax.tree.map(np.asarray, own), None))[0]
        return map_rows(_given_covariance, self, own, light=True)


jax.tree_util.register_static(GivenCovariance)


def _given_covariance(given: GivenCovariance, params: Params) -> jax.Array:
    return given(params)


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

    def spread(self, params: Params, scale: Any, rows: Any) -> Any:
        """The covariance with which the Kalman filter carries the predictor across a gap."""

    def log_weights_of(self, params: Params, measured: Measured, scale: Any, rows: Any) -> Any:
        """`log_weights` for what that filter gives. Without a gap the two agree."""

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
    given: GivenCovariance | None = None  # by a structure, in place of the sites
    inverse_temperature = None

    def priors(self, ny: int) -> dict[str, dist.Distribution]:
        if self.given:
            return {}
        priors = {"noise_scale": dist.LogNormal(np.full(ny, math.log(0.1)), 3.0)}
        if ny > 1:
            priors["noise_coupling"] = dist.Normal(np.zeros(ny * (ny - 1) // 2), 2.0)
        return priors

    def log_weights(self, params: Params, errors: Any, scale: Any, rows: Any) -> Any:
        whitener = self.whitener(params)
        return (
            _log_det(whitener) - self.loss.log_volume(len(whitener)) - self.loss.energy(errors @ whitener.mT)
        )

    def spread(self, params: Params, scale: Any, rows: Any) -> Any:
        return self.root(params) @ self.root(params).mT

    def log_weights_of(self, params: Params, measured: Measured, scale: Any, rows: Any) -> Any:
        count = measured.seen.sum(axis=-1)
        log_volume = jnp.asarray(self.loss.log_volumes(measured.seen.shape[-1]))[count]
        return -measured.log_size - log_volume - jnp.where(count > 0, self.loss.energy(measured.white), 0.0)

    def whitener(self, params: Params) -> Any:
        if self.given:
            cov = self.given(params)
            xp = cov.__array_namespace__()
            return xp.tril(xp.linalg.inv(_cholesky(cov)))
        size = params["noise_scale"]
        ny, lower = size.shape[-1], np.eye(size.shape[-1])
        if ny > 1:
            lower = filled(params["noise_coupling"], np.tri(ny, k=-1, dtype=bool), lower)
        return lower[(None,) * (size.ndim + 1 - lower.ndim)] / (self.floor + size)[..., None, :]

    def covariance(self, params: Params) -> Any:
        root = self.root(params)
        variance = self.loss.variance(root.shape[-1])
        return None if variance is None else root @ root.mT * variance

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
        whitener = self.whitener(params)
        return _log_det(whitener) + self._log_density(
            params["noise_df"], errors @ whitener.mT, errors.shape[-1]
        )

    def log_weights_of(self, params: Params, measured: Measured, scale: Any, rows: Any) -> Any:
        return (
            self._log_density(params["noise_df"], measured.white, measured.seen.sum(axis=-1))
            - measured.log_size
        )

    def _log_density(self, df: Any, white: Any, ny: Any) -> Any:
        xp = white.__array_namespace__()
        log_gamma = special.gammaln if xp is np else jax.scipy.special.gammaln
        constant = log_gamma((df + ny) / 2) - log_gamma(df / 2) - ny / 2 * xp.log(df * math.pi)
        return constant - (df + ny) / 2 * self.loss(white / xp.sqrt(df))

    def distribution(self, params: Params, prediction: Any, scale: Any) -> dist.Distribution:
        # With a single `df`, NumPyro would draw one chi-squared variable for all rows.
        df = jnp.broadcast_to(params["noise_df"], prediction.shape[:-1])
        return dist.MultivariateStudentT(df, prediction, scale[:, None] * self.root(params))


def innovation_sizes(params: Params) -> Any:
    """Each output's deviation under the sites of `Noise`, whatever the loss."""
    if "noise_coupling" not in params:
        return Noise.floor + params["noise_scale"]
    return jnp.linalg.norm(Noise(Quadratic()).root(params), axis=-1)


def _log_det(triangle: Any) -> Any:
    xp = triangle.__array_namespace__()
    return xp.log(xp.diag(triangle)).sum()


def _cholesky(cov: Any) -> Any:
    """NumPy's would raise for the whole batch where one draw's covariance is singular."""
    if isinstance(cov, jax.Array):
        return jnp.linalg.cholesky(cov)
    usable = np.linalg.eigvalsh(np.nan_to_num(cov))[..., :1, None] > 0
    return np.linalg.cholesky(np.where(usable, cov, np.eye(cov.shape[-1]))) * np.where(usable, 1.0, np.nan)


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

    def spread(self, params: Params, scale: Any, rows: Any) -> Any:
        """That of the Gaussian noise which a quadratic loss stands for."""
        return scale.__array_namespace__().diag(rows / (2 * self.inverse_temperature) / scale**2)

    def log_weights_of(self, params: Params, measured: Measured, scale: Any, rows: Any) -> Any:
        sizes = jnp.sqrt(jnp.diag(self.spread(params, scale, rows)))[None]
        weights = self.log_weights(params, measured.white * sizes, scale, rows) - measured.log_size
        return jnp.where(
            measured.seen.any(axis=-1), weights + (measured.seen * jnp.log(sizes)).sum(axis=-1), 0.0
        )

    def whitener(self, params: Params) -> None:
        return None

    def covariance(self, params: Params) -> None:
        return None

    def distribution(self, params: Params, prediction: Any, scale: Any) -> None:
        return None
