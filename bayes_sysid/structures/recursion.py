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
    """All records end to end. `drive` holds the previous row of z, or at a record's start a 1 for that record."""

    drive: np.ndarray
    direct: np.ndarray
    keep: np.ndarray

    def _run(self, A: jax.Array, pushes: jax.Array) -> jax.Array:
        """x[t] = x[t-1] A + pushes[t], restarted with each record. Nothing else belongs in the loop."""

        def step(x: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            x = row[0] * (x[..., None] * A[(None,) * (x.ndim - 1)]).sum(axis=-2) + row[1]
            return x, x

        return lax.scan(step, jnp.zeros(pushes.shape[1:]), (self.keep, pushes))[1]

    def root(self, template: System, whitener: jax.Array) -> jax.Array:
        """The whitened columns themselves, with one row for each sample and output."""
        rows, ny = len(self.keep), len(whitener)
        seen = whitener @ template.C
        driven = self._run(template.A, self.drive[:, None, :, None] * seen[None, :, None, :])
        direct = self.direct[:, None, :, None] * whitener[None, :, None, :]
        return jnp.hstack([driven.reshape(rows * ny, -1), direct.reshape(rows * ny, -1)])

    def errors(self, template: System, vector: jax.Array) -> jax.Array:
        ny, n = template.C.shape
        gains, direct = jnp.split(vector, [self.drive.shape[1] * n])
        states = self._run(template.A.T, self.drive @ gains.reshape(-1, n))
        return -(states @ template.C.T + self.direct @ direct.reshape(-1, ny))


def recursion(records: Sequence[Signals], rows: int) -> Recursion:
    """Zero rows pad the records to `rows` in all."""
    nz = len(records[0].scaling.scale)
    table = Recursion(np.zeros((rows, nz + len(records))), np.zeros((rows, nz + 1)), np.zeros(rows))
    start = 0
    for index, record in enumerate(records):
        z, stop = record.rows(0, len(record)), start + len(record)
        if len(z):
            table.direct[start:stop] = with_constant(z)
            table.drive[start + 1 : stop, :nz], table.drive[start, nz + index] = z[:-1], 1.0
            table.keep[start + 1 : stop] = 1.0
        start = stop
    return table
