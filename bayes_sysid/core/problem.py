"""What is to be fitted: the arguments, the design that they make, the records, and what those have taught."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import jax
import numpy as np

from ..data.marks import Marks, marks_of
from ..data.missing import bridged, filled, has_gaps
from ..data.record import Data
from ..data.repairs import all_repaired
from ..data.scaling import Scaling, Signals
from ..errors import set_fields
from ..lti.across_gaps import filtered
from ..lti.assembly import share_dynamics
from ..lti.kalman import Feedback, fed_states
from ..lti.predictors import further_ahead
from ..lti.system import observability, spectral_radius
from ..runtime.batches import map_rows, take_rows
from .coordinates import Coordinates
from .derived import Derived
from .design import Design
from .disturbance import plant_and_noise
from .draws import Draws
from .gaps import Gaps, vague_covariance
from .given import Given, Learned, Picks
from .observations import Observation
from .offers import ManyModes, Tilted
from .protocols import Params
from .structure import Units

COMPARED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Problem:
    """Its methods work in NumPy, on flat draws. `design` follows from `given` and `picks`. `records` are as logged."""

    given: Given
    picks: Picks
    design: Design
    records: tuple[Data, ...]
    learned: Learned
    whole_rows: int | None = None  # of the problem that this is a part of, whose compiled code it shares
    whole_count: float | None = None  # that problem's `loss_rows`

    def taught(self, **lessons: Any) -> Problem:
        return replace(self, learned=replace(self.learned, **lessons))

    @property
    def prices(self) -> dict[str, float]:
        """The nats that every certificate owes for the picks."""
        return {name: pick.price for name, pick in self.picks.items()}

    @property
    def observation(self) -> Observation:
        return self.given.observation

    @property
    def stable(self) -> bool:
        return self.given.stable

    @property
    def robust(self) -> bool:
        return bool(self.given.settled(self.picks).robust)

    @property
    def calibrates(self) -> bool:
        return self.given.calibrated or self.learned.misfit

    @property
    def scaling(self) -> Scaling:
        return self.learned.scaling

    @property
    def infer_noise(self) -> bool:
        return self.observation.inverse_temperature is None

    @property
    def tilt_follows_record(self) -> str | None:
        """Whose poles have a tilt that the record may still raise."""
        if self.given.tilt_weight is not None or not self.design.prior.pole_costs:
            return None
        return self.design.structure.tilted_poles if isinstance(self.design.structure, Tilted) else None

    @property
    def coordinates(self) -> Coordinates:
        return self.design.prior.coordinates

    @property
    def signals(self) -> list[Signals]:
        """With placeholders in the gaps."""
        signals = self.design.signals(self.completed, self.scaling)
        if not self.has_gaps:
            return signals
        return [replace(s, missing=np.isnan(r.y)) for s, r in zip(signals, self.cleaned, strict=True)]

    @property
    def rows(self) -> int:
        """All but those that serve only as history."""
        return sum(max(len(record) - self.design.skip, 0) for record in self.records)

    @property
    def outputs(self) -> np.ndarray:
        """Those rows' y, end to end, with NaN in the gaps."""
        return np.concatenate([record.y[self.design.skip :] for record in self.cleaned])

    @cached_property
    def cleaned(self) -> tuple[Data, ...]:
        return all_repaired(self.records, self.learned.repairs or ())

    @cached_property
    def has_gaps(self) -> bool:
        return has_gaps(self.cleaned)

    @cached_property
    def completed(self) -> tuple[Data, ...]:
        if not self.has_gaps:
            return self.cleaned
        guide = self.learned.guide or [None] * len(self.records)
        return tuple(
            filled(record, values, self.design.skip)
            for record, values in zip(self.cleaned, guide, strict=True)
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """How many values of each output are fitted."""
        return (
            (~np.isnan(self.outputs)).sum(axis=0)
            if self.has_gaps
            else np.full(self.design.dims.ny, self.rows)
        )

    @cached_property
    def loss_rows(self) -> float:
        """The N of the mean loss: the values that were logged in the rows, for each output."""
        return self.whole_count or float(self.as_logged().counts.mean())

    @cached_property
    def fed_states(self) -> np.ndarray:
        """The states of the predictor's linear part that past outputs reach, for any of a few scattered parameters."""
        design, x = self.design, np.random.default_rng(0).standard_normal((4, self.coordinates.size))
        templates = self.templates(Draws(self.log_priors(x)[0], x, None))
        A, B, _, _ = design.predictor(templates, np.full((len(x), design.sizes[0]), np.pi))
        return fed_states((A != 0).any(axis=0) * 1.0, (B[..., : design.dims.ny] != 0).any(axis=0))

    def gaps(self, rows: int) -> Gaps:
        seen = [~np.isnan(record.y[self.design.skip :]) for record in self.cleaned]
        vague = [self._starts_vaguely(record) for record in self.cleaned]
        return Gaps.of(self.fed_states, self.design.states, seen, vague, rows)

    def as_logged(self) -> Problem:
        """With nothing set aside, and no placeholder that depends on a later row."""
        return self.taught(repairs=(), guide=None) if self.learned.repairs or self.learned.guide else self

    def as_complete(self) -> Problem:
        """As though the gaps had been measured. Such a problem only shows a search where to start.

        Without a guide they are bridged. A held value jumps where an outage ends, which a model can take for the
        answer to some earlier step. The guide that is drawn from that model would then confirm it.
        """
        unguided = self.has_gaps and not self.learned.guide
        records = tuple(map(bridged, self.cleaned)) if unguided else self.completed
        given = replace(self.given.settled(self.picks), robust=False)
        whole = replace(self.as_logged(), given=given, picks={}, records=records, whole_count=self.loss_rows)
        return whole.taught(widening=1.0)

    @cached_property
    def marks(self) -> Marks:
        return marks_of(self.records)

    @cached_property
    def visited(self) -> np.ndarray:
        """The lowest and the highest value (2, nu) of the inputs."""
        u = np.vstack([record.u for record in self.cleaned])
        return np.array([u.min(axis=0), u.max(axis=0)])

    @property
    def output_scale(self) -> np.ndarray:
        return self.scaling.scale[: self.design.dims.ny]

    @property
    def log_units(self) -> float:
        """What to subtract from a log density of the scaled outputs to get one of the outputs themselves."""
        return self.infer_noise * float(self.counts @ np.log(self.output_scale)) / self.learned.widening

    def first_rows(self, rows: int) -> tuple[Data, ...]:
        """The records, cut after so many rows in all. Their history does not count."""
        records = []
        for record in self.records:
            records.append(record[: self.design.skip + rows if rows > 0 else 0])
            rows -= max(len(record) - self.design.skip, 0)
        return tuple(records)

    def head(self, rows: int) -> Problem:
        """The same models on the first `rows` rows only, at the same temperature for each row."""
        records, learned = self.first_rows(rows), Learned(self.scaling)
        return Problem(self.given, self.picks, self.design, records, learned, self.rows, self.loss_rows)

    def samples(self) -> list[np.ndarray]:
        """The scaled signals, cut to a length that is enough for a first guess."""
        return [record.rows(0, 4000) for record in self.signals]

    def templates(self, draws: Draws) -> Any:
        return map_rows(_template, self.design.undelayed(), draws.params, np.zeros(len(draws)), light=True)

    def residuals(self, draws: Draws, first: int = 0) -> Iterator[np.ndarray]:
        """Scaled errors (draws, rows, ny) on the records' rows taken end to end, from row `first` on.

        Each is given the measured past. They are NaN in the gaps.
        """
        for errors in chain.from_iterable(self.record_residuals(draws)):
            if first < errors.shape[1]:
                yield errors[:, first:]
            first = max(first - errors.shape[1], 0)

    def record_residuals(
        self, draws: Draws, horizon: int = 1, *, robust: bool = False, covariances: Any = None
    ) -> Iterator[Iterator[np.ndarray]]:
        """For each record, its stretches of scaled errors, `horizon` rows ahead in the predictor's linear part.

        A `robust` predictor skips what looks like a spike. `covariances` replace the Kalman filter's own.
        """
        design, templates = self.design, self.templates(draws)
        parts, feedback, effects = design.split(draws.coefficients), None, []
        if (self.has_gaps or robust or horizon > 1) and len(self.fed_states):
            if covariances is None:
                covariances = self.observation.spread(draws.params, self.output_scale, self.loss_rows)
            covariances = np.broadcast_to(covariances, (len(draws), design.dims.ny, design.dims.ny))
            predictor = design.predictor(templates, parts.own)
            feedback = Feedback.of(predictor, self.fed_states, covariances)
            effects = list(np.moveaxis(observability(feedback.A, feedback.C, horizon - 1), 1, 0) @ feedback.K)
        for index, (record, signals) in enumerate(zip(self.cleaned, self.signals, strict=True)):
            blocks = design.run(templates, parts._replace(initial=parts.initial[:, index]), signals)
            if not (len(signals) and (self.has_gaps or robust)):
                yield further_ahead(blocks, effects)
                continue
            errors, seen = np.concatenate(list(blocks), axis=1), ~np.isnan(record.y[design.skip :])
            ahead = next(further_ahead(iter([errors]), effects)).copy()
            for draw in range(len(draws)) if feedback else ():
                own = take_rows(feedback, draw)
                start = vague_covariance(own, design.states) if self._starts_vaguely(record) else None
                found = filtered(
                    own, errors[draw, ..., None], seen, horizon=horizon, robust=robust, start=start
                )
                ahead[draw] -= found.correction[..., 0]
            yield iter([np.where(seen, ahead, np.nan)])

    def _starts_vaguely(self, record: Data) -> bool:
        """Whether the first prediction reads an output of the history that is missing."""
        skip, lags = self.design.skip, self.design.output_history
        return bool(np.isnan(record.y[max(skip - lags, 0) : skip]).any())

    def models(self, draws: Draws) -> list[Any]:
        design, templates, found = self.design, self.templates(draws), []
        first = Signals(self.completed[0], self.scaling).rows(0, 1)[0]
        units = Units(design.dims, self.scaling, self.records[0]._channels, first)
        for i, noise_cov in enumerate(draws.noise_cov):
            plant, noise = plant_and_noise(take_rows(templates, i))
            found.append(
                design.structure.model(plant, design.split(draws.coefficients[i]), noise_cov, units, noise)
            )
            self.mark(found[-1])
            if design.structure.is_linear:
                share_dynamics(found[-1], found[0])
        return found

    def mark(self, model: Any) -> None:
        """Tell a model what it was fitted to."""
        set_fields(model, fitted_to=self.marks)
        if not self.design.structure.is_linear:
            set_fields(model, visited=self.visited, fitted_inputs=self._typical_inputs)

    @cached_property
    def _typical_inputs(self) -> np.ndarray:
        """The stretch of the records, end to end, in which they vary most."""
        u = np.vstack([record.u for record in self.cleaned])
        stretches = np.array_split(u, 1 + len(u) // (2 * COMPARED_ROWS))
        return max(stretches, key=lambda own: float((own.std(axis=0) / (u.std(axis=0) + 1e-300)).sum()))

    @property
    def impulse_lags(self) -> np.ndarray:
        design = self.design
        if design.structure.is_linear and design.dims.nu:
            return design.linear.impulse_lags(design.dims)
        return np.zeros(0, dtype=int)

    def derived(self, draws: Draws) -> Derived:
        return Derived(self.design, self.scaling.scale, self.templates(draws), draws)

    def sites(self, draws: Draws) -> Params:
        """The values of the NumPyro model's latent sites."""
        if not self.design.count:
            return draws.params
        context = self.design, self.scaling.scale
        return draws.params | map_rows(
            _coefficient_site, context, draws.params, draws.coefficients, light=True
        )

    def quantities(self, draws: Draws) -> dict[str, np.ndarray]:
        """The responses and every parameter: what the chains must agree on. Of many modes, only predictions."""
        if isinstance(self.design.structure, ManyModes):
            errors = np.concatenate(list(self.head(min(self.rows, COMPARED_ROWS)).residuals(draws)), axis=1)
            some = np.nan_to_num(errors[:, :: 1 + errors.shape[1] // 100])
            return {"the predictions": some, "noise_std": self.derived(draws)("noise_std")}
        derived, names = self.derived(draws), [*self.design.readings]
        if len(self.impulse_lags) and not names:
            names = ["impulse_response"]
        return {name: derived(name) for name in (*names, "noise_std")} | draws.params

    def unstable(self, draws: Draws) -> np.ndarray:
        """Whether each draw's plant has a pole on or outside the unit circle."""
        if not self.design.structure.is_linear:
            return np.array([model.stable is False for model in self.models(draws)])
        if self.design.structure.integrates:
            return np.zeros(len(draws), bool)
        parts = map(draws.take, np.array_split(np.arange(len(draws)), 1 + len(draws) // 500))
        matrices = (self.design.plant_dynamics(self.templates(part), part.coefficients) for part in parts)
        return np.concatenate([spectral_radius(A) >= 1 for A in matrices])

    def unstable_share(self, draws: Draws) -> float | None:
        """None for a structure whose stability cannot be told."""
        unknown = not self.design.structure.is_linear and self.models(draws.take([0]))[0].stable is None
        return None if unknown else float(self.unstable(draws).mean())

    def log_priors(self, x: np.ndarray) -> tuple[Params, np.ndarray, np.ndarray]:
        """The parameters at the coordinates x, the log density of x before the prior's tilt, and the tilt."""
        params, untilted, tilt = map_rows(
            _log_priors, self.design.undelayed(), x[:, : self.coordinates.size], light=True
        )
        return params, untilted, self.learned.tilt_weight * tilt


def _template(design: Design, params: Params, _: Any) -> Any:
    return design.template(params)


def _coefficient_site(context: tuple[Design, Any], params: Params, coefficients: jax.Array) -> Params:
    prior = context[0].coefficient_prior(params, context[1])
    if not context[0].has_unit_site:
        return {"coefficients": coefficients}
    return {"unit_coefficients": prior.unit(coefficients)}


def _log_priors(design: Design, x: jax.Array) -> tuple[Params, jax.Array, jax.Array]:
    params, log_prior, log_jacobian = design.unpack(x)
    return params, log_prior + log_jacobian, design.log_tilt(params)
