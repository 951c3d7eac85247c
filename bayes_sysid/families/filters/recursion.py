"""A `Filter` run row by row. It serves every loss, and loses no digits when there is very little noise."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...core.tables import restarted_run, with_constant
from ...data.scaling import Signals
from ...lti.system import System


class Recursion(NamedTuple):
    """All records end to end. `drive` holds the previous row of z, or at a record's start a 1 for that record.

    A row with a missing output is not `scored`, which suits only a predictor that reads no outputs. `rests` is as
    for `from_rest`.
    """

    drive: np.ndarray
    direct: np.ndarray
    keep: np.ndarray
    scored: np.ndarray | None
    rests: np.ndarray | None

    def root(self, template: System, whitener: jax.Array) -> jax.Array:
        """The whitened columns themselves, with one row for each sample and output."""
        rows, ny = len(self.keep), len(whitener)
        seen = whitener @ template.C
        driven = restarted_run(template.A, self.drive[:, None, :, None] * seen[None, :, None, :], self.keep)
        direct = self.direct[:, None, :, None] * whitener[None, :, None, :]
        columns = jnp.hstack([driven.reshape(rows * ny, -1), direct.reshape(rows * ny, -1)])
        if self.rests is not None:
            columns = columns @ from_rest(template, self.rests, jnp.eye(columns.shape[1]))
        return columns if self.scored is None else columns * jnp.repeat(self.scored, ny)[:, None]

    def errors(self, template: System, vector: jax.Array) -> jax.Array:
        ny, n = template.C.shape
        vector = vector if self.rests is None else from_rest(template, self.rests, vector)
        gains, direct = jnp.split(vector, [self.drive.shape[1] * n])
        states = restarted_run(template.A.T, self.drive @ gains.reshape(-1, n), self.keep)
        return -(states @ template.C.T + self.direct @ direct.reshape(-1, ny))


def steady_state(predictor: System, rest: np.ndarray) -> Any:
    """The state after the row `rest[1]`, if all earlier ones were `rest[0]`. An early input sets them apart."""
    A, B, xp = predictor.A, predictor.B, predictor.B.__array_namespace__()
    # An integrator has no steady state unless its inputs balance, and then this gives it zero.
    settled = xp.linalg.solve(np.broadcast_to((1 + 1e-13) * np.eye(A.shape[-1]), A.shape) - A, B)
    return settled @ rest[0] + B @ (rest[1] - rest[0])


def from_rest(template: System, rests: Any, vector: jax.Array) -> jax.Array:
    """A `Filter`'s vector, or a table of them by columns, with each record's steady state added to its initial one."""
    (n, nz), records = template.B.shape, len(rests)

    def starts(gains: jax.Array) -> jax.Array:
        return jax.vmap(partial(steady_state, template._replace(B=gains.reshape(nz, n).T)))(rests).ravel()

    added = jax.vmap(starts, 1, 1) if vector.ndim > 1 else starts
    return vector.at[nz * n : (nz + records) * n].add(added(vector[: nz * n]))


def rests_of(records: Sequence[Signals]) -> np.ndarray | None:
    """What `steady_state` needs of each, if they start from rest."""
    if not records[0].steady:
        return None
    return np.nan_to_num(
        [
            record.rows(-2, 0) if len(record) else np.zeros((2, len(record.scaling.scale)))
            for record in records
        ]
    )


def recursion(records: Sequence[Signals], rows: int) -> Recursion:
    """Zero rows pad the records to `rows` in all."""
    nz = len(records[0].scaling.scale)
    drive, direct = np.zeros((rows, nz + len(records))), np.zeros((rows, nz + 1))
    table = Recursion(drive, direct, np.zeros(rows), None, rests_of(records))
    start = 0
    for index, record in enumerate(records):
        z, stop = record.rows(0, len(record)), start + len(record)
        if len(z):
            table.direct[start:stop] = with_constant(z)
            table.drive[start + 1 : stop, :nz], table.drive[start, nz + index] = z[:-1], 1.0
            table.keep[start + 1 : stop] = 1.0
        start = stop
    if (missing := np.isnan(table.direct).any(axis=1)).any():
        return table._replace(drive=np.nan_to_num(drive), direct=np.nan_to_num(direct), scored=1.0 - missing)
    return table
