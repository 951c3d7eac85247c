"""The joint model of outputs and inputs: Assumption 2.2 of arXiv:2609.08740."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg

from ..data.channels import Channels, Clock, default_names, require_same_order
from ..data.missing import require_complete
from ..data.record import CHUNK_ROWS, Data, as_records
from ..errors import require_choice, require_count, require_flag, require_number, set_fields
from .arrays import as_array
from .model import Model
from .norms import h2_norm, least_gain, peak_gain, series
from .system import System, respond, spectral_radius
from .wiring import MAX_RADIUS, as_system, autoregression, experiment, innovation_form, is_covariance, static

MAX_ROWS = 10**9
MAX_START_UP = 10**8


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Generator:
    """A joint random model of a record's outputs and inputs, as the spectral and mixing certificates need.

    It is `x+ = Ax + Ke`, `(y, u) = Cx + e`, in steady state and with zero mean. The noise e is independent over time.
    `from_plant` and `from_data` are the easier ways to make one.

    Parameters
    ----------
    A, K, C
        For n states and c = ny + nu channels, (n, n), (n, c) and (c, n). A and A - KC must be stable.
    noise_cov
        The covariance (c, c) of e, in the data's units.
    outputs
        How many of the first channels are y: one by default. The rest are u.
    noise
        "gaussian", or "uniform" for a linear mix of independent uniform variables, which `noise_bound` bounds.
    dt
        The sampling time.
    estimated
        Whether it was fitted to a record, so that its constants are estimates.
    """

    A: np.ndarray
    K: np.ndarray
    C: np.ndarray
    noise_cov: np.ndarray
    ny: int
    noise: str
    dt: float
    estimated: bool
    _labels: Channels | None = field(default=None, init=False)

    def __init__(
        self,
        A: Any,
        K: Any,
        C: Any,
        noise_cov: Any,
        *,
        outputs: int | None = None,
        noise: str = "gaussian",
        dt: float = 1.0,
        estimated: bool = False,
    ) -> None:
        require_choice("noise", noise, ("gaussian", "uniform"))
        n = len(np.atleast_2d(as_array("A", A)))
        m = len(np.atleast_2d(as_array("noise_cov", noise_cov)))
        set_fields(
            self,
            A=as_array("A", A, (n, n)),
            K=as_array("K", K, (n, m)),
            C=as_array("C", C, (m, n)),
            noise_cov=_covariance(noise_cov, m),
            ny=1 if outputs is None else require_count("outputs", outputs, 1),
            noise=noise,
            dt=require_number("dt", dt),
            estimated=require_flag("estimated", estimated),
        )
        if self.ny > m:
            raise ValueError(f"`outputs` is {self.ny}, but `noise_cov` has only {m} channels of (y, u).")
        if not (radius := spectral_radius(self.A)) < MAX_RADIUS:
            raise ValueError(
                f"`A` has a pole of radius {radius:.6g}, so the signals have no steady state. For an "
                "unstable plant under feedback, use Generator.from_plant(model, controller=...)."
            )
        if not (radius := spectral_radius(self.A - self.K @ self.C)) < MAX_RADIUS:
            raise ValueError(
                f"A - KC has a pole of radius {radius:.6g}, so e is not the signals' innovation. "
                "Give the steady-state Kalman gain as `K`."
            )

    @classmethod
    def from_plant(
        cls,
        model: Model,
        *,
        input_std: Any = 1.0,
        input_filter: Any = None,
        controller: Any = None,
        excite: str = "reference",
        noise_cov: Any = None,
        noise: str = "gaussian",
    ) -> Generator:
        """An experiment on `model`, in deviations from its operating point.

        The excitation r is white noise of deviation `input_std`, passed through `input_filter`. Without a
        controller, u = r. With one, u = controller(r - y), or u = r - controller(y) if `excite="input"`.
        Filter and controller are each a `Model`, a tuple (A, B, C, D) or a constant gain. `noise_cov`
        replaces the model's own. With uniform noise the result has that experiment's covariances. If any
        model was fitted to data, the generator is `estimated`.
        """
        require_choice("excite", excite, ("reference", "input"))
        if not isinstance(model, Model):
            raise ValueError(f"`model` must be a bs.Model, but is a {type(model).__name__}.")
        if noise_cov is None and model.noise_cov is None:
            raise ValueError("The model has no noise covariance. Pass `noise_cov=`, the covariance of its e.")
        root = np.linalg.cholesky(_covariance(model.noise_cov if noise_cov is None else noise_cov, model.ny))
        at_reference = controller is not None and excite == "reference"
        nr = model.ny if at_reference else model.nu
        std = as_array("input_std", input_std)
        if std.shape not in ((), (nr,)) or not (std > 0).all():
            raise ValueError(f"`input_std` must be one positive number, or {nr}, but is {input_std!r}.")
        shaping = as_system("input_filter", 1.0 if input_filter is None else input_filter, nr, nr)
        feedback = as_system("controller", 0.0 if controller is None else controller, model.nu, model.ny)
        joint = experiment(model, root, series(static(np.eye(nr) * std), shaping), feedback, at_reference)
        if not (radius := spectral_radius(joint.A)) < MAX_RADIUS:
            raise ValueError(
                f"The experiment has a pole of radius {radius:.6g}, so it has no steady state. "
                "Use a stable `input_filter`, and a `controller` that stabilises the plant."
            )
        if (form := innovation_form(joint)) is None:
            raise ValueError(
                "At some frequency a combination of y and u has no power, which a generator cannot describe. "
                "Use an `input_filter` without zeros on the unit circle, excite the reference of a "
                'controller that integrates, or use excite="input" if there are more inputs than outputs.'
            )
        fitted = any(isinstance(part, Model) and part.estimated for part in (model, input_filter, controller))
        generator = cls(*form, outputs=model.ny, noise=noise, dt=model.dt, estimated=fitted)
        set_fields(generator, _labels=model.channels)
        return generator

    @classmethod
    def from_data(cls, data: Data | Sequence[Data], *, max_order: int = 30) -> Generator:
        """A Gaussian autoregression of each record's deviations from its mean; AIC picks the order."""
        records = as_records(data)
        require_complete(records, "Fitting a generator")
        form = autoregression(records, require_count("max_order", max_order, 1, 1000))
        generator = cls(*form, outputs=records[0].ny, dt=records[0].dt, estimated=True)
        set_fields(generator, _labels=records[0]._channels)
        return generator

    @property
    def channels(self) -> Channels:
        """Those of the model or the record that it was made from, if any."""
        if self._labels:
            return self._labels
        clock = None if self.dt == 1 else Clock(stated=True)
        return Channels(default_names("output", self.ny), default_names("input", self.nu), self.dt, clock)

    @property
    def order(self) -> int:
        """The number of states."""
        return len(self.A)

    @property
    def nu(self) -> int:
        """The number of inputs."""
        return len(self.C) - self.ny

    @property
    def system(self) -> System:
        """The system from e to (y, u)."""
        return System(self.A, self.K, self.C, np.eye(len(self.C)))

    @property
    def noise_bound(self) -> float | None:
        """The largest magnitude that a component of e can have. None for Gaussian noise."""
        return math.sqrt(3) * float(np.abs(self._root).sum(axis=1).max()) if self.noise == "uniform" else None

    @property
    def _root(self) -> np.ndarray:
        """The upper-triangular root of `noise_cov`: y's own noise is then independent of the present u."""
        return np.linalg.cholesky(self.noise_cov[::-1, ::-1])[::-1, ::-1]

    @property
    def whitener(self) -> System:
        """The system that turns (y, u) into white noise of unit variance."""
        return _whitener(self.A, self.K, self.C, self._root)

    @property
    def _unit_system(self) -> System:
        return System(self.A, self.K @ self._root, self.C, self._root)

    def simulate(self, rows: int, *, seed: int = 0) -> Data:
        """A record in steady state: the run begins so early that its start is forgotten to rounding."""
        rows = require_count("rows", rows, 1, MAX_ROWS)
        rng, m = np.random.default_rng(require_count("seed", seed)), len(self.C)
        start_up, state = self._start_up(), np.zeros(self.order)
        w = np.empty((max(rows, m), m))  # `Data` takes fewer rows than channels for a transposed table
        edges = [*range(-start_up, 0, CHUNK_ROWS), *range(0, len(w), CHUNK_ROWS), len(w)]
        for start, stop in zip(edges, edges[1:], strict=False):
            shape, half = (stop - start, m), math.sqrt(3)
            unit = rng.uniform(-half, half, shape) if self.noise == "uniform" else rng.standard_normal(shape)
            piece, state = respond(self._unit_system, unit, state)
            if start >= 0:
                w[start:stop] = piece
        return Data(w[:, : self.ny], w[:, self.ny :], None if self.dt == 1 else self.dt)[:rows]

    def _start_up(self) -> int:
        rows, power = 1, linalg.schur(self.A)[0] if self.order else self.A
        while not np.linalg.norm(power) < 1e-16:
            rows, power = 2 * rows, power @ power
            if rows > MAX_START_UP:
                raise ValueError(
                    f"The generator takes over {MAX_START_UP:,} rows to reach its steady state. "
                    "Use a longer sampling time."
                )
        return rows

    def error_system(self, model: Model | System) -> System:
        """From the joint innovations, at unit variance, to the one-step error less its mean.

        `model` is a `Model`, or a predictor from (y, u) with no feed-through from y.
        """
        A, B, C, D = self._predictor(model)
        return series(self._unit_system, System(A, B, -C, np.eye(*D.shape) - D))

    def true_error(self, model: Model | System, *, weights: Any = None) -> float:
        """The risk of `model`: the steady-state mean of `||weights * (y - prediction)||^2`, one step ahead.

        It is infinite if the predictor is unstable. The generator's signals have zero mean, so a model's operating
        point adds the bias that it causes.
        """
        W = np.ones(self.ny) if weights is None else as_array("weights", weights, (self.ny,))
        spread = h2_norm(series(self.error_system(model), static(np.diag(W))))
        if not isinstance(model, Model) or spread == math.inf:
            return spread * spread
        A, B, C, D = model.predictor
        point = np.concatenate([model.y_offset, model.u_offset])
        bias = C @ np.linalg.solve(np.eye(len(A)) - A, B @ point) + D @ point - model.y_offset
        root = math.hypot(spread, *(W * bias))
        return root * root

    def optimal_model(self) -> Model:
        """The best linear predictor of y from the past of y, and the past and present of u.

        Under feedback without delay the present u carries news of y's noise, so this is not the plant.
        """
        y, u, cov = slice(self.ny), slice(self.ny, None), self.noise_cov
        D = np.linalg.solve(cov[u, u], cov[u, y]).T
        C, K = self.C[y] - D @ self.C[u], self.K[:, y]
        A, B = self.A - self.K @ self.C + K @ C, self.K[:, u] + K @ D
        dt = None if self.dt == 1 else self.dt
        return Model(A, B, C, D, K, dt, noise_cov=cov[y, y] - D @ cov[u, y], estimated=self.estimated)

    def excitation(self, signals: str = "joint") -> float:
        """The paper's m_w: a lower bound on the spectrum of (y, u), or of u if `signals="input"`.

        It holds at every frequency and in every direction. White noise of unit variance has spectrum 1.
        """
        require_choice("signals", signals, ("joint", "input"))
        joint = 1 / peak_gain(self.whitener)
        if signals == "joint":
            return joint * joint
        if not self.nu:
            raise ValueError('The generator has no inputs. Use signals="joint".')
        A, B, C, D = self._unit_system
        to_input, own = System(A, B, C[self.ny :], D[self.ny :]), 0.0
        if (form := innovation_form(to_input)) is not None:
            # This holds for any stable filter, so an inexact Riccati solution only loosens it.
            whitener = _whitener(form.A, form.K, form.C, np.linalg.cholesky(form.cov))
            own = least_gain(series(to_input, whitener)) / peak_gain(whitener)
        return max(joint * joint, own * own)

    def _predictor(self, model: Model | System) -> System:
        if not isinstance(model, Model | System):
            raise ValueError(f"`model` must be a bs.Model, but is a {type(model).__name__}.")
        predictor = model.predictor if isinstance(model, Model) else model
        if predictor.D.shape != (self.ny, len(self.C)):
            ny, channels = predictor.D.shape
            raise ValueError(
                f"The model has {channels - ny} inputs and {ny} outputs, but the generator has {self.nu} and "
                f"{self.ny}. Check the generator's `outputs=`; its channels are y first, then u."
            )
        if isinstance(model, Model):
            require_same_order(model.channels, self.channels, "the model", "the generator")
        if predictor.D[:, : self.ny].any():
            raise ValueError("The predictor reads the y that it predicts. Zero those columns of its D.")
        return predictor

    def __repr__(self) -> str:
        sizes = f"order={self.order}, inputs={self.nu}, outputs={self.ny}"
        return f"Generator({sizes}, noise={self.noise!r}, dt={self.dt:g}, estimated={self.estimated})"


def _whitener(A: np.ndarray, K: np.ndarray, C: np.ndarray, root: np.ndarray) -> System:
    """From the signals of an innovation form back to its innovations, at unit variance."""
    inverse = np.linalg.inv(root)
    return System(A - K @ C, K, -inverse @ C, inverse)


def _covariance(given: Any, channels: int) -> np.ndarray:
    cov = as_array("noise_cov", given, (channels, channels))
    if not channels or not is_covariance(cov):
        raise ValueError(
            "`noise_cov` must be symmetric and positive definite. Give every channel some noise of its own."
        )
    return cov
