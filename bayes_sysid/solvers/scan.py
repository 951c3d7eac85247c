"""The model's density, found by running the predictor over the rows. It serves every structure and observation.

The sampled vector x holds the parameters' coordinates, and then a standard vector from which the coefficients
follow through a mean and a root. Here those are the prior's own; `collapsed.py` has better ones.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ..model.coordinates import log_normal
from ..model.design import Design, stability_barrier
from ..model.draws import Draws
from ..model.observations import Observation
from ..model.protocols import Params
from ..model.structure import CoefficientPrior
from ..runtime.programs import map_rows, take_rows
from ..runtime.threads import float64

STATIC = {"static": True}


class Conditional(NamedTuple):
    """A Gaussian for the coefficients given the parameters, in units of their prior's scale."""

    mean: Any
    root: Any  # upper triangular, of the precision
    value: Any = 0.0  # the quadratic energy at `mean`, with the root's ln det if marginal
    squares: Any = 0.0  # the sum of the whitened errors' squares at `mean`, from lag sums
    rounding: Any = 0.0  # a rough size, in nats, of the rounding error in `value`


class Evaluation(NamedTuple):
    """What follows from the parameters alone."""

    params: Params
    template: Any
    prior: CoefficientPrior
    given: Conditional

    @property
    def log_det(self) -> Any:
        return jnp.log(jnp.diag(self.given.root)).sum() - jnp.log(self.prior.scale).sum()


class Point(NamedTuple):
    """What is known at one x, about a standard vector `noise` and about given `coefficients`."""

    potential: Any
    params: Params
    mean: Any  # of the coefficients given the parameters
    drawn: Any  # the coefficients that `noise`, or the end of x, stands for
    standardized: Any  # the standard vector that `coefficients` stand for
    log_det: Any  # ln |det d standardized / d coefficients|
    log_jacobian: Any  # ln |det d params / dx|
    log_prior: Any  # of `params`
    log_coefficient_prior: Any  # of `coefficients`
    squares: Any
    rounding: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solver:
    """A `LogDensity`. Its switches are arrays, so that every setting shares one compiled program."""

    design: Design = field(metadata=STATIC)
    stable: bool = field(metadata=STATIC)
    observation: Observation
    table: Any
    rows: Any
    whole_rows: Any  # over which a Gibbs posterior's loss is a mean
    scale: Any
    tilt_weight: Any
    restrained: Any  # whether the barrier of `stable` is up. The search lowers it at first
    marginal: Any  # cleared by `joint`

    @property
    def integrates(self) -> bool:
        """Whether the coefficients are integrated out, so that x holds the parameters alone."""
        return False

    @property
    def size(self) -> int:
        return self.design.prior.coordinates.size + (0 if self.integrates else self.design.count)

    @property
    def has_edge(self) -> bool:
        return self.stable

    @property
    def gradient_is_expensive(self) -> bool:
        return self.integrates and self.design.count > 200

    @float64
    def changed(self, **values: Any) -> Self:
        return replace(self, **jax.device_put({name: np.asarray(value) for name, value in values.items()}))

    def joint(self) -> Self:
        """Its potential is -ln of the joint density of parameters and coefficients, whose minimiser is the MAP."""
        return self.changed(marginal=False)

    def potential(self, x: jax.Array) -> jax.Array:
        """-ln of the unnormalised density of x, whose integral is the evidence of the scaled outputs."""
        zero = jnp.zeros(self.design.count)
        return self._point(x, zero, zero).potential

    def potentials(self, x: np.ndarray) -> np.ndarray:
        return self.points(x).potential

    def points(self, x: np.ndarray, *, noise: Any = None, coefficients: Any = None) -> Point:
        """For each row of x, in NumPy. What x lacks at its end is taken as zero."""
        x, zeros = np.pad(x, ((0, 0), (0, self.size - x.shape[1]))), np.zeros((len(x), self.design.count))
        if not self.size and noise is None and coefficients is None:  # nothing varies from row to row
            only = map_rows(Solver._point, self, x[:1], zeros[:1], zeros[:1])
            return take_rows(only, np.zeros(len(x), int))
        given = [zeros if array is None else array for array in (noise, coefficients)]
        return map_rows(Solver._point, self, x, *given)

    def draws(self, point: Point) -> Draws:
        """The models at some points."""
        covariance = self.observation.covariance(point.params)
        if covariance is None:
            covariance = map_rows(type(self)._error_covariance, self, point.params, point.drawn)
        return Draws(point.params, point.drawn, covariance)

    def coordinates(self, draws: Draws) -> np.ndarray:
        """The x of flat draws."""
        x = self.design.prior.coordinates.pack(draws.params, (len(draws),))
        if self.integrates:
            return x
        return np.hstack([x, self.points(x, coefficients=draws.coefficients).standardized])

    def log_densities(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """ln of the NumPyro model's density for the scaled outputs, and of the prior, at flat draws."""
        point = self.points(self.coordinates(draws), coefficients=draws.coefficients)
        conditional = log_normal(point.standardized) if self.integrates else 0.0
        joint = conditional + point.log_det - point.potential - point.log_jacobian
        return joint, point.log_prior + point.log_coefficient_prior

    def _point(self, x: jax.Array, noise: jax.Array, coefficients: jax.Array) -> Point:
        design = self.design
        params, log_prior, log_jacobian = design.prior.coordinates.unpack(x)
        log_prior += self.tilt_weight * design.log_tilt(params)
        template, prior = design.template(params), design.coefficient_prior(params, self.scale)
        given = self._conditional(params, template, prior)
        at = Evaluation(params, template, prior, given)

        noise = noise if self.integrates else x[design.prior.coordinates.size :]
        drawn = prior.scale * (given.mean + (solve_triangular(given.root, noise) if design.count else 0.0))
        energy = self._energy(at, noise, drawn)
        if self.stable:
            dynamics = jnp.where(self.restrained, design.plant_dynamics(template, drawn), 0.0)
            energy += stability_barrier(dynamics, self.rows)
        return Point(
            potential=energy - log_prior - self.marginal * log_jacobian,
            params=params,
            mean=prior.scale * given.mean,
            drawn=drawn,
            standardized=given.root @ (coefficients / prior.scale - given.mean),
            log_det=at.log_det,
            log_jacobian=log_jacobian,
            log_prior=log_prior,
            log_coefficient_prior=prior.log_density(coefficients),
            squares=given.squares,
            rounding=given.rounding,
        )

    def _conditional(self, params: Params, template: Any, prior: CoefficientPrior) -> Conditional:
        return Conditional(jnp.zeros(self.design.count), prior.root)

    def _energy(self, at: Evaluation, noise: Any, drawn: Any) -> Any:
        """-ln of the density of the outputs and of the end of x, given the parameters."""
        errors, real = self._errors(at.template, drawn)
        scale = self.scale[: self.design.dims.ny]
        weights = self.observation.log_weights(at.params, errors, scale, self.whole_rows)
        return self.marginal * at.log_det - jnp.where(real, weights, 0.0).sum() - at.prior.log_density(drawn)

    def _errors(self, template: Any, coefficients: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each row's errors, and whether the row is real or only pads the table."""
        errors = self.table.errors(template, self.design.full_vector(template, coefficients))
        return errors, jnp.arange(len(errors)) < self.rows

    def _error_covariance(self, params: Params, coefficients: jax.Array) -> jax.Array:
        errors, real = self._errors(self.design.template(params), coefficients)
        return errors.T @ (errors * real[:, None]) / self.rows
