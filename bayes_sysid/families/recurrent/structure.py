"""A structure whose predictor is a recursion over the rows, in the data's units."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...core.coefficient_prior import CoefficientPrior
from ...core.protocols import Dims, Params
from ...core.structure import BaseStructure, Coefficients, Delay, Units
from ...core.tables import require_room
from ...data.record import Data
from ...data.scaling import Signals
from ...lti.system import System
from ...runtime.batches import map_rows
from .model import PredictorModel, Template, late_inputs
from .states import states_along

STRETCH = 2048  # rows that are run at once, for many draws


class Rows(NamedTuple):
    """What `step` takes at each row, with how many rows its record has run and the state that it started from."""

    y: Any
    u: Any
    free: Any
    age: Any
    start: Any


class Recurrent(BaseStructure):
    """Its coefficients are each record's start and the offset. The vector of its `RowTable` is the same.

    A subclass is static under `jit`. Its `template` is a `Template`, whose constants the methods below take.
    """

    dims: Dims
    delay: Delay = 0
    uses_dt = True
    start_rows = 20  # the fewest from which a fitted model estimates a record's start

    @abstractmethod
    def start(self, constants: Any, initial: Any, u: Any) -> jax.Array:
        """The state at a record's first row, whose inputs are `u`. The prior of `initial` lies about zero."""

    @abstractmethod
    def step(self, constants: Any, state: Any, y: Any, u: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        """The next state and this row's prediction, from the copies `u` (copies, nu) of the inputs.

        For a `free` output, `y` holds what is added to its prediction.
        """

    def predictions(self, constants: Any, rows: Rows) -> jax.Array:
        """Those of all rows, in a form that is quick to differentiate."""

        def step(constants: Any, state: jax.Array, row: Rows) -> tuple[jax.Array, jax.Array]:
            return self.step(constants, jnp.where(row.age == 0, row.start, state), row.y, row.u, row.free)

        states = states_along(lambda *arguments: step(*arguments)[0], constants, rows.start[0], rows)
        return jax.vmap(step, (None, 0, 0))(constants, states, rows)[1]

    def delays(self, constants: Any) -> Any:
        """How many rows late each copy of each input is, with any batch axes. Earlier inputs are a record's first."""
        return np.zeros((1, self.dims.nu), int)

    @property
    def running_states(self) -> int:
        """The length of what `start` returns."""
        return self.states(self.dims)

    @property
    def usual_inputs(self) -> np.ndarray:
        """Those at which a run starts that is given no record."""
        return np.zeros(self.dims.nu)

    @property
    def reads_outputs(self) -> bool:
        return self.reads(None, self.dims).past_outputs

    @property
    def physical(self) -> bool:
        return True

    @property
    def memory(self) -> int:
        return 0

    def size(self, dims: Dims) -> int:
        return 0

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return CoefficientPrior(jnp.zeros(0))

    def fixed_vector(self, template: Template, dims: Dims, records: int) -> jax.Array:
        return jnp.zeros(self.vector_size(dims, records))

    def vector_size(self, dims: Dims, records: int) -> int:
        return records * self.states(dims) + dims.ny

    def positions(self, dims: Dims, records: int) -> Coefficients:
        starts = records * self.states(dims)
        return Coefficients(np.zeros(0, dtype=int), starts + np.arange(dims.ny), np.arange(starts))

    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> Steps:
        require_room(rows, (1 + self.states(dims)) * (1 + len(records) * self.states(dims)))
        z, lengths = np.vstack([record.rows(0, len(record)) for record in records]), list(map(len, records))
        firsts, spare = np.cumsum([0, *lengths[:-1]]), (0, rows - len(z))
        owners = np.pad(np.repeat(np.arange(len(records)), lengths), spare)
        missing = np.pad(np.vstack(list(map(_missing, records))), (spare, (0, 0)))
        # Each row of padding starts anew from the very first row, on which the user's code is known to be finite.
        since = np.r_[np.repeat(firsts, lengths), np.arange(len(z), rows)]
        padded = np.vstack([z, np.tile(z[0], (rows - len(z), 1))])
        return Steps(self, padded, missing, owners, since, z[firsts.clip(max=len(z) - 1), dims.ny :])

    def run(
        self, template: Template, parts: Coefficients, dims: Dims, record: Signals
    ) -> Iterator[np.ndarray]:
        if not len(record):
            return
        constants, z, missing = template.constants, record.rows(0, len(record)), _missing(record)
        y, u = np.split(z, [dims.ny], axis=1)
        delays = np.broadcast_to(own := self.delays(constants), (len(parts.offset), *own.shape[-2:]))
        state = map_rows(_start, (self, u[0]), constants, parts.initial)
        for start, stop in record.stretches(STRETCH):
            rows = np.minimum(start + np.arange(STRETCH), stop - 1)
            copies = late_inputs(u, rows[:, None, None] - delays[:, None], 0)
            context = self, y[rows], missing[rows]
            state, predicted = map_rows(_stretch, context, constants, state, parts.offset, copies)
            yield y[start:stop] - predicted[:, : stop - start] - parts.offset[:, None]

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> PredictorModel:
        named, constants, _ = template
        return PredictorModel(named, parts.offset, noise_cov, constants, self, units.channels, noise)

    def predict_ahead(
        self, model: Any, initial: np.ndarray, record: Data, horizon: int, robust: bool
    ) -> np.ndarray:
        return model.predict(record, horizon, model._state_from(initial, record.u[0]), robust=robust)


class Steps(NamedTuple):
    """All records end to end. For each row, `owners` has its record's number, and `since` that record's first row."""

    structure: Recurrent
    z: np.ndarray
    missing: np.ndarray
    owners: np.ndarray
    since: np.ndarray
    first_inputs: np.ndarray  # of each record

    def errors(self, template: Template, vector: jax.Array) -> jax.Array:
        structure, constants, ny = self.structure, template.constants, self.structure.dims.ny
        initial = vector[:-ny].reshape(len(self.first_inputs), structure.states(structure.dims))
        starts = jax.vmap(structure.start, (None, 0, 0))(constants, initial, self.first_inputs)

        places, (y, u) = jnp.arange(len(self.z)), jnp.split(self.z, [ny], axis=1)
        wanted = places[:, None, None] - structure.delays(constants)[None]
        copies = late_inputs(u, wanted, self.since[:, None, None])
        shown, free = _shown(y, self.missing, vector[-ny:]), jnp.asarray(self.missing)
        rows = Rows(shown, copies, free, places - self.since, starts[self.owners])
        return y - structure.predictions(constants, rows) - vector[None, -ny:]


def _missing(record: Signals) -> np.ndarray:
    """(rows, ny), with a 1 for each output that is a placeholder."""
    if record.missing is None:
        return np.zeros((len(record), record.record.ny))
    return 1.0 * record.missing[record.skip :]


def _shown(y: Any, missing: Any, offset: Any) -> jax.Array:
    """The outputs as `step` takes them. In a gap the predictor is shown its own prediction."""
    return jnp.where(missing, offset[None], y)


def _start(context: tuple[Recurrent, jax.Array], constants: Any, initial: jax.Array) -> jax.Array:
    return context[0].start(constants, initial, context[1])


def _stretch(
    context: tuple[Recurrent, jax.Array, jax.Array], constants: Any, state: Any, offset: Any, copies: Any
) -> tuple[jax.Array, jax.Array]:
    structure, y, missing = context
    rows = _shown(y, missing, offset), copies, missing
    return lax.scan(lambda x, row: structure.step(constants, x, *row), state, rows)
