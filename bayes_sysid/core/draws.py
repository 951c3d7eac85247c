"""Points of a posterior, by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ..runtime.batches import take_rows
from .protocols import Params


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Draws:
    """Each site's values, the coefficients and the scaled noise covariance, with the same leading axes."""

    params: Params
    coefficients: Any
    noise_cov: Any

    def __len__(self) -> int:
        return len(self.coefficients)

    def flat(self) -> Draws:
        return jax.tree.map(lambda part: part.reshape(part.shape[0] * part.shape[1], *part.shape[2:]), self)

    def in_chains(self, chains: int) -> Draws:
        return jax.tree.map(lambda part: part.reshape(chains, len(part) // chains, *part.shape[1:]), self)

    def take(self, index: Any) -> Draws:
        return take_rows(self, index)

    def spread_out(self, count: int) -> Draws:
        """At most `count` evenly spaced draws of a flat set."""
        count = min(count, len(self))
        return self.take(np.arange(count) * len(self) // count)

    def joined(self, other: Draws | None) -> Draws:
        return self if other is None else jax.tree.map(lambda *parts: np.concatenate(parts), self, other)
