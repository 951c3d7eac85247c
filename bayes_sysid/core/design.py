"""A structure with its disturbance and its prior, for so many channels and records, and one kind of start."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..data.record import Data
from ..data.scaling import Scaling, Signals
from ..lti.delays import Delayed
from ..lti.predictors import cascade
from ..lti.series import lyapunov
from ..lti.system import System, respond
from .coefficient_prior import CoefficientPrior
from .disturbance import KINDS, SITES, Cascade, Disturbance, FilteredRows, plant_and_noise
from .disturbance_size import log_limit_factor, stationary_start
from .linear import LinearStructure
from .offers import SCAN, ForStepTests, Guessing, Readable, Summed, Tilted, Windowed
from .prior import Prior
from .protocols import Dims, Params, RowTable
from .structure import BaseStructure, Coefficients, Reads


@jax.tree_util.register_static
@dataclass(frozen=True)
class Design:
    """Everything that fixes the shapes of a fit. Equal designs share compiled code.

    A record starts `from_zero`, or `steady` at its first row, or else from an estimated state.
    """

    structure: BaseStructure
    dims: Dims
    records: int
    offset: bool
    from_zero: bool
    prior: Prior = Prior({}, {}, 0.0)  # least squares has none
    steady: bool = False
    disturbance: Disturbance | None = None

    def __str__(self) -> str:
        return (
            f"{self.structure} with {KINDS[self.disturbance.kind]}"
            if self.disturbance
            else str(self.structure)
        )

    @property
    def disturbance_kind(self) -> str | None:
        return self.disturbance.kind if self.disturbance else None

    # Sizes

    @property
    def noise_states(self) -> int:
        """The disturbance's, which come first."""
        return self.disturbance.order * self.dims.ny if self.disturbance else 0

    @property
    def states(self) -> int:
        return self.noise_states + self.structure.states(self.dims)

    @property
    def free_states(self) -> int:
        """How many entries of each initial state, from the first on, are estimated."""
        if self.from_zero:
            return 0
        if not self.steady:
            return self.states
        if isinstance(self.structure, ForStepTests):
            return self.noise_states + self.structure.states_at_rest(self.dims)
        return self.noise_states

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many coefficients of each kind are unknown."""
        return self.structure.size(self.dims), self.dims.ny * self.offset, self.records * self.free_states

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def skip(self) -> int:
        """The rows of history. A steady record needs only its first."""
        return 0 if self.from_zero else 1 if self.steady else self.structure.memory

    @property
    def centered(self) -> bool:
        return self.offset and not self.from_zero

    def undelayed(self) -> Design:
        """A delay only shifts the data, so compiled code is shared by all delays."""
        return replace(self, structure=self.linear.undelayed()) if self.structure.is_linear else self

    def signals(self, records: tuple[Data, ...], scaling: Scaling) -> list[Signals]:
        steady = self.steady or isinstance(self.structure, ForStepTests) and not self.from_zero
        return [Signals(record, scaling, self.skip, self.structure.shift, steady) for record in records]

    def split(self, flat: Any) -> Coefficients:
        """Name the parts of a coefficient vector, with zeros for what is not estimated."""
        xp, batch = flat.__array_namespace__(), flat.shape[:-1]
        own, offset, _ = self.sizes
        initial = flat[..., own + offset :].reshape(*batch, self.records, self.free_states)
        known = xp.zeros((*batch, self.records, self.states - self.free_states))
        return Coefficients(
            flat[..., :own],
            flat[..., own : own + offset] if self.offset else xp.zeros((*batch, self.dims.ny)),
            xp.concat([initial, known], axis=-1),
        )

    def join(self, parts: Coefficients) -> np.ndarray:
        batch = parts.own.shape[:-1]
        initial = parts.initial.reshape(*batch, self.records, self.states)[..., : self.free_states]
        initial = initial.reshape(*batch, self.sizes[2])
        kept = zip((parts.own, parts.offset, initial), self.sizes, strict=True)
        return np.concatenate([part[..., :size] for part, size in kept], axis=-1)

    @property
    def positions(self) -> np.ndarray:
        """Where each coefficient goes in the vector that a `RowTable` takes."""
        parts = self.structure.positions(self.dims, self.records)
        if not self.disturbance:
            return self.join(parts)
        added = np.arange(self.vector_size)[-self.records * self.noise_states :].reshape(self.records, -1)
        own = parts.initial.reshape(self.records, self.structure.states(self.dims))
        return self.join(parts._replace(initial=np.hstack([added, own]).ravel()))

    @property
    def vector_size(self) -> int:
        return self.structure.vector_size(self.dims, self.records) + self.records * self.noise_states

    # The structure's errors, and then the disturbance's filter on them

    def template(self, params: Params) -> Any:
        own = self.structure.template(params, self.dims)
        return Cascade(own, self.disturbance.predictor(params)) if self.disturbance else own

    def fixed_vector(self, template: Any) -> jax.Array:
        own = self.structure.fixed_vector(plant_and_noise(template)[0], self.dims, self.records)
        return jnp.pad(own, (0, self.records * self.noise_states)) if self.disturbance else own

    def full_vector(self, template: Any, coefficients: jax.Array) -> jax.Array:
        return self.fixed_vector(template).at[self.positions].add(coefficients)

    def table(self, records: Sequence[Signals], rows: int) -> RowTable:
        own = self.structure.table(self.dims, records, rows)
        return FilteredRows.of(own, records, rows) if self.disturbance else own

    def run(self, template: Any, parts: Coefficients, record: Signals) -> Iterator[np.ndarray]:
        """As the structure's."""
        plant, noise = plant_and_noise(template)
        state, initial = np.split(parts.initial, [self.noise_states], axis=-1)
        for errors in self.structure.run(plant, parts._replace(initial=initial), self.dims, record):
            if noise:
                predicted, state = respond(noise, errors, state)
                errors = errors - predicted
            yield errors

    def predictor(self, template: Any, own: Any) -> System:
        plant, noise = plant_and_noise(template)
        return cascade(self.structure.predictor(plant, own, self.dims), noise)

    def delayed_predictor(self, template: Any, own: Any) -> Delayed:
        plant, noise = plant_and_noise(template)
        system, rows = self.linear.delayed_predictor(plant, own, self.dims)
        return Delayed(cascade(system, noise), rows)

    def reads(self, template: Any) -> Reads:
        own = self.structure.reads(plant_and_noise(template)[0], self.dims)
        if not self.disturbance:
            return own
        return Reads(own.present_inputs, own.past_outputs or self.disturbance.kind != "drift", True)

    @property
    def reads_a_window(self) -> bool:
        return isinstance(self.structure, Windowed) and not self.disturbance

    @property
    def output_history(self) -> int:
        return self.structure.output_history(self.dims) if isinstance(self.structure, Windowed) else 0

    @property
    def evaluator(self) -> str:
        """The fastest way to a quadratic loss."""
        return self.structure.evaluator if isinstance(self.structure, Summed) else SCAN

    @property
    def readings(self) -> dict[str, np.ndarray]:
        return self.structure.readings(self.dims) if isinstance(self.structure, Readable) else {}

    def starts(self, signals: Sequence[np.ndarray]) -> list[Params]:
        return self.structure.starts(signals, self.dims) if isinstance(self.structure, Guessing) else []

    @property
    def fed_back(self) -> np.ndarray:
        """Which coefficients multiply past outputs. With all of them zero, the plant has the predictor's poles."""
        channels = (
            self.linear.channels(self.dims)[: self.sizes[0]] if self.structure.is_linear else np.zeros(0)
        )
        return np.pad(channels < self.dims.ny, (0, self.count - len(channels)))

    @property
    def linear(self) -> LinearStructure:
        assert isinstance(self.structure, LinearStructure)
        return self.structure

    @property
    def has_poles(self) -> bool:
        return self.structure.is_linear and self.linear.has_poles(self.dims)

    def plant_dynamics(self, template: Any, coefficients: Any) -> Any:
        return self.linear.plant_dynamics(
            plant_and_noise(template)[0], self.split(coefficients).own, self.dims
        )

    # The prior

    def default_priors(self) -> dict[str, dist.Distribution]:
        """Of the structure's sites and the disturbance's."""
        return self.structure.priors(self.dims) | (self.disturbance.priors() if self.disturbance else {})

    def pole_memory(self, name: str, coordinates: Any) -> Any:
        owner = self.disturbance if self.disturbance and name in SITES else self.structure
        assert isinstance(owner, Tilted)
        return owner.pole_memory(name, coordinates)

    def unpack(self, x: jax.Array) -> tuple[Params, Any, Any]:
        """The parameters, their log prior density before the tilt, and ln |det d parameters / dx|."""
        params, log_prior, log_jacobian = self.prior.coordinates.unpack(x)
        terms = self.structure.prior_terms(params)
        for name in sorted(terms.log_densities.keys() - self.prior.given.keys()):
            log_prior += terms.log_densities[name] - self.prior.sites[name].log_prob(params[name]).sum()
        return params, log_prior + terms.log_factor, log_jacobian

    def log_tilt(self, params: Params) -> Any:
        """ln of a factor, at most 1, that multiplies the parameters' priors."""
        costs = self.prior.pole_costs.items()
        return 0.0 - sum(cost * self.pole_memory(name, params[name]) for name, cost in costs)

    def coefficient_prior(self, params: Params, scale: Any) -> CoefficientPrior:
        """If the user replaced it, this Gaussian only resembles theirs."""
        if "coefficients" in self.prior.given:
            middle, spread = self.prior.typical["coefficients"]
            return CoefficientPrior(jnp.asarray(spread), mean=middle)
        own, offset, initial = self.sizes
        parts = [CoefficientPrior(np.full(offset, self.prior.offset_std))]
        if own:
            prior = self.structure.coefficient_prior(params, self.dims, scale)
            floor = self.prior.feedback_floor * self.structure.floored(self.dims)
            parts.insert(0, prior._replace(scale=prior.scale + floor))
        if initial:
            parts += self._start_priors(params) * self.records
        return CoefficientPrior.joined(parts)

    def _start_priors(self, params: Params) -> list[CoefficientPrior]:
        """Of the parts of one record's initial state."""
        factors = (
            self.structure.initial_scales(params, self.dims)
            if isinstance(self.structure, ForStepTests)
            else 1.0
        )
        widths = np.full(self.free_states, self.prior.initial_std)
        if np.ndim(factors):
            widths = (
                widths * jnp.pad(factors, (self.noise_states, 0), constant_values=1.0)[: self.free_states]
            )
        if not (self.disturbance and self.prior.stationary_start):
            return [CoefficientPrior(widths)]
        start = stationary_start(self.disturbance.stationary_covariance(params), params)
        return [start, CoefficientPrior(widths[len(start.scale) :])]

    @property
    def has_unit_site(self) -> bool:
        """Whether the NumPyro model samples the coefficients in units of their prior's scale."""
        return bool(self.structure.correlated and self.sizes[0]) and "coefficients" not in self.prior.given

    def log_limit_factor(self, params: Params, limit: Any, rows: Any) -> Any:
        """ln of the factor that keeps the disturbance within a `limit` on its size."""
        assert self.disturbance
        return log_limit_factor(self.disturbance.stationary_covariance(params), limit, rows)

    def log_coefficient_prior(self, gaussian: CoefficientPrior, coefficients: jax.Array) -> jax.Array:
        if (site := self.prior.coefficient_site) is None:
            return gaussian.log_density(coefficients)
        if site == "coefficients":
            return self.prior.given[site].log_prob(coefficients).sum()
        return (
            self.prior.given[site].log_prob(gaussian.unit(coefficients)).sum() - jnp.log(gaussian.scale).sum()
        )


def stability_barrier(A: Any, rows: Any) -> Any:
    """Next to nothing while the plant's memory is well short of the record, and infinite once it is unstable.

    It rises smoothly, so that neither the optimiser nor NUTS meets a bare wall.
    """
    return 3 * jnp.log1p(jnp.trace(lyapunov(A, jnp.eye(len(A)))) / (len(A) * rows))
