"""One linear model in the user's units, and what it predicts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from ..data.channels import Channels, Clock, channel_names
from ..data.marks import Marks
from ..data.record import Data, matched
from ..errors import NotApplicableError, SysIdWarning, require_count, require_flag, require_number, set_fields
from . import export
from .arrays import as_array
from .continuous import ContinuousModel
from .delays import Delayed, delayed_dc_gain, delayed_markov, delayed_response, realised
from .jax_model import JaxModel, linear_step
from .kalman import Feedback
from .noise import variance_ahead
from .plant_errors import less_the_best_start
from .polynomial_form import Polynomials, armax, box_jenkins, has_its_own_noise
from .run import Run
from .simulator import Simulator, Start
from .start_up import fewest_rows
from .system import System, predictor_of, spectral_radius

MAX_LAGS = 10**6
MAX_ENTRIES = 2 * 10**8  # of the table from which a response is computed


def _built_when_read(name: str) -> Any:
    return property(lambda model: model._simulator.matrices[name])


@dataclass(frozen=True, eq=False, init=False, repr=False, kw_only=True)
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

    Notes
    -----
    A fitted model's long delay costs no states in predictions, which shift the inputs instead. Its `A`, `B` and `C` do
    hold a state for each delayed sample, and are built when you read them. `delayed` is the model without those: a
    small `system` that reads copies of the inputs, and the `rows` by which each copy is late. The first states belong
    to any disturbance, and `plant`, `poles` and the exports of the plant leave them out. A response may have a million
    lags.
    """

    A: np.ndarray = _built_when_read("A")
    B: np.ndarray = _built_when_read("B")
    C: np.ndarray = _built_when_read("C")
    D: np.ndarray = _built_when_read("D")
    K: np.ndarray = _built_when_read("K")
    dt: float
    u_offset: np.ndarray
    y_offset: np.ndarray
    noise_cov: np.ndarray | None
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    estimated: bool
    #: (A, B, C, D) as a `system` whose inputs arrive so many `rows` late. A fit's long delay is no state of it.
    delayed: Delayed = field(init=False)
    #: The process model of which this is the sampled form, or None.
    continuous: ContinuousModel | None = field(default=None, init=False)
    #: Checksums of the rows that it was fitted to, by which a certificate recognises them, or None.
    fitted_to: Marks | None = field(default=None, init=False)
    _K: np.ndarray = field(init=False)  # for the states of `delayed`
    _units: np.ndarray = field(init=False)  # in which the states that remember an input count it
    _clock: Clock | None = field(default=None, init=False)
    _disturbance_states: int = field(default=0, init=False)  # the first so many, which no input reaches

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
        system = System(
            as_array("A", A, (n, n)),
            as_array("B", B, (n, nu)),
            as_array("C", C, (ny, n)),
            as_array("D", D, (ny, nu)),
        )
        set_fields(
            self,
            delayed=Delayed.none(system, nu),
            _K=as_array("K", 0 if K is None else K, (n, ny)),
            _units=np.ones(nu),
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
        return self.delayed.order + self.delayed.line_length

    @property
    def ny(self) -> int:
        """The number of outputs."""
        return len(self.y_offset)

    @property
    def nu(self) -> int:
        """The number of inputs."""
        return self.delayed.rows.shape[1]

    @property
    def channels(self) -> Channels:
        """The names and the sampling time, against which a record is checked."""
        return Channels(self.output_names, self.input_names, self.dt, self._clock)

    @property
    def plant(self) -> System:
        """The system from u to y, about the operating point. It lacks the states that `disturbance=` added."""
        return self._less_the_disturbance(System(self.A, self.B, self.C, self.D))

    @property
    def predictor(self) -> System:
        """The system from (y, u) to the one-step prediction of y, about the operating point."""
        return predictor_of(System(self.A, self.B, self.C, self.D), self.K)

    @property
    def delayed_plant(self) -> Delayed:
        """`plant` in the form of `delayed`."""
        return Delayed(self._less_the_disturbance(self.delayed.system), self.delayed.rows)

    @property
    def delayed_predictor(self) -> Delayed:
        """`predictor` in the form of `delayed`."""
        return Delayed(self._simulator.predictor, self.delayed.rows)

    @property
    def noise_model(self) -> Feedback:
        """`A`, `K` and `C` of the states that the noise reaches, and its `cov`, which is I if that is not known."""
        return self._simulator.feedback

    @property
    def stable(self) -> bool:
        """Whether all of the plant's poles are inside the unit circle."""
        return bool(spectral_radius(self.delayed_plant.system.A) < 1)

    @property
    def diverges(self) -> bool:
        """Whether its free run grows without bound. An integrator that was asked for is not stable, but does not."""
        return not (self.stable or self.continuous)

    @property
    def initial_rows(self) -> int:
        """How many of a record's first rows `initial_state` reads. A slow predictor needs more."""
        return self._simulator.initial_rows

    @property
    def fewest_rows(self) -> int:
        """The fewest rows from which its state can be estimated."""
        return self.delayed.longest + fewest_rows(self.delayed.order)

    def poles(self) -> np.ndarray:
        """The plant's poles in the z-plane, as a vector."""
        return np.pad(self.delayed_plant.poles().astype(complex), (0, self.delayed.line_length))

    def zeros(self) -> np.ndarray:
        """The finite zeros from u to y. With several channels they are those of the whole system."""
        from .zeros import invariant_zeros

        plant, rows = self.delayed_plant  # what delays all of an input's paths adds no zero
        return invariant_zeros(realised(Delayed(plant, rows - rows.min(axis=0))))

    def dc_gain(self) -> np.ndarray:
        """The gain (ny, nu) at frequency zero, infinite for an integrator."""
        return delayed_dc_gain(self.delayed_plant)

    def impulse(self, lags: int) -> np.ndarray:
        """The response to a unit sample (not divided by `dt`), (lags, ny, nu), lag 0 first."""
        most = min(MAX_LAGS, MAX_ENTRIES // (self.ny * max(self.delayed.order, self.delayed.rows.size, 1)))
        return delayed_markov(self.delayed_plant, require_count("lags", lags, 1, most))

    def step(self, lags: int) -> np.ndarray:
        """The response to a unit step, (lags, ny, nu), lag 0 first."""
        return np.cumsum(self.impulse(lags), axis=0)

    def frequency_response(self, frequencies: Any) -> np.ndarray:
        """The complex gain (frequencies, ny, nu) at `frequencies` in radians per unit of time."""
        return delayed_response(self.delayed_plant, as_array("frequencies", frequencies).ravel() * self.dt)

    def initial_state(self, data: Data) -> np.ndarray:
        """The state at row 0 that minimises the one-step errors on the first `initial_rows` measured rows."""
        whole = self._with_delays_as_states() if self.delayed.longest else self
        data = matched(data, self.channels)
        return whole.start_from(data[: whole._simulator.start_up_rows(data.y)]).state

    def simulate(self, data: Data, initial_state: Any = None) -> np.ndarray:
        """The free run (N, ny) that `data.u` drives.

        `initial_state` is the state (order,) at row 0, or 0 for the operating point. If it is left out, it is
        estimated from the first `initial_rows` rows of `data.y`, which is not read otherwise.
        """
        return self._run(self._deviations(data), None, initial_state).mean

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
        return self._run(self._deviations(data), horizon, initial_state, robust).mean

    def final_state(self, data: Data, initial_state: Any = None) -> np.ndarray:
        """The predictor's state after the last row, from which a continuation of the record starts."""
        w = self._deviations(data)
        return self._simulator.final_state(w, self._simulator.start(w, initial_state))

    def start_up(self, record: Data, share: float = 0.5) -> int:
        """How many of the record's first rows should set its state. A slow model gets at most that `share` of them."""
        return min(self._simulator.start_up_rows(record.y), max(self.fewest_rows, int(share * len(record))))

    def start_from(self, record: Data) -> Start:
        """The start that best explains all of `record`. It serves wherever an initial state does."""
        return self._simulator.best_start(self._deviations(record))

    def run(
        self, record: Data, *, horizon: int | None, start_up: int | None = None, robust: bool = False
    ) -> Run:
        """Its `mean` is that of `predict`, or of `simulate` if the `horizon` is None. Every kind of model has this.

        The first `start_up` rows set the state. A model without a `noise_cov` is never `robust`.
        """
        w = self._deviations(record)
        start = None if start_up is None else self._simulator.best_start(w[:start_up])
        return self._run(w, horizon, start, robust)

    def run_from(self, record: Data, horizon: int | None, state: Any, robust: bool = False) -> Run:
        """The same from a given `state` at row 0."""
        return self._run(self._deviations(record), horizon, state, robust)

    def noise_variance(self, rows: int, horizon: int | None) -> np.ndarray:
        """What the innovations that a `run` has not seen add to the variance of each row, (rows, ny)."""
        if self.noise_cov is None:
            raise NotApplicableError("This model has no `noise_cov`, so its noise is not known. Give it one.")
        A, _, C, _ = self.delayed.system
        return variance_ahead(A, self._K, C, self.noise_cov, rows, horizon or rows)

    def continuation(self, history: Data, u: np.ndarray, rng: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the outputs that follow `history` under the inputs `u`. It needs no `rng`."""
        mean, uncertainty = self._simulator.continued(self._deviations(history), u - self.u_offset)
        return mean + self.y_offset, self.noise_variance(len(u), None) + uncertainty

    def plant_errors(self, record: Data) -> np.ndarray:
        """What the plant alone leaves of the outputs, after the dead time and from its best start and level."""
        w = self._deviations(record)
        free = self._simulator.free_run(w, self._simulator.start(w, 0))
        errors = (w[:, : self.ny] - free)[self.delayed.longest :]
        return less_the_best_start(errors, self.delayed_plant.system, self._simulator.noise_scale)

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
        """The transfer functions in continuous time, with their dead times beside them.

        Under inputs that are held between rows, they give this model's outputs at every row. A model without such a
        form, as an FIR model is, raises `NotApplicableError`.
        """
        from .unsampled import unsampled  # scipy.signal is slow to import

        return self.continuous or unsampled(self.delayed_plant, self.channels)

    def polynomials(self) -> Polynomials:
        """A, B, C, D and F of the form A(q) y = B(q) / F(q) u + C(q) / D(q) e.

        A is the identity if the noise has poles of its own alone, as in an FIR or a Box-Jenkins model. Otherwise D and
        F are 1, as in an ARX or an ARMAX model.
        """
        if has_its_own_noise(self.delayed, self._K, self.noise_model):
            return box_jenkins(self.delayed_plant, self.noise_model)
        return armax(self.delayed_predictor)

    def to_mat(self, path: str | os.PathLike[str]) -> None:
        """Write A, B, C, D, K, Ts, the operating point and `noise_cov` to a MATLAB file, atomically."""
        names = ("A", "B", "C", "D", "K", "u_offset", "y_offset", "noise_cov")
        values = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        export.to_mat(values | {"Ts": self.dt}, path)

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self.delayed, self._K, self.noise_cov, self._units)

    def _with_delays_as_states(self) -> Model:
        delayed = Delayed.none(System(self.A, self.B, self.C, self.D), self.nu)
        return self._changed(delayed=delayed, _K=self.K, _units=np.ones(self.nu))

    def _changed(self, **changes: Any) -> Model:
        """A copy without what was cached. Nothing is checked."""
        stored = {part.name for part in fields(self)} & vars(self).keys()
        model = object.__new__(Model)
        set_fields(model, **{name: getattr(self, name) for name in stored} | changes)
        return model

    def _less_the_disturbance(self, system: System) -> System:
        own = slice(self._disturbance_states, None)
        return System(system.A[own, own], system.B[own], system.C[:, own], system.D)

    def _deviations(self, data: Data) -> np.ndarray:
        data = matched(data, self.channels)
        return np.hstack([data.y - self.y_offset, data.u - self.u_offset])

    def _run(self, w: np.ndarray, horizon: int | None, state: Any, robust: bool = False) -> Run:
        start = self._simulator.start(w, state)
        if horizon is not None:
            run = self._simulator.ahead(w, start, horizon, robust and self.noise_cov is not None)[0]
            return run._replace(mean=run.mean + self.y_offset)
        if self.diverges:
            radius = spectral_radius(self.delayed.system.A)
            message = f"The model is unstable (pole radius {radius:.6g}), so its free run diverges."
            warnings.warn(message + " Judge it by `predict` instead.", SysIdWarning, stacklevel=3)
        with np.errstate(over="ignore", invalid="ignore"):
            y = self._simulator.free_run(w, start) + self.y_offset
        return Run(np.where(np.isnan(y), np.inf, y))

    def __repr__(self) -> str:
        return f"Model(order={self.order}, inputs={self.nu}, outputs={self.ny}, dt={self.dt:g})"
