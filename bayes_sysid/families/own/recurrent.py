"""A structure of the user's own whose predictor is any recursion (`Predictor`)."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr

from ...core.protocols import Dims, Params
from ...core.structure import Coefficients, Reads, Units
from ...core.tables import require_room
from ...data.record import Data
from ...data.scaling import Signals
from ...lti.system import System
from ...runtime.programs import map_rows
from ...runtime.traced import Traced
from .model import PredictorModel
from .structure import OwnStructure, predictor_at

STRETCH = 2048  # rows that are run at once, for many draws


@jax.tree_util.register_static
class Recurrent(OwnStructure):
    """Its template is the parameters and the state at rest. The coefficients are each record's start, measured
    from that state, and the offset. The vector of its `RowTable` is those starts, and then the offset."""

    def __init__(self, user: Any, dims: Dims, sites: dict[str, dist.Distribution]) -> None:
        super().__init__(user, dims, sites)
        rest = Traced(partial(_rest, user, dims), self.examples)
        row = np.zeros(rest.result.shape), np.zeros(dims.ny), np.zeros(dims.nu), np.zeros(dims.ny)
        step = Traced(partial(_step, user, dims), self.examples, *row)
        self.programs, self._reads = (rest, step), _reads_of(step, dims)

    def step(self, params: Params, state: Any, z: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        """The next state and this row's prediction. For a `free` output, z holds what is added to that."""
        return self.programs[1](params, state, z[: self.dims.ny], z[self.dims.ny :], free)

    def size(self, dims: Dims) -> int:
        return 0

    def states(self, dims: Dims) -> int:
        return self.programs[0].result.shape[0]

    @property
    def memory(self) -> int:
        return 0

    def template(self, params: Params, dims: Dims) -> tuple[Params, jax.Array]:
        return self.own(params), self.programs[0](self.own(params))

    def fixed_vector(self, template: Any, dims: Dims, records: int) -> jax.Array:
        return jnp.pad(jnp.tile(template[1], records), (0, dims.ny))

    def vector_size(self, dims: Dims, records: int) -> int:
        return records * self.states(dims) + dims.ny

    def positions(self, dims: Dims, records: int) -> Coefficients:
        starts = records * self.states(dims)
        return Coefficients(np.zeros(0, dtype=int), starts + np.arange(dims.ny), np.arange(starts))

    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> Steps:
        require_room(rows, (1 + self.states(dims)) * (1 + len(records) * self.states(dims)))
        z = np.vstack([record.rows(0, len(record)) for record in records])
        starts = np.concatenate([np.where(np.arange(len(r)), -1, index) for index, r in enumerate(records)])
        missing, spare = np.vstack(list(map(_missing, records))), (0, rows - len(z))
        # Padding repeats the very first row, on which the user's code is known to be finite.
        z = np.vstack([z, np.tile(z[0], (rows - len(z), 1))])
        return Steps(self, z, np.pad(missing, (spare, (0, 0))), np.pad(starts, spare))

    def run(self, template: Any, parts: Coefficients, dims: Dims, record: Signals) -> Iterator[np.ndarray]:
        state, missing = template[1] + parts.initial, _missing(record)
        for start, stop in record.stretches(STRETCH):
            z, spare = record.rows(start, stop), ((0, STRETCH - (stop - start)), (0, 0))
            rows = np.pad(z, spare, mode="edge"), np.pad(missing[start:stop], spare)
            state, predicted = map_rows(_stretch, (self, *rows), template[0], state, parts.offset)
            yield z[:, : dims.ny] - predicted[:, : len(z)] - parts.offset[:, None]

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> PredictorModel:
        return PredictorModel(template[0], parts.offset, noise_cov, template[1], self, units.channels, noise)

    def predict_ahead(
        self, model: Any, initial: np.ndarray, record: Data, horizon: int, robust: bool
    ) -> np.ndarray:
        return model.predict(record, horizon, model._whole_rest + initial, robust=robust)

    def reads(self, template: Any, dims: Dims) -> Reads:
        return self._reads

    @property
    def reads_outputs(self) -> bool:
        return self._reads.past_outputs


class Steps(NamedTuple):
    """All records end to end. `starts` has a record's number at its first row, and -1 elsewhere."""

    structure: Recurrent
    z: np.ndarray
    missing: np.ndarray
    starts: np.ndarray

    def errors(self, template: Any, vector: jax.Array) -> jax.Array:
        params, rest = template
        ny = self.structure.dims.ny
        initial = vector[:-ny].reshape(-1 if len(rest) else 1, len(rest))[self.starts]

        def advance(state: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            z, missing, restart, start = row
            return self.structure.step(params, jnp.where(restart, start, state), z, missing)

        shown = _shown(self.z, self.missing, vector[-ny:])
        predicted = lax.scan(advance, rest, (shown, self.missing, self.starts >= 0, initial))[1]
        return self.z[:, :ny] - predicted - vector[None, -ny:]


def _missing(record: Signals) -> np.ndarray:
    """(rows, ny), with a 1 for each output that is a placeholder."""
    if record.missing is None:
        return np.zeros((len(record), record.record.ny))
    return 1.0 * record.missing[record.skip :]


def _shown(z: Any, missing: Any, offset: Any) -> jax.Array:
    """The rows as `step` takes them. In a gap the predictor is shown its own prediction."""
    ny = len(offset)
    return jnp.hstack([jnp.where(missing, offset[None], z[:, :ny]), z[:, ny:]])


def _stretch(
    context: tuple[Recurrent, jax.Array, jax.Array], params: Params, state: jax.Array, offset: jax.Array
) -> tuple[jax.Array, jax.Array]:
    structure, z, missing = context
    return lax.scan(
        lambda x, row: structure.step(params, x, *row), state, (_shown(z, missing, offset), missing)
    )


def _reads_of(step: Traced, dims: Dims) -> Reads:
    """From the operations that lead to each result, so it errs only towards reading more.

    A prediction that reads one of the row's inputs counts as reading them all.
    """
    assert step.program
    *_, state_needs_y, _, _ = dce_jaxpr(step.program.jaxpr, [True, False])[1]
    *_, prediction_needs_u, _ = dce_jaxpr(step.program.jaxpr, [False, True])[1]
    has_state = step.result[0].size > 0
    return Reads(np.full(dims.nu, prediction_needs_u), state_needs_y and has_state, has_state)


def _rest(user: Any, dims: Dims, params: Params) -> jax.Array:
    return _flat(predictor_at(user, dims, params).state)[0]


def _flat(state: Any) -> tuple[jax.Array, Callable[[jax.Array], Any]]:
    return ravel_pytree(jax.tree.map(lambda part: jnp.asarray(part, float), state))


def _step(
    user: Any, dims: Dims, params: Params, state: jax.Array, y: jax.Array, u: jax.Array, free: Any
) -> tuple[jax.Array, jax.Array]:
    """`predict` is never shown its own row's outputs, on which every certificate rests."""
    predictor = predictor_at(user, dims, params)
    named = _flat(predictor.state)[1](state)
    prediction = jnp.ravel(jnp.asarray(predictor.predict(named, u), float))
    if prediction.shape != (dims.ny,):
        raise ValueError(
            f"`predict` returned {prediction.size} values, but the record has {dims.ny} outputs."
        )
    following = _flat(predictor.update(named, jnp.where(free, prediction + y, y), u))[0]
    if following.shape != state.shape:
        raise ValueError(f"`update` returned {following.size} values, but `state` has {state.size}.")
    return following.astype(state.dtype), prediction
