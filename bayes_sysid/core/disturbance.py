"""A noise model for any structure: each output's errors pass through a filter of their own.

With r the structure's own errors, the innovations are D(q)/C(q) r. The filter has the state xi+ = A xi + K r,
and predicts r by C xi. Its states come before the structure's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag

from ..data.scaling import Signals
from ..lti.polynomials import observer, stable_polynomial
from ..lti.system import System
from .offers import Tilted
from .pole_prior import NOISE_POLES, PLANT_POLES, pair_memory
from .protocols import Params, RowTable
from .tables import restarted_run

# "slow" is white noise plus one slow pole. It stands in for "coloured" where few measured rows are neighbours.
KINDS = {"coloured": "a coloured disturbance", "slow": "a slow disturbance", "drift": "drift"}
ORDER = 2  # of a coloured disturbance
MAX_ZERO, MAX_POLE = 0.999, 0.9999  # the radii of the roots of C and of D. A drifting level has the latter
POLE_PRIORS = {"disturbance_zeros": (NOISE_POLES, MAX_ZERO), "disturbance_poles": (PLANT_POLES, MAX_POLE)}
SITES = (*POLE_PRIORS, "drift_ratio", "drift_rows")


class Cascade(NamedTuple):
    """The template: the structure's own, and the predictor of its errors."""

    plant: Any
    noise: System


def plant_and_noise(template: Any) -> tuple[Any, System | None]:
    return template if isinstance(template, Cascade) else (template, None)


class FilteredRows(NamedTuple):
    """The vector is the structure's own, followed by each record's state of the filter.

    `starts` has a 1 at each record's first row, in that record's column. `follows` is 1 at its other rows.
    """

    rows: RowTable
    starts: np.ndarray
    follows: np.ndarray

    @classmethod
    def of(cls, table: RowTable, records: Sequence[Signals], rows: int) -> "FilteredRows":
        owner = np.repeat(np.arange(len(records)), [len(record) for record in records])
        first = np.diff(owner, prepend=-1) != 0
        starts, spare = first[:, None] * np.eye(len(records))[owner], (0, rows - len(owner))
        return cls(table, np.pad(starts, (spare, (0, 0))), np.pad(1.0 - first, spare))

    def errors(self, template: Cascade, vector: jax.Array) -> jax.Array:
        (A, K, C, _), (errors, starts) = template.noise, self.unfiltered(template, vector)
        pushes = self.follows[:, None] * jnp.roll(errors, 1, axis=0) @ K.T
        return errors - restarted_run(A.T, pushes + starts, self.follows) @ C.T

    def unfiltered(self, template: Cascade, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The structure's own errors, and the filter's state at each record's first row, with zeros elsewhere."""
        records = self.starts.shape[1]
        own, initial = jnp.split(vector, [len(vector) - records * len(template.noise.A)])
        return self.rows.errors(template.plant, own), self.starts @ initial.reshape(records, -1)


@dataclass(frozen=True)
class Disturbance(Tilted):
    """One of the `KINDS` on each of `ny` outputs. A coloured one has so many `zeros`, beside its two poles."""

    kind: str
    ny: int
    zeros: int = ORDER

    @property
    def order(self) -> int:
        return ORDER if self.kind == "coloured" else 1

    def priors(self) -> dict[str, dist.Distribution]:
        ones = np.ones(self.ny)
        if self.kind == "drift":
            return {"drift_ratio": dist.LogNormal(-3.0 * ones, 2.0)}
        if self.kind == "slow":
            return {
                "drift_ratio": dist.LogNormal(-1.5 * ones, 1.5),
                "drift_rows": dist.LogNormal(3.5 * ones, 1.5),
            }
        zeros, poles = np.array([[1.5, 0.5]])[:, : self.zeros], np.array([[2.0, 0.5]])
        return {
            "disturbance_zeros": dist.Normal(np.zeros((self.ny, self.zeros)), zeros),
            "disturbance_poles": dist.Normal(np.zeros((self.ny, ORDER)), poles),
        }

    def pole_costs(self) -> dict[str, float]:
        return {name: prior.cost for name, (prior, _) in POLE_PRIORS.items()}

    def pole_memory(self, name: str, coordinates: Any) -> Any:
        return sum(pair_memory(-row[::-1, None], POLE_PRIORS[name][1]) for row in coordinates)

    def white(self) -> Params:
        """Values of its sites at which the filter does nothing."""
        values = {"drift_ratio": 1e-6, "drift_rows": 1.0, **dict.fromkeys(POLE_PRIORS, 0.0)}
        return {name: np.full(prior.shape(), values[name]) for name, prior in self.priors().items()}

    def predictor(self, params: Params) -> System:
        """Of the structure's errors, from the earlier ones."""
        zeros, poles = self._polynomials(params)
        A, K = block_diag(*map(observer, zeros)), block_diag(*(zeros - poles)[:, :, None])
        return System(A, K, jnp.kron(np.eye(self.ny), np.eye(1, self.order)), jnp.zeros((self.ny, self.ny)))

    def _polynomials(self, params: Params) -> tuple[jax.Array, jax.Array]:
        """The coefficients (ny, order) of C and of D after lag 0."""
        if self.kind == "coloured":
            zeros, poles = (
                jnp.stack([stable_polynomial(row, radius, ORDER) for row in params[name]])
                for name, (_, radius) in POLE_PRIORS.items()
            )
            return zeros, poles
        kept = MAX_POLE * (jnp.exp(-1 / params["drift_rows"]) if self.kind == "slow" else jnp.ones(self.ny))
        return -MAX_ZERO * _predictor_pole(kept, params["drift_ratio"])[:, None], -kept[:, None]

    def stationary_covariance(self, params: Params) -> jax.Array:
        """(ny, order, order), of each output's state under innovations of unit variance.

        The state mixes the last values of w = e / D(q), whose covariance has a closed form.
        """
        zeros, poles = self._polynomials(params)
        gain = zeros - poles
        if self.order == 1:
            return (gain**2 / (1 - poles**2))[:, :, None]
        (d1, d2), (k1, k2) = poles.T, gain.T
        mix = jnp.array([[k1, k2], [k2, k2 * d1 - k1 * d2]])
        # The sum and the difference of two neighbours are independent, and so no digits cancel near the circle.
        variances = 1 / (2 * (1 - d2) * jnp.stack([1 + d2 + d1, 1 + d2 - d1]))[None]
        parts = jnp.stack([mix[:, 0] + mix[:, 1], mix[:, 0] - mix[:, 1]], axis=1) * jnp.sqrt(variances)
        return jnp.einsum("iko,jko->oij", parts, parts)


def _predictor_pole(pole: jax.Array, ratio: jax.Array) -> jax.Array:
    """Of the Kalman filter for white noise plus a level with this `pole`, whose steps are `ratio` times that noise."""
    middle = 1 + pole**2 + ratio**2
    return 2 * pole / (middle + jnp.sqrt(((1 - pole) ** 2 + ratio**2) * (middle + 2 * pole)))
