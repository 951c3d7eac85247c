"""A `Model` with a long dead time. It shifts the inputs, and builds its large matrices only if they are read."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.channels import Order, default_names
from ..data.record import Data
from ..errors import set_fields
from .across_gaps import Filtered
from .delays import Delayed, realised
from .kalman import Feedback
from .model import Model, as_array
from .system import System

SHORT_LINE = 16  # past inputs. So few are simply kept as states


class Start(NamedTuple):
    """The core's state at row 0, and the inputs (delay, nu) before that row.

    If those are only a guess, the run starts again from the state `later` at the first row that they do not reach.
    """

    state: np.ndarray
    past: np.ndarray
    later: np.ndarray | None = None


def with_delays(core: Model, rows: np.ndarray, units: Any = 1.0, **fields: Any) -> Model:
    """`core` reads copies of the inputs that are `rows` (copies, nu) late. `fields` replace those of `core`.

    The states that remember an input count it in its `units`.
    """
    kept = {name: getattr(core, name) for name in Model.__dataclass_fields__ if name not in tuple("ABCDK")}
    model, units = object.__new__(DelayedModel), units * np.ones(rows.shape[1])
    set_fields(model, **kept | fields, _core=core, _delays=np.asarray(rows, int), _units=units)
    # The draws of a process model differ in their delays, and are all treated alike.
    if rows.max(axis=0).sum() > (0 if model._continuous else SHORT_LINE):
        return model
    plain = object.__new__(Model)
    set_fields(plain, **kept | fields, **model._matrices)
    return plain


def _matrix(name: str) -> Any:
    return property(lambda model: model._matrices[name])


class DelayedModel(Model):
    """Its state is that of `_core`, followed by the past inputs that have not yet arrived."""

    _core: Model = None  # type: ignore[assignment]
    _delays: np.ndarray = None  # type: ignore[assignment]
    _units: np.ndarray

    A, B, C, D, K = map(_matrix, "ABCDK")

    def __new__(cls, *matrices: Any, **fields: Any) -> Any:
        """Given matrices, as by `dataclasses.replace`, it is a plain model."""
        return Model(*matrices, **fields) if matrices or fields else object.__new__(cls)

    @property
    def order(self) -> int:
        return self._core.order + int(self._delays.max(axis=0).sum())

    @property
    def nu(self) -> int:
        return self._delays.shape[1]

    @cached_property
    def initial_rows(self) -> int:
        return self._longest_delay + self._core.initial_rows

    def initial_state(self, data: Data) -> np.ndarray:
        """Of the whole state, past inputs included. A run that is given no state finds its own more cheaply."""
        whole = object.__new__(Model)
        set_fields(whole, **{name: getattr(self, name) for name in Model.__dataclass_fields__})
        return whole.initial_state(data)

    @cached_property
    def _matrices(self) -> dict[str, np.ndarray]:
        core, units = self._core, np.tile(self._units, len(self._delays))
        A, B, C, D = realised(Delayed(System(core.A, core.B * units, core.C, core.D * units), self._delays))
        matrices = A, B / self._units, C, D / self._units, np.pad(core.K, ((0, len(A) - core.order), (0, 0)))
        return {name: as_array(name, matrix) for name, matrix in zip("ABCDK", matrices, strict=True)}

    @cached_property
    def _feedback(self) -> tuple[np.ndarray, Feedback]:
        return self._core._feedback

    def _in_order(self, order: Order) -> Model:
        (y, u), (copies, nu) = order, self._delays.shape
        every = (nu * np.arange(copies)[:, None] + np.arange(nu)[u]).ravel().tolist()
        core, unnamed = self._core._in_order(Order(y, every)), default_names("input", nu)
        fields: dict[str, Any] = {
            "u_offset": self.u_offset[u],
            "_fitted_to": self._fitted_to,
            "input_names": unnamed,
        }
        fields["_continuous"] = self._continuous and self._continuous._in_order(order)
        return with_delays(core, self._delays[:, u], self._units[u], **fields)

    def _start_up_rows(self, y: np.ndarray) -> int:
        return self._longest_delay + self._core._start_up_rows(y[self._longest_delay :])

    def _state(self, w: np.ndarray) -> Start:
        """The inputs before the record are unknown, so the rows that they reach say nothing of the later state."""
        delay = self._longest_delay
        past = np.repeat(w[:1, self.ny :], delay, axis=0)
        fed = self._fed(w, past)
        if (~np.isnan(w[delay:, : self.ny])).sum() <= self._core.order:
            return Start(self._core._state(fed), past)
        return Start(self._core._state(fed[:delay]), past, self._core._state(fed[delay:]))

    def _start(self, w: np.ndarray, given: Any) -> Start:
        if given is None or isinstance(given, Start):
            return given or self._state(w[: self._start_up_rows(w[:, : self.ny])])
        state, line = np.split(as_array("initial_state", given, (self.order,)), [self._core.order])
        past = np.zeros((self._longest_delay, self.nu))
        past[self._remembered] = line
        return Start(state, past * self._units)

    def _ahead(
        self, w: np.ndarray, state: Start, horizon: int = 1, robust: bool = False, always: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Filtered | None]:
        always = always or bool(np.isnan(w).any())
        runs = [self._core._ahead(*part, horizon, robust, always) for part in self._stretches(w, state)]
        predicted, ends, filters = zip(*runs, strict=True)
        across = filters[-1]
        if across and len(runs) > 1:
            across = Filtered._make(
                [*map(np.concatenate, zip(*(f[:-1] for f in filters), strict=True)), across.state]
            )
        past = np.vstack([state.past, w[:, self.ny :]])[-self._longest_delay :] / self._units
        return np.concatenate(predicted), np.r_[ends[-1], past[self._remembered]], across

    def _run_free(self, w: np.ndarray, state: Start) -> np.ndarray:
        return np.concatenate([self._core._run_free(*part) for part in self._stretches(w, state)])

    def _stretches(self, w: np.ndarray, start: Start) -> list[tuple[np.ndarray, np.ndarray]]:
        """What the core reads, and the state from which it starts."""
        fed, delay = self._fed(w, start.past), self._longest_delay
        if start.later is None or len(w) <= delay:
            return [(fed, start.state)]
        return [(fed[:delay], start.state), (fed[delay:], start.later)]

    def _fed(self, w: np.ndarray, past: np.ndarray) -> np.ndarray:
        u = np.vstack([past, w[:, self.ny :]])
        late = [u[len(past) - rows :, j][: len(w)] for (_, j), rows in np.ndenumerate(self._delays)]
        return np.column_stack([w[:, : self.ny], *late])

    @property
    def _remembered(self) -> np.ndarray:
        """Which of the past inputs (delay, nu) are states."""
        return np.arange(self._longest_delay, 0, -1)[:, None] <= self._delays.max(axis=0)
