"""One draw of a nonlinear recursion, and what it predicts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import linalg, optimize

from ...core.nonlinear_model import NonlinearModel
from ...core.protocols import Params
from ...core.tables import padded_length
from ...data.channels import Channels
from ...data.missing import rows_holding
from ...data.record import Data, matched
from ...errors import require_count, require_flag
from ...lti.arrays import as_array
from ...lti.jax_model import JaxModel
from ...lti.model import Model
from ...lti.run import Run
from ...lti.system import System, markov, observability, respond
from ...runtime.batches import map_rows
from ...runtime.programs import compiled
from ...runtime.threads import float64


class Template(NamedTuple):
    """What a recursion's parameters say: the values that a reader knows by name, and what each row needs."""

    named: Params
    constants: Any
    more: Any = None  # for the structure's own kind of model


@dataclass(frozen=True, eq=False, repr=False)
class PredictorModel(NonlinearModel):
    """A nonlinear predictor with the parameters `params`, plus `y_offset` and any disturbance. Made by `fit`.

    Its state is the disturbance's, then the predictor's, and then any delayed inputs, the newest first. Where an output
    is missing, the predictor is shown its own prediction.
    """

    params: Params
    y_offset: np.ndarray
    noise_cov: np.ndarray
    _constants: Any
    _structure: Any
    _channels: Channels
    _filter: System | None = None  # the disturbance's predictor of the errors

    @property
    def stable(self) -> bool | None:
        """The package cannot tell."""
        return None

    @property
    def ny(self) -> int:
        return len(self.y_offset)

    @property
    def nu(self) -> int:
        return len(self._channels.inputs)

    @property
    def dt(self) -> float:
        return self._channels.dt

    @property
    def initial_rows(self) -> int:
        """How many of a record's first rows `initial_state` reads."""
        states = self._unknowns + self._disturbance_states
        return max(self._structure.start_rows, 4 * states + 10) + self._longest_delay if states else 0

    def start_up(self, record: Data, share: float = 0.5) -> int:
        """The same, and more for the gaps among them, up to that `share` of the record."""
        return min(
            rows_holding(record.y, self.initial_rows), max(self.initial_rows, int(share * len(record)))
        )

    @float64
    def initial_state(self, data: Data) -> np.ndarray:
        """The state at row 0, as one vector, that best explains the first `initial_rows` measured rows."""
        data = matched(data, self._channels)
        return self._best_state(data[: self.start_up(data)] if self.initial_rows else data)

    def predict(
        self, data: Data, horizon: int = 1, initial_state: Any = None, *, robust: bool = False
    ) -> np.ndarray:
        """Row t predicts y[t] from the outputs up to row t - horizon and the inputs up to row t.

        Beyond one step, predictions stand in for the missing outputs. That is not the conditional mean. If it is
        `robust`, the disturbance's filter skips spikes as in `Model.predict`. Your predictor still reads them.
        """
        data = matched(data, self._channels)
        horizon, robust = require_count("horizon", horizon, 1), require_flag("robust", robust)
        return self._run(data, horizon, self._start(data, initial_state), robust).mean

    def simulate(self, data: Data, initial_state: Any = None) -> np.ndarray:
        """The free run driven by `data.u`. `data.y` is read only to estimate a missing `initial_state`."""
        data = matched(data, self._channels)
        self.warn_if_beyond(data.u)
        return self._run(data, None, self._start(data, initial_state)).mean

    @float64
    def states(self, data: Data) -> np.ndarray:
        """The predictor's own state at each row of the free run, (N, states)."""
        data = matched(data, self._channels)
        own = self._split(self.initial_state(data))[1]
        return self._along(np.full(data.y.shape, np.nan), data.u, own)[0]

    @float64
    def change_under(self, structure: Any, data: Data) -> np.ndarray:
        """What another form of its structure, with the same constants and start, would add to the free run."""
        state = self.initial_state(data)
        other = replace(self, _structure=structure)
        return other._run(data, None, state).mean - self._run(data, None, state).mean

    def run(
        self, record: Data, *, horizon: int | None, start_up: int | None = None, robust: bool = False
    ) -> Run:
        """As `Model.run`. It reads no more than its own `start_up` rows for the state."""
        record = matched(record, self._channels)
        rows = self.start_up(record) if start_up is None else min(start_up, self.start_up(record))
        return self._run(record, horizon, self._best_state(record[: max(rows, 1)]), robust)

    def noise_variance(self, rows: int, horizon: int | None) -> np.ndarray | None:
        """What the noise adds to each row of a run, (rows, ny). None if it passes through the predictor."""
        if horizon != 1 and self._structure.reads_outputs:
            return None
        return self._noise.noise_variance(rows, horizon)

    def to_jax(self) -> JaxModel:
        """This model for `jit`, `grad` and `vmap`. For a structure of your own, `params["sites"]` has your sites."""
        empty = np.zeros((0, 0)), np.zeros((0, self.ny)), np.zeros((self.ny, 0))
        A, K, C = self._filter[:3] if self._filter else empty
        params = {"sites": self._constants, "y_offset": self.y_offset, "filter": {"A": A, "K": K, "C": C}}
        return JaxModel(params, self._whole_rest, _Step(self._structure), self.ny, self.nu)

    @property
    def _disturbance_states(self) -> int:  # type: ignore[override]
        return len(self._filter.A) if self._filter else 0

    @property
    def _unknowns(self) -> int:
        """Of the predictor's start."""
        return self._structure.states(self._structure.dims)

    @property
    def _longest_delay(self) -> int:
        return int(self._structure.delays(self._constants).max(initial=0))

    @cached_property
    def _whole_rest(self) -> np.ndarray:
        unknowns = np.zeros(self._disturbance_states + self._unknowns)
        return self._state_from(unknowns, self._structure.usual_inputs)

    @float64
    def _state_from(self, initial: np.ndarray, u: np.ndarray) -> np.ndarray:
        """From the unknowns of the disturbance's start and the predictor's, and a record's first inputs."""
        noise, own = np.split(initial, [self._disturbance_states])
        running = _started(self._structure, self._constants, own, u)
        return np.concatenate([noise, running, np.tile(u, self._longest_delay)])

    @cached_property
    def _noise(self) -> Model:
        """Of the predictor's errors, which no input moves. Without a disturbance it has one state that stays zero."""
        A, K, C, _ = self._filter or (np.zeros((1, 1)), np.zeros((1, self.ny)), np.zeros((self.ny, 1)), None)
        return Model(A + K @ C, np.zeros((len(A), self.nu)), C, 0, K, noise_cov=self.noise_cov)

    def _split(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of `_noise`, and the predictor's."""
        noise, own = np.split(state, [self._disturbance_states])
        return noise if self._filter else np.zeros(1), own

    @float64
    @np.errstate(over="ignore", invalid="ignore")
    def _run(self, record: Data, horizon: int | None, state: np.ndarray, robust: bool = False) -> Run:
        noise, own = self._split(state)
        y = record.y if horizon else np.full(record.y.shape, np.nan)
        states, predicted = self._along(y, record.u, own)
        errors = np.where(np.isnan(record.y), np.nan, np.nan_to_num(record.y - predicted).clip(-1e150, 1e150))
        added = self._noise.run_from(
            record._with_outputs(errors), horizon, noise, robust and bool(self._filter)
        )
        if horizon and horizon > 1 and self._structure.reads_outputs:
            rows = padded_rows(states), padded_rows(self._copies(record.u, own))
            ahead = _ahead(self._structure, self._constants, self.y_offset, *rows, min(horizon, len(y)))
            predicted = np.asarray(ahead)[: len(y)] + self.y_offset
        mean = predicted + added.mean
        return added._replace(mean=np.where(np.isnan(mean), np.inf, mean))

    def _along(
        self, y: np.ndarray, u: np.ndarray, state: np.ndarray, noise: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The state before each row, and its prediction. That plus `noise` stands in for a missing output."""
        running = state[: self._structure.running_states]
        states, predicted = _scan(self._structure, self._constants, running, *self._rows(y, u, state, noise))
        return np.asarray(states)[: len(y)], np.asarray(predicted)[: len(y)] + self.y_offset

    def _rows(self, y: np.ndarray, u: np.ndarray, state: np.ndarray, noise: Any = 0.0) -> list[np.ndarray]:
        """What each step reads, padded."""
        missing = np.isnan(y)
        rows = np.where(missing, self.y_offset + noise, y), self._copies(u, state), 1.0 * missing
        return list(map(padded_rows, rows))

    def _copies(self, u: np.ndarray, state: np.ndarray) -> np.ndarray:
        """(rows, copies, nu): the inputs as each row reads them. The predictor's `state` ends in the earlier ones."""
        earlier = state[self._structure.running_states :].reshape(self._longest_delay, self.nu)[::-1]
        wanted = len(earlier) + np.arange(len(u))[:, None, None] - self._structure.delays(self._constants)
        return late_inputs(np.vstack([earlier, u]), wanted, 0)

    @float64
    def _best_state(self, first: Data) -> np.ndarray:
        """By generalised least squares. The disturbance is taken to have always run."""
        measured = ~np.isnan(first.y)
        seen = measured & (measured.cumsum(axis=0) <= self.initial_rows)
        initial, still = np.zeros(self._unknowns), np.zeros(self._disturbance_states)
        if not (self.initial_rows and seen.any()):
            return self._state_from(np.r_[still, initial], first.u[0]) if len(first) else self._whole_rest
        covariance, with_start = self._noise_covariances(seen)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        initial, from_prior = self._start_prior(np.where(seen, first.y, np.nan), first.u)

        rows = self._rows(first.y, first.u, self._state_from(np.r_[still, initial], first.u[0])[len(still) :])

        def white_errors(initials: np.ndarray) -> np.ndarray:
            predicted = map_rows(_from_start, (self._structure, self._constants, first.u[0], rows), initials)
            return (first.y - self.y_offset - predicted[:, : len(first)])[:, seen] @ whitener.T

        def residuals(initials: np.ndarray) -> np.ndarray:
            return np.hstack([white_errors(initials), [*map(from_prior, initials)]])

        if not np.isfinite(residuals(initial[None])).all():
            return self._state_from(np.r_[still, initial], first.u[0])
        if len(initial):
            origin = self._origin(first.u[0])
            initial = _least_squares(lambda z: residuals(z - origin), origin + initial) - origin
        noise = with_start @ whitener.T @ white_errors(initial[None])[0]
        return self._state_from(np.r_[noise[: len(still)], initial], first.u[0])

    def _start_prior(
        self, y: np.ndarray, u: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """A guess of the start's unknowns from the first rows, and the function that standardises them."""
        return np.zeros(self._unknowns), lambda initial: initial / self._structure.initial_std

    def _origin(self, u: np.ndarray) -> np.ndarray:
        """The state itself is searched for where it can be, since the search sizes its steps by its values.

        A saved file checks predictions from this start to six digits, so the search must not change.
        """
        zeros = np.zeros(self._unknowns)
        if self._structure.running_states != len(zeros):
            return zeros
        return np.asarray(_started(self._structure, self._constants, zeros, u))

    def _noise_covariances(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the predictor's errors that are `seen` (rows, ny), and between the disturbance's start and those."""
        A, K, C = self._noise.A, self._noise.K, self._noise.C
        cov = self.noise_cov + np.diag(1e-9 * np.diag(self.noise_cov) + 1e-300)
        P = linalg.solve_discrete_lyapunov(A, K @ cov @ K.T)
        by_lag = markov(System(A, A @ P @ C.T + K @ cov, C, C @ P @ C.T + cov), len(seen))
        rows, outputs = np.nonzero(seen)
        lower = np.tril(by_lag[np.abs(rows[:, None] - rows), outputs[:, None], outputs])
        return lower + np.tril(lower, -1).T, P @ observability(A, C, len(seen))[seen].T

    @float64
    def _continued(self, history: Data, u: np.ndarray, noise: np.ndarray) -> np.ndarray:
        history = matched(history, self._channels)
        start, own = self._split(self.initial_state(history))
        errors = history.y - self._along(history.y, history.u, own)[1]
        start = self._noise.final_state(history._with_outputs(errors), start)
        expected = respond(
            System(self._noise.A, self._noise.K, self._noise.C, 0 * self.noise_cov), noise, start
        )[0]
        y, later = np.vstack([history.y, np.full(noise.shape, np.nan)]), ((len(history), 0), (0, 0))
        predicted = self._along(y, np.vstack([history.u, u]), own, np.pad(expected + noise, later))[1]
        return np.where(np.isnan(predicted), np.inf, predicted)[len(history) :] + expected

    def _start(self, data: Data, given: Any) -> np.ndarray:
        if given is None:
            return self.initial_state(data)
        return as_array("initial_state", given, self._whole_rest.shape)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self._structure!r}, inputs={self.nu}, outputs={self.ny}, dt={self.dt:g})"
        )


@dataclass(frozen=True)
class _Step:
    """That of a `JaxModel`."""

    structure: Any

    def __call__(self, params: dict[str, Any], state: Any, y: Any, u: Any, free: Any) -> tuple[Any, Any]:
        A, K, C = (params["filter"][name] for name in "AKC")
        noise, own, line = jnp.split(state, [len(A), len(A) + self.structure.running_states])
        history = jnp.concatenate([u, line]).reshape(1 + len(line) // max(len(u), 1), len(u))
        copies = late_inputs(history, self.structure.delays(params["sites"]).astype(int), 0)
        shown = jnp.where(free, params["y_offset"], y)
        own, predicted = self.structure.step(params["sites"], own, shown, copies, 1.0 * free)
        predicted = predicted + params["y_offset"]
        errors = jnp.where(free, C @ noise, y - predicted)
        return jnp.concatenate([A @ noise + K @ errors, own, history[:-1].ravel()]), predicted + C @ noise


def late_inputs(u: Any, rows: Any, first: Any) -> Any:
    """Each input (the last axis) at its own `rows` of u, or at the `first` if that is later. In NumPy or JAX."""
    xp = u.__array_namespace__()
    return u[xp.maximum(rows, first), np.arange(u.shape[1])[(None,) * (rows.ndim - 1)]]


@compiled
def _started(structure: Any, constants: Any, initial: Any, u: Any) -> jax.Array:
    return structure.start(constants, initial, u)


def _run_from(structure: Any, constants: Any, state: Any, *rows: Any) -> tuple[jax.Array, jax.Array]:
    def advance(x: jax.Array, row: Any) -> Any:
        following, prediction = structure.step(constants, x, *row)
        return following, (x, prediction)

    return lax.scan(advance, state, rows)[1]


_scan = compiled(_run_from)


def _from_start(context: Any, initial: jax.Array) -> jax.Array:
    structure, constants, u, rows = context
    return _run_from(structure, constants, structure.start(constants, initial, u), *rows)[1]


def _least_squares(residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> np.ndarray:
    """`residuals` takes a table of points, so that SciPy's central differences need only one call."""

    def slopes(z: np.ndarray) -> np.ndarray:
        steps = np.finfo(float).eps ** (1 / 3) * np.maximum(np.abs(z), 1.0)
        ahead, behind = np.split(residuals(z + np.vstack([np.diag(steps), -np.diag(steps)])), 2)
        return (ahead - behind).T / (2 * steps)

    return optimize.least_squares(
        lambda z: residuals(z[None])[0], start, slopes, x_scale="jac", max_nfev=30
    ).x


@compiled
def _ahead(structure: Any, constants: Any, offset: Any, states: Any, u: Any, horizon: Any) -> jax.Array:
    """Each turn makes every row's state rest on outputs that are one row older."""
    step = jax.vmap(lambda state, row: structure.step(constants, state, offset, row, jnp.ones(len(offset))))
    older = lax.fori_loop(1, horizon, lambda _, x: jnp.concatenate([x[:1], step(x, u)[0][:-1]]), states)
    return step(older, u)[1]


def padded_rows(rows: np.ndarray) -> np.ndarray:
    return rows[np.minimum(np.arange(padded_length(len(rows))), len(rows) - 1)]
