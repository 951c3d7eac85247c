"""A noise model for any linear structure: each output's errors pass through a filter of their own.

With r the structure's own errors, the innovations are D(q)/C(q) r. The filter has the state xi+ = A xi + K r,
and predicts r by C xi. Its states come before the structure's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag

from ..data.scaling import Signals
from ..errors import set_fields
from ..lti.continuous import ContinuousModel
from ..lti.delays import Delayed
from ..lti.system import System, respond
from ..model.coefficient_prior import CoefficientPrior
from ..model.observations import GivenCovariance
from ..model.protocols import Dims, Params, RowTable
from ..model.structure import Coefficients, LinearStructure, PriorTerms, Reads, Units
from .pole_prior import NOISE_POLES, PLANT_POLES, pair_memory
from .polynomial import observer, stable_polynomial
from .recursion import restarted_run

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


class FilteredRows(NamedTuple):
    """The vector is the structure's own, followed by each record's state of the filter.

    `starts` has a 1 at each record's first row, in that record's column. `follows` is 1 at its other rows.
    """

    rows: RowTable
    starts: np.ndarray
    follows: np.ndarray

    def errors(self, template: Cascade, vector: jax.Array) -> jax.Array:
        (A, K, C, _), (errors, starts) = template.noise, self.unfiltered(template, vector)
        pushes = self.follows[:, None] * jnp.roll(errors, 1, axis=0) @ K.T
        return errors - restarted_run(A.T, pushes + starts, self.follows) @ C.T

    def unfiltered(self, template: Cascade, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The structure's own errors, and the filter's state at each record's first row, with zeros elsewhere."""
        records = self.starts.shape[1]
        own, initial = jnp.split(vector, [len(vector) - records * len(template.noise.A)])
        return self.rows.errors(template.plant, own), self.starts @ initial.reshape(records, -1)


