"""What all tables of rows share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..errors import DataError
from .protocols import RowTable

MAX_TABLE = 2 * 10**8  # entries that a row-by-row evaluation holds for each chain


def with_constant(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, np.ones(len(rows))])


def padded_length(rows: int) -> int:
    """Round up to one of four lengths in each octave, so that records of similar length share compiled code."""
    step = max(64, 1 << max(rows.bit_length() - 3, 0))
    return -(-max(rows, 1) // step) * step


def require_room(rows: int, columns: int) -> None:
    if rows * columns > MAX_TABLE:
        raise DataError(
            "This fit has to go through the record row by row (gaps, a grey box, a loss that is not quadratic, or "
            f"almost no noise), and for this model that is limited to {MAX_TABLE // columns:,} rows. "
            "Fit a shorter stretch."
        )


def restarted_run(A: jax.Array, pushes: jax.Array, keep: Any) -> jax.Array:
    """x[t] = keep[t] x[t-1] A + pushes[t]. Nothing else belongs in the loop."""

    def step(x: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
        x = row[0] * (x[..., None] * A[(None,) * (x.ndim - 1)]).sum(axis=-2) + row[1]
        return x, x

    return lax.scan(step, jnp.zeros(pushes.shape[1:]), (keep, pushes))[1]


class Columns(NamedTuple):
    """The rows themselves, for a structure that has no sums. `basis` is the identity for its vector."""

    table: RowTable
    basis: np.ndarray

    def errors(self, template: Any, vector: jax.Array) -> jax.Array:
        return self.table.errors(template, vector)

    def root(self, template: Any, whitener: jax.Array) -> jax.Array:
        return -jax.vmap(lambda unit: (self.errors(template, unit) @ whitener.T).ravel(), out_axes=1)(
            self.basis
        )
