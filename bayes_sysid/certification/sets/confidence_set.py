"""A set of models that holds the true one, and what follows from it (docs/theory/confidence-set.md)."""

import math
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import SysIdWarning, require_choice, require_count, require_number
from ...inference.posterior import Posterior, sample_of
from ...lti.model import Model, as_array
from ...lti.norms import h2_norm
from ...model.draws import Draws
from ...runtime.threads import float64
from ...structures.regression import Regression
from ..assumption_tests import against_confidence_set
from ..budget.change_of_measure import LEAD_IN, Budget, Budgets
from ..certificate import plain
from .ellipsoid import Ellipsoid, ellipsoid
from .level_set import LevelSet, excess_risk_bound, level_set, require_set_applies
from .search import figures
from .search.explorer import SetExplorer

POINT_ESTIMATES = ("map", "mep", "draw")
EXCESS_RISK_SHARE = 0.1  # of the failure probability, when the noise is declared
MAX_BAND_LAGS = 10**4


class Figure(NamedTuple):
    """An `exact` figure is guaranteed with the set. Any other comes from a search, which may fall short."""

    value: float
    exact: bool

    def __str__(self) -> str:
        return f"{self.value:.4g} ({'exact' if self.exact else 'numerical'})"


class Band(NamedTuple):
    """Limits (points, ny, nu) that hold at all points at once. `exact` is as for a `Figure`."""

    lower: np.ndarray
    upper: np.ndarray
    exact: bool


