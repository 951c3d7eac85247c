"""A `Filter` run row by row. It serves every loss, and loses no digits when there is very little noise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..data.scaling import Signals
from ..lti.system import System
from .tables import with_constant


class Recursion(NamedTuple):
    """All records end to end. `drive` holds the previous row of z, or at a record's start a 1 for that record.

    A row with a missing output is not `scored`, which suits only a predictor that reads no outputs.
    """

    drive: np.ndarray
    direct: np.ndarray
    keep: np.ndarray
    scored: np.ndarray | None

    def root(self, template: System, whitener: jax.Array) -> jax.Array:
        """The whitened columns themselves, with one row for each sample and output."""
        rows, ny = len(self.keep), len(whitener)
        seen = whitener @ template.C
        driven = restarted_run(template.A, self.drive[:, None, :, None] * seen[None, :, None, :], self.keep)
        direct = self.direct[:, None, :, None] * whitener[None, :, None, :]
        columns = jnp.hstack([driven.reshape(rows * ny, -1), direct.reshape(rows * ny, -1)])
        return columns if self.scored is None else columns * jnp.repeat(self.scored, ny)[:, None]

    def errors(self, template: System, vector: jax.Array) -> jax.Array:
        ny, n = template.C.shape
        gains, direct = jnp.split(vector, [self.drive.shape[1] * n])
        states = restarted_run(template.A.T, self.drive @ gains.reshape(-1, n), self.keep)
        return -(states @ template.C.T + self.direct @ direct.reshape(-1, ny))


def restarted_run(A: jax.Array, pushes: jax.Array, keep: Any) -> jax.Array:
    """x[t] = keep[t] x[t-1] A + pushes[t]. Nothing else belongs in the loop."""

    def step(x: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
        x = row[0] * (x[..., None] * A[(None,) * (x.ndim - 1)]).sum(axis=-2) + row[1]
        return x, x

    return lax.scan(step, jnp.zeros(pushes.shape[1:]), (keep, pushes))[1]


def recursion(records: Sequence[Signals], rows: int) -> Recursion:
    """Zero rows pad the records to `rows` in all."""
    nz = len(records[0].scaling.scale)
    table = Recursion(np.zeros((rows, nz + len(records))), np.zeros((rows, nz + 1)), np.zeros(rows), None)
    start = 0
    for index, record in enumerate(records):
        z, stop = record.rows(0, len(record)), start + len(record)
        if len(z):
            table.direct[start:stop] = with_constant(z)
            table.drive[start + 1 : stop, :nz], table.drive[start, nz + index] = z[:-1], 1.0
            table.keep[start + 1 : stop] = 1.0
        start = stop
    if (missing := np.isnan(table.direct).any(axis=1)).any():
        return Recursion(np.nan_to_num(table.drive), np.nan_to_num(table.direct), table.keep, 1.0 - missing)
    return table
