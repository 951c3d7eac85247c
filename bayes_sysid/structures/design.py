"""A structure together with the channels, the number of records and the treatment of their levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..data.record import Data
from ..data.scaling import Scaling, Signals
from .base import Dims, Filter, GaussianPrior, Params, Structure

OFFSET_STD = 10.0
# Added to the prior deviation of a filter's coefficients on past outputs. With measurement noise alone those are
# zero, and a deviation that could follow them down would pin the poles ever tighter: a funnel, in which NUTS diverges.
FEEDBACK_FLOOR = 0.1


class Coefficients(NamedTuple):
    """The structure's own, the constant added to each prediction (ny), and the initial states (records, n)."""

    own: Any
    offset: Any
    initial: Any


@dataclass(frozen=True)
class Design:
    """Everything that fixes the shapes of a fit. Equal designs share compiled code."""

    structure: Structure
    dims: Dims
    records: int
    offset: bool
    at_rest: bool
    feedback_floor: float = 0.0  # as in saved files of format 1. New fits use FEEDBACK_FLOOR

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many coefficients of each kind are unknown."""
        initial = 0 if self.at_rest else self.records * self.structure.states(self.dims)
        return self.structure.size(self.dims), self.dims.ny * self.offset, initial

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def skip(self) -> int:
        return 0 if self.at_rest else self.structure.memory

    @property
    def centered(self) -> bool:
        return self.offset and not self.at_rest

    def undelayed(self) -> Design:
        """A delay only shifts the data, so compiled code is shared by all delays."""
        if self.structure.linear and self.structure.delay:
            return replace(self, structure=replace(self.structure, delay=0))  # type: ignore[type-var]
        return self

    def signals(self, records: tuple[Data, ...], scaling: Scaling) -> list[Signals]:
        shift = self.structure.shift if isinstance(self.structure, Filter) else 0
        return [Signals(record, scaling, self.skip, shift) for record in records]

    def split(self, flat: Any) -> Coefficients:
        """Name the parts of a coefficient vector, with zeros for what is not estimated."""
        xp, batch = flat.__array_namespace__(), flat.shape[:-1]
        (own, offset, _), shape = self.sizes, (self.records, self.structure.states(self.dims))
        return Coefficients(
            flat[..., :own],
            flat[..., own : own + offset] if self.offset else xp.zeros((*batch, self.dims.ny)),
            xp.zeros((*batch, *shape)) if self.at_rest else flat[..., own + offset :].reshape(*batch, *shape),
        )

    def join(self, parts: Coefficients) -> np.ndarray:
        initial = parts.initial.reshape(*parts.own.shape[:-1], -1)
        kept = zip((parts.own, parts.offset, initial), self.sizes, strict=True)
        return np.concatenate([part[..., :size] for part, size in kept], axis=-1)

    def coefficient_prior(self, params: Params, scale: Any) -> GaussianPrior:
        own, offset, initial = self.sizes
        prior = self.structure.coefficient_prior(params, self.dims, scale) if own else GaussianPrior([])
        if own and isinstance(self.structure, Filter):
            fed_back = self.structure.channels(self.dims) < self.dims.ny
            prior = prior._replace(scale=prior.scale + self.feedback_floor * fed_back)
        levels = np.repeat([OFFSET_STD, self.structure.initial_std], [offset, initial])
        if prior.precision is not None:
            prior = prior._replace(
                precision=jax.scipy.linalg.block_diag(prior.precision, np.eye(len(levels)))
            )
        return prior._replace(scale=jnp.concatenate([jnp.asarray(prior.scale, float), levels]))