@dataclass(frozen=True, repr=False)
class Disturbed(LinearStructure):
    """`plant` with the disturbance `kind`. Whatever concerns the plant alone is passed on to it."""

    plant: LinearStructure
    kind: str

    def __post_init__(self) -> None:
        shared = (
            "delay",
            "prior",
            "hyperparameters",
            "uses_dt",
            "correlated",
            "initial_std",
            "holds_inputs",
            "integrates",
        )
        set_fields(self, **{name: getattr(self.plant, name) for name in shared})

    def __repr__(self) -> str:
        return f"{self.plant} with {KINDS[self.kind]}"

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        if self.kind == "drift":
            return self.plant.priors(dims) | {"drift_ratio": dist.LogNormal(np.full(dims.ny, -3.0), 2.0)}
        if self.kind == "slow":
            own = {"drift_ratio": (-1.5, 1.5), "drift_rows": (3.5, 1.5)}
            return self.plant.priors(dims) | {
                n: dist.LogNormal(np.full(dims.ny, m), s) for n, (m, s) in own.items()
            }
        spreads = {"disturbance_zeros": np.array([[1.5, 0.5]]), "disturbance_poles": np.array([[2.0, 0.5]])}
        spreads["disturbance_zeros"] = spreads["disturbance_zeros"][:, : self.plant.disturbance_zeros]
        own = {
            name: dist.Normal(np.zeros((dims.ny, spread.size)), spread) for name, spread in spreads.items()
        }
        return self.plant.priors(dims) | own

    def pole_costs(self) -> dict[str, float]:
        return self.plant.pole_costs() | {name: prior.cost for name, (prior, _) in POLE_PRIORS.items()}

    def pole_memory(self, name: str, coordinates: Any) -> Any:
        if name not in POLE_PRIORS:
            return self.plant.pole_memory(name, coordinates)
        return sum(pair_memory(-row[::-1, None], POLE_PRIORS[name][1]) for row in coordinates)

    def white(self, dims: Dims) -> Params:
        """Values of its own sites at which the filter does nothing."""
        priors = self.priors(dims)
        values = {"drift_ratio": 1e-6, "drift_rows": 1.0, **dict.fromkeys(POLE_PRIORS, 0.0)}
        return {name: np.full(priors[name].shape(), values[name]) for name in SITES if name in priors}

    def _polynomials(self, params: Params, dims: Dims) -> tuple[jax.Array, jax.Array]:
        """The coefficients (ny, order) of C and of D after lag 0."""
        if self.kind == "coloured":
            zeros, poles = (
                jnp.stack([stable_polynomial(row, radius, ORDER) for row in params[name]])
                for name, (_, radius) in POLE_PRIORS.items()
            )
            return zeros, poles
        kept = MAX_POLE * (jnp.exp(-1 / params["drift_rows"]) if self.kind == "slow" else jnp.ones(dims.ny))
        return -MAX_ZERO * _predictor_pole(kept, params["drift_ratio"])[:, None], -kept[:, None]

    def disturbance_states(self, params: Params, dims: Dims) -> jax.Array:
        """The state mixes the last values of w = e / D(q), whose covariance has a closed form."""
        zeros, poles = self._polynomials(params, dims)
        gain = zeros - poles
        if self.order == 1:
            return (gain**2 / (1 - poles**2))[:, :, None]
        (d1, d2), (k1, k2) = poles.T, gain.T
        mix = jnp.array([[k1, k2], [k2, k2 * d1 - k1 * d2]])
        # The sum and the difference of two neighbours are independent, and so no digits cancel near the circle.
        variances = 1 / (2 * (1 - d2) * jnp.stack([1 + d2 + d1, 1 + d2 - d1]))[None]
        parts = jnp.stack([mix[:, 0] + mix[:, 1], mix[:, 0] - mix[:, 1]], axis=1) * jnp.sqrt(variances)
        return jnp.einsum("iko,jko->oij", parts, parts)

    def template(self, params: Params, dims: Dims) -> Cascade:
        zeros, poles = self._polynomials(params, dims)
        A, K = block_diag(*map(observer, zeros)), block_diag(*(zeros - poles)[:, :, None])
        noise = System(A, K, jnp.kron(np.eye(dims.ny), np.eye(1, self.order)), jnp.zeros((dims.ny, dims.ny)))
        return Cascade(self.plant.template(params, dims), noise)

    @property
    def order(self) -> int:
        return ORDER if self.kind == "coloured" else 1

    def states(self, dims: Dims) -> int:
        return self.order * dims.ny + self.plant.states(dims)

    def states_at_rest(self, dims: Dims) -> int:
        return self.order * dims.ny + self.plant.states_at_rest(dims)

    def initial_scales(self, params: Params, dims: Dims) -> Any:
        factors = self.plant.initial_scales(params, dims)
        return jnp.concatenate([np.ones(self.order * dims.ny), factors]) if np.ndim(factors) else factors

    def predictor(self, template: Cascade, own: Any, dims: Dims) -> System:
        return cascade(self.plant.predictor(template.plant, own, dims), template.noise)

    def delayed_predictor(self, template: Cascade, own: Any, dims: Dims) -> Delayed:
        plant, rows = self.plant.delayed_predictor(template.plant, own, dims)
        return Delayed(cascade(plant, template.noise), rows)

    def fixed_vector(self, template: Cascade, dims: Dims, records: int) -> jax.Array:
        own = self.plant.fixed_vector(template.plant, dims, records)
        return jnp.pad(own, (0, records * self.order * dims.ny))

    def vector_size(self, dims: Dims, records: int) -> int:
        return self.plant.vector_size(dims, records) + records * self.order * dims.ny

    def positions(self, dims: Dims, records: int) -> Coefficients:
        own, offset, initial = self.plant.positions(dims, records)
        added = self.plant.vector_size(dims, records) + np.arange(records * self.order * dims.ny)
        both = added.reshape(records, -1), initial.reshape(records, self.plant.states(dims))
        return Coefficients(own, offset, np.hstack(both).ravel())

    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> FilteredRows:
        owner = np.repeat(np.arange(len(records)), [len(record) for record in records])
        first = np.diff(owner, prepend=-1) != 0
        starts, spare = first[:, None] * np.eye(len(records))[owner], (0, rows - len(owner))
        table = self.plant.table(dims, records, rows)
        return FilteredRows(table, np.pad(starts, (spare, (0, 0))), np.pad(1.0 - first, spare))

    def run(
        self, template: Cascade, parts: Coefficients, dims: Dims, record: Signals
    ) -> Iterator[np.ndarray]:
        state, initial = np.split(parts.initial, [self.order * dims.ny], axis=-1)
        for errors in self.plant.run(template.plant, parts._replace(initial=initial), dims, record):
            predicted, state = respond(template.noise, errors, state)
            yield errors - predicted

    def operating_point(self, template: Cascade, parts: Coefficients, units: Units) -> np.ndarray:
        return self.plant.operating_point(template.plant, parts, units)

    def in_continuous_time(self, template: Cascade, own: np.ndarray, units: Units) -> ContinuousModel | None:
        return self.plant.in_continuous_time(template.plant, own, units)

    def reads(self, template: Cascade, dims: Dims) -> Reads:
        present, past, _ = self.plant.reads(template.plant, dims)
        return Reads(present, past or self.kind != "drift", True)

    def rescaled_coefficients(
        self,
        old: Cascade,
        new: Cascade,
        parts: Coefficients,
        dims: Dims,
        ratio: np.ndarray,
        shift: np.ndarray,
    ) -> tuple[Coefficients, Any, Any]:
        state, initial = np.split(parts.initial, [self.order * dims.ny], axis=-1)
        parts, gain = parts._replace(initial=initial), np.repeat(ratio[: dims.ny], self.order)
        parts, own, start = self.plant.rescaled_coefficients(old.plant, new.plant, parts, dims, ratio, shift)
        initial = np.concatenate([state * gain, parts.initial], axis=-1)
        return parts._replace(initial=initial), own, start + np.log(gain).sum()

    def undelayed(self) -> Disturbed:
        return replace(self, plant=self.plant.undelayed())

    def unrestricted(self) -> Disturbed:
        return replace(self, plant=self.plant.unrestricted())

    @property
    def disturbance(self) -> str:
        return self.kind

    @property
    def undisturbed(self) -> LinearStructure:
        return self.plant

    @property
    def source(self) -> Any:
        return self.plant.source

    @property
    def physical(self) -> bool:
        return self.plant.physical

    @property
    def memory(self) -> int:
        return self.plant.memory

    @property
    def shift(self) -> Any:
        return self.plant.shift

    @property
    def quantities(self) -> dict[str, tuple[int, ...]]:
        return self.plant.quantities

    @property
    def tilted_poles(self) -> str | None:
        return self.plant.tilted_poles

    @property
    def innovations(self) -> GivenCovariance | None:
        return self.plant.innovations

    @property
    def rows_run(self) -> int:
        return self.plant.rows_run

    def readings(self, dims: Dims) -> dict[str, np.ndarray]:
        return self.plant.readings(dims)

    def reading(self, name: str, template: Cascade, own: Any, dims: Dims, scale: Any) -> Any:
        return self.plant.reading(name, template.plant, own, dims, scale)

    def prior_terms(self, params: Params) -> PriorTerms:
        return self.plant.prior_terms(params)

    def prior_given(self, name: str, earlier: Params) -> dist.Distribution | None:
        return self.plant.prior_given(name, earlier)

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return self.plant.coefficient_prior(params, dims, scale)

    def floored(self, dims: Dims) -> Any:
        return self.plant.floored(dims)

    def size(self, dims: Dims) -> int:
        return self.plant.size(dims)

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        return self.plant.starts(signals, dims)

    def channels(self, dims: Dims) -> np.ndarray:
        return self.plant.channels(dims)

    def plant_dynamics(self, template: Cascade, own: Any, dims: Dims) -> Any:
        return self.plant.plant_dynamics(template.plant, own, dims)

    def impulse_lags(self, dims: Dims) -> np.ndarray:
        return self.plant.impulse_lags(dims)

    def impulse_response(self, template: Cascade, own: Any, dims: Dims) -> Any:
        return self.plant.impulse_response(template.plant, own, dims)

    def step_response(self, template: Cascade, own: np.ndarray, dims: Dims, lags: range) -> np.ndarray:
        return self.plant.step_response(template.plant, own, dims, lags)

    def steady_gains(self, template: Cascade, own: Any, dims: Dims) -> Any:
        return self.plant.steady_gains(template.plant, own, dims)

    def output_history(self, dims: Dims) -> int:
        return self.plant.output_history(dims)

    def has_poles(self, dims: Dims) -> bool:
        return self.plant.has_poles(dims)

    def excitation_needed(self, dims: Dims) -> int:
        return self.plant.excitation_needed(dims)

    def stretch_at_rest(self, dims: Dims, ratio: np.ndarray) -> float:
        return self.order * np.log(ratio[: dims.ny]).sum() + self.plant.stretch_at_rest(dims, ratio)

    def rescaled(self, params: Params, dims: Dims, ratio: np.ndarray) -> tuple[Params, Any]:
        return self.plant.rescaled(params, dims, ratio)


def cascade(predictor: System, noise: System) -> System:
    """The predictor whose errors are those of `predictor`, less what `noise` predicts of them."""
    (A, B, C, D), xp = predictor, predictor.B.__array_namespace__()
    above = xp.concat([noise.A, -noise.B @ C], axis=-1)
    below = xp.concat([xp.zeros((*A.shape[:-1], noise.A.shape[-1])), A], axis=-1)
    drive = noise.B @ (np.broadcast_to(np.eye(*D.shape[-2:]), D.shape) - D)
    A, B = xp.concat([above, below], axis=-2), xp.concat([drive, B], axis=-2)
    return System(A, B, xp.concat([noise.C, C], axis=-1), D)


def _predictor_pole(pole: jax.Array, ratio: jax.Array) -> jax.Array:
    """Of the Kalman filter for white noise plus a level with this `pole`, whose steps are `ratio` times that noise."""
    middle = 1 + pole**2 + ratio**2
    return 2 * pole / (middle + jnp.sqrt(((1 - pole) ** 2 + ratio**2) * (middle + 2 * pole)))
