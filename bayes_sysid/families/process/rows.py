"""A process model's errors on the records' rows. Given its times, the prediction is linear in all else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.structure import Coefficients
from ...data.scaling import Signals
from ...lti.blocks import BLOCK_ROWS, filter_in_blocks
from ...lti.system import System, respond
from .paths import KNOTS, Paths
from .sampled import INTEGRATION, Sampled, one_input


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProcessRows:
    """The records' rows along the last axis, each record beginning a block that is marked as `first`.

    The vector is the coefficients, the offset, each record's initial state, and a 1 for the outputs `y`. `moves` has
    the inputs less their values `before` each record, history included. For each row, `place` is where it lies in
    them, `age` counts from its record's very first, and `owner` (records, rows) marks that record. `kept` picks the
    rows that `errors` returns.
    """

    paths: Paths = field(metadata={"static": True})
    balanced: bool = field(metadata={"static": True})  # whether an integrator rests at the inputs before
    moves: Any
    kept: Any
    first: Any
    y: Any
    before: Any
    place: Any
    age: Any
    owner: Any

    @property
    def outputs(self) -> np.ndarray:
        """The one to which each of the `regressors` adds."""
        paths = self.paths
        return np.r_[
            paths.coefficient_outputs, : paths.shape[0], np.tile(paths.state_outputs, len(self.owner))
        ]

    def errors(self, template: Sampled, vector: jax.Array) -> jax.Array:
        weights = vector[None, :-1] * np.eye(self.paths.shape[0])[:, self.outputs]
        return (self.y * vector[-1] - weights @ self.regressors(template)).T[self.kept]

    def regressors(self, template: Sampled) -> jax.Array:
        """(entries of the vector but its last, rows)."""
        paths, time, ones = self.paths, self.age[None] / INTEGRATION, jnp.ones((1, len(self.age)))
        delays, dead_time = template.rows[:, None], template.times.dead_time[:, None, None]
        late = jnp.asarray(self.moves)[paths.source[:, None], jnp.maximum(self.place[None] - delays, 0)]
        late = jnp.where(self.age[None] >= delays, late, 0.0)
        knots = _knots(self.age[None, None] / (dead_time + 1))[:, : KNOTS * int(paths.dead_time.any())]
        systems = one_input(template, paths)
        systems = systems if paths.zero.any() else systems._replace(C=systems.C[:, :1], D=systems.D[:, :1])
        signals = jnp.concatenate([late[:, None], knots], axis=1)
        forced, free = jax.vmap(filter_in_blocks, (0, 0, None))(systems, signals, self.first)

        steady = self.before[paths.source] * jnp.where(
            paths.integrator[:, None], time * (not self.balanced), 1.0
        )
        ramps, offsets = [time] * (len(paths.levels) * paths.ramps), [ones] * paths.shape[0]
        shared = jnp.vstack([forced[:, 0, 0] + steady, forced[paths.zero, -1, 0], *ramps, *offsets])
        unknown = jnp.concatenate([free[:, 0, : paths.width], forced[:, 0, 1:]], axis=1)[paths.starting]
        starts = self.owner[:, None] * jnp.vstack([*[ones] * len(paths.levels), unknown])[None]
        return jnp.vstack([shared * self.owner.sum(axis=0)[None], starts.reshape(-1, len(self.age))])


def process_rows(paths: Paths, balanced: bool, records: Sequence[Signals], rows: int) -> ProcessRows:
    """Zero rows pad the records to `rows` in all. A record's run begins after its history."""
    (ny, nu), size = paths.shape, BLOCK_ROWS * (-(-rows // BLOCK_ROWS) + len(records) - 1)
    y, before, owner = (np.zeros((count, size)) for count in (ny, nu, len(records)))
    (place, age), first, start = np.zeros((2, size), int), np.zeros(size // BLOCK_ROWS, bool), 0
    moves: list[np.ndarray] = []
    for index, record in enumerate(records):
        if not len(record):
            continue
        z, own = replace(record, skip=0).rows(-1, len(record.record)).T, slice(start, start + len(record))
        y[:, own], before[:, own], owner[index, own] = z[:ny, 1 + record.skip :], z[ny:, :1], 1.0
        age[own], first[start // BLOCK_ROWS] = record.skip + np.arange(len(record)), True
        place[own] = age[own] + sum(part.shape[1] for part in moves)
        moves.append(z[ny:, 1:] - z[ny:, :1])
        start += -(-len(record) // BLOCK_ROWS) * BLOCK_ROWS
    kept, joined = np.argsort(~owner.any(axis=0), kind="stable")[:rows], np.hstack(moves)
    joined = np.pad(joined, ((0, 0), (0, -joined.shape[1] % (size + len(records)))))
    return ProcessRows(paths, balanced, joined, kept, first, y, before, place, age, owner)


def drawn_errors(
    paths: Paths, balanced: bool, template: Sampled, parts: Coefficients, record: Signals
) -> Iterator[np.ndarray]:
    """The same errors for many draws, (draws, rows, ny), in NumPy and a stretch at a time."""
    (ny, _), n, draws = paths.shape, paths.width, len(parts.own)
    inputs = replace(record, skip=0).rows(-1, len(record.record))[
        :, ny:
    ]  # the first is for all before the record
    (gains, zeros, ramps), (A, B, C, D) = paths.split(parts.own), one_input(template, paths)
    weights = np.stack([gains, zeros], axis=-1)[..., None, :]
    seen, direct = weights @ C, weights @ D[..., None]
    steady = gains * inputs[0, paths.source]
    levels = parts.offset + paths.table(steady * ~paths.integrator).sum(axis=-1)
    levels[:, paths.levels] += parts.initial[:, : len(paths.levels)]
    ramps = ramps + paths.table(steady * paths.integrator).sum(axis=-1) * (not balanced)
    unknown = np.zeros((draws, len(paths), n + KNOTS))
    unknown[:, *paths.starting] = parts.initial[:, len(paths.levels) :]
    forced, free = np.zeros(B.shape), np.pad(unknown[..., :n], ((0, 0), (0, 0), (0, 1)))

    for start, stop in record.stretches(max(1024, 2**20 // draws)):
        age = record.skip + np.arange(start, stop)
        errors = (
            record.rows(start, stop)[:, :ny] - levels[:, None] - ramps[:, None] * age[:, None] / INTEGRATION
        )
        for p, (i, j) in enumerate(zip(paths.output, paths.source, strict=True)):
            late = inputs[np.maximum(1 + age - template.rows[:, p, None], 0), j] - inputs[0, j]
            path = System(A[:, p], B[:, p, :, None], seen[:, p], direct[:, p])
            driven, forced[:, p] = respond(path, late[..., None], forced[:, p])
            earlier = unknown[:, p, None, n:] @ _knots(age / (template.times.dead_time[:, p, None, None] + 1))
            remaining, free[:, p] = respond(
                path._replace(C=C[:, p, :1], D=0 * path.D), earlier.mT, free[:, p]
            )
            errors[..., i] -= (driven + remaining)[..., 0]
        yield errors


def _knots(share: Any) -> Any:
    """The knots' weights (batch, knots, rows) at a `share` (batch, 1, rows) of the dead time. They end with it."""
    xp = share.__array_namespace__()
    return xp.maximum(1 - xp.abs(KNOTS * share - np.arange(KNOTS)[None, :, None]), 0.0)
