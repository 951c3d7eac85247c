"""One draw of a nonlinear structure of the user's own, and what it predicts."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import optimize

from ..data.channels import Channels
from ..data.missing import require_complete
from ..data.record import Data, matched
from ..errors import require_count
from ..lti.model import as_array
from ..model.protocols import Params
from ..runtime.programs import compiled
from ..runtime.threads import float64
from .tables import padded_length


@dataclass(frozen=True, eq=False, repr=False)
class PredictorModel:
    """The user's `Predictor` at the sites' values `params`, plus `y_offset`. Made by `fit`."""

    params: Params
    y_offset: np.ndarray
    noise_cov: np.ndarray
    _rest: np.ndarray
    _structure: Any
    _channels: Channels

    stable = None  # the package cannot tell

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
        return max(20, 4 * len(self._rest) + 10) if len(self._rest) else 0

    @float64
    def initial_state(self, data: Data) -> np.ndarray:
        """The state at row 0, as one vector, that best explains the first `initial_rows` rows."""
        z, size = self._signals(data)[: self.initial_rows], np.sqrt(np.diag(self.noise_cov)) + 1e-300

        def residuals(state: np.ndarray) -> np.ndarray:
            errors = (z[:, : self.ny] - self._run(z, np.zeros(len(z)), state)[1]) / size
            return np.concatenate([errors.ravel(), (state - self._rest) / self._structure.initial_std])

        if not len(self._rest) or not np.isfinite(residuals(self._rest)).all():
            return self._rest
        return optimize.least_squares(residuals, self._rest, jac="3-point", x_scale="jac", max_nfev=30).x

    @float64
    def predict(self, data: Data, horizon: int = 1, initial_state: Any = None) -> np.ndarray:
        """Row t predicts y[t] from the outputs up to row t - horizon and the inputs up to row t.

        Beyond one step, predictions stand in for the missing outputs. That is not the conditional mean.
        """
        horizon, z = require_count("horizon", horizon, 1), self._signals(data)
        states, predicted = self._run(z, np.zeros(len(z)), self._start(data, initial_state))
        if horizon == 1:
            return predicted
        z[:, : self.ny] = self.y_offset
        ahead = _ahead(self._structure, self.params, _padded(states), _padded(z), min(horizon, len(z)))
        return np.asarray(ahead)[: len(z)] + self.y_offset

    @float64
    def simulate(self, data: Data, initial_state: Any = None) -> np.ndarray:
        """The free run driven by `data.u`. `data.y` is read only to estimate a missing `initial_state`."""
        z = self._signals(data)
        z[:, : self.ny] = self.y_offset
        predicted = self._run(z, np.ones(len(z)), self._start(data, initial_state))[1]
        return np.where(np.isnan(predicted), np.inf, predicted)

    @float64
    def _continued(self, history: Data, u: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The one-step predictions along a continuation of `history` with these inputs and this noise."""
        z = np.vstack([self._signals(history), np.hstack([noise + self.y_offset, u])])
        predicted = self._run(z, 1.0 * (np.arange(len(z)) >= len(history)), self.initial_state(history))[1]
        return np.where(np.isnan(predicted), np.inf, predicted)[len(history) :]

    def _run(self, z: np.ndarray, free: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The state before each row, and each row's prediction."""
        states, predicted = _scan(self._structure, self.params, state, _padded(z), _padded(free))
        return np.asarray(states)[: len(z)], np.asarray(predicted)[: len(z)] + self.y_offset

    def _start(self, data: Data, given: Any) -> np.ndarray:
        return (
            self.initial_state(data) if given is None else as_array("initial_state", given, self._rest.shape)
        )

    def _signals(self, data: Data) -> np.ndarray:
        data = matched(data, self._channels)
        require_complete([data], "A nonlinear model")
        return np.hstack([data.y, data.u])

    def __repr__(self) -> str:
        return f"PredictorModel({self._structure!r}, inputs={self.nu}, outputs={self.ny}, dt={self.dt:g})"


@compiled
def _scan(structure: Any, params: Params, state: Any, z: Any, free: Any) -> tuple[jax.Array, jax.Array]:
    def advance(x: jax.Array, row: Any) -> Any:
        following, prediction = structure.step(params, x, *row)
        return following, (x, prediction)

    return lax.scan(advance, state, (z, free))[1]


@compiled
def _ahead(structure: Any, params: Params, states: Any, z: Any, horizon: Any) -> jax.Array:
    """Each turn makes every row's state rest on outputs that are one row older."""
    step = jax.vmap(lambda state, row: structure.step(params, state, row, 1.0))
    older = lax.fori_loop(1, horizon, lambda _, x: jnp.concatenate([x[:1], step(x, z)[0][:-1]]), states)
    return step(older, z)[1]


def _padded(rows: np.ndarray) -> np.ndarray:
    return rows[np.minimum(np.arange(padded_length(len(rows))), len(rows) - 1)]
