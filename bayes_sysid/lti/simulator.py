"""Running a linear model over a record. A delay shifts the inputs, and so costs no states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.missing import held, rows_holding
from .across_gaps import end_to_end, filtered
from .arrays import as_array
from .delays import Delayed, realised
from .kalman import Feedback, fed_states
from .noise import noise_scale
from .run import Run
from .start_up import rows_for_state, state_across_gaps, state_from
from .system import System, observability, predictor_of, respond


class Start(NamedTuple):
    """The system's state at one row, and the inputs (delay, nu) before that row.

    If those are only a guess, the run starts again from the state `later` at the first row that they do not reach.
    """

    state: np.ndarray
    past: np.ndarray
    later: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Simulator:
    """For the `delayed` system, which its innovations drive through `K`.

    Everything is about the operating point, and `w` has the rows of (y, u). The whole state, which a user sees, is
    that of `delayed` followed by the past inputs that have not yet arrived, in their `units`.
    """

    delayed: Delayed
    K: np.ndarray
    noise_cov: np.ndarray | None
    units: np.ndarray

    @property
    def ny(self) -> int:
        return self.K.shape[1]

    @property
    def predictor(self) -> System:
        return predictor_of(self.delayed.system, self.K)

    @property
    def noise_scale(self) -> np.ndarray:
        return noise_scale(self.noise_cov, self.ny)

    @cached_property
    def matrices(self) -> dict[str, np.ndarray]:
        """A, B, C, D and K for the whole state. No run needs them."""
        (A, B, C, D), rows = self.delayed
        units = np.tile(self.units, len(rows))
        A, B, C, D = realised(Delayed(System(A, B * units, C, D * units), rows))
        K = np.pad(self.K, ((0, self.delayed.line_length), (0, 0)))
        matrices = {"A": A, "B": B / self.units, "C": C, "D": D / self.units, "K": K}
        for matrix in matrices.values():
            matrix.flags.writeable = False
        return matrices

    @cached_property
    def fed_states(self) -> np.ndarray:
        return fed_states(self.predictor.A, self.K)

    @cached_property
    def feedback(self) -> Feedback:
        cov = np.eye(self.ny) if self.noise_cov is None else self.noise_cov
        return Feedback.of(self.predictor, self.fed_states, cov + np.diag(1e-12 * self.noise_scale**2))

    @cached_property
    def initial_rows(self) -> int:
        return self.delayed.longest + rows_for_state(self.predictor, self.noise_scale)

    def start_up_rows(self, y: np.ndarray) -> int:
        """`initial_rows`, and more for the gaps among them, unless the state is soon forgotten anyway."""
        if not (self.K.any() or np.tril(self.delayed.system.A).any()):
            return self.initial_rows
        delay = self.delayed.longest
        return delay + rows_holding(y[delay:], self.initial_rows - delay)

    def start(self, w: np.ndarray, given: Any) -> Start:
        """From the whole state if that is `given`, or else from the first rows of `w`."""
        if given is None:
            return self.best_start(w[: self.start_up_rows(w[:, : self.ny])])
        if isinstance(given, Start):
            return given
        order = self.delayed.order
        whole = as_array("initial_state", given, (order + self.delayed.line_length,))
        past = np.zeros((self.delayed.longest, len(self.units)))
        past[self.delayed.in_line] = whole[order:]
        return Start(whole[:order], past * self.units)

    def best_start(self, w: np.ndarray) -> Start:
        """The inputs before the record are unknown, so the rows that they reach say nothing of the later state."""
        delay = self.delayed.longest
        past = np.repeat(w[:1, self.ny :], delay, axis=0)
        shifted = self._shifted(w, past)
        if not delay or np.count_nonzero(~np.isnan(w[delay:, : self.ny])) <= self.delayed.order:
            return Start(self._best_state(shifted), past)
        return Start(self._best_state(shifted[:delay]), past, self._best_state(shifted[delay:]))

    def free_run(self, w: np.ndarray, start: Start) -> np.ndarray:
        """The outputs in `w` are not read."""
        system, stretches = self.delayed.system, self._stretches(w, start)
        return np.concatenate([respond(system, rows[:, self.ny :], state)[0] for rows, state in stretches])

    def ahead(self, w: np.ndarray, start: Start, horizon: int = 1, robust: bool = False) -> tuple[Run, Start]:
        """The predictions, and the start of whatever follows the last row."""
        needs_filter = robust or np.isnan(w).any()
        means, filters = [], []
        for rows, first_state in self._stretches(w, start):
            predicted, errors, state = self._ignoring_gaps(held(rows), first_state, horizon)
            if needs_filter:
                seen, reach = ~np.isnan(rows[:, : self.ny]), min(horizon, len(rows) + 1)
                found = filtered(self.feedback, errors[..., None], seen, horizon=reach, robust=robust)
                predicted = predicted + found.correction[..., 0]
                state[self.fed_states] += found.state.mean[:, 0]
                filters.append(found)
            means.append(predicted)
        gaps = end_to_end(filters) if filters else None
        inputs = np.vstack([start.past, w[:, self.ny :]])
        return Run(np.concatenate(means), gaps), Start(state, inputs[len(w) :])

    def final_state(self, w: np.ndarray, start: Start) -> np.ndarray:
        """The whole state after the last row."""
        end = self.ahead(w, start)[1]
        return np.concatenate([end.state, (end.past / self.units)[self.delayed.in_line]])

    def continued(self, w: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The free run that `u` drives after `w`, and the variance that gaps at the end of `w` add to it."""
        run, end = self.ahead(w, self.best_start(w))
        variance = np.zeros((len(u), self.ny))
        if run.gaps:
            seen = observability(self.feedback.A, self.feedback.C, len(u))
            variance = np.maximum((seen @ run.gaps.state.cov * seen).sum(axis=-1), 0.0)
        if not np.isfinite(end.state).all():
            return np.full(variance.shape, np.inf), variance
        return self.free_run(np.pad(u, ((0, 0), (self.ny, 0))), end), variance

    def _ignoring_gaps(self, w: np.ndarray, state: np.ndarray, horizon: int) -> tuple[np.ndarray, ...]:
        """The predictions, the one-step errors and the last state."""
        A, _, C, _ = self.delayed.system
        predicted, state = respond(self.predictor, w, state)
        errors = w[:, : self.ny] - predicted
        unseen = observability(A, C, min(horizon, len(w)) - 1) @ self.K
        for lag, effect in enumerate(unseen, start=1):
            predicted[lag:] -= errors[:-lag] @ effect.T
        return predicted, errors, state

    def _best_state(self, shifted: np.ndarray) -> np.ndarray:
        if np.isnan(shifted).any():
            return state_across_gaps(self.predictor, self.feedback, shifted)
        return state_from(self.predictor, self.noise_scale, shifted)

    def _stretches(self, w: np.ndarray, start: Start) -> list[tuple[np.ndarray, np.ndarray]]:
        """What the system reads, and the state from which it starts."""
        shifted, delay = self._shifted(w, start.past), self.delayed.longest
        if start.later is None or len(w) <= delay:
            return [(shifted, start.state)]
        return [(shifted[:delay], start.state), (shifted[delay:], start.later)]

    def _shifted(self, w: np.ndarray, past: np.ndarray) -> np.ndarray:
        """The outputs, and each late copy of an input."""
        if not self.delayed.longest:
            return w
        u = np.vstack([past, w[:, self.ny :]])
        late = [u[len(past) - rows :, j][: len(w)] for (_, j), rows in np.ndenumerate(self.delayed.rows)]
        return np.column_stack([w[:, : self.ny], *late])
