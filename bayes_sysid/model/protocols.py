"""What a structure is told of a record, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax

Params = dict[str, Any]


@dataclass(frozen=True)
class Dims:
    """The numbers of outputs and inputs, and the sampling time."""

    ny: int
    nu: int
    dt: float = 1.0

    @property
    def nz(self) -> int:
        return self.ny + self.nu


class RowTable(Protocol):
    """All records' rows, laid out for a structure's predictor to run over in JAX."""

    def errors(self, template: Any, vector: jax.Array) -> jax.Array:
        """The scaled one-step errors (rows, ny), for `Design.full_vector`."""
