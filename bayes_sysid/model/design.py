"""A structure together with its prior, the channels, the number of records and the treatment of their levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data.record import Data
from ..data.scaling import Scaling, Signals
from ..lti.series import lyapunov
from .coefficient_prior import CoefficientPrior
from .disturbance_size import log_limit_factor, stationary_start
from .prior import Prior
from .protocols import Dims, Params
from .structure import BaseStructure, Coefficients, LinearStructure


@jax.tree_util.register_static
@dataclass(frozen=True)
class Design:
    """Everything that fixes the shapes of a fit. Equal designs share compiled code.

    A record starts `at_rest` from zero, or `steady` at its first row, or else from an estimated state.
    """

    structure: BaseStructure
    dims: Dims
    records: int
    offset: bool
    at_rest: bool
    prior: Prior = Prior({}, {}, 0.0)  # least squares has none
    steady: bool = False

    @property
    def states(self) -> int:
        return self.structure.states(self.dims)

    @property
    def free_states(self) -> int:
        """How many entries of each initial state, from the first on, are estimated."""
        return 0 if self.at_rest else self.structure.states_at_rest(self.dims) if self.steady else self.states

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
        return 0 if self.at_rest else 1 if self.steady else self.structure.memory

    @property
    def centered(self) -> bool:
        return self.offset and not self.at_rest

    def undelayed(self) -> Design:
        """A delay only shifts the data, so compiled code is shared by all delays."""
        return replace(self, structure=self.linear.undelayed()) if self.structure.linear else self

    def signals(self, records: tuple[Data, ...], scaling: Scaling) -> list[Signals]:
        steady = self.steady or self.structure.holds_inputs and not self.at_rest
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
        return self.join(self.structure.positions(self.dims, self.records))

    def fixed_vector(self, template: Any) -> jax.Array:
        return self.structure.fixed_vector(template, self.dims, self.records)

    def full_vector(self, template: Any, coefficients: jax.Array) -> jax.Array:
        return self.fixed_vector(template).at[self.positions].add(coefficients)

    def template(self, params: Params) -> Any:
        return self.structure.template(params, self.dims)

    @property
    def fed_back(self) -> np.ndarray:
        """Which coefficients multiply past outputs. With all of them zero, the plant has the predictor's poles."""
        channels = self.linear.channels(self.dims)[: self.sizes[0]]
        return np.pad(channels < self.dims.ny, (0, self.count - len(channels)))

    @property
    def linear(self) -> LinearStructure:
        assert self.structure.linear
        return self.structure.linear

    def plant_dynamics(self, template: Any, coefficients: Any) -> Any:
        return self.linear.plant_dynamics(template, self.split(coefficients).own, self.dims)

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
        return 0.0 - sum(cost * self.structure.pole_memory(name, params[name]) for name, cost in costs)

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
        factors = self.structure.initial_scales(params, self.dims)
        widths = np.full(self.free_states, self.prior.initial_std)
        if np.ndim(factors):
            widths = widths * factors[: self.free_states]
        if not self.prior.stationary_start:
            return [CoefficientPrior(widths)]
        start = stationary_start(self.structure.disturbance_states(params, self.dims), params)
        return [start, CoefficientPrior(widths[len(start.scale) :])]

    @property
    def has_unit_site(self) -> bool:
        """Whether the NumPyro model samples the coefficients in units of their prior's scale."""
        return bool(self.structure.correlated and self.sizes[0]) and "coefficients" not in self.prior.given

    def log_limit_factor(self, params: Params, limit: Any, rows: Any) -> Any:
        """ln of the factor that keeps the disturbance within a `limit` on its size."""
        return log_limit_factor(self.structure.disturbance_states(params, self.dims), limit, rows)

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
