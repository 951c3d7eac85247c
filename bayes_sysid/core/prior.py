"""The whole prior of a fit, as values. A saved file holds them, so later defaults do not change its meaning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from ..runtime.traced import Traced
from .coordinates import Coordinates, typical
from .disturbance import Disturbance
from .observations import NOISE_SCALE, Observation
from .offers import Tilted
from .protocols import Dims
from .structure import BaseStructure

COEFFICIENT_SITES = ("coefficients", "unit_coefficients")


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Prior:
    """`sites` has each parameter's distribution, which is then tilted by exp(-pole_costs x the poles' memory).

    `feedback_floor` is added to the prior deviation of a filter's coefficients on past outputs. With measurement
    noise alone those are zero, and a deviation that could follow them down would pin the poles ever tighter: a
    funnel, in which NUTS diverges. `given` has the user's own `priors=`: those of sites, which are then in `sites`
    too, and those of derived quantities. A disturbance has a `stationary_start` if the noise has a site to size it
    by, and otherwise starts like any other state. Equal priors share compiled code.
    """

    sites: Mapping[str, dist.Distribution]
    pole_costs: Mapping[str, float]
    initial_std: float
    offset_std: float = 10.0
    feedback_floor: float = 0.1
    given: Mapping[str, dist.Distribution] = field(default_factory=dict)
    stationary_start: bool = False

    @classmethod
    def default(
        cls, structure: BaseStructure, dims: Dims, observation: Observation, disturbance: Disturbance | None
    ) -> Prior:
        sites = (
            structure.priors(dims)
            | (disturbance.priors() if disturbance else {})
            | observation.priors(dims.ny)
        )
        costs: dict[str, float] = {}
        for part in (structure, disturbance):
            if isinstance(part, Tilted):
                costs |= part.pole_costs()
        costs = {name: cost for name, cost in costs.items() if name in sites}
        stationary = bool(disturbance) and NOISE_SCALE in sites
        return cls(sites, costs, structure.initial_std, stationary_start=stationary)

    def with_given(self, given: Mapping[str, dist.Distribution]) -> Prior:
        """A site whose prior is replaced loses its tilt as well."""
        sites = {name: given.get(name, prior) for name, prior in self.sites.items()}
        costs = {name: cost for name, cost in self.pole_costs.items() if name not in given}
        return replace(self, sites=sites, pole_costs=costs, given={**self.given, **given})

    @property
    def knowledge(self) -> dict[str, dist.Distribution]:
        """The densities of derived quantities, which multiply the rest."""
        return {
            name: prior for name, prior in self.given.items() if name not in (*self.sites, *COEFFICIENT_SITES)
        }

    @property
    def coefficient_site(self) -> str | None:
        """The one whose prior the user replaced, if any."""
        return next((name for name in COEFFICIENT_SITES if name in self.given), None)

    @property
    def coordinates(self) -> Coordinates:
        return _coordinates(self)

    @cached_property
    def typical(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """A Gaussian's mean and deviation for each `given` density that is no site's. It only guides the sampler."""
        return {name: typical(prior) for name, prior in self.given.items() if name not in self.sites}

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        sites = [(name, fingerprint(prior)) for name, prior in (*self.sites.items(), *self.given.items())]
        numbers = self.initial_std, self.offset_std, self.feedback_floor, self.stationary_start
        return *sites, *self.pole_costs.items(), *numbers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@lru_cache(maxsize=256)
def _coordinates(prior: Prior) -> Coordinates:
    return Coordinates(prior.sites)


def fingerprint(prior: dist.Distribution) -> tuple[Any, ...]:
    """Its numbers, and what it computes from them unless that is plain from its type."""
    if type(prior) in (dist.Normal, dist.LogNormal, dist.Uniform):
        numbers = [np.asarray(getattr(prior, name)) for name in sorted(prior.arg_constraints)]
        return type(prior).__name__, prior.shape(), *((own.shape, own.tobytes()) for own in numbers)
    # NumPyro's order of the leaves changes from one process to the next. The formula tells which is which.
    leaves = sorted((leaf.shape, leaf.tobytes()) for leaf in map(np.asarray, jax.tree.leaves(prior)))
    return (
        type(prior).__name__,
        prior.shape(),
        Traced(prior.log_prob, np.zeros(prior.shape())).digest,
        *leaves,
    )
