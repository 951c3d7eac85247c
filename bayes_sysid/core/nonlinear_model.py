"""What all nonlinear models answer in the same way."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data.channels import Channels
from ..data.marks import Marks
from ..data.record import Data
from ..errors import NotApplicableError
from ..lti.arrays import as_array
from ..lti.assembly import as_estimate
from ..lti.jax_model import JaxModel
from ..lti.model import Model
from ..lti.predictors import plant_of
from ..lti.run import Run
from ..lti.system import System
from ..runtime.programs import compiled
from ..runtime.threads import float64

MOST_ROWS = 10**5  # of a free run towards a steady state
AT_REST = 1e-10  # a state's move in one row, as a share of its size


class NonlinearModel(ABC):
    """A `Fitted`. Subclasses are frozen dataclasses."""

    noise_cov: np.ndarray
    fitted_to: Marks | None = None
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

    @float64
    def linearised(self, u: Any = None) -> Model:
        """The linear model for small moves about the steady state that the constant inputs `u` (nu,) lead to."""
        if u is None:
            raise NotApplicableError(
                "A nonlinear model differs from one level to another. Give the inputs `u`."
            )
        model = self.to_jax()
        u = as_array("u", u, (model.nu,))
        settled, y, predictor = jax.tree.map(np.asarray, _about_steady_state(model, u))
        if not (settled and all(np.isfinite(part).all() for part in predictor)):
            raise NotApplicableError(
                f"At the constant input {u.tolist()} the model has no steady state with a slope. Try another level."
            )
        A, B, C, D = plant_of(predictor)
        core = Model(A, B, C, D, predictor.B[:, : model.ny], y_offset=y, noise_cov=self.noise_cov)
        no_delays = np.zeros((1, model.nu), int)
        return as_estimate(core, no_delays, 1.0, u, self.channels, self._disturbance_states)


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
