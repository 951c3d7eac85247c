"""One draw of a nonlinear structure of the user's own, and what it predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
from ...runtime.programs import compiled
from ...runtime.threads import float64


@dataclass(frozen=True, eq=False, repr=False)
class PredictorModel(NonlinearModel):
    """The user's `Predictor` at the sites' values `params`, plus `y_offset` and any disturbance. Made by `fit`.

    Its state is the disturbance's, followed by the predictor's. Where an output is missing, the predictor is shown its
    own prediction.
    """

    params: Params
    y_offset: np.ndarray
    noise_cov: np.ndarray
    _rest: np.ndarray
    _structure: Any
    _channels: Channels
    _filter: System | None = None  # the disturbance's predictor of the errors

    @property
    def stable(self) -> None:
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
        states = len(self._rest) + self._disturbance_states
        return max(20, 4 * states + 10) if states else 0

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
        return self._run(data, None, self._start(data, initial_state)).mean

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
        """This model for `jit`, `grad` and `vmap`. Its `params["sites"]` are the values of your sites."""
        empty = np.zeros((0, 0)), np.zeros((0, self.ny)), np.zeros((self.ny, 0))
        A, K, C = self._filter[:3] if self._filter else empty
        params = {"sites": self.params, "y_offset": self.y_offset, "filter": {"A": A, "K": K, "C": C}}
        return JaxModel(params, self._whole_rest, _Step(self._structure), self.ny, self.nu)

    @property
    def _disturbance_states(self) -> int:  # type: ignore[override]
        return len(self._filter.A) if self._filter else 0

    @property
    def _whole_rest(self) -> np.ndarray:
        return np.pad(self._rest, (self._disturbance_states, 0))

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
            z = np.hstack([np.tile(self.y_offset, (len(y), 1)), record.u])
            ahead = _ahead(self._structure, self.params, _padded(states), _padded(z), min(horizon, len(z)))
            predicted = np.asarray(ahead)[: len(z)] + self.y_offset
        mean = predicted + added.mean
        return added._replace(mean=np.where(np.isnan(mean), np.inf, mean))

    def _along(
        self, y: np.ndarray, u: np.ndarray, state: np.ndarray, noise: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The state before each row, and its prediction. That plus `noise` stands in for a missing output."""
        missing = np.isnan(y)
        z = np.hstack([np.where(missing, self.y_offset + noise, y), u])
        states, predicted = _scan(self._structure, self.params, state, _padded(z), _padded(1.0 * missing))
        return np.asarray(states)[: len(z)], np.asarray(predicted)[: len(z)] + self.y_offset

    @float64
    def _best_state(self, first: Data) -> np.ndarray:
        """By generalised least squares. The disturbance is taken to have always run."""
        measured = ~np.isnan(first.y)
        seen = measured & (measured.cumsum(axis=0) <= self.initial_rows)
        if not (self.initial_rows and seen.any()):
            return self._whole_rest
        covariance, with_start = self._noise_covariances(seen)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))

        def white_errors(state: np.ndarray) -> np.ndarray:
            return whitener @ (first.y - self._along(first.y, first.u, state)[1])[seen]

        def residuals(state: np.ndarray) -> np.ndarray:
            return np.concatenate([white_errors(state), (state - self._rest) / self._structure.initial_std])

        state = self._rest
        if not np.isfinite(residuals(state)).all():
            return self._whole_rest
        if len(state):
            state = optimize.least_squares(residuals, state, jac="3-point", x_scale="jac", max_nfev=30).x
        noise = with_start @ whitener.T @ white_errors(state)
        return np.concatenate([noise[: self._disturbance_states], state])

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
        return f"PredictorModel({self._structure!r}, inputs={self.nu}, outputs={self.ny}, dt={self.dt:g})"


@dataclass(frozen=True)
class _Step:
    """That of a `JaxModel`."""

    structure: Any

    def __call__(self, params: dict[str, Any], state: Any, y: Any, u: Any, free: Any) -> tuple[Any, Any]:
        A, K, C = (params["filter"][name] for name in "AKC")
        noise, own = jnp.split(state, [len(A)])
        z = jnp.concatenate([jnp.where(free, params["y_offset"], y), u])
        own, predicted = self.structure.step(params["sites"], own, z, 1.0 * free)
        predicted = predicted + params["y_offset"]
        errors = jnp.where(free, C @ noise, y - predicted)
        return jnp.concatenate([A @ noise + K @ errors, own]), predicted + C @ noise


@compiled
def _scan(structure: Any, params: Params, state: Any, z: Any, free: Any) -> tuple[jax.Array, jax.Array]:
    def advance(x: jax.Array, row: Any) -> Any:
        following, prediction = structure.step(params, x, *row)
        return following, (x, prediction)

    return lax.scan(advance, state, (z, free))[1]


@compiled
def _ahead(structure: Any, params: Params, states: Any, z: Any, horizon: Any) -> jax.Array:
    """Each turn makes every row's state rest on outputs that are one row older."""
    step = jax.vmap(lambda state, row: structure.step(params, state, row, jnp.ones(structure.dims.ny)))
    older = lax.fori_loop(1, horizon, lambda _, x: jnp.concatenate([x[:1], step(x, z)[0][:-1]]), states)
    return step(older, z)[1]


def _padded(rows: np.ndarray) -> np.ndarray:
    return rows[np.minimum(np.arange(padded_length(len(rows))), len(rows) - 1)]