@dataclass(frozen=True, eq=False, repr=False)
class ConfidenceSet:
    """With probability `confidence`, this set holds the true system and every exact figure here holds too."""

    confidence: float
    noise_std: float | None
    kl: float
    assumed: tuple[str, ...]
    warnings: tuple[str, ...]
    _budget: Budget
    _region: LevelSet
    _mean_loss: float
    _seed: int
    _searched: dict[tuple[str, str], Figure] = field(default_factory=dict)

    def contains(self, model: Model) -> bool:
        """Whether `model`, with its operating point and the best initial state, is in the set."""
        return self._region.contains(model)

    @property
    def radius(self) -> Figure:
        """The set's size in standard errors of the scored rows' least-squares estimate."""
        if self._ellipsoid:
            return Figure(self._ellipsoid.radius, True)
        room = self._explorer.room
        return Figure(math.inf if math.isnan(room) else math.sqrt(2 * max(room, 0.0)), False)

    @property
    def empty(self) -> bool:
        """Whether no model of this structure was found in the set, which speaks against the assumptions."""
        return self._ellipsoid.empty if self._ellipsoid else self._explorer.room < 0

    @property
    def excess_risk(self) -> Figure | None:
        """A bound on the draws' mean squared distance from the true one-step predictions. It needs `noise_std`."""
        if self.noise_std is None:
            return None
        if self._ellipsoid:
            least = self._ellipsoid.least_loss
        else:
            least = 2 * self.noise_std**2 * (self._region.threshold - self._explorer.room) / self._region.rows
        budget = self._budget.nats(EXCESS_RISK_SHARE * (1 - self.confidence))
        losses = {"mean_loss": self._mean_loss, "least_loss": least}
        value = excess_risk_bound(**losses, budget=budget, noise_std=self.noise_std, rows=self._region.rows)
        return Figure(value if value >= 0 else math.inf, self._ellipsoid is not None)

    @property
    def baselines(self) -> dict[str, float]:
        """The H2 distance of the "zero" model from the MAP, beside which to read `h2_error`."""
        return {"zero": h2_norm(getattr(self._region.problem.models(self._point("map"))[0], self._part))}

    @property
    def informative(self) -> bool:
        """Whether the MAP's H2 error is less than its own size. For a time series, that of its predictor."""
        return self.h2_error(of=self._part).value < self.baselines["zero"]

    def parameter_error(self, estimate: str = "map") -> Figure:
        """The largest Euclidean distance from the estimate's parameters to the set.

        The parameters are the taps of an FIR or ARX model in the data's units, a grey box's own, and otherwise
        the pole coordinates and scaled coefficients. Offsets and initial states are left out.
        """
        point = self._point(estimate)
        if self._ellipsoid:
            value = math.inf if self.empty else self._ellipsoid.farthest_from(self._weights(point))
            return Figure(value, True)
        return self._largest(estimate, "parameters")

    def h2_error(self, estimate: str = "map", of: str = "plant") -> Figure:
        """The largest H2 distance from the estimate's "plant" or "predictor" to one in the set, in the data's units."""
        require_choice("of", of, ("plant", "predictor"))
        require_choice("estimate", estimate, POINT_ESTIMATES)
        if self._ellipsoid and (of == "predictor" or self._finite_response):
            return self.parameter_error(estimate)
        return self._largest(estimate, of)

    def impulse_band(self, lags: int = 50) -> Band:
        lags = require_count("lags", lags, 1, MAX_BAND_LAGS)
        searched = partial(figures.response_range, lags=lags, summed=False)
        return self._band(lambda at: np.arange(lags)[:, None] == at, searched)

    def step_band(self, lags: int = 50) -> Band:
        lags = require_count("lags", lags, 1, MAX_BAND_LAGS)
        searched = partial(figures.response_range, lags=lags, summed=True)
        return self._band(lambda at: np.arange(lags)[:, None] >= at, searched)

    def gain_band(self, frequencies: Any) -> Band:
        """Limits on the magnitude of the frequency response, at `frequencies` in radians per unit of time."""
        angles = as_array("frequencies", frequencies).ravel() * self._region.problem.records[0].dt
        require_count("len(frequencies)", len(angles), 1, MAX_BAND_LAGS)
        searched = partial(figures.gain_range, angles=angles)
        band = self._band(lambda at: np.exp(-1j * np.outer(angles, at)), searched)
        return band._replace(lower=np.maximum(band.lower, 0.0))

    @cached_property
    def _ellipsoid(self) -> Ellipsoid | None:
        structure = self._region.problem.design.structure
        return ellipsoid(self._region) if isinstance(structure, Regression) else None

    @cached_property
    def _explorer(self) -> SetExplorer:
        return SetExplorer(self._budget.sample, self._region)

    @property
    def _searchable(self) -> bool:
        """If not, the set is empty or unbounded, or the numerics failed. A search then claims nothing."""
        return math.isfinite(self._region.threshold) and self._explorer.bounded and self._explorer.room > 0

    @property
    def _taps(self) -> np.ndarray:
        design = self._region.problem.design
        assert isinstance(design.structure, Regression)
        return design.structure.taps(design.dims)

    @property
    def _finite_response(self) -> bool:
        return self._ellipsoid is not None and self._taps[:, 0].min() >= self._region.problem.design.dims.ny

    @property
    def _part(self) -> str:
        return "plant" if self._region.problem.design.dims.nu else "predictor"

    def _largest(self, estimate: str, of: str) -> Figure:
        """The searched error of the estimate's "parameters", "plant" or "predictor". Each is found once."""
        if (estimate, of) not in self._searched:
            point = self._point(estimate)
            value = figures.largest_error(self._explorer, point, of) if self._searchable else math.inf
            self._searched[estimate, of] = Figure(value, False)
        return self._searched[estimate, of]

    def _point(self, estimate: str) -> Draws:
        require_choice("estimate", estimate, POINT_ESTIMATES)
        return self._budget.sample.point(estimate, self._seed)

    def _weights(self, point: Draws) -> np.ndarray:
        """An FIR or ARX model's weights (ny, width), in the data's units."""
        problem = self._region.problem
        design, template = problem.design, problem.templates(point)
        assert isinstance(design.structure, Regression)
        scaled = design.structure.weights(template, design.split(point.coefficients).own, design.dims)[0]
        return scaled * problem.output_scale[:, None] / problem.scaling.scale[self._taps[:, 0]]

    def _band(
        self, functional: Callable[[np.ndarray], np.ndarray], searched: Callable[[SetExplorer], np.ndarray]
    ) -> Band:
        """`functional` gives the response's weights on taps at given lags, for a model that has only taps."""
        dims = self._region.problem.design.dims
        shape = (len(functional(np.zeros(1))), dims.ny, dims.nu)
        lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
        if not self._finite_response:
            if dims.nu and self._searchable:
                lower, upper = searched(self._explorer)
        elif self._ellipsoid and not self.empty:
            channels, lags = self._taps.T
            for i, j in np.ndindex(shape[1:]):
                weights = 1.0 * functional(lags) * (channels == dims.ny + j)
                middle, reach = self._ellipsoid.range_of(i, weights)
                middle = np.abs(middle) if np.iscomplexobj(middle) else middle
                lower[:, i, j], upper[:, i, j] = middle - reach, middle + reach
        return Band(lower, upper, self._finite_response)

    def to_dict(self) -> dict[str, Any]:
        found = {"radius": self.radius, "excess_risk": self.excess_risk}
        for estimate in POINT_ESTIMATES:
            found[f"parameter_error_{estimate}"] = self.parameter_error(estimate)
            found[f"h2_error_{estimate}"] = self.h2_error(estimate)
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        verdicts = {"empty": self.empty, "baselines": self.baselines, "informative": self.informative}
        return plain(public | verdicts | {k: f and f._asdict() for k, f in found.items()})

    def __str__(self) -> str:
        level, size = f"{100 * self.confidence:.10g}%", self.baselines["zero"]
        lines = [
            f"If the assumptions below hold, the true system is in this set with probability at least {level}."
        ]
        if self.warnings:
            lines[0] += " Read the warnings first."
        if self.empty:
            lines.append("No model of this structure was found in it, so an assumption is probably false.")
        lines += [
            f"Its radius in standard errors is {self.radius}, on {self._region.rows} scored rows.",
            _sentence("The MAP's parameter error", self.parameter_error()),
            _sentence(f"The H2 error of the MAP's {self._part}", self.h2_error(of=self._part)),
        ]
        if not self.informative:
            lines[-1] += f" That is NOT INFORMATIVE: the zero model is no farther from the MAP ({size:.4g})."
        else:
            lines[-1] += f" The zero model is {size:.4g} from the MAP."
        if self.excess_risk:
            subject = self._budget.subject("posterior")
            lines.append(_sentence(f"The excess squared error of {subject},", self.excess_risk))
        if not self._finite_response:
            lines.append(
                "A numerical figure comes from a search. The true one can be larger, so it is no guarantee."
            )
        lines += [f"Assumed: {text}" for text in self.assumed]
        lines += [f"WARNING: {text}" for text in self.warnings]
        filled = [textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ") for line in lines]
        return "\n".join(["Confidence set", *filled])

    def __repr__(self) -> str:
        return f"ConfidenceSet(confidence={self.confidence}, kl={self.kl:.4g}, warnings={len(self.warnings)})"


def _sentence(what: str, figure: Figure) -> str:
    """Only a proved, finite figure is an upper limit."""
    if figure.value == math.inf:
        return f"{what} gets no finite limit from this set{'' if figure.exact else ' (numerical)'}."
    return f"{what} is at most {figure}." if figure.exact else f"{what} was found to reach {figure}."


@float64
def confidence_set(
    posterior: Posterior,
    confidence: float = 0.95,
    *,
    noise_std: float | None = None,
    lead_in: float = LEAD_IN,
    seed: int = 0,
) -> ConfidenceSet:
    """The models that the scored rows cannot rule out, if the structure holds the true system.

    Without `noise_std` the innovations are taken as Gaussian with unknown covariance. With it they need only be
    sub-Gaussian at that level in every direction. Feedback is allowed, but for a structure that reads u[t] it
    must not act within the sample. `lead_in` and `seed` are as in `certify`.
    """
    problem, confidence = sample_of(posterior).problem, require_number("confidence", confidence, 0, 1)
    noise_std = None if noise_std is None else require_number("noise_std", noise_std)
    require_set_applies(problem, noise_std)
    budget = Budgets(sample_of(posterior), lead_in, require_count("seed", seed)).average
    result = set_from_budget(budget, confidence, noise_std, seed)
    for message in result.warnings:
        warnings.warn(message, SysIdWarning, stacklevel=3)
    return result


def set_from_budget(budget: Budget, confidence: float, noise_std: float | None, seed: int) -> ConfidenceSet:
    share = 1.0 if noise_std is None else 1 - EXCESS_RISK_SHARE
    region, mean_loss = level_set(budget, noise_std, budget.nats(share * (1 - confidence)))
    gaussian = "Gaussian, with one unknown covariance"
    noise = gaussian if noise_std is None else f"sub-Gaussian at level {noise_std:g}"
    assumed = (
        f"The structure holds the true system, and given the past its innovations are {noise}.",
        "The inputs are logged without noise, exactly as the plant received them.",
        "Nothing that the model reads depends on the same row's noise. So if it reads u[t], no controller acts "
        "within the sample. Other feedback is allowed.",
        *budget.assumed,
    )
    objections = tuple(against_confidence_set(Posterior(budget.sample), noise_std))
    return ConfidenceSet(
        confidence, noise_std, budget.kl, assumed, objections, budget, region, mean_loss, seed
    )
