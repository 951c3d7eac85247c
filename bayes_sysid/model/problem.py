"""What is to be fitted: a design, its records and their scaling, and the observation model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import jax
import numpy as np

from ..data.marks import Marks, marks_of
from ..data.record import Data
from ..data.scaling import Scaling, Signals
from ..errors import set_fields
from ..lti.system import spectral_radius
from ..runtime.programs import map_rows, take_rows
from .coordinates import Coordinates
from .derived import Derived
from .design import Design
from .draws import Draws
from .observations import Observation
from .protocols import Params
from .structure import Units


@dataclass(frozen=True, eq=False)
class Problem:
    """Its methods work in NumPy, on flat draws."""

    design: Design
    records: tuple[Data, ...]
    scaling: Scaling
    observation: Observation
    stable: bool = False
    tilt_weight: float = 1.0  # on the prior's tilt against slow poles
    tilt_is_given: bool = False  # so that no rule may change that weight
    whole_rows: int | None = None  # of the problem that this is a part of, whose compiled code it shares

    @property
    def infer_noise(self) -> bool:
        return self.observation.inverse_temperature is None

    @property
    def tilt_follows_record(self) -> str | None:
        """Whose poles have a tilt that the record may still raise."""
        return (
            None
            if self.tilt_is_given or not self.design.prior.pole_costs
            else self.design.structure.tilted_poles
        )

    @property
    def coordinates(self) -> Coordinates:
        return self.design.prior.coordinates

    @property
    def signals(self) -> list[Signals]:
        return self.design.signals(self.records, self.scaling)

    @property
    def rows(self) -> int:
        """The N of the mean loss: all rows but those that serve only as history."""
        return sum(map(len, self.signals))

    @property
    def outputs(self) -> np.ndarray:
        """Those rows' y, end to end."""
        return np.concatenate([record.y[self.design.skip :] for record in self.records])

    @cached_property
    def marks(self) -> Marks:
        return marks_of(self.records)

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
        return replace(self, records=tuple(records), whole_rows=whole, tilt_weight=1.0, tilt_is_given=False)

    def samples(self) -> list[np.ndarray]:
        """The scaled signals, cut to a length that is enough for a first guess."""
        return [record.rows(0, 4000) for record in self.signals]

    def templates(self, draws: Draws) -> Any:
        return map_rows(_template, self.design.undelayed(), draws.params, np.zeros(len(draws)))

    def residuals(self, draws: Draws, first: int = 0) -> Iterator[np.ndarray]:
        """Scaled errors (draws, rows, ny) on the records' rows taken end to end, from row `first` on."""
        for errors in chain.from_iterable(self.record_residuals(draws)):
            if first < errors.shape[1]:
                yield errors[:, first:]
            first = max(first - errors.shape[1], 0)

    def record_residuals(self, draws: Draws) -> Iterator[Iterator[np.ndarray]]:
        """For each record, its stretches of scaled errors."""
        design, templates = self.design, self.templates(draws)
        own, offset, initial = design.split(draws.coefficients)
        for index, record in enumerate(self.signals):
            blocks = design.structure.run(templates, own, initial[:, index], design.dims, record)
            yield (errors - offset[:, None] for errors in blocks)

    def models(self, draws: Draws) -> list[Any]:
        design, templates, found = self.design, self.templates(draws), []
        units = Units(design.dims, self.scaling, self.records[0]._channels)
        for i, noise_cov in enumerate(draws.noise_cov):
            template, parts = take_rows(templates, i), design.split(draws.coefficients[i])
            found.append(design.structure.model(template, parts, noise_cov, units))
            set_fields(found[-1], _fitted_to=self.marks)
            if design.structure.linear and np.array_equal(found[-1].A, found[0].A):
                set_fields(found[-1], A=found[0].A)  # an FIR model's is large, and the same for every draw
        return found

    @property
    def impulse_lags(self) -> np.ndarray:
        linear, dims = self.design.structure.linear, self.design.dims
        return linear.impulse_lags(dims) if linear and dims.nu else np.zeros(0, dtype=int)

    def derived(self, draws: Draws) -> Derived:
        return Derived(self.design, self.scaling.scale, self.templates(draws), draws)

    def sites(self, draws: Draws) -> Params:
        """The values of the NumPyro model's latent sites."""
        if not self.design.count:
            return draws.params
        context = self.design, self.scaling.scale
        return draws.params | map_rows(_coefficient_site, context, draws.params, draws.coefficients)

    def quantities(self, draws: Draws) -> dict[str, np.ndarray]:
        """The responses and every parameter: what the chains must agree on."""
        derived, names = self.derived(draws), ["impulse_response"] if len(self.impulse_lags) else []
        return {name: derived(name) for name in (*names, "noise_std")} | draws.params

    def unstable(self, draws: Draws) -> np.ndarray:
        """Whether each draw's plant has a pole on or outside the unit circle."""
        if not self.design.structure.linear:
            return np.array([model.stable is False for model in self.models(draws)])
        parts = map(draws.take, np.array_split(np.arange(len(draws)), 1 + len(draws) // 500))
        matrices = (self.design.plant_dynamics(self.templates(part), part.coefficients) for part in parts)
        return np.concatenate([spectral_radius(A) >= 1 for A in matrices])

    def unstable_share(self, draws: Draws) -> float | None:
        """None for a structure whose stability cannot be told."""
        unknown = not self.design.structure.linear and self.models(draws.take([0]))[0].stable is None
        return None if unknown else float(self.unstable(draws).mean())

    def log_priors(self, x: np.ndarray) -> tuple[Params, np.ndarray, np.ndarray]:
        """The parameters at the coordinates x, the log density of x before the prior's tilt, and the tilt."""
        params, untilted, tilt = map_rows(_log_priors, self.design.undelayed(), x[:, : self.coordinates.size])
        return params, untilted, self.tilt_weight * tilt


def _template(design: Design, params: Params, _: Any) -> Any:
    return design.template(params)


def _coefficient_site(context: tuple[Design, Any], params: Params, coefficients: jax.Array) -> Params:
    prior = context[0].coefficient_prior(params, context[1])
    if prior.precision is None:
        return {"coefficients": coefficients}
    return {"unit_coefficients": prior.unit(coefficients)}


def _log_priors(design: Design, x: jax.Array) -> tuple[Params, jax.Array, jax.Array]:
    params, log_prior, log_jacobian = design.unpack(x)
    return params, log_prior + log_jacobian, design.log_tilt(params)
