"""One kernel model in the user's units, and what it predicts."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from ...core.nonlinear_model import NonlinearModel
from ...data.channels import Channels, channel_names, positions
from ...data.missing import require_complete
from ...data.record import Data, matched
from ...errors import NotApplicableError, SysIdWarning, require_count
from ...lti.arrays import as_array
from ...lti.jax_model import JaxModel
from ...lti.run import Run
from ...lti.system import spectral_radius
from .features import Kernel

LINEAR_ONLY = frozenset(
    ("A", "B", "C", "D", "K", "order", "plant", "predictor", "poles", "impulse", "step", "frequency_response")
    + ("zeros", "dc_gain", "to_control", "to_scipy", "to_mat")
)


class _LinearOnly(NotApplicableError, AttributeError):
    """Also an AttributeError, so that `hasattr` and debuggers keep working."""


@dataclass(frozen=True, eq=False, repr=False)
class KernelModel(NonlinearModel):
    """One nonlinear model, y[t] = f(x[t]) + e[t], as `fit` or `kernel_ridge` makes it. Call it to evaluate f.

    f(x) is `y_offset` plus the sum over j of `coefficients[j] k(x, centers[j])`, in the data's units.

    Attributes
    ----------
    kernel
        The function k.
    taps
        (regressors, 2). Entry i of x[t] is channel `taps[i, 0]` of (y, u), `taps[i, 1]` rows ago.
    origin, length_scale
        (regressors,). The kernel measures entry i from `origin[i]`, in units of `length_scale[i]`.
    coefficients
        (centres, ny).
    y_offset, noise_cov
        The constant (ny,), and the covariance (ny, ny) of e.
    nu, dt
        The number of inputs, and the sampling time.
    """

    kernel: Kernel
    taps: np.ndarray
    origin: np.ndarray
    length_scale: np.ndarray
    _centers: np.ndarray  # as the kernel measures them
    coefficients: np.ndarray
    y_offset: np.ndarray
    noise_cov: np.ndarray
    nu: int
    dt: float
    _channels: Channels

    @property
    def ny(self) -> int:
        """The number of outputs."""
        return len(self.y_offset)

    @property
    def centers(self) -> np.ndarray:
        """The points at which the kernels are placed, (centres, regressors), in the data's units."""
        return self.origin + self._centers * self.length_scale

    @property
    def initial_rows(self) -> int:
        """How many first rows serve as history. `predict` and `simulate` return them as measured."""
        return int(self.taps[:, 1].max())

    @property
    def stable(self) -> bool:
        """Whether a bounded input gives a bounded free run. It need not settle, nor forget how it started."""
        if self.kernel.name != "linear" or not self._feedback:
            return True
        (channels, lags), n = self.taps[: self._feedback].T, self._feedback
        companion = np.eye(n, k=-self.ny)
        weights = self.coefficients[:n].T / self.length_scale[:n]
        companion[: self.ny, (lags - 1) * self.ny + channels] = weights
        return bool(spectral_radius(companion) < 1)

    def __call__(self, x: Any) -> np.ndarray:
        """f at each row of x, (rows, ny). With a single regressor, x may be a vector of its values."""
        points, width = as_array("x", x), len(self.taps)
        if points.ndim < 2:
            points = points.reshape(-1, 1) if width == 1 else points.reshape(1, -1)
        if points.ndim != 2 or points.shape[1] != width:
            raise ValueError(
                f"`x` has shape {np.shape(x)}, but the model has {width} regressors. Give (rows, {width})."
            )
        if not self.taps[:, 1].any():  # the regressors are the inputs themselves, so a frame's names count
            names = channel_names("input", None, width, x)
            points = points[:, positions(names, self._channels.inputs, "input", "`x`", "the model")]
        return np.vstack([self._value(part) for part in np.array_split(points, 1 + len(points) // 2048)])

    def predict(self, data: Data, horizon: int = 1) -> np.ndarray:
        """Row t predicts y[t] from the outputs up to row t - horizon and the inputs up to row t.

        Beyond one step, predictions stand in for the missing outputs. That is not the conditional mean.
        """
        horizon, z, first = require_count("horizon", horizon, 1), self._signals(data), self.initial_rows
        if horizon > 1 and horizon >= len(z) - first:
            return self.simulate(data)
        channels, lags = self.taps.T
        recent: list[np.ndarray] = []  # recent[j] is the prediction whose horizon is shorter by j + 1
        for _ in range(horizon if self._feedback else 1):
            predicted = np.array(data.y)
            for start in range(first, len(z), 4096):
                rows = np.arange(start, min(start + 4096, len(z)))
                x = z[rows[:, None] - lags, channels]
                for i in np.flatnonzero((channels < self.ny) & (lags <= len(recent))):
                    x[:, i] = recent[lags[i] - 1][rows - lags[i], channels[i]]
                predicted[rows] = self._value(x)
            recent = [predicted, *recent][: max(self._feedback // self.ny, 1)]
        return recent[0]

    def simulate(self, data: Data) -> np.ndarray:
        """The free run driven by `data.u`. Of `data.y`, only the first `initial_rows` rows are read."""
        y = next(self.free_runs([self], data))
        self.warn_if_beyond(matched(data, self.channels).u)
        if not self.stable:
            message = "The model is unstable, so its free run diverges. Judge it by `predict` instead."
            warnings.warn(message, SysIdWarning, stacklevel=2)
        return y

    @staticmethod
    def free_runs(models: Sequence["KernelModel"], data: Data) -> Iterator[np.ndarray]:
        """`simulate` for draws of one posterior. They share their centres, so many can advance a row at once."""
        first = models[0]
        if not first._feedback:
            yield from (model.predict(data) for model in models)
            return
        signals, (channels, lags), ny = first._signals(data), first.taps.T, first.ny
        count = max(2**23 // signals.size, 1)
        for batch in (models[start : start + count] for start in range(0, len(models), count)):
            z = np.repeat(signals[..., None], len(batch), axis=-1)
            offsets = np.array([model.y_offset for model in batch])
            coefficients = np.array([model.coefficients for model in batch])
            with np.errstate(over="ignore", invalid="ignore"):
                for row in range(first.initial_rows, len(z)):
                    x = (z[row - lags, channels].T - first.origin) / first.length_scale
                    z[row, :ny] = (
                        offsets + (first.kernel(x, first._centers)[:, None] @ coefficients)[:, 0]
                    ).T
            yield from np.moveaxis(np.where(np.isnan(z[:, :ny]), np.inf, z[:, :ny]), -1, 0)

    def run(
        self, record: Data, *, horizon: int | None, start_up: int | None = None, robust: bool = False
    ) -> Run:
        """As `Model.run`. It has no state to estimate, and skips no spike."""
        return Run(self.simulate(record) if horizon is None else self.predict(record, horizon))

    def to_jax(self) -> JaxModel:
        """This model for `jit`, `grad` and `vmap`. Its state is the last `initial_rows` rows of (y, u), end to end.

        A run starts with those at the `origin`.
        """
        window = np.zeros((self.initial_rows, self.ny + self.nu))
        window[:, self.taps[:, 0]] = self.origin
        params = {
            name: getattr(self, name) for name in ("origin", "length_scale", "coefficients", "y_offset")
        }
        step = _Step(self.kernel, tuple(map(tuple, self.taps.tolist())))
        return JaxModel(params | {"centers": self._centers}, window.ravel(), step, self.ny, self.nu)

    def _continued(self, history: Data, u: np.ndarray, noise: np.ndarray) -> np.ndarray:
        (channels, lags), first = self.taps.T, self.initial_rows
        z = np.vstack([np.hstack([history.y, history.u])[len(history) - first :], np.hstack([noise, u])])
        for row in range(first, len(z)):
            z[row, : self.ny] += self._value(z[row - lags, channels][None])[0]
        return np.nan_to_num(z[first:, : self.ny] - noise, nan=np.inf, posinf=np.inf, neginf=-np.inf)

    @property
    def _feedback(self) -> int:
        """How many regressors are past outputs. They come first."""
        return int(np.sum(self.taps[:, 0] < self.ny))

    def _value(self, x: np.ndarray) -> np.ndarray:
        values = self.kernel((x - self.origin) / self.length_scale, self._centers)
        return self.y_offset + values @ self.coefficients

    def _signals(self, data: Data) -> np.ndarray:
        data = matched(data, self._channels)
        require_complete([data], "A kernel model")
        return np.hstack([data.y, data.u])

    def __getattr__(self, name: str) -> NoReturn:
        if name in LINEAR_ONLY:
            raise _LinearOnly(
                f"`{name}` belongs to a linear system, and a kernel model is not treated as one. Use "
                "`simulate` with the input that interests you, or fit bs.ARX or bs.StateSpace."
            )
        raise AttributeError(f"'KernelModel' object has no attribute {name!r}")

    def __repr__(self) -> str:
        sizes = f"centers={len(self._centers)}, inputs={self.nu}, outputs={self.ny}"
        return f"KernelModel({self.kernel.name}, {sizes}, dt={self.dt:g})"


@dataclass(frozen=True)
class _Step:
    """That of a `JaxModel`."""

    kernel: Kernel
    taps: tuple[tuple[int, ...], ...]

    def __call__(self, params: dict[str, Any], state: Any, y: Any, u: Any, free: Any) -> tuple[Any, Any]:
        channels, lags = np.array(self.taps).T
        window = jnp.vstack([state.reshape(lags.max(), len(y) + len(u)), jnp.concatenate([y, u])])
        x = (window[lags.max() - lags, channels] - params["origin"]) / params["length_scale"]
        prediction = params["y_offset"] + self.kernel(x[None], params["centers"])[0] @ params["coefficients"]
        window = window.at[-1, : len(y)].set(jnp.where(free, prediction, y))
        return window[1:].ravel(), prediction
