"""The same density for predictors that are linear in their coefficients, which the quadratic loss integrates out.

Under any other loss, with gaps, or under a prior that is not Gaussian in them, x ends in a standard vector, from
which the coefficients follow through the mean and root that a quadratic loss would give them.

With little noise the coefficients lie on a thin curved ridge, which no mass matrix straightens.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.coefficient_prior import CoefficientPrior
from ..core.coordinates import log_normal
from ..core.joint import STATIC
from ..core.protocols import Params
from .conditional import Conditional
from .gaussian import from_gram, from_rows
from .scan import Evaluation, Solver


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CollapsedSolver(Solver):
    """`sums` gives the squared errors' Gram matrix, or a root of it."""

    sums: Any
    collapse: bool = field(metadata=STATIC)  # if not, the coefficients are always sampled

    @property
    def integrates(self) -> bool:
        gaussian = not (self.stable or self._known or self.design.prior.coefficient_site)
        return self.collapse and self._from_sums and gaussian

    @property
    def _from_sums(self) -> bool:
        return self.observation.loss.quadratic and self.gaps is None

    def _conditional(self, params: Params, template: Any, prior: CoefficientPrior) -> Conditional:
        fixed = self.design.fixed_vector(template)
        free = self.design.positions
        scale = prior.scale
        whitener = self.whitener_at(params)
        if self.gaps:  # the sums hold every row, though only a share was measured
            whitener = whitener * jnp.sqrt((self.gaps.seen.sum(axis=0) + 1) / (self.rows + 1))[None]
        if np.ndim(prior.mean):
            fixed = fixed.at[free].add(prior.mean)
        precision = jnp.eye(len(free)) if prior.precision is None else prior.precision
        nothing = (jnp.zeros(0), jnp.zeros((0, 0)))
        if not hasattr(self.sums, "gram"):
            if not len(free):
                whitened = self.sums.errors(template, fixed) @ whitener.T
                return Conditional(*nothing, (whitened**2).sum() / 2)
            columns = self.sums.root(template, whitener)
            stacked = jnp.vstack([columns[:, free] * scale[None, :], prior.root])
            target = jnp.pad(-columns @ fixed, (0, len(free)))
            value, mean, root = self._differentiable(from_rows)(stacked, target, self.marginal)
            return Conditional(mean, root, value)

        gram = self.sums.gram(template, whitener)
        pull, value, (mean, root) = gram @ fixed, fixed @ gram @ fixed / 2, nothing
        if len(free):
            precision += scale[:, None] * _submatrix(gram, free) * scale[None, :]
            solve = self._differentiable(from_gram)
            value, mean, root = solve(precision, -scale * pull[free], fixed @ pull, self.marginal)
        vector = fixed.at[free].add(scale * mean)
        size = jnp.abs(vector) @ jnp.sqrt(jnp.abs(jnp.diag(gram)))
        rounding = 1e-16 * (size**2 + (jnp.diag(precision) / jnp.diag(root) ** 2).sum())
        return Conditional(mean, root, value, vector @ gram @ vector, rounding)

    def _energy(self, at: Evaluation, noise: Any, drawn: Any) -> Any:
        params, _, prior, given = at
        if not self._from_sums:
            return super()._energy(at, noise, drawn)
        energy = given.value - self._log_peak(params) - prior.log_det_precision / 2
        energy += jnp.where(self.marginal, 0.0, jnp.log(prior.scale).sum())
        return energy if self.integrates else energy - log_normal(noise)

    def _log_peak(self, params: Params) -> Any:
        """The rows' log weights if all errors were zero."""
        ny = self.design.dims.ny
        each = self.observation.log_weights(params, jnp.zeros((1, ny)), self.scale[:ny], self.whole_rows)[0]
        return self.rows / self.widening * each

    def _error_covariance(self, params: Params, coefficients: jax.Array) -> jax.Array:
        if self.gaps:
            return super()._error_covariance(params, coefficients)
        template = self.design.template(params)
        vector = self.design.full_vector(template, coefficients)

        def half_squares(whitener: jax.Array) -> jax.Array:
            if hasattr(self.sums, "gram"):
                return vector @ self.sums.gram(template, whitener) @ vector / 2
            return ((self.sums.errors(template, vector) @ whitener.T) ** 2).sum() / 2

        return jax.grad(half_squares)(jnp.eye(self.design.dims.ny)) / self.rows

    def _differentiable(self, solve: Any) -> Any:
        """Their own adjoints cover only the value, and sampled coefficients need the mean and root too."""
        return solve if self.integrates else solve.fun


def _submatrix(matrix: jax.Array, chosen: np.ndarray) -> jax.Array:
    if np.array_equal(chosen, np.arange(len(chosen))):
        return matrix[: len(chosen), : len(chosen)]  # a slice is far cheaper to differentiate than a gather
    return matrix.at[chosen].get(unique_indices=True).T.at[chosen].get(unique_indices=True)
