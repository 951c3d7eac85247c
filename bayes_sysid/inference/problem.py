"""What is to be fitted: a design, its records and their scaling, and the loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ..data.record import Data
from ..data.scaling import Scaling, Signals
from ..risk.choice import error_evaluator, quadratic_evaluator
from ..risk.recursion import padded_length
from ..structures.base import Params
from ..structures.design import Design
from .parameters import Parameters, noise_whitener, parameters_of
from .runtime import float64, map_rows
from .target import Target


class Unpacked(NamedTuple):
    """What a batch of x means. `whitener` is None when the noise is not inferred."""

    params: Params
    template: Any
    whitener: Any


@dataclass(frozen=True, eq=False)
class Problem:
    design: Design
    records: tuple[Data, ...]
    scaling: Scaling
    loss: str
    inverse_temperature: float | None
    huber_threshold: float
    stable: bool = False
    whole_rows: int | None = None  # of the problem that this is a part of, whose compiled code it shares
    tilt_weight: float = 1.0  # on the prior's tilt against slow poles

    @property
    def infer_noise(self) -> bool:
        return self.inverse_temperature is None

    @property
    def parameters(self) -> Parameters:
        return parameters_of(self.design, self.infer_noise)

    @property
    def signals(self) -> list[Signals]:
        return self.design.signals(self.records, self.scaling)

    @property
    def rows(self) -> int:
        """The N of the mean loss: all rows but those that serve only as history."""
        return sum(map(len, self.signals))

    @property
    def output_scale(self) -> np.ndarray:
        return self.scaling.scale[: self.design.dims.ny]

    @property
    def log_units(self) -> float:
        """What to subtract from a log density of the scaled outputs to get one of the outputs themselves."""
        return self.infer_noise * self.rows * float(np.log(self.output_scale).sum())

    def head(self, rows: int) -> Problem:
        """The same problem on the first `rows` rows only, at the same temperature for each row.

        The tilt's weight was learned from all rows, so it is not passed on.
        """
        records, whole = [], self.rows
        for record, signals in zip(self.records, self.signals, strict=True):
            records.append(record[: self.design.skip + rows if rows > 0 else 0])
            rows -= len(signals)
        return replace(self, records=tuple(records), whole_rows=whole, tilt_weight=1.0)

    def samples(self) -> list[np.ndarray]:
        """The scaled signals, cut to a length that is enough for a first guess."""
        return [record.rows(0, 4000) for record in self.signals]

    @float64
    def target(self, evaluator: str) -> Target:
        signals, rows = self.signals, self.whole_rows or self.rows
        length, weight = padded_length(rows), (self.inverse_temperature or 0.0) / rows
        if self.loss == "quadratic":
            rowwise, precision = None, np.sqrt(2 * weight) * self.output_scale
        else:  # a Lipschitz loss curves, on average, like a quadratic one divided by the errors' size
            rowwise = error_evaluator(self.design, signals, length)
            precision = np.sqrt(weight * self.output_scale / rough_noise(self.samples(), self.design.dims.ny))
        quadratic = quadratic_evaluator(evaluator, self.design, signals, length)
        numbers = {
            "rows": self.rows,
            "scale": self.scaling.scale,
            "whitener": np.diag(precision),
            "weight": weight,
            "threshold": self.huber_threshold,
            "tilt_weight": self.tilt_weight,
        }
        arrays = {name: np.asarray(number, float) for name, number in numbers.items()}
        placed = jax.device_put({"quadratic": quadratic, "rowwise": rowwise, "restrained": True, **arrays})
        return Target(self._shapes.design, self.loss, self.infer_noise, self.stable, **placed)

    @property
    def _shapes(self) -> _Static:
        """The key of compiled code."""
        return _Static(self.design.undelayed(), self.infer_noise)

    def log_priors(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density of each x before the prior's tilt, and the tilt."""
        untilted, tilt = map_rows(_log_priors, self._shapes, x)
        return untilted, self.tilt_weight * tilt

    def unpack(self, x: np.ndarray) -> Unpacked:
        return map_rows(_unpack, self._shapes, x[:, : self.parameters.size])


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    design: Design
    infer_noise: bool


def _log_priors(static: _Static, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    params, log_prior, log_jacobian = parameters_of(static.design, static.infer_noise).unpack(x)
    return log_prior + log_jacobian, static.design.structure.log_tilt(params)


def _unpack(static: _Static, x: jax.Array) -> Unpacked:
    params = parameters_of(static.design, static.infer_noise).unpack(x)[0]
    template = static.design.structure.template(params, static.design.dims)
    return Unpacked(params, template, noise_whitener(params) if static.infer_noise else None)


def rough_noise(samples: list[np.ndarray], ny: int) -> np.ndarray:
    """Each output's residual size under a small ARX model."""
    z = max(samples, key=len)
    lags = max(min(6, len(z) // (4 * z.shape[1])), 1)
    if len(z) <= 2 * lags:
        return np.ones(ny)
    past = np.hstack([z[lags:, ny:], *[z[lags - k : -k] for k in range(1, lags + 1)]])
    return np.maximum((z[lags:, :ny] - past @ np.linalg.lstsq(past, z[lags:, :ny])[0]).std(axis=0), 1e-8)
