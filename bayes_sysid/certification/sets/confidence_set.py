"""A set of models that holds the true one, and what follows from it (docs/theory/confidence-set.md)."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...checks.runs import checked_model
from ...control.controllers import as_controller
from ...data.record import as_signal
from ...data.units import one_time
from ...errors import DataError, NotApplicableError, require_choice, require_count
from ...lti.arrays import as_array
from ...lti.model import Model
from ...lti.norms import h2_norm
from ...runtime.threads import float64
from ..budget.change_of_measure import Budget
from ..certificate import plain
from ..realisation import MatrixError, matrix_error
from . import text
from .answers import Band, DiscBand, Figure
from .any_order import AnyOrder
from .fading_memory import FadingMemory, channel_delays, envelope, scaled_weights
from .level_set import LevelSet, excess_risk_bound
from .loop import LoopCertificate, LoopFinding, advice
from .proved import ProvedFigures
from .search import figures
from .search.explorer import SetExplorer
from .search.loops import search_loop

POINT_ESTIMATES = ("map", "mep", "draw")
EXCESS_RISK_SHARE = 0.1  # of the failure probability, when the noise is declared
MAX_BAND_LAGS = 10**4
MAX_INPUT_VALUES = 10**6


@dataclass(frozen=True, eq=False, repr=False)
class ConfidenceSet:
    """With probability `confidence`, this set holds the true system and every exact figure here holds too.

    That is a `guarantee` unless there are `warnings`, or the `memory` was proposed from the record.
    An `estimate` below is "map", "mep", "draw" or any `Model`.
    """

    confidence: float
    noise_std: float | None
    memory: FadingMemory | None
    guarantee: bool
    kl: float
    assumed: tuple[str, ...]
    warnings: tuple[str, ...]
    _budget: Budget
    _region: LevelSet | AnyOrder
    _proved: ProvedFigures | None
    _mean_loss: float
    _seed: int
    _found: dict[Any, Any] = field(default_factory=dict)

    def contains(self, model: Model) -> bool:
        """Whether `model`, with its operating point and the best initial state, is in the set."""
        model = self._linear("model", model)
        if self.memory and self._proved and not self._any_order:
            lags = np.arange(model.order + 2)
            limits = envelope(self.memory, lags[:, None], channel_delays(self._budget.sample))[:, None]
            if not (
                np.abs(scaled_weights(model, self._proved.tap_set.deviations, len(lags))) <= limits
            ).all():
                return False
        return self._region.contains(model)

    @property
    def radius(self) -> Figure:
        """The set's size in standard errors of the scored rows' least-squares estimate."""
        if self._proved:
            return Figure(self._proved.tap_set.radius, True)
        room = self._explorer.room
        return Figure(math.inf if math.isnan(room) else math.sqrt(2 * max(room, 0.0)), False)

    @property
    def empty(self) -> bool:
        """Whether no model was found in the set, which speaks against the assumptions."""
        return self._proved.tap_set.empty if self._proved else self._explorer.room < 0

    @property
    def excess_risk(self) -> Figure | None:
        """A bound on the draws' mean squared distance from the true one-step predictions.

        It needs `noise_std`, and a structure that holds the true system.
        """
        if self.noise_std is None or not isinstance(region := self._region, LevelSet):
            return None
        if self._proved:
            least = self._proved.tap_set.least_loss
        else:
            least = 2 * self.noise_std**2 * (region.threshold - self._explorer.room) / region.rows
        budget = self._budget.nats(EXCESS_RISK_SHARE * (1 - self.confidence))
        losses = {"mean_loss": self._mean_loss, "least_loss": least}
        value = excess_risk_bound(**losses, budget=budget, noise_std=self.noise_std, rows=region.rows)
        return Figure(value if value >= 0 else math.inf, self._proved is not None)

    @property
    def baselines(self) -> dict[str, float]:
        """The H2 distance of the "zero" model from the MAP, beside which to read `h2_error`."""
        return {"zero": h2_norm(getattr(self._model("map"), self._part))}

    @property
    def informative(self) -> bool:
        """Whether the MAP's H2 error is less than its own size.

        That is its plant's, but its predictor's for a time series and in a set of any order.
        """
        return self.h2_error(of=self._part).value < self.baselines["zero"]

    def parameter_error(self, estimate: str | Model = "map") -> Figure:
        """The largest Euclidean distance from the estimate's parameters to the set.

        The parameters are the predictor's taps in the data's units, for FIR, ARX and a set of any order. Otherwise
        they are a grey box's or a process model's own, or the pole coordinates and scaled coefficients. Offsets
        and initial states are left out.
        """
        if self._proved:
            return self.h2_error(estimate, "predictor")
        if not isinstance(estimate, str):
            self._model(estimate)
            raise NotApplicableError("A `Model` does not have this structure's parameters. Use `h2_error`.")
        return self._searched_error(estimate, "parameters")

    def h2_error(self, estimate: str | Model = "map", of: str = "plant") -> Figure:
        """The largest H2 distance from the estimate's "plant" or "predictor" to one in the set, in the data's units."""
        require_choice("of", of, ("plant", "predictor"))
        if self._proved and of == "predictor":
            return Figure(self._proved.tap_set.distance(self._model(estimate).predictor), True)
        if self._proved and self._responses_proved:
            return Figure(self._proved.plant_distance(self._model(estimate).plant), True)
        return self._searched_error(estimate, of)

    def simulation_error(self, model: str | Model, u: Any) -> Figure:
        """A limit on how far the plant's response to `u` lies from the model's, with no noise and from rest.

        `model` is "map", "mep", "draw" or any `Model`. `u` (rows, nu) has the inputs' departures from their resting
        levels, and is taken as zero afterwards. The value is the root of the squared errors' sum over all outputs and
        all time, so divide it by the root of the rows to limit their root mean square. It is infinite unless the model
        and every plant in the set are stable. Any number of models and inputs may be tried.
        """
        plant, u = self._model(model).plant, as_signal("u", u)
        if u.shape[1] != plant.B.shape[1] or not 0 < u.size <= MAX_INPUT_VALUES:
            raise DataError(
                f"`u` has shape {u.shape}. Give a column for each of the model's {plant.B.shape[1]} inputs, and at "
                f"most {MAX_INPUT_VALUES:,} values."
            )
        if not self._proved:
            raise NotApplicableError(
                "A free run's error is proved only for FIR and ARX, and for a set with a `memory`. Give the set one."
            )
        return Figure(self._proved.free_run_error(plant, as_array("u", u)), True)

    def hankel_error(
        self, estimate: str | Model = "map", block_rows: int = 10, block_columns: int = 10
    ) -> Figure:
        """The same for the Frobenius norm of a block Hankel matrix of the predictor's response, from lag 1 on."""
        p = require_count("block_rows", block_rows, 1, MAX_BAND_LAGS)
        q = require_count("block_columns", block_columns, 1, MAX_BAND_LAGS)
        if self._proved:
            counts = np.r_[0.0, np.convolve(np.ones(p), np.ones(q))]
            return Figure(self._proved.tap_set.distance(self._model(estimate).predictor, counts), True)
        return Figure(math.sqrt(min(p, q)) * self.h2_error(estimate, "predictor").value, False)

    @float64
    def matrix_error(
        self, estimate: str | Model = "map", order: int | None = None, blocks: int | None = None
    ) -> MatrixError:
        """The estimate's predictor as matrices A, B and C, and limits on their errors up to a change of basis.

        The limits are infinite unless the Hankel error is below the estimate's `order`-th Hankel singular value. They
        are about the true predictor itself if that has at most `order` states, and otherwise about a projection of it.

        Parameters
        ----------
        estimate
            "map", "mep", "draw" or any `Model`.
        order
            The number of states. By default it is the least that the estimate's predictor needs. A smaller one
            reduces the estimate, as the Ho-Kalman method does.
        blocks
            The size of the Hankel matrix, in blocks. By default it is the best of a few multiples of `order`.
        """
        predictor = self._model(estimate).predictor

        def hankel_error(rows: int, columns: int) -> float:
            return self.hankel_error(estimate, rows, columns).value

        return matrix_error(predictor, hankel_error, order, blocks, exact=self._proved is not None)

    def impulse_band(self, lags: int = 50) -> Band:
        """Limits (lags, ny, nu) on the response to a unit sample, which hold at all lags at once."""
        return self._response_band(lags, summed=False)

    def step_band(self, lags: int = 50) -> Band:
        """Limits (lags, ny, nu) on the response to a unit step, which hold at all lags at once."""
        return self._response_band(lags, summed=True)

    def gain_band(self, frequencies: Any) -> Band:
        """Limits on the magnitude of the frequency response, at `frequencies` in radians per unit of time."""
        if self._proved:
            centre, radius = self.frequency_band(frequencies)
            return Band(np.maximum(np.abs(centre) - radius, 0.0), np.abs(centre) + radius, True)
        angles = self._angles(frequencies)
        lower, upper = (
            figures.gain_range(self._explorer, angles) if self._searchable else self._no_limits(len(angles))
        )
        return Band(np.maximum(lower, 0.0), upper, False)

    def frequency_band(self, frequencies: Any) -> DiscBand:
        """Exact discs that hold the complex frequency response, and so limit its phase too."""
        angles = self._angles(frequencies)
        if not self._proved:
            raise NotApplicableError(
                "Discs are proved only for FIR and ARX, and for a set with a `memory`. Use `gain_band`."
            )
        return DiscBand(*self._proved.discs(angles))

    def dc_gain_interval(self) -> Band:
        """Limits (ny, nu) on the gain at frequency zero, with its sign."""
        if self._proved:
            return _band(self._proved.dc_gain(), exact=True)
        if "dc_gain" not in self._found:
            limits = figures.dc_gain_range(self._explorer) if self._searchable else self._no_limits(1)
            self._found["dc_gain"] = _band(limits[:, 0], exact=False)
        return self._found["dc_gain"]

    def parameter_intervals(self) -> dict[str, Band]:
        """Limits on each parameter of a process model, a grey box or a structure of your own, from a search."""
        if self._any_order:
            raise NotApplicableError(
                "A set of any order holds plants that have none of this structure's parameters. Leave out `memory`, "
                "or use `dc_gain_interval` and `step_band`."
            )
        if not self._has_names:
            raise NotApplicableError(
                "Only a process model, a grey box or a structure of your own has named parameters. For this one use "
                "`dc_gain_interval`, `impulse_band`, `step_band` or `parameter_error`."
            )
        return self._named_intervals()

    def _named_intervals(self) -> dict[str, Band]:
        if "parameters" not in self._found:
            named = figures.parameter_ranges(self._explorer, self._searchable) if self._has_names else {}
            self._found["parameters"] = {name: _band(limits, exact=False) for name, limits in named.items()}
        return dict(self._found["parameters"])

    @float64
    def certify_loop(self, controller: Any) -> LoopCertificate:
        """Whether every plant in the set is stable under u = controller(r - y), and its peak sensitivity.

        `controller` is as for `closed_loop`. It may be chosen after looking at the set, and any number may be tried.
        """
        record = self._budget.sample.problem.records[0]
        if not record.nu:
            raise NotApplicableError("`certify_loop` needs a model with inputs. Fit a record that has `u`.")
        system = as_controller(controller, self._model("map"))
        if self._proved:
            found = self._proved.loop(system)
        else:
            found = search_loop(self._explorer, system) if self._searchable else LoopFinding("unbounded")
        frequency = float(found.angle) / record.dt
        return LoopCertificate(
            stable=found.fault is None,
            peak_sensitivity=found.peak,
            exact=self._proved is not None,
            guarantee=self.guarantee and self._proved is not None,
            confidence=self.confidence,
            frequency=None if math.isnan(frequency) else frequency,
            advice=advice(found, f"{frequency:.3g} rad/{one_time(record)}"),
            assumed=self.assumed,
            warnings=self.warnings,
        )

    @property
    def _any_order(self) -> bool:
        return isinstance(self._region, AnyOrder)

    @property
    def _responses_proved(self) -> bool:
        """An ARX model's responses in time are searched for, since the proved limits on them are far wider."""
        return self._proved is not None and (self._any_order or self._proved.finite_response)

    @property
    def _has_names(self) -> bool:
        structure = self._budget.sample.problem.design.structure
        return bool(structure.physical and not structure.bounded or self._readings) and not self._any_order

    @property
    def _readings(self) -> dict[str, np.ndarray]:
        design = self._budget.sample.problem.design
        return design.readings

    @property
    def _part(self) -> str:
        return "plant" if self._budget.sample.problem.design.dims.nu and not self._any_order else "predictor"

    @cached_property
    def _explorer(self) -> SetExplorer:
        assert isinstance(self._region, LevelSet)
        return SetExplorer(self._budget.sample, self._region)

    @property
    def _searchable(self) -> bool:
        """If not, the set is empty or unbounded, or the numerics failed. A search then claims nothing."""
        assert isinstance(self._region, LevelSet)
        return math.isfinite(self._region.threshold) and self._explorer.bounded and self._explorer.room > 0

    def _linear(self, name: str, model: Any, otherwise: str = "") -> Model:
        model = checked_model(name, model, self._budget.sample.problem.records[0], otherwise)
        if not isinstance(model, Model):
            raise NotApplicableError("A confidence set holds linear models. Give a bs.Model.")
        return model

    def _model(self, estimate: Any) -> Model:
        if not isinstance(estimate, str):
            return self._linear("estimate", estimate, '"map", "mep", "draw" or ')
        require_choice("estimate", estimate, POINT_ESTIMATES)
        return self._budget.sample.model(estimate, self._seed)

    def _searched_error(self, estimate: Any, of: str) -> Figure:
        """The error of the estimate's "parameters", "plant" or "predictor". A named estimate's is found once."""
        model = self._model(estimate)
        if not self._searchable:
            return Figure(math.inf, False)
        if not isinstance(estimate, str) or self._budget.sample.outsider(estimate, self._seed):
            return Figure(figures.largest_distance(self._explorer, model, of), False)
        if (estimate, of) not in self._found:
            point = self._budget.sample.point(estimate, self._seed)
            self._found[estimate, of] = Figure(figures.largest_error(self._explorer, point, of), False)
        return self._found[estimate, of]

    def _response_band(self, lags: int, summed: bool) -> Band:
        limits = self._no_limits(lags := require_count("lags", lags, 1, MAX_BAND_LAGS))
        if limits.size and self._proved and self._responses_proved:
            limits = self._proved.response_range(lags, summed)
        elif limits.size and self._searchable:
            limits = figures.response_range(self._explorer, lags, summed)
        return _band(limits, exact=self._responses_proved)

    def _angles(self, frequencies: Any) -> np.ndarray:
        angles = as_array("frequencies", frequencies).ravel() * self._budget.sample.problem.records[0].dt
        require_count("len(frequencies)", len(angles), 1, MAX_BAND_LAGS)
        return angles

    def _no_limits(self, points: int) -> np.ndarray:
        dims = self._budget.sample.problem.design.dims
        return np.multiply.outer([-np.inf, np.inf], np.ones((points, dims.ny, dims.nu)))

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        found: dict[str, Any] = {"radius": self.radius, "excess_risk": self.excess_risk}
        for estimate in POINT_ESTIMATES:
            found[f"parameter_error_{estimate}"] = self.parameter_error(estimate)
            found[f"h2_error_{estimate}"] = self.h2_error(estimate)
        found["dc_gain"] = self.dc_gain_interval()
        values = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        values |= {"empty": self.empty, "baselines": self.baselines, "informative": self.informative}
        values["memory"] = self.memory and asdict(self.memory)
        values["parameters"] = {name: band._asdict() for name, band in self._named_intervals().items()}
        return plain(values | {name: figure and figure._asdict() for name, figure in found.items()})

    def __str__(self) -> str:
        model, intervals, part = self._model("map"), self._named_intervals(), self._part
        lines = [text.opening(self.confidence, self.guarantee, bool(self.warnings))]
        if self.empty:
            lines.append("No model was found in it, so an assumption is probably false.")
        lines += text.parameters(intervals, self._readings, model)
        if model.nu and not (intervals and self._readings):  # a process model's gains are parameters
            lines += text.dc_gains(self.dc_gain_interval(), model)
        lines.append(text.h2_error(part, self.h2_error(of=part), self.baselines["zero"], self.informative))
        if not self._any_order:
            lines.append(text.sentence("The MAP's parameter error", self.parameter_error()))
        if risk := self.excess_risk:
            lines.append(text.sentence(f"The excess squared error of {self._budget.drawn.name},", risk))
        lines.append(f"The set's radius in standard errors is {self.radius}.")
        if not self._responses_proved:
            lines.append(
                "A numerical figure comes from a search. The true one can be larger, so it is no guarantee."
            )
        lines += [f"Assumed: {assumption}" for assumption in self.assumed]
        lines += [f"WARNING: {warning}" for warning in self.warnings]
        return text.laid_out(lines)

    def __repr__(self) -> str:
        return f"ConfidenceSet(confidence={self.confidence}, kl={self.kl:.4g}, warnings={len(self.warnings)})"


def _band(limits: np.ndarray, exact: bool) -> Band:
    return Band(limits[0], limits[1], exact)
