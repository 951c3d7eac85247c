"""The model's density, found by running the predictor over the rows. It serves every structure and observation.

The sampled vector x holds the parameters' coordinates, and then a standard vector from which the coefficients
follow through a mean and a root. Here those come from the errors' linearisation; `collapsed.py` has exact ones.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import constraints

from ..core.coefficient_prior import CoefficientPrior
from ..core.coordinates import log_normal
from ..core.derived import OF_COEFFICIENTS, Derived, log_knowledge
from ..core.design import Design, stability_barrier
from ..core.draws import Draws
from ..core.floor import log_floor_factor, takes_a_floor
from ..core.gaps import Gaps, lanes_for
from ..core.joint import STATIC
from ..core.observations import NOISE_SCALE, Observation
from ..core.protocols import Params
from ..lti.kalman import Feedback
from ..runtime.batches import map_rows, take_rows
from ..runtime.programs import compiled
from ..runtime.threads import float64
from ..sampling.density import LogDensity
from ..sampling.evaluation import VALUES, evaluate
from .conditional import Conditional, misfit, updated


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
class Solver(LogDensity):
    """Its switches are arrays, so that every setting shares one compiled program."""

    design: Design = field(metadata=STATIC)
    stable: bool = field(metadata=STATIC)
    observation: Observation
    table: Any
    gaps: Gaps | None
    rows: Any
    whole_rows: Any  # over which a Gibbs posterior's loss is a mean
    scale: Any
    tilt_weight: Any
    noise_floor: Any
    disturbance_limit: Any
    widening: Any  # by which the rows' log weights are divided
    whitener: Any  # a guess, which serves if no noise is inferred
    restrained: Any  # whether the density has its edges. The search takes them away at first
    pull: Any  # the weight of the Gaussians that then stand in for the priors of derived quantities
    marginal: Any  # cleared by `joint`

    @property
    def integrates(self) -> bool:
        """Whether the coefficients are integrated out, so that x holds the parameters alone."""
        return False

    @cached_property
    def size(self) -> int:
        return self.design.prior.coordinates.size + (0 if self.integrates else self.design.count)

    @property
    def widest(self) -> np.ndarray:
        """The largest plausible deviation of each entry of x: twice the prior's, or the coefficients' Gaussian's.

        With gaps, that Gaussian can be far too narrow for a start that no measurement saw.
        """
        loose = (np.arange(self.size) >= self.design.prior.coordinates.size) & (self.gaps is not None)
        return np.where(loose, 1000.0, 2.0)

    @property
    def has_edge(self) -> bool:
        real = constraints.real
        return self.stable or any(prior.support != real for prior in self.design.prior.knowledge.values())

    @cached_property
    def extras(self) -> int:
        """The `noise` and the `coefficients` of a `Point`."""
        return 2 * self.design.count

    @property
    def tails(self) -> float | None:
        """The degrees of freedom of the jumps, if not the usual. Lags trade against a dead time far along a curve."""
        return 6.0 if self.design.structure.rows_run or self.design.structure.is_curved else None

    @float64
    def changed(self, **values: Any) -> Self:
        return replace(self, **jax.device_put({name: np.asarray(value) for name, value in values.items()}))

    def joint(self) -> Self:
        """Its potential is -ln of the joint density of parameters and coefficients, whose minimiser is the MAP."""
        return self.changed(marginal=False)

    def whitener_at(self, params: Params) -> Any:
        own = self.observation.whitener(params)
        return self.whitener if own is None else own / self.widening**0.5

    def potential(self, x: jax.Array) -> jax.Array:
        """-ln of the unnormalised density of x, whose integral is the evidence of the scaled outputs."""
        return self.detailed(x, jnp.zeros(self.extras))[0]

    @jax.jit  # so that it is traced once for all coordinates
    def detailed(self, x: jax.Array, extras: jax.Array) -> tuple[jax.Array, Point]:
        point = self._point(x, *jnp.split(extras, 2))
        return point.potential, jax.lax.stop_gradient(point)

    @float64
    def curvature(self, x: np.ndarray) -> np.ndarray:
        """Gauss and Newton's guess of the potential's Hessian, for a structure that `is_curved`."""
        return np.asarray(_curvature(self, x))

    def points(self, x: np.ndarray, *, noise: Any = None, coefficients: Any = None) -> Point:
        """For each row of x, in NumPy. What x lacks at its end is taken as zero."""
        if not self.size and noise is None and coefficients is None:  # nothing varies from row to row
            return take_rows(evaluate(self, x[:1], VALUES).details, np.zeros(len(x), int))
        x, zeros = np.pad(x, ((0, 0), (0, self.size - x.shape[1]))), np.zeros((len(x), self.design.count))
        given = [zeros if array is None else array for array in (noise, coefficients)]
        return evaluate(self, np.hstack([x, *given]), VALUES).details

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
        params, log_prior, log_jacobian = design.unpack(x)
        log_prior += self.tilt_weight * design.log_tilt(params)
        template, prior = design.template(params), design.coefficient_prior(params, self.scale)
        at = Evaluation(params, template, prior, self._conditional(params, template, prior))
        moved = at._replace(given=self._informed(at))

        noise = noise if self.integrates else x[design.prior.coordinates.size :]
        unit = moved.given.mean + (solve_triangular(moved.given.root, noise) if design.count else 0.0)
        drawn = prior.at(unit)
        if moved.given is not at.given:
            energy = self._energy(at, at.given.root @ (unit - at.given.mean), drawn)
            energy += self.marginal * (moved.log_det - at.log_det)
        else:
            energy = self._energy(at, noise, drawn)
        return Point(
            potential=energy - self._log_factor(at, drawn) - log_prior - self.marginal * log_jacobian,
            params=params,
            mean=prior.at(at.given.mean),
            drawn=drawn,
            standardized=moved.given.root @ (prior.unit(coefficients) - moved.given.mean),
            log_det=moved.log_det,
            log_jacobian=log_jacobian,
            log_prior=log_prior,
            log_coefficient_prior=design.log_coefficient_prior(prior, coefficients),
            squares=at.given.squares,
            rounding=at.given.rounding,
        )

    def _conditional(self, params: Params, template: Any, prior: CoefficientPrior) -> Conditional:
        def whitened(g: jax.Array, _: Any) -> jax.Array:
            return self._white_errors(params, template, prior.at(g))

        start = Conditional(jnp.zeros(self.design.count), prior.root)
        if not self.design.count or self.design.structure.is_curved:
            return start
        return updated(start, whitened, steps=1)

    def _white_errors(self, params: Params, template: Any, coefficients: jax.Array) -> jax.Array:
        errors, real = self._errors(template, coefficients)
        counted = self.gaps.seen if self.gaps else real[:, None]
        return (errors * counted @ self.whitener_at(params).T).ravel()

    def _informed(self, at: Evaluation) -> Conditional:
        """The conditional, drawn towards what the user knows of quantities that follow from the coefficients."""

        def misfits(g: jax.Array, anchor: jax.Array) -> jax.Array:
            here, there = (self._derived(at, at.prior.at(point)) for point in (g, anchor))
            return jnp.concatenate([misfit(name, here, there) for name in self._known])

        return updated(at.given, misfits, steps=3) if self._known else at.given

    @property
    def _known(self) -> list[str]:
        return [
            name for name in self.design.prior.knowledge if name in OF_COEFFICIENTS and self.design.sizes[0]
        ]

    def _derived(self, at: Evaluation, coefficients: jax.Array) -> Derived:
        point = Draws(at.params, coefficients, self.observation.covariance(at.params))
        return Derived(self.design, self.scale, at.template, point)

    def _log_factor(self, at: Evaluation, drawn: jax.Array) -> Any:
        """All that the prior holds beyond its sites' own densities and the coefficients' Gaussian."""
        design, total = self.design, jnp.zeros(())
        if design.prior.coefficient_site:
            total += design.log_coefficient_prior(at.prior, drawn) - at.prior.log_density(drawn)
        if knowledge := design.prior.knowledge:
            derived = self._derived(at, drawn)
            loose = -self.pull * sum((misfit(name, derived, derived) ** 2).sum() for name in knowledge) / 2
            total += jnp.where(self.restrained, log_knowledge(knowledge, derived), loose)
        if takes_a_floor(design):
            total += log_floor_factor(
                self.observation, at.params, self.noise_floor, self.rows / self.widening
            )
        if design.prior.stationary_start:
            total += design.log_limit_factor(at.params, self.disturbance_limit, self.rows / self.widening)
        if self.stable:
            dynamics = jnp.where(self.restrained, design.plant_dynamics(at.template, drawn), 0.0)
            total -= stability_barrier(dynamics, self.rows)
        return total

    def _energy(self, at: Evaluation, noise: Any, drawn: Any) -> Any:
        """-ln of the density of the outputs and of the end of x, given the parameters."""
        errors, real = self._errors(at.template, drawn)
        sizes, added = (self.scale[: self.design.dims.ny], self.whole_rows), 0.0
        if self.gaps is None:
            weights = self.observation.log_weights(at.params, errors, *sizes)
        else:
            feedback, lanes = self._feedback(at.params, at.template, drawn), lanes_for(len(errors))
            if self.observation.loss.quadratic and self.gaps.states:
                squares, measured, added = self.gaps.gram(feedback, errors[..., None], lanes)
                # Across a gap, a wildly unstable plant's lanes cancel to no digits, and can leave a negative sum.
                added -= jnp.where(squares[0, 0] > -1, squares[0, 0], jnp.nan) / 2
            else:
                measured = self.gaps.predictions(feedback, errors, lanes).measured
            weights = self.observation.log_weights_of(at.params, measured, *sizes)
        of_rows = (jnp.where(real, weights, 0.0).sum() + added) / self.widening
        return self.marginal * at.log_det - of_rows - at.prior.log_density(drawn)

    def _feedback(self, params: Params, template: Any, coefficients: jax.Array) -> Feedback:
        assert self.gaps
        cov = self.observation.spread(params, self.scale[: self.design.dims.ny], self.whole_rows)
        return self.gaps.feedback(self.design, template, coefficients, cov)

    def _errors(self, template: Any, coefficients: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each row's errors, and whether the row is real or only pads the table."""
        errors = self.table.errors(template, self.design.full_vector(template, coefficients))
        return errors, jnp.arange(len(errors)) < self.rows

    def _error_covariance(self, params: Params, coefficients: jax.Array) -> jax.Array:
        template = self.design.template(params)
        errors, real = self._errors(template, coefficients)
        if self.gaps:
            feedback = self._feedback(params, template, coefficients)
            return self.gaps.predictions(feedback, errors, lanes_for(len(errors))).measured.covariance(
                feedback.cov
            )
        return errors.T @ (errors * real[:, None]) / self.rows


@compiled
def _curvature(solver: Solver, x: jax.Array) -> jax.Array:
    design, coordinates = solver.design, solver.design.prior.coordinates

    def whitened(x: jax.Array) -> jax.Array:
        params = coordinates.unpack(x)[0]
        prior = design.coefficient_prior(params, solver.scale)
        unit = solve_triangular(prior.root, x[coordinates.size :]) if design.count else x[:0]
        return solver._white_errors(params, design.template(params), prior.at(unit))

    slopes, diagonal = jax.jacfwd(whitened)(x), jnp.ones(len(x))
    if site := coordinates.sites.get(
        NOISE_SCALE
    ):  # the squares of the slopes have only half of its curvature
        diagonal = diagonal.at[site.place].add(solver.rows / solver.widening * site.scale.ravel() ** 2)
    return slopes.T @ slopes + jnp.diag(diagonal)
