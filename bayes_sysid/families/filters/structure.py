"""Linear predictors that have a state."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.coordinates import Coordinates
from ...core.disturbance import MAX_ZERO
from ...core.linear import IMPULSE_LAGS, LinearStructure
from ...core.offers import LAG_SUMS, RECURSION, Summed
from ...core.protocols import Dims
from ...core.structure import Coefficients, Reads
from ...core.tables import require_room
from ...data.scaling import Signals
from ...lti.predictors import filled, plant_of
from ...lti.system import System, markov_at, respond, steps_at
from .disturbed_sums import CascadeSums
from .lag_sums import lag_sums
from .recursion import Recursion, recursion, steady_state


class Filter(LinearStructure, Summed):
    """x+ = Ax + Bz, prediction = Cx + Dz. The coefficients add to some entries of B and D.

    `max_pole` bounds the poles of A; None means no bound. The vector of its `RowTable` is B column by column, each
    record's initial state, D - [I 0] column by column, and the offset.
    """

    max_pole: float | None
    feedthrough: bool

    @abstractmethod
    def free(self, dims: Dims) -> np.ndarray:
        """A mask over B stacked on D. The coefficients fill it row by row."""

    def basis_change(self, template: System, dims: Dims, ratio: np.ndarray) -> np.ndarray:
        """T such that the predictors that `rescaled` describes have the state Tx. NumPy, batched."""
        raise NotImplementedError

    def channels(self, dims: Dims) -> np.ndarray:
        return np.nonzero(self.free(dims))[1]

    def floored(self, dims: Dims) -> np.ndarray:
        return self.channels(dims) < dims.ny

    def size(self, dims: Dims) -> int:
        return int(self.free(dims).sum())

    def states(self, dims: Dims) -> int:
        return len(self.free(dims)) - dims.ny

    @property
    def shift(self) -> Any:
        return self.delay

    @property
    def memory(self) -> int:
        return int(np.max(self.shift, initial=0))

    def predictor(self, template: System, own: Any, dims: Dims) -> System:
        added, n = filled(own, self.free(dims), 0.0), self.states(dims)
        return template._replace(B=template.B + added[..., :n, :], D=template.D + added[..., n:, :])

    def fixed_vector(self, template: System, dims: Dims, records: int) -> jax.Array:
        initial, direct = np.zeros(records * len(template.A)), template.D - np.eye(dims.ny, dims.nz)
        return jnp.concatenate([template.B.T.ravel(), initial, direct.T.ravel(), np.zeros(dims.ny)])

    def vector_size(self, dims: Dims, records: int) -> int:
        return (dims.nz + records) * self.states(dims) + (dims.nz + 1) * dims.ny

    def positions(self, dims: Dims, records: int) -> Coefficients:
        n, ny, nz = self.states(dims), dims.ny, dims.nz
        direct = (nz + records) * n
        gains = np.vstack([np.arange(nz * n).reshape(nz, n).T, direct + np.arange(nz * ny).reshape(nz, ny).T])
        offset = direct + nz * ny + np.arange(ny)
        return Coefficients(gains[self.free(dims)], offset, np.arange(nz * n, direct))

    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> Recursion:
        require_room(rows, self.states(dims) + dims.nz + len(records))
        return recursion(records, rows)

    @property
    def evaluator(self) -> str:  # type: ignore[override]
        """Lag sums need a predictor that is stable for every draw."""
        return LAG_SUMS if self.max_pole else RECURSION

    def sums(self, dims: Dims, records: Sequence[Signals], rows: int, disturbed: bool) -> Any:
        assert self.max_pole
        if disturbed:
            return CascadeSums(lag_sums(records, max(self.max_pole, MAX_ZERO)))
        return lag_sums(records, self.max_pole)

    def columns(self, dims: Dims, records: Sequence[Signals], rows: int) -> Recursion:
        require_room(rows, dims.ny * (self.states(dims) + dims.ny) * (dims.nz + len(records)))
        return recursion(records, rows)

    def run(self, template: System, parts: Coefficients, dims: Dims, record: Signals) -> Iterator[np.ndarray]:
        predictor, state = self.predictor(template, parts.own, dims), parts.initial
        if record.steady:
            state = state + steady_state(predictor, record.rows(-2, 0))
        for start, stop in record.stretches(max(1024, 2**21 // max(len(state) * dims.ny, dims.nz))):
            z = record.rows(start, stop)
            predicted, state = respond(predictor, z, state)
            yield z[:, : dims.ny] - predicted - parts.offset[:, None]

    def reads(self, template: System, dims: Dims) -> Reads:
        _, B, _, D = self.predictor(template, np.full(self.size(dims), np.pi), dims)  # any value but zero
        shift = np.asarray(self.shift)
        present = np.where(shift < 0, B[:, dims.ny :].any(axis=0), D[:, dims.ny :].any(axis=0) & (shift == 0))
        return Reads(present, B[:, : dims.ny].any(), True)

    def models_noise(self, dims: Dims) -> bool:
        if (self.channels(dims) < dims.ny).any():
            return True
        coordinates = Coordinates(self.priors(dims))
        anywhere = np.linspace(0.1, 0.4, coordinates.size)
        template = jax.jit(lambda x: self.template(coordinates.unpack(x)[0], dims))(anywhere)
        return bool(self.reads(jax.tree.map(np.asarray, template), dims).past_outputs)

    def plant_dynamics(self, template: System, own: Any, dims: Dims) -> Any:
        return plant_of(self.predictor(template, own, dims)).A

    def impulse_lags(self, dims: Dims) -> np.ndarray:
        return np.unique(np.add.outer(self.delay, (not self.feedthrough) + np.arange(IMPULSE_LAGS)))

    def impulse_response(self, template: System, own: Any, dims: Dims) -> Any:
        plant, lags = plant_of(self.predictor(template, own, dims)), self.impulse_lags(dims)
        return self._by_input(lambda shift: markov_at(plant, lags - shift))

    def step_response(self, template: System, own: np.ndarray, dims: Dims, lags: range) -> np.ndarray:
        plant = plant_of(self.predictor(template, own, dims))
        return self._by_input(
            lambda shift: steps_at(plant, range(lags.start - shift, lags.stop - shift, lags.step))
        )

    def _by_input(self, response: Callable[[int], Any]) -> Any:
        """Each input's column of the response at that input's shift."""
        shifts = np.atleast_1d(self.shift).tolist()
        found = {shift: response(shift) for shift in set(shifts)}
        if len(found) == 1:
            return found[shifts[0]]
        columns = [found[shift][..., j] for j, shift in enumerate(shifts)]
        return columns[0].__array_namespace__().stack(columns, axis=-1)

    def excitation_needed(self, dims: Dims) -> int:
        return 2 * math.ceil(self.states(dims) / dims.ny)

    def rescaled_coefficients(
        self, old: System, new: System, parts: Coefficients, dims: Dims, ratio: np.ndarray, shift: np.ndarray
    ) -> tuple[Coefficients, Any, Any]:
        A, B, C, D = self.predictor(old, parts.own, dims)
        T, free, n, out = self.basis_change(old, dims, ratio), self.free(dims), A.shape[-1], ratio[: dims.ny]
        B, D = B / ratio, D / ratio
        rest = np.linalg.solve(np.eye(n) - A, (B @ shift)[..., None])  # the state that the shift leads to
        moved = Coefficients(
            np.concatenate([T @ B - new.B, out[:, None] * D - new.D], axis=-2)[:, free],
            out * (parts.offset - (C @ rest)[..., 0] - D @ shift) + shift[: dims.ny],
            (parts.initial + rest.mT) @ T.mT,
        )
        # The map is block triangular: each column of B and D moves on its own, and the levels follow.
        stretch = 0.0
        for column, rows in enumerate(free.T):
            stretch += np.linalg.slogdet(T[:, rows[:n]][:, :, rows[:n]])[1] + np.log(out[rows[n:]]).sum()
            stretch -= rows.sum() * np.log(ratio[column])
        return moved, stretch, np.linalg.slogdet(T)[1]
