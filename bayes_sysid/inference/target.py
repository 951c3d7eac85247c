"""The Gibbs posterior, prior x exp(-energy), as pure JAX functions of the sampled coordinates x.

The energy is lambda times the mean loss, or the negative log-likelihood of the scaled outputs. For the
quadratic loss the coefficients are integrated out. For any other, or if the plant must be stable, x ends in a
standard vector from which the coefficients follow through the mean and root that a quadratic loss would give them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ..losses import log_volume, loss_of
from ..risk.columns import fixed_vector, full_vector, positions
from ..structures.base import GaussianPrior, Params
from ..structures.design import Design
from ..structures.stability import barrier, plant_dynamics
from .gaussian import Solved, from_gram, from_rows
from .parameters import Parameters, log_normal, noise_whitener, parameters_of


class Point(NamedTuple):
    """What is known at one x, about a standard vector `noise` and about given `coefficients`."""

    potential: Any
    mean: Any  # of the coefficients given the parameters
    drawn: Any  # the coefficients that `noise`, or the end of x, stands for
    standardized: Any  # the standard vector that `coefficients` stand for
    log_det: Any  # ln |det d standardized / d coefficients|
    log_prior: Any  # of the parameters, in x
    log_coefficient_prior: Any  # of `coefficients`
    squares: Any  # the sum of the whitened errors' squares at `mean`, from lag sums
    rounding: Any  # a rough size, in nats, of the rounding error in `potential`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """`whitener` is used when the noise is not inferred, and `weight` is then lambda / N."""

    design: Design = field(metadata={"static": True})
    loss: str = field(metadata={"static": True})
    infer_noise: bool = field(metadata={"static": True})
    stable: bool = field(metadata={"static": True})
    quadratic: Any
    rowwise: Any
    rows: Any
    scale: Any
    whitener: Any
    weight: Any
    threshold: Any
    tilt_weight: Any
    restrained: Any  # whether the barrier of `stable` is up. The search lowers it at first

    @property
    def parameters(self) -> Parameters:
        return parameters_of(self.design, self.infer_noise)

    @property
    def conjugate(self) -> bool:
        return self.loss == "quadratic" and not self.stable

    @property
    def size(self) -> int:
        return self.parameters.size + (0 if self.conjugate else self.design.count)

    def potential(self, x: jax.Array, volume: Any = 1.0) -> jax.Array:
        """-ln of the unnormalised density of x, whose integral is the evidence.

        With `volume=0` every Jacobian and the coefficients' spread are left out. What remains is -ln of the
        joint density of parameters and coefficients, whose minimiser is the MAP.
        """
        zero = jnp.zeros(self.design.count)
        return self.point(x, zero, zero, jnp.asarray(volume, float)).potential

    def point(self, x: jax.Array, noise: jax.Array, coefficients: jax.Array, volume: Any = 1.0) -> Point:
        params, log_prior, log_jacobian = self.parameters.unpack(x)
        log_prior += self.tilt_weight * self.design.structure.log_tilt(params)
        template = self.design.structure.template(params, self.design.dims)
        whitener = noise_whitener(params) if self.infer_noise else self.whitener
        prior = self.design.coefficient_prior(params, self.scale)
        (value, mean, root), squares, rounding = self._solve(template, whitener, prior, volume)
        log_scale = jnp.log(prior.scale).sum()
        log_det = jnp.log(jnp.diag(root)).sum() - log_scale

        noise = noise if self.conjugate else x[self.parameters.size :]
        drawn = prior.scale * (mean + (solve_triangular(root, noise) if len(root) else 0.0))
        if self.loss == "quadratic":
            value += (1 - volume) * log_scale - prior.log_det_precision / 2
            value += self._normalizer(whitener, self.design.dims.ny * math.log(2 * math.pi) / 2)
            value -= 0.0 if self.conjugate else log_normal(noise)
        else:
            value = self.energy(params, drawn) - coefficient_log_prior(prior, drawn) + volume * log_det
        if self.stable:
            A = plant_dynamics(self.design, template, self.design.split(drawn).own)
            value += barrier(jnp.where(self.restrained, A, 0.0), self.rows)
        return Point(
            potential=value - log_prior - volume * log_jacobian,
            mean=prior.scale * mean,
            drawn=drawn,
            standardized=root @ (coefficients / prior.scale - mean),
            log_det=log_det,
            log_prior=log_prior + log_jacobian,
            log_coefficient_prior=coefficient_log_prior(prior, coefficients),
            squares=squares,
            rounding=rounding,
        )

    def energy(self, params: Params, coefficients: jax.Array) -> jax.Array:
        """The energy row by row, for a loss that is not quadratic."""
        template, ny = self.design.structure.template(params, self.design.dims), self.design.dims.ny
        errors = self.rowwise.errors(template, full_vector(self.design, template, coefficients))
        if not self.infer_noise:
            return self.weight * loss_of(self.loss, errors * self.scale[None, :ny], self.threshold).sum()
        whitener = noise_whitener(params)
        return loss_of(self.loss, errors @ whitener.T).sum() + self._normalizer(
            whitener, log_volume(self.loss, ny)
        )

    def error_covariance(self, x: jax.Array, coefficients: jax.Array) -> jax.Array:
        """The mean outer product of the scaled prediction errors."""
        template = self.design.structure.template(self.parameters.unpack(x)[0], self.design.dims)
        vector = full_vector(self.design, template, coefficients)

        def half_squares(whitener: jax.Array) -> jax.Array:
            if hasattr(self.quadratic, "gram"):
                return vector @ self.quadratic.gram(template, whitener) @ vector / 2
            return ((self.quadratic.errors(template, vector) @ whitener.T) ** 2).sum() / 2

        return jax.grad(half_squares)(jnp.eye(self.design.dims.ny)) / self.rows

    def _normalizer(self, whitener: jax.Array, per_row: float) -> Any:
        return self.rows * (per_row - jnp.log(jnp.diag(whitener)).sum()) if self.infer_noise else 0.0

    def _solve(
        self, template: Any, whitener: jax.Array, prior: GaussianPrior, volume: Any
    ) -> tuple[Solved, Any, Any]:
        fixed, free, scale = fixed_vector(self.design, template), positions(self.design), prior.scale
        precision = jnp.eye(len(free)) if prior.precision is None else prior.precision
        nothing = (jnp.zeros(0), jnp.zeros((0, 0)))
        if not hasattr(self.quadratic, "gram"):
            if not len(free):
                return (
                    Solved(((self.quadratic.errors(template, fixed) @ whitener.T) ** 2).sum() / 2, *nothing),
                    0.0,
                    0.0,
                )
            columns = self.quadratic.root(template, whitener)
            root = precision if prior.precision is None else jnp.linalg.cholesky(precision).T
            stacked = jnp.vstack([columns[:, free] * scale[None, :], root])
            return (
                self._differentiable(from_rows)(stacked, jnp.pad(-columns @ fixed, (0, len(free))), volume),
                0.0,
                0.0,
            )

        gram = self.quadratic.gram(template, whitener)
        pull, solved = gram @ fixed, Solved(fixed @ gram @ fixed / 2, *nothing)
        if len(free):
            precision += scale[:, None] * _submatrix(gram, free) * scale[None, :]
            solved = self._differentiable(from_gram)(precision, -scale * pull[free], fixed @ pull, volume)
        vector = fixed.at[free].add(scale * solved.mean)
        size = jnp.abs(vector) @ jnp.sqrt(jnp.abs(jnp.diag(gram)))
        return (
            solved,
            vector @ gram @ vector,
            1e-16 * (size**2 + (jnp.diag(precision) / jnp.diag(solved.root) ** 2).sum()),
        )

    def _differentiable(self, solver: Any) -> Any:
        """The solvers' own adjoints cover only their value, and another loss needs the mean and root too."""
        return solver if self.conjugate else solver.fun


@jax.jit  # so that it is traced once for the search and the sampler
def potential_and_gradient(target: Target, x: jax.Array, volume: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where either cannot be computed, the potential is infinite."""
    value, gradient = jax.value_and_grad(target.potential)(x, volume)
    good = jnp.isfinite(value + gradient.sum())
    return jnp.where(good, value, jnp.inf), jnp.where(good, gradient, 0.0)


def coefficient_log_prior(prior: GaussianPrior, coefficients: jax.Array) -> jax.Array:
    g = coefficients / prior.scale
    excess = 0.0 if prior.precision is None else g @ prior.precision @ g - g @ g
    return log_normal(g) - jnp.log(prior.scale).sum() + (prior.log_det_precision - excess) / 2


def _submatrix(matrix: jax.Array, chosen: np.ndarray) -> jax.Array:
    if np.array_equal(
        chosen, np.arange(len(chosen))
    ):  # a slice is far cheaper to differentiate than a gather
        return matrix[: len(chosen), : len(chosen)]
    return matrix.at[chosen].get(unique_indices=True).T.at[chosen].get(unique_indices=True)
