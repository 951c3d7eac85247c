"""Which outputs were measured, and the density of those alone (docs/theory/gaps.md)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..lti.kalman import Belief, Feedback, joined, measured, predicted
from .design import Design
from .observations import Measured, Observation
from .protocols import Params

VAGUE = 1e6  # times the noise's variance: that of a state which rests on a missing row of history


class Predictions(NamedTuple):
    """Each row's `errors` given the measured past (rows, ny), their covariance (rows, ny, ny), and what weighs them."""

    errors: Any
    cov: Any
    measured: Measured


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gaps:
    """For all records' rows end to end. `states` are the predictor's that past outputs reach.

    `follows` is 0 at the first row of a record, and `vague` is 1 there if its history misses an output. The first
    `estimated` states do not rest on that history.
    """

    states: tuple[int, ...] = field(metadata={"static": True})
    estimated: int = field(metadata={"static": True})
    seen: Any
    follows: Any
    vague: Any

    @classmethod
    def of(
        cls, states: np.ndarray, estimated: int, seen: Sequence[np.ndarray], vague: Sequence[bool], rows: int
    ) -> Self:
        """Unmeasured rows pad the records to `rows` in all."""
        firsts = [np.arange(len(part)) == 0 for part in seen]
        columns = (
            [~first for first in firsts],
            [first & flag for first, flag in zip(firsts, vague, strict=True)],
        )
        spare = rows - sum(map(len, seen))
        flags = (np.pad(np.concatenate(column), (0, spare)).astype(float) for column in columns)
        return cls(tuple(states.tolist()), estimated, np.pad(np.vstack(seen), ((0, spare), (0, 0))), *flags)

    def feedback(self, design: Design, template: Any, coefficients: Any, cov: Any) -> Feedback:
        predictor = design.predictor(template, design.split(coefficients).own)
        return Feedback.of(predictor, np.array(self.states, int), cov)

    def predictions(self, feedback: Feedback, errors: jax.Array, lanes: int = 1) -> Predictions:
        """`errors` (rows, ny) are those of the record with any numbers in its gaps."""
        n, ny = len(self.states), errors.shape[1]
        lanes = lanes if n else len(errors)  # without a state, no row depends on another
        start = Belief(jnp.zeros((n, 1, lanes)), jnp.zeros((n, n, lanes)))
        if n and lanes > 1:
            start = self._from_unknown_starts(feedback, errors[..., None], lanes)[0]
        ahead, own, variances = self._run(feedback, errors[..., None], start)[1]
        ahead, own, variances = jax.tree.map(_end_to_end, (ahead, own, variances))
        return Predictions(
            -ahead.mean[..., 0], ahead.cov.reshape(-1, ny, ny), Measured(own[..., 0], variances, self.seen)
        )

    def gram(self, feedback: Feedback, columns: jax.Array, lanes: int) -> tuple[jax.Array, Measured, Any]:
        """The products of the standardised errors of `columns` (rows, ny, columns), which needs no second pass.

        Also returns rows without errors, and a number. They add up to the rest of the Gaussian log likelihood.
        """
        _, products, variances, log_size = self._from_unknown_starts(feedback, columns, lanes)
        return products, Measured(0 * variances, variances, self.seen), -log_size / 2

    def _from_unknown_starts(
        self, feedback: Feedback, columns: jax.Array, lanes: int
    ) -> tuple[Belief, Any, Any, Any]:
        n = len(self.states)
        mean = np.eye(n, n + columns.shape[2])[..., None]
        ends, (_, own, variances) = self._run(
            feedback, columns, Belief(jnp.tile(mean, (1, 1, lanes)), jnp.zeros((n, n, lanes)))
        )
        starts, products, log_size = joined(
            ends, jnp.einsum("toil,tojl->lij", own / variances[:, :, None], own)
        )
        return starts, products, _end_to_end(variances), log_size

    def _run(self, feedback: Feedback, columns: jax.Array, start: Belief) -> tuple[Belief, Any]:
        """`columns` of errors drive the last of the state's."""
        (_, width, lanes), (_, ny, driven) = start.mean.shape, columns.shape
        unknown = vague_covariance(feedback, self.estimated)

        def advance(state: Belief, row: Any) -> tuple[Belief, Any]:
            errors, seen, follows, vague = row
            follows, vague = follows[None, None], vague[None, None]
            state = Belief(follows * state.mean, follows * state.cov + vague * unknown[..., None])
            joint = predicted(feedback, state, jnp.pad(errors, ((0, 0), (width - driven, 0), (0, 0))))
            state, own, variances = measured(joint, seen)
            return state, (Belief(joint.mean[:ny], joint.cov[:ny, :ny]), own, variances)

        rows = jax.tree.map(partial(_side_by_side, lanes), (columns, self.seen, self.follows, self.vague))
        return jax.lax.scan(jax.checkpoint(advance, prevent_cse=False), start, rows)


class PartlyMeasured(dist.Distribution):
    """Each row's outputs given the measured past, in the data's units. `log_prob` passes over a NaN."""

    support = dist.constraints.real_vector

    def __init__(
        self, noise: Observation, params: Params, mean: Any, predictions: Predictions, scale: Any
    ) -> None:
        self.noise, self.params, self.mean_, self.scale = noise, params, mean, scale
        self.cov = predictions.cov * scale[None, :, None] * scale[None, None]
        super().__init__(mean.shape[:1], mean.shape[1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """The noise's own draws, stretched to each row's covariance."""
        whitener, ones = self.noise.whitener(self.params), np.ones(len(self.scale))
        own = self.noise.distribution(self.params, 0 * self.mean_, ones)
        assert own is not None
        roots = jnp.einsum("rij,jk->rik", jnp.linalg.cholesky(self.cov), whitener)
        drawn = jnp.einsum("rik,...rk->...ri", roots, own.sample(key, sample_shape))
        return drawn + jnp.broadcast_to(self.mean_, drawn.shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        seen = ~jnp.isnan(value)
        apart = self.mean_ - jnp.where(seen, value, 0.0)
        _, own, variances = measured(Belief(apart.T[:, None], jnp.moveaxis(self.cov, 0, -1)), seen.T)
        return self.noise.log_weights_of(self.params, Measured(own[:, 0].T, variances.T, seen), None, None)


def vague_covariance(feedback: Feedback, estimated: int) -> Any:
    """For the states after the first `estimated`, which hold past outputs' effects on each output in turn.

    It follows the outputs' units, so that a certificate's change of scaling leaves the predictor as it is.
    """
    cov, place = feedback.cov, np.arange(len(feedback.A)) - estimated
    xp = cov.__array_namespace__()
    return VAGUE * xp.diag(xp.diag(cov)[place % len(cov)] * (place >= 0))


def lanes_for(rows: int) -> int:
    """A divisor of any padded length, which about balances the steps along the lanes against the joins."""
    return int(2 ** np.clip(np.round(np.log2(rows / 8) / 2), 1, 6))


def _side_by_side(lanes: int, rows: jax.Array) -> jax.Array:
    return jnp.moveaxis(rows.reshape(lanes, -1, *rows.shape[1:]), 0, -1)


def _end_to_end(steps: jax.Array) -> jax.Array:
    return jnp.moveaxis(steps, -1, 0).reshape(-1, *steps.shape[1:-1])
