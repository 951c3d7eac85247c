"""What all nonlinear models answer in the same way."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..data.channels import Channels
from ..data.marks import Marks
from ..data.record import Data
from ..errors import NotApplicableError, SysIdWarning
from ..lti.arrays import as_array
from ..lti.assembly import as_estimate
from ..lti.continuous import ContinuousModel
from ..lti.delays import Delayed
from ..lti.jax_model import JaxModel
from ..lti.model import Model
from ..lti.predictors import plant_of
from ..lti.run import Run
from ..lti.system import System
from ..runtime.programs import compiled
from ..runtime.threads import float64

MOST_ROWS = 10**5  # of a free run towards a steady state
AT_REST = 1e-10  # a state's move in one row, as a share of its size
MARGIN = 0.05  # of an input's range, by which it may leave that range unremarked


class Curve(NamedTuple):
    """What a block on one `side` of a `channel` makes of the `levels`. `values` has a row for each branch."""

    side: str
    channel: str
    levels: np.ndarray
    values: np.ndarray


class NonlinearModel(ABC):
    """A `Fitted`. Subclasses are frozen dataclasses."""

    noise_cov: np.ndarray
    fitted_to: Marks | None = None
    visited: np.ndarray | None = None  # the lowest and the highest value (2, nu) of the fitted inputs
    fitted_inputs: np.ndarray | None = None  # a typical stretch of those
    _channels: Channels
    _disturbance_states = 0  # the first so many, which no input reaches

    @property
    @abstractmethod
    def initial_rows(self) -> int: ...

    @property
    @abstractmethod
    def stable(self) -> bool | None: ...

    @abstractmethod
    def run(
        self, record: Data, *, horizon: int | None, start_up: int | None = None, robust: bool = False
    ) -> Run: ...

    @abstractmethod
    def to_jax(self) -> JaxModel: ...

    @abstractmethod
    def _continued(self, history: Data, u: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The one-step predictions along a continuation of `history` with these inputs and innovations."""

    @property
    def channels(self) -> Channels:
        """The names and the sampling time, against which a record is checked."""
        return self._channels

    @property
    def diverges(self) -> bool:
        """Whether its free run is known to grow without bound."""
        return self.stable is False

    @property
    def fewest_rows(self) -> int:
        """From which its state can be estimated."""
        return self.initial_rows

    def start_up(self, record: Data, share: float = 0.5) -> int:
        """How many of the record's first rows set its state."""
        return self.initial_rows

    def noise_variance(self, rows: int, horizon: int | None) -> np.ndarray | None:
        """What the noise adds to each row of a run, (rows, ny). None if that has no closed form."""
        return np.tile(np.diag(self.noise_cov), (rows, 1)) if horizon == 1 else None

    def continuation(
        self, history: Data, u: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The one-step predictions along one simulated sequel of `history`, and the outputs' variance about them."""
        means = self.noisy_path(history, u, rng)[0]
        return means, np.tile(np.diag(self.noise_cov), (len(u), 1))

    def noisy_path(
        self, history: Data, u: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those predictions, and the outputs."""
        ny = len(self.noise_cov)
        noise = rng.multivariate_normal(np.zeros(ny), self.noise_cov, len(u), check_valid="ignore")
        means = self._continued(history, u, noise)
        return means, means + noise

    def plant_errors(self, record: Data) -> np.ndarray:
        """What the free run leaves of the outputs after its first rows, about their mean."""
        errors = (record.y - self.run(record, horizon=None).mean)[self.initial_rows :]
        return errors - np.nanmean(errors, axis=0)

    def curves(self) -> list[Curve]:
        """Those of its blocks, if it has any."""
        return []

    def beyond(self, u: np.ndarray) -> str | None:
        """A sentence, if the inputs `u` (rows, nu) leave the range that the fitted records visited."""
        if self.visited is None or not len(u):
            return None
        (low, high), least, most = self.visited, u.min(axis=0), u.max(axis=0)
        margin = MARGIN * (high - low)
        for j in np.flatnonzero((least < low - margin) | (most > high + margin)):
            reached = least[j] if low[j] - least[j] > most[j] - high[j] else most[j]
            return (
                f"The input {self.channels.inputs[j]!r} reaches {reached:.4g}, but the fitted record visited only "
                f"{low[j]:.4g} to {high[j]:.4g}. Beyond that a nonlinear model rests on its form alone, and may be "
                "far off."
            )
        return None

    def warn_if_beyond(self, u: np.ndarray) -> None:
        if message := self.beyond(u):
            warnings.warn(message, SysIdWarning, stacklevel=3)

    @float64
    def linearised(self, u: Any = None) -> Model:
        """The linear model for small moves about the steady state that the constant inputs `u` (nu,) lead to."""
        if u is None:
            raise NotApplicableError(
                "A nonlinear model differs from one level to another. Give the inputs `u`."
            )
        return self._small_moves(as_array("u", u, (len(self.channels.inputs),)))

    def _small_moves(self, u: np.ndarray) -> Model:
        settled, y, predictor = jax.tree.map(np.asarray, _about_steady_state(self.to_jax(), u))
        if not (settled and all(np.isfinite(part).all() for part in predictor)):
            raise NotApplicableError(
                f"At the constant input {u.tolist()} the model has no steady state with a slope. Try another level."
            )
        return self._as_model(Delayed.none(predictor, len(u)), y, u)

    def _as_model(
        self, predictor: Delayed, y: np.ndarray, u: np.ndarray, continuous: ContinuousModel | None = None
    ) -> Model:
        """From the predictor of small moves about the levels y and u."""
        (A, B, C, D), K = plant_of(predictor.system), predictor.system.B[:, : len(y)]
        core = Model(A, B, C, D, K, y_offset=y, noise_cov=self.noise_cov)
        return as_estimate(core, predictor.rows, 1.0, u, self.channels, self._disturbance_states, continuous)


@compiled
def _about_steady_state(model: JaxModel, u: jax.Array) -> tuple[Any, Any, System]:
    """Whether the free run settles, its outputs there, and the predictor of small moves.

    That has one more state, which does nothing, since a static model has none.
    """
    ny, free = model.ny, jnp.ones(model.ny, bool)

    def advance(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return model.step(model.params, x, jnp.zeros(ny), u, free)

    def moves(run: tuple[Any, Any, Any]) -> Any:
        rows, before, x = run
        return (rows < MOST_ROWS) & (jnp.linalg.norm(x - before) > AT_REST * jnp.linalg.norm(x))

    start = 0, model.state, advance(model.state)[0]
    rows, _, x = jax.lax.while_loop(moves, lambda run: (run[0] + 1, run[2], advance(run[2])[0]), start)
    y = advance(x)[1]

    def predicting(x: jax.Array, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        following, prediction = model.step(model.params, x[:-1], z[:ny], z[ny:], ~free)
        return jnp.append(following, 0.0), prediction

    (A, B), (C, D) = jax.jacfwd(predicting, (0, 1))(jnp.append(x, 0.0), jnp.concatenate([y, u]))
    return (rows < MOST_ROWS) & jnp.isfinite(x).all(), y, System(A, B, C, D)
