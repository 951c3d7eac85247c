"""A set of models that holds the true one, and what follows from it (docs/theory/confidence-set.md)."""

from __future__ import annotations

import math
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, SysIdWarning, require_choice, require_count, require_number
from ..inference.draws import Draws, models
from ..inference.fit import poor_excitation
from ..inference.posterior import Posterior, require_posterior
from ..inference.runtime import float64
from ..lti.model import Model, as_array
from ..lti.norms import difference, h2_norm
from ..structures.base import Regression
from ..structures.realization import impulse_responses
from ..validation.whiteness import check_residuals
from .boundary import Boundary
from .certificate import plain
from .ellipsoid import Ellipsoid, ellipsoid
from .ledger import LEAD_IN, Ledger, open_ledger
from .level_set import LevelSet, excess_risk_bound, level_set, require_set_applies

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
    _ledger: Ledger
    _region: LevelSet
    _mean_loss: float
    _seed: int

    def contains(self, model: Model) -> bool:
        """Whether `model`, with its operating point and the best initial state, is in the set."""
        return self._region.contains(model)

    @property
    def radius(self) -> Figure:
        """The set's size in standard errors of the scored rows' least-squares estimate."""
        if self._ellipsoid:
            return Figure(self._ellipsoid.radius, True)
        return Figure(math.sqrt(2 * max(self._boundary.room, 0.0)), False)

    @property
    def empty(self) -> bool:
        """Whether no model of this structure was found in the set, which speaks against the assumptions."""
        return self._ellipsoid.empty if self._ellipsoid else self._boundary.room < 0

    @property
    def excess_risk(self) -> Figure | None:
        """A bound on the draws' mean squared distance from the true one-step predictions. It needs `noise_std`."""
        if self.noise_std is None:
            return None
        if self._ellipsoid:
            least = self._ellipsoid.least_loss
        else:
            least = float(np.diag(self._boundary.covariance) @ self._region.problem.output_scale**2)
        budget = _budget(self._ledger, EXCESS_RISK_SHARE * (1 - self.confidence))
        value = excess_risk_bound(
            mean_loss=self._mean_loss,
            least_loss=least,
            budget=budget,
            noise_std=self.noise_std,
            rows=self._region.rows,
        )
        return Figure(value if value >= 0 else math.inf, self._ellipsoid is not None)

    def parameter_error(self, estimate: str = "map") -> Figure:
        """The largest Euclidean distance from the estimate's parameters to the set.

        The parameters are the taps of an FIR or ARX model in the data's units, a grey box's own, and otherwise
        the pole coordinates and scaled coefficients. Offsets and initial states are left out.
        """
        own = self._parameters(self._point(estimate))[0]
        if self._ellipsoid:
            return self._exactly(self._ellipsoid.farthest_from(own.reshape(self._ellipsoid.centre.shape)))
        return self._largest(
            self._parameters, lambda found: np.linalg.norm(self._parameters(found) - own, axis=1)
        )

    def h2_error(self, estimate: str = "map", of: str = "plant") -> Figure:
        """The largest H2 distance from the estimate's "plant" or "predictor" to one in the set, in the data's units."""
        require_choice("of", of, ("plant", "predictor"))
        problem, point = self._region.problem, self._point(estimate)
        if self._ellipsoid and (of == "predictor" or self._finite_response):
            return self.parameter_error(estimate)
        own = getattr(models(problem, point)[0], of)

        def distances(found: Draws) -> np.ndarray:
            return np.array(
                [h2_norm(difference(getattr(model, of), own)) for model in models(problem, found)]
            )

        use_impulse = of == "plant" and problem.design.dims.nu
        return self._largest(
            (lambda d: self._impulse(d, 100)) if use_impulse else self._parameters, distances
        )

    def impulse_band(self, lags: int = 50) -> Band:
        lags = require_count("lags", lags, 1, MAX_BAND_LAGS)
        return self._band(lambda at: np.arange(lags)[:, None] == at, lambda d: self._impulse(d, lags))

    def step_band(self, lags: int = 50) -> Band:
        lags = require_count("lags", lags, 1, MAX_BAND_LAGS)
        return self._band(
            lambda at: np.arange(lags)[:, None] >= at, lambda d: self._impulse(d, lags).cumsum(axis=1)
        )

    def gain_band(self, frequencies: Any) -> Band:
        """Limits on the magnitude of the frequency response, at `frequencies` in radians per unit of time."""
        problem, frequencies = self._region.problem, as_array("frequencies", frequencies).ravel()
        require_count("len(frequencies)", len(frequencies), 1, MAX_BAND_LAGS)

        def gains(draws: Draws) -> np.ndarray:
            return np.abs([model.frequency_response(frequencies) for model in models(problem, draws)])

        band = self._band(lambda at: np.exp(-1j * np.outer(frequencies * problem.records[0].dt, at)), gains)
        return band._replace(lower=np.maximum(band.lower, 0.0))

    @cached_property
    def _ellipsoid(self) -> Ellipsoid | None:
        return (
            ellipsoid(self._region) if isinstance(self._region.problem.design.structure, Regression) else None
        )

    @cached_property
    def _boundary(self) -> Boundary:
        return Boundary(self._ledger.posterior, self._region)

    @property
    def _taps(self) -> np.ndarray:
        design = self._region.problem.design
        assert isinstance(design.structure, Regression)
        return design.structure.taps(design.dims)

    @property
    def _finite_response(self) -> bool:
        return self._ellipsoid is not None and self._taps[:, 0].min() >= self._region.problem.design.dims.ny

    def _point(self, estimate: str) -> Draws:
        require_choice("estimate", estimate, POINT_ESTIMATES)
        return self._ledger.posterior._point(estimate, self._seed)

    def _exactly(self, value: float) -> Figure:
        return Figure(math.inf if self.empty else value, True)

    def _parameters(self, draws: Draws) -> np.ndarray:
        problem = self._region.problem
        design, (params, template, _) = problem.design, problem.unpack(draws.x)
        own = design.split(draws.coefficients).own
        if isinstance(design.structure, Regression):
            gain = problem.output_scale[:, None] / problem.scaling.scale[self._taps[:, 0]]
            return (design.structure.weights(template, own, design.dims) * gain).reshape(len(own), -1)
        names = [
            name
            for name in design.structure.priors(design.dims)
            if name not in design.structure.hyperparameters
        ]
        return np.hstack([*(params[name].reshape(len(own), -1) for name in names), own])

    def _impulse(self, draws: Draws, lags: int) -> np.ndarray:
        problem = self._region.problem
        own, (sy, su) = (
            problem.design.split(draws.coefficients).own,
            np.split(problem.scaling.scale, [problem.design.dims.ny]),
        )
        with np.errstate(over="ignore", invalid="ignore"):
            return (
                impulse_responses(problem.design, problem.unpack(draws.x).template, own, lags)
                * sy[:, None]
                / su
            )

    def _search(self, function: Callable[[Draws], np.ndarray]) -> Draws | None:
        """Extreme points, or None if the set is empty or seems to be unbounded."""
        if (
            self.empty
            or self._region.threshold == math.inf
            or (self._ellipsoid and self._ellipsoid.left is None)
        ):
            return None
        found, bounded = self._boundary.extremes(function)
        return found if bounded else None

    def _largest(
        self, guide: Callable[[Draws], np.ndarray], measure: Callable[[Draws], np.ndarray]
    ) -> Figure:
        found = self._search(guide)
        return Figure(
            math.inf
            if found is None
            else float(np.nan_to_num(measure(found), nan=np.inf, posinf=np.inf).max()),
            False,
        )

    def _band(
        self, functional: Callable[[np.ndarray], np.ndarray], function: Callable[[Draws], np.ndarray]
    ) -> Band:
        """`functional` gives the response's weights on taps at given lags, and `function` the response of draws."""
        dims = self._region.problem.design.dims
        shape = (len(functional(np.zeros(1))), dims.ny, dims.nu)
        lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
        if self._ellipsoid and self._finite_response and not self.empty:
            channels, lags = self._taps.T
            for i, j in np.ndindex(shape[1:]):
                middle, reach = self._ellipsoid.range_of(
                    i, 1.0 * functional(lags) * (channels == dims.ny + j)
                )
                middle = np.abs(middle) if np.iscomplexobj(middle) else middle
                lower[:, i, j], upper[:, i, j] = middle - reach, middle + reach
        elif dims.nu and (found := self._search(function)) is not None:
            values = function(found)
            lower, upper = np.fmax(values.min(axis=0), lower), np.fmin(values.max(axis=0), upper)
        return Band(lower, upper, self._finite_response)

    def to_dict(self) -> dict[str, Any]:
        figures = {"radius": self.radius, "excess_risk": self.excess_risk}
        for estimate in POINT_ESTIMATES:
            figures[f"parameter_error_{estimate}"] = self.parameter_error(estimate)
            figures[f"h2_error_{estimate}"] = self.h2_error(estimate)
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return plain(public | {"empty": self.empty} | {k: f and f._asdict() for k, f in figures.items()})

    def __str__(self) -> str:
        lines = [f"With probability at least {100 * self.confidence:.10g}%, the true system is in this set."]
        if self.empty:
            lines.append("No model of this structure was found in it, so an assumption is probably false.")
        lines += [
            f"Its radius in standard errors is {self.radius}, on {self._region.rows} scored rows.",
            f"The MAP's parameter error is at most {self.parameter_error()}.",
            f"The H2 error of the MAP's plant is at most {self.h2_error()}.",
        ]
        if self.excess_risk:
            lines.append(f"The draws' excess squared error is at most {self.excess_risk}.")
        lines.append(
            "A numerical figure comes from a search that may fall short; an infinite one says nothing."
        )
        lines += [f"Assumed: {text}" for text in self.assumed] + [
            f"WARNING: {text}" for text in self.warnings
        ]
        return "\n".join(
            [
                "Confidence set",
                *(textwrap.fill(t, 100, initial_indent="  ", subsequent_indent="    ") for t in lines),
            ]
        )

    def __repr__(self) -> str:
        return f"ConfidenceSet(confidence={self.confidence}, kl={self.kl:.4g}, warnings={len(self.warnings)})"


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
    sub-Gaussian at that level in every direction. Feedback is allowed. `lead_in` and `seed` are as in `certify`.
    """
    require_posterior(posterior)
    confidence = require_number("confidence", confidence, 0, 1)
    noise_std = None if noise_std is None else require_number("noise_std", noise_std)
    require_set_applies(posterior._problem, noise_std)
    result = set_from_ledger(
        open_ledger(posterior, lead_in=lead_in, seed=require_count("seed", seed)), confidence, noise_std, seed
    )
    for message in result.warnings:
        warnings.warn(message, SysIdWarning, stacklevel=3)
    return result


def set_from_ledger(ledger: Ledger, confidence: float, noise_std: float | None, seed: int) -> ConfidenceSet:
    share = 1.0 if noise_std is None else 1 - EXCESS_RISK_SHARE
    region, mean_loss = level_set(ledger, noise_std, _budget(ledger, share * (1 - confidence)))
    noise = (
        "Gaussian, with one unknown covariance"
        if noise_std is None
        else f"sub-Gaussian at level {noise_std:g}"
    )
    assumed = (
        f"The structure holds the true system, and given the past its innovations are {noise}.",
        *ledger.assumed,
    )
    doubts = _doubts(ledger.posterior, noise_std)
    return ConfidenceSet(confidence, noise_std, ledger.kl, assumed, doubts, ledger, region, mean_loss, seed)


def _budget(ledger: Ledger, failure: float) -> float:
    return ledger.kl + sum(ledger.prices.values()) - math.log(failure)


def _doubts(posterior: Posterior, noise_std: float | None) -> tuple[str, ...]:
    found = []
    if message := poor_excitation(posterior._problem):
        found.append(f"{message} The set is wide or unbounded in the directions that were not excited.")
    try:
        checks = check_residuals(posterior)
    except DataError as error:
        found.append(f"Whether the structure holds the true system could not be checked. {error}")
    else:
        if not (checks.white and checks.uncorrelated):
            fault = "coloured" if not checks.white else "correlated with the input"
            found.append(
                f"The residuals are {fault}, so the assumption that the structure holds the true system looks "
                "false. Try a higher order or a noise model, or rely on the sequential certificate."
            )
    measured = math.sqrt(np.linalg.eigvalsh(posterior.map().noise_cov)[-1])  # type: ignore[arg-type]
    if noise_std is not None and measured > noise_std * (1 + 3 / math.sqrt(posterior._problem.rows)):
        found.append(
            f"The residuals' deviation is {measured:.4g}, so the declared noise_std={noise_std:g} looks too small."
        )
    return tuple(found)
