"""The collapsed density across gaps, for predictors none of whose coefficients multiplies a past output.

The Kalman filter then does not depend on the coefficients. Their regressors pass through it beside the errors, and
they integrate out exactly.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ..core.coefficient_prior import CoefficientPrior
from ..core.disturbance import FilteredRows
from ..core.gaps import lanes_for
from ..core.observations import Measured
from ..core.protocols import Params
from ..lti.kalman import Feedback
from ..lti.scalar_kalman import innovations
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
        feedback = self._feedback(params, template, jnp.zeros(count))
        gram, no_errors, added = self._gram(feedback, template, jnp.vstack([units, fixed]))
        gram = gram / self.widening

        precision = gram[:-1, :-1] + (jnp.eye(count) if prior.precision is None else prior.precision)
        value, mean, root = self._differentiable(from_gram)(
            precision, -gram[:-1, -1], gram[-1, -1], self.marginal
        )
        peak = self.observation.log_weights_of(
            params, no_errors, self.scale[: design.dims.ny], self.whole_rows
        )
        return Conditional(mean, root, value - (peak.sum() + added) / self.widening)

    def _gram(self, feedback: Feedback, template: Any, vectors: jax.Array) -> tuple[jax.Array, Measured, Any]:
        """As `Gaps.gram`, for the errors of each of the `vectors`."""
        assert self.gaps
        seen, table = self.gaps.seen, self.table
        if (
            isinstance(table, FilteredRows)
            and seen.shape[1] == 1
            and len(feedback.A) == len(template.noise.A)
        ):
            columns, starts = jax.vmap(partial(table.unfiltered, template), out_axes=2)(vectors)
            errors, variances = innovations(feedback, columns[:, 0], starts, seen[:, 0], self.gaps.follows)
            variances = variances[:, None]
            return errors.T @ (errors / variances), Measured(0 * variances, variances, seen), 0.0
        columns = jax.vmap(partial(table.errors, template), out_axes=2)(vectors)
        return self.gaps.gram(feedback, columns, lanes_for(len(columns)))

    def _log_peak(self, params: Params) -> Any:
        return 0.0  # it comes from the filter, and is in the conditional's value
