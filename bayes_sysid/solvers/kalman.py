"""The collapsed density across gaps, for predictors none of whose coefficients multiplies a past output.

The Kalman filter then does not depend on the coefficients. Their regressors pass through it beside the errors, and
they integrate out exactly.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ..model.gaps import lanes_for
from ..model.protocols import Params
from ..model.structure import CoefficientPrior
from .collapsed import CollapsedSolver
from .conditional import Conditional
from .gaussian import from_gram


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KalmanSolver(CollapsedSolver):
    @property
    def _from_sums(self) -> bool:
        return True

    def _conditional(self, params: Params, template: Any, prior: CoefficientPrior) -> Conditional:
        assert self.gaps
        design, count = self.design, self.design.count
        fixed = design.full_vector(template, prior.at(jnp.zeros(count)))
        units = jnp.zeros((count, len(fixed))).at[jnp.arange(count), design.positions].set(prior.scale)
        columns = jax.vmap(lambda vector: self.table.errors(template, vector), out_axes=2)(
            jnp.vstack([units, fixed])
        )
        feedback = self._feedback(params, template, jnp.zeros(count))
        gram, no_errors, added = self.gaps.gram(feedback, columns, lanes_for(len(columns)))

        precision = gram[:-1, :-1] + (jnp.eye(count) if prior.precision is None else prior.precision)
        value, mean, root = self._differentiable(from_gram)(
            precision, -gram[:-1, -1], gram[-1, -1], self.marginal
        )
        peak = self.observation.log_weights_of(
            params, no_errors, self.scale[: design.dims.ny], self.whole_rows
        )
        return Conditional(mean, root, value - peak.sum() - added)

    def _log_peak(self, params: Params) -> Any:
        return 0.0  # it comes from the filter, and is in the conditional's value
