"""One linear model in the user's units, and what it predicts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data.channels import Channels, Clock, Order, channel_names
from ..data.marks import Marks
from ..data.missing import held, rows_holding
from ..data.record import Data, matched
from ..errors import NotApplicableError, SysIdWarning, require_count, require_flag, require_number, set_fields
from . import export
from .across_gaps import Filtered, filtered
from .continuous import ContinuousModel
from .delays import Delayed, delayed_markov, delayed_response, realised
from .jax_model import JaxModel, linear_step
from .kalman import Feedback, fed_states
from .noise import variance_ahead
from .plant_errors import less_the_best_start
from .run import Run
from .start_up import fewest_rows, rows_for_state, state_across_gaps, state_from
from .system import System, observability, respond, spectral_radius

MAX_LAGS = 10**6
MAX_ENTRIES = 2 * 10**8  # of the table from which a response is computed


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """One linear model in discrete time, in the data's units.

    With white noise e, it is::

        x+ = Ax + B(u - u_offset) + Ke,    y - y_offset = Cx + D(u - u_offset) + e

    Parameters
    ----------
    A, B, C, D
        For n states, (n, n), (n, nu), (ny, n) and (ny, nu).
    K
        (n, ny). None is the output-error model, K = 0.
    dt
        The sampling time. If it is given, it is checked against each record's.
    u_offset, y_offset
        The operating point, (nu,) and (ny,). It is zero by default.
    noise_cov
        The covariance (ny, ny) of e, where it is known.
    output_names, input_names
        If they are given, they are checked against each record's.
    estimated
        Whether the model was fitted to data. A certificate that takes constants from it is then an estimate.
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    K: np.ndarray
    dt: float
    u_offset: np.ndarray
    y_offset: np.ndarray
    noise_cov: np.ndarray | None
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    estimated: bool
    _clock: Clock | None = field(default=None, init=False)
    _fitted_to: Marks | None = field(default=None, init=False)
    _disturbance_states: int = field(default=0, init=False)  # the first so many, which no input reaches
    _continuous: ContinuousModel | None = field(default=None, init=False)  # of which this is the sampled form

    def __init__(
        self,
        A: Any,
        B: Any,
        C: Any,
        D: Any,
        K: Any = None,
        dt: float | None = None,
        *,
        u_offset: Any = None,
        y_offset: Any = None,
        noise_cov: Any = None,
        output_names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        estimated: bool = False,
    ) -> None:
        n = len(np.atleast_2d(as_array("A", A)))
        ny = len(np.atleast_2d(as_array("C", C)))
        nu = np.shape(B)[1] if as_array("B", B).ndim == 2 else 1
        set_fields(
            self,
            A=as_array("A", A, (n, n)),
            B=as_array("B", B, (n, nu)),
            C=as_array("C", C, (ny, n)),
            D=as_array("D", D, (ny, nu)),
            K=as_array("K", 0 if K is None else K, (n, ny)),
            dt=1.0 if dt is None else require_number("dt", dt),
            u_offset=as_array("u_offset", 0 if u_offset is None else u_offset, (nu,)),
            y_offset=as_array("y_offset", 0 if y_offset is None else y_offset, (ny,)),
            noise_cov=None if noise_cov is None else as_array("noise_cov", noise_cov, (ny, ny)),
            output_names=channel_names("output", output_names, ny),
            input_names=channel_names("input", input_names, nu),
            estimated=require_flag("estimated", estimated),
            _clock=None if dt is None else Clock(stated=True),
        )

    @classmethod
    def from_control(cls, system: Any, dt: float | None = None, **options: Any) -> Model:
        """From a python-control system. A continuous one is sampled at `dt`, with its inputs held.

        The options are those of `Model`, such as `K`, `u_offset` and `y_offset`.
        """
        plant, step, names = export.from_control(system, dt)
        return cls(*plant, dt=step, **names | options)

    @classmethod
    def from_scipy(cls, system: Any, dt: float | None = None, **options: Any) -> Model:
        """From a `scipy.signal` system. The arguments are those of `from_control`."""
        plant, step = export.from_scipy(system, dt)
        return cls(*plant, dt=step, **options)

    @property
    def order(self) -> int:
        """The number of states."""
        return len(self.A)

    @property
    def ny(self) -> int:
        """The number of outputs."""
        return len(self.y_offset)

    @property
    def nu(self) -> int:
        """The number of inputs."""
        return self.B.shape[1]

    @property
    def plant(self) -> System:
        """The system from u to y, about the operating point. It lacks the states that `disturbance=` added."""
        own = slice(self._disturbance_states, None)
        return System(self.A[own, own], self.B[own], self.C[:, own], self.D)

    @property
    def predictor(self) -> System:
        """The system from (y, u) to the one-step prediction of y, about the operating point."""
        B = np.hstack([self.K, self.B - self.K @ self.D])
        A = self.A
        if self.K.any():  # what cancels to rounding is zero, which keeps an ARX predictor a delay line
            A = A - self.K @ self.C
            A[np.abs(A) < 5e-16 * np.abs(self.A)] = 0.0
        return System(A, B, self.C, np.hstack([np.zeros((self.ny, self.ny)), self.D]))

    @property
    def stable(self) -> bool:
        """Whether all of the plant's poles are inside the unit circle."""
        return bool(spectral_radius(self._core.plant.A) < 1)

    @cached_property
    def initial_rows(self) -> int:
        """How many of a record's first rows `initial_state` reads. A slow predictor needs more."""
        return rows_for_state(self.predictor, self._noise_scale)

    def poles(self) -> np.ndarray:
        """The plant's poles in the z-plane, as a vector."""
        own = np.linalg.eigvals(self._core.plant.A).astype(complex)
        return np.pad(own, (0, self.order - self._core.order))

    def zeros(self) -> np.ndarray:
        """The finite zeros from u to y. With several channels they are those of the whole system."""
        from .zeros import invariant_zeros

        plant, rows = self._delayed_plant  # what delays all of an input's paths adds no zero
        return invariant_zeros(realised(Delayed(plant, rows - rows.min(axis=0))))

    def dc_gain(self) -> np.ndarray:
        """The gain (ny, nu) at frequency zero, infinite for an integrator."""
        (A, B, C, D), gather = self._core.plant, self._delayed_plant.gather

        def gain(z: float) -> np.ndarray:
            return C @ np.linalg.solve(z * np.eye(len(A)) - A, B @ gather) + D @ gather

        try:
            return gain(1.0)
        except np.linalg.LinAlgError:  # only the pairs that see the pole at 1 grow on the way to it
            far, near = gain(1 + 2e-7), gain(1 + 1e-7)
            return np.where(np.abs(near) > 1.5 * np.abs(far), np.copysign(np.inf, near), 2 * near - far)

    def impulse(self, lags: int) -> np.ndarray:
        """The response to a unit sample (not divided by `dt`), (lags, ny, nu), lag 0 first."""
        most = min(MAX_LAGS, MAX_ENTRIES // (self.ny * max(self._core.order, self._core.nu, 1)))
        return delayed_markov(self._delayed_plant, require_count("lags", lags, 1, most))

    def step(self, lags: int) -> np.ndarray:
        """The response to a unit step, (lags, ny, nu), lag 0 first."""
        return np.cumsum(self.impulse(lags), axis=0)

    def frequency_response(self, frequencies: Any) -> np.ndarray:
        """The complex gain (frequencies, ny, nu) at `frequencies` in radians per unit of time."""
        return delayed_response(self._delayed_plant, as_array("frequencies", frequencies).ravel() * self.dt)

    def initial_state(self, data: Data) -> np.ndarray:
        """The state at row 0 that minimises the one-step errors on the first `initial_rows` measured rows."""
        return self._state(self._deviations(data, self._start_up_rows(matched(data, self._channels).y)))

    def simulate(self, data: Data, initial_state: Any = None) -> np.ndarray:
        """The free run (N, ny) that `data.u` drives.

        `initial_state` is the state (order,) at row 0, or 0 for the operating point. If it is left out, it is
        estimated from the first `initial_rows` rows of `data.y`, which is not read otherwise.
        """
        w = self._deviations(data)
        if self.diverges:
            radius = spectral_radius(self._core.A)
            message = f"The model is unstable (pole radius {radius:.6g}), so its free run diverges."
            warnings.warn(message + " Judge it by `predict` instead.", SysIdWarning, stacklevel=2)
        with np.errstate(over="ignore", invalid="ignore"):
            y = self._run_free(w, self._start(w, initial_state)) + self.y_offset
        return np.where(np.isnan(y), np.inf, y)

    def predict(
        self, data: Data, horizon: int = 1, initial_state: Any = None, *, robust: bool = False
    ) -> np.ndarray:
        """Predictions (N, ny), each from the measured outputs up to row t - `horizon` and the inputs up to row t.

        `initial_state` is as in `simulate`. A `robust` predictor skips an output that it missed by over 5 deviations
        of `noise_cov`, up to 10 times in a row.
        """
        horizon = require_count("horizon", horizon, 1)
        if require_flag("robust", robust) and self.noise_cov is None:
            raise ValueError(
                "`robust=True` judges a spike by `noise_cov`, which this model lacks. Give it one."
            )
        w = self._deviations(data)
        return self._ahead(w, self._start(w, initial_state), horizon, robust)[0] + self.y_offset

    def final_state(self, data: Data, initial_state: Any = None) -> np.ndarray:
        """The predictor's state after the last row, from which a continuation of the record starts."""
        w = self._deviations(data)
        return self._ahead(w, self._start(w, initial_state))[1]

    def start_up(self, record: Data, share: float = 0.5) -> int:
        """How many of the record's first rows should set its state. A slow model gets at most that `share` of them."""
        return min(self._start_up_rows(record.y), max(self.fewest_rows, int(share * len(record))))

    def run(
        self, record: Data, *, horizon: int | None, start_up: int | None = None, robust: bool = False
    ) -> Run:
        """Its `mean` is that of `predict`, or of `simulate` if the `horizon` is None. Every kind of model has this.

        The first `start_up` rows set the state. A model without a `noise_cov` is never `robust`.
        """
        w = self._deviations(record)
        state = self._start(w, None) if start_up is None else self._state(w[:start_up])
        return self.run_from(record, horizon, state, robust)

    def run_from(self, record: Data, horizon: int | None, state: Any, robust: bool = False) -> Run:
        """The same from a given `state` at row 0."""
        if horizon is None:
            return Run(self.simulate(record, state))
        robust = robust and self.noise_cov is not None
        predicted, _, gaps = self._ahead(self._deviations(record), state, horizon, robust)
        return Run(predicted + self.y_offset, gaps)

    def noise_variance(self, rows: int, horizon: int | None) -> np.ndarray:
        """What the innovations that a `run` has not seen add to the variance of each row, (rows, ny)."""
        if self.noise_cov is None:
            raise NotApplicableError("This model has no `noise_cov`, so its noise is not known. Give it one.")
        return variance_ahead(self._core.A, self._core.K, self._core.C, self.noise_cov, rows, horizon or rows)

    def continuation(self, history: Data, u: np.ndarray, rng: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the outputs that follow `history` under the inputs `u`. It needs no `rng`."""
        w = self._deviations(history)
        _, state, across = self._ahead(w, self._state(w))
        variance = self.noise_variance(len(u), None)
        if across:  # gaps at the end of `history` leave its state uncertain
            A, _, C, _ = self._feedback[1]
            seen = observability(A, C, len(u))
            variance = variance + np.maximum((seen @ across.state.cov * seen).sum(axis=-1), 0.0)
        if not np.isfinite(state).all():
            return np.full(variance.shape, np.inf), variance
        future = np.pad(u - self.u_offset, ((0, 0), (self.ny, 0)))
        return self._run_free(future, self._start(future, state)) + self.y_offset, variance

    def plant_errors(self, record: Data) -> np.ndarray:
        """What the plant alone leaves of the outputs, after the dead time and from its best start and level."""
        w = self._deviations(record)
        errors = (w[:, : self.ny] - self._run_free(w, self._start(w, 0)))[self._longest_delay :]
        return less_the_best_start(errors, self._core.plant, self._noise_scale)

    def linearised(self, u: Any = None) -> Model:
        """The model itself, which is the same at every level `u` of the inputs."""
        return self

    def to_jax(self) -> JaxModel:
        """This model for `jit`, `grad` and `vmap`. Its runs start at the operating point."""
        names = ("A", "B", "C", "D", "K", "u_offset", "y_offset")
        params = {name: getattr(self, name) for name in names}
        return JaxModel(params, np.zeros(self.order), linear_step, self.ny, self.nu)

    def to_control(self) -> Any:
        """The plant, about its operating point, as a discrete-time `control.StateSpace`."""
        return export.to_control(self.plant, self.dt)

    def to_scipy(self) -> Any:
        """The plant, about its operating point, as a discrete-time `scipy.signal.StateSpace`."""
        return export.to_scipy(self.plant, self.dt)

    def to_continuous(self) -> ContinuousModel:
        """A process model's transfer functions in continuous time, with their dead times beside them."""
        if self._continuous is None:
            raise NotApplicableError(
                "Only a model that was fitted as a bs.ProcessModel has a continuous-time form. Use `to_control` or "
                "`to_scipy` for the sampled one."
            )
        return self._continuous

    def to_mat(self, path: str | os.PathLike[str]) -> None:
        """Write A, B, C, D, K, Ts, the operating point and `noise_cov` to a MATLAB file, atomically."""
        names = ("A", "B", "C", "D", "K", "u_offset", "y_offset", "noise_cov")
        values = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        export.to_mat(values | {"Ts": self.dt}, path)

    @property
    def _channels(self) -> Channels:
        return Channels(self.output_names, self.input_names, self.dt, self._clock)

    @property
    def _core(self) -> Model:
        """The model without its long delays. It reads copies of the inputs that are `_delays` rows late."""
        return self

    @property
    def _delays(self) -> np.ndarray:
        return np.zeros((1, self.nu), int)

    @property
    def _longest_delay(self) -> int:
        return int(self._delays.max(initial=0))

    @property
    def _delayed_plant(self) -> Delayed:
        return Delayed(self._core.plant, self._delays)

    @property
    def diverges(self) -> bool:
        """Whether its free run grows without bound. An integrator that was asked for is not stable, but does not."""
        return not (self.stable or self._continuous)

    @property
    def fewest_rows(self) -> int:
        """The fewest rows from which its state can be estimated."""
        return self._longest_delay + fewest_rows(self._core.order)

    def _in_order(self, order: Order) -> Model:
        """Without names, since those have been matched."""
        y, u = order
        cov = None if self.noise_cov is None else self.noise_cov[y][:, y]
        levels: dict[str, Any] = {"u_offset": self.u_offset[u], "y_offset": self.y_offset[y]}
        model = Model(self.A, self.B[:, u], self.C[y], self.D[y][:, u], self.K[:, y], noise_cov=cov, **levels)
        set_fields(model, _fitted_to=self._fitted_to, _disturbance_states=self._disturbance_states)
        set_fields(model, _continuous=self._continuous and self._continuous._in_order(order))
        return model

    @property
    def _noise_scale(self) -> np.ndarray:
        scale = np.ones(self.ny) if self.noise_cov is None else np.sqrt(np.diag(self.noise_cov))
        return np.where(scale > 0, scale, 1.0)

    def _run_free(self, w: np.ndarray, state: Any) -> np.ndarray:
        """About the operating point. The outputs in `w` are not read."""
        return respond(System(self.A, self.B, self.C, self.D), w[:, self.ny :], state)[0]

    @cached_property
    def _feedback(self) -> tuple[np.ndarray, Feedback]:
        """The states that past outputs reach, and their dynamics."""
        predictor, scale = self.predictor, self._noise_scale
        cov = np.eye(self.ny) if self.noise_cov is None else self.noise_cov
        states = fed_states(predictor.A, self.K)
        return states, Feedback.of(predictor, states, cov + np.diag(1e-12 * scale**2))

    def _ahead(
        self, w: np.ndarray, state: Any, horizon: int = 1, robust: bool = False, always: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Filtered | None]:
        """The predictions about the operating point, the last state, and the Kalman filter's run if one is needed.

        It is `always` made if that is set.
        """
        seen, w = ~np.isnan(w[:, : self.ny]), held(w)
        predicted, state = respond(self.predictor, w, state)
        errors = w[:, : self.ny] - predicted
        unseen = observability(self.A, self.C, min(horizon, len(w)) - 1) @ self.K
        for lag, effect in enumerate(unseen, start=1):
            predicted[lag:] -= errors[:-lag] @ effect.T
        if seen.all() and not (robust or always):
            return predicted, state, None
        states, feedback = self._feedback
        found = filtered(feedback, errors[..., None], seen, horizon=min(horizon, len(w) + 1), robust=robust)
        state[states] += found.state.mean[:, 0]
        return predicted + found.correction[..., 0], state, found

    def _start_up_rows(self, y: np.ndarray) -> int:
        """`initial_rows`, and more for the gaps among them, unless the state is soon forgotten anyway."""
        forgets = not (self.K.any() or np.tril(self.A).any())
        return self.initial_rows if forgets else rows_holding(y, self.initial_rows)

    def _state(self, w: np.ndarray) -> Any:
        if np.isnan(w).any():
            return state_across_gaps(self.predictor, self._feedback[1], w)
        return state_from(self.predictor, self._noise_scale, w)

    def _start(self, w: np.ndarray, given: Any) -> Any:
        if given is None:
            return self._state(w[: self._start_up_rows(w[:, : self.ny])])
        return as_array("initial_state", given, (self.order,))

    def _deviations(self, data: Data, rows: int | None = None) -> np.ndarray:
        data = matched(data, self._channels)
        return np.hstack([data.y[:rows] - self.y_offset, data.u[:rows] - self.u_offset])

    def __repr__(self) -> str:
        return f"Model(order={self.order}, inputs={self.nu}, outputs={self.ny}, dt={self.dt:g})"


def as_array(name: str, values: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A finite, read-only copy. A scalar 0 fills `shape`, and a vector may stand for a row or a column."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold real numbers ({error}).") from None
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` holds NaN or infinity. Give finite numbers.")
    if shape is not None and array.shape != shape:
        if array.ndim == 0 and array == 0:
            array = np.zeros(shape)
        elif array.ndim < len(shape) and array.size == np.prod(shape) == max(shape):
            array = array.reshape(shape)
        else:
            raise ValueError(f"`{name}` has shape {array.shape}, but the other arguments call for {shape}.")
    array.flags.writeable = False
    return array
