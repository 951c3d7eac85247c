"""Error bounds for regularised least squares, in the kernel's norm. Proofs: docs/theory/ridge.md."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.design import Design
from ..data.record import Data
from ..data.scaling import Scaling
from ..errors import DataError, NotApplicableError, require_number
from ..families.kernel.ridge import RidgeFit, factor_of, tables
from ..families.kernel.spectrum import Spectrum
from ..families.kernel.structure import KernelRegression
from ..families.taps.regression import Regression
from ..inference.posterior import Posterior, sample_of
from ..lti.arrays import as_array
from ..runtime.batches import take_rows
from ..runtime.threads import float64
from .assumption_tests import require_every_row
from .certificate import Certificate, announced
from .start import against_start, assumed_start

ROUNDING = 1e-6  # of its norm, by which a MAP may differ from the ridge estimate. The bound pays for it


@dataclass(frozen=True, eq=False)
class _Ridge:
    """w minimises |y - Xw|^2 + penalty |w|^2, where X is the design's regressors times `root`.

    `certified` is a posterior's MAP in the same coordinates, which is w only if nothing else weighed on it.
    """

    design: Design
    records: tuple[Data, ...]
    scaling: Scaling
    root: np.ndarray
    penalty: float
    norm_name: str
    certified: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return sum(map(len, self.design.signals(self.records, self.scaling)))

    def spectrum(self, clean: np.ndarray | None = None) -> Spectrum:
        """For the measured outputs, or for `clean` ones in their place."""

        def blocks(start: int = 0) -> Iterator[np.ndarray]:
            for table in tables(self.design, self.records, self.scaling):
                x, y = np.hsplit(table, [len(self.root)])
                yield np.hstack([x @ self.root, y if clean is None else clean[start : start + len(y)]])
                start += len(y)

        return Spectrum.of(factor_of(blocks()), self.root.shape[1], self.rows)

    def missed(self) -> float:
        """The root of the summed squared distances of the k(x_i, .) from the centres' span."""
        structure, dims = self.design.structure, self.design.dims
        if not isinstance(structure, KernelRegression) or structure.kernel == "linear":
            return 0.0
        features, total, complete = structure.features, 0.0, structure.centers is None
        centers = {center.tobytes() for center in features.centers}
        for record in self.design.signals(self.records, self.scaling):
            for start, stop in record.stretches(4096):
                x = Regression.regressors(structure, record.rows(start - structure.memory, stop), dims)
                complete = complete and all(point.tobytes() in centers for point in x / features.lengths)
                total += np.maximum(1 - (features(x) ** 2).sum(axis=1), 0).sum()
        rounding = 1e-15 * self.rows * len(centers)
        return 0.0 if complete else math.sqrt(total + rounding)


@float64
def ridge_certificate(
    estimate: RidgeFit | Posterior,
    *,
    noise_bound: float | None = None,
    norm_bound: float | None = None,
    noise_free: Any = None,
) -> Certificate:
    """Bound the distance of a ridge estimate from the least-norm interpolant of the noise-free outputs.

    This is Theorem 1.2 with its constants::

        |f - interpolant| <= bias + gain |noise|

    It holds for every noise sequence, so lags and a ridge or a kernel chosen on the record are covered.

    Parameters
    ----------
    estimate
        A `kernel_ridge` fit, or the posterior of a FIR, ARX or kernel regression with one output, whose MAP is then
        meant. A MAP that an option such as `stable=True` has moved off the ridge estimate is refused.
    noise_bound
        A bound on each output's root mean square noise over the fitted rows, in the outputs' units.
    norm_bound
        A bound on the true function's norm in the kernel's space. With several outputs, that is the root of the sum of
        their squared norms.
    noise_free
        In a simulation, in place of both bounds: the records' y less their noise, (N, ny).

    Returns
    -------
    Certificate
        Its `bound` is a distance in the kernel's norm, and holds with confidence 1.
    """
    ridge = _ridge_of(estimate)
    if [noise_bound is None, norm_bound is None] != [noise_free is not None] * 2:
        raise ValueError("Give `noise_bound` with `norm_bound`, or else `noise_free` alone.")
    spectrum, missed, rows, penalty = ridge.spectrum(), ridge.missed(), ridge.rows, ridge.penalty
    if not penalty and not spectrum.resolved.all():
        raise NotApplicableError("The Gram matrix is singular, so no gain is finite. Use a `ridge`.")
    weights, gain = spectrum.weights(penalty), float(spectrum.gains(penalty).max())
    shrinkage, norm = penalty / (spectrum.singular**2 + penalty), float(np.linalg.norm(weights))
    apart, start = _distance_of_the_map(ridge, weights), assumed_start(ridge.design)

    if noise_free is None:
        values = rows * ridge.design.dims.ny
        size = require_number("norm_bound", norm_bound)
        noise = require_number("noise_bound", noise_bound, -math.ulp(0.0)) * math.sqrt(values)
        bias, distance = size * (1.0 if missed else float(shrinkage.max())), math.nan
        _require_consistent(spectrum, noise + missed * size, size)
        checked = "The two declared bounds do not contradict the record."
        assumed = (
            f"The outputs are a function of norm at most {size:g}, plus noise whose root mean square on the "
            f"fitted rows is at most {noise_bound:g}{' in each output' if values > rows else ''}."
        )
    else:
        clean, noise = _clean_outputs(ridge, noise_free)
        exact = ridge.spectrum(clean)
        if missed or not exact.resolved.all():
            raise NotApplicableError(
                "The Gram matrix is singular to rounding or was truncated, so the interpolant cannot be "
                "computed. Give `noise_bound` and `norm_bound` instead."
            )
        if exact.beyond.sum() > 1e-16 * (clean**2).sum():
            raise DataError("No function of this model passes through `noise_free`. Give its outputs.")
        target = exact.weights(0.0)
        size, distance = float(np.linalg.norm(target)), float(np.linalg.norm(weights - target))
        bias = float(np.linalg.norm((shrinkage / exact.singular)[:, None] * exact.along))
        checked = "A function of the model passes through the noise-free outputs."
        assumed, start = "`noise_free` holds the outputs without their noise.", ()  # that check covers it

    terms = {"the bias of the regularisation": bias, "the noise": gain * noise}
    if apart:
        terms["the MAP's rounding"] = apart
    notes = ["The interpolant is the true function's part that these regressors can see, and no more of it."]
    if missed:
        terms["the low-rank approximation"] = gain * missed * size
        notes.append("The centres do not span every point, so the bias is bounded only by the whole norm.")
    details = {"ridge": penalty / rows, "gain": gain, "norm": norm}
    if not isinstance(structure := ridge.design.structure, KernelRegression):
        assert isinstance(structure, Regression)
        channels, scale = structure.taps(ridge.design.dims)[:, 0], ridge.scaling.scale
        stretch = np.linalg.norm(ridge.root[: len(channels)] / scale[channels, None], 2)
        details["tap_error"] = float(stretch) * sum(terms.values())
        notes.append(f"So the taps are within {details['tap_error']:.4g} of the interpolant's, in 2-norm.")
    if ridge.design.offset:
        notes.append("The offset from the outputs' mean counts in the norm, as one more coefficient.")
    objections = against_start(sample_of(estimate), 0) if start else []
    certificate = Certificate(
        method="ridge",
        estimate="map" if isinstance(estimate, Posterior) else "ridge",
        quantity=f"the distance from the noise-free outputs' least-norm interpolant, in {ridge.norm_name},",
        confidence=1.0,
        bound=sum(terms.values()),
        empirical=distance,
        kl=0.0,
        trivial=size,
        trivial_reason="which the zero function achieves",
        rows=rows,
        terms=terms,
        checked=(checked,) if ridge.certified is None else (checked, "The MAP is the ridge estimate."),
        assumed=(assumed, *start),
        notes=tuple(notes),
        details=details,
        warnings=tuple(objections),
    )
    return announced(certificate)


def ridge_variance_certificate(
    fit: RidgeFit, *, output_bound: float, kernel_bound: float | None = None, confidence: float = 0.95
) -> Certificate:
    """Bound the distance of a ridge estimate from the one that endless data would give at the same ridge.

    For N independent pairs from one law::

        |f - f_ridge| <= kappa Y / (ridge sqrt(N (1 - confidence)))

    It replaces the variance term in the proof of Theorem 1.1, whose stability argument does not cover all of the
    space. The bias of f_ridge has no rate and is left out.

    Parameters
    ----------
    fit
        The result of `kernel_ridge`.
    output_bound
        Y, the largest norm that a row of outputs can have, in their units.
    kernel_bound
        kappa, where k(x, x) <= kappa^2 for every possible x. Only the linear kernel needs it.
    confidence
        The probability of the statement.

    Returns
    -------
    Certificate
        Its `bound` is a distance in the kernel's norm.
    """
    if not isinstance(fit, RidgeFit):
        raise ValueError(f"Expected the result of `bs.kernel_ridge`, not {type(fit).__name__}.")
    confidence = require_number("confidence", confidence, 0, 1)
    Y, kappa = fit._bounds("The variance bound", output_bound, kernel_bound)
    terms = {"the sampling of the pairs": kappa * Y / (fit.ridge * math.sqrt(fit.rows * (1 - confidence)))}
    if missed := _ridge_of(fit).missed():
        errors = math.sqrt(fit.rows * np.trace(fit.model.noise_cov))
        terms["the low-rank approximation"] = errors * missed / (fit.rows * fit.ridge)
    return Certificate(
        method="ridge variance",
        estimate="ridge",
        quantity="the distance from the estimate of endless data at the same ridge, in the kernel's norm,",
        confidence=confidence,
        bound=sum(terms.values()),
        empirical=math.nan,
        kl=0.0,
        trivial=fit.norm + Y / (2 * math.sqrt(fit.ridge)),
        trivial_reason="which the two functions' norms allow",
        rows=fit.rows,
        terms=terms,
        checked=(
            "The ridge and the length scale were given.",
            "The record keeps within the declared bounds.",
        ),
        assumed=(
            "The pairs are independent draws from one law, which keeps within the declared bounds.",
            "The kernel and the ridge were chosen without looking at the record.",
        ),
        notes=("The bias of the regularisation is not included.",),
        details={"ridge": fit.ridge, "stability": fit.stability(output_bound=Y, kernel_bound=kernel_bound)},
    )


def _ridge_of(estimate: RidgeFit | Posterior) -> _Ridge:
    if isinstance(estimate, RidgeFit):
        root, penalty = np.eye(len(estimate.model.coefficients)), estimate.rows * estimate.ridge
        fitted = estimate._design, estimate._records, estimate._scaling
        return _Ridge(*fitted, root, penalty, "the kernel's norm")
    if not isinstance(estimate, Posterior):
        raise ValueError(f"Expected what `bs.kernel_ridge` or `bs.fit` gives, not {type(estimate).__name__}.")
    problem, point = sample_of(estimate).problem, take_rows(sample_of(estimate).point("map"), 0)
    params = point.params
    design, structure, sy = problem.design, problem.design.structure, float(problem.output_scale[0])
    require_every_row(problem, "The bound on a ridge estimate")
    if design.disturbance:
        raise NotApplicableError(
            'This fit has a disturbance, so its MAP is no ridge estimate. Fit with disturbance="white".'
        )
    least_squares = problem.observation.loss.quadratic and design.dims.ny == 1
    if not (isinstance(structure, Regression) and least_squares) or structure.prior or design.prior.given:
        raise NotApplicableError(
            "The MAP is a ridge estimate only for FIR, ARX and KernelRegression with their own kernel prior, one "
            "output and the quadratic loss. Use `certify` for this posterior."
        )
    prior = design.coefficient_prior(params, problem.scaling.scale)
    scale = np.asarray(prior.scale)
    root, certified = np.diag(sy * scale), point.coefficients / scale
    if prior.precision is not None:
        factor = np.linalg.cholesky(np.asarray(prior.precision))
        root, certified = root @ np.linalg.inv(factor).T, certified @ factor
    lam, whitener = problem.observation.inverse_temperature, problem.observation.whitener(params)
    widening = problem.learned.widening
    noise = widening * float(sy / whitener[0, 0]) ** 2 if lam is None else problem.rows / (2 * lam)
    fitted = design, problem.records, problem.scaling
    if not isinstance(structure, KernelRegression):
        return _Ridge(*fitted, root, noise, "prior standard deviations", certified)
    amplitude, padding = root[0, 0], slice(len(structure.features.centers), structure.width(design.dims))
    root, certified = np.delete(root, padding, axis=1) / amplitude, np.delete(certified, padding) * amplitude
    return _Ridge(*fitted, root, noise / amplitude**2, "the kernel's norm", certified)


def _distance_of_the_map(ridge: _Ridge, weights: np.ndarray) -> float:
    """From the ridge estimate's `weights`. The numbers are compared, so no option of a fit can go unnoticed."""
    if ridge.certified is None:
        return 0.0
    apart, norm = float(np.linalg.norm(ridge.certified - weights[:, 0])), float(np.linalg.norm(weights))
    if not apart <= ROUNDING * norm:
        raise NotApplicableError(
            f"This MAP is not the ridge estimate: it lies {apart:.3g} from it in {ridge.norm_name}, where the "
            f"estimate's own norm is {norm:.3g}. An option such as `stable=True` moves it. Fit without that, or use "
            "`certify` for this posterior."
        )
    return apart


def _clean_outputs(ridge: _Ridge, noise_free: Any) -> tuple[np.ndarray, float]:
    """The noise-free outputs of the fitted rows, less their centre, and the length of the noise."""
    measured = np.vstack([record.y for record in ridge.records])
    clean = as_array("noise_free", noise_free, measured.shape)
    fitted = np.concatenate([np.arange(len(record)) >= ridge.design.skip for record in ridge.records])
    center = ridge.scaling.center[: clean.shape[1]]
    return clean[fitted] - center, float(np.linalg.norm((measured - clean)[fitted]))


def _require_consistent(spectrum: Spectrum, noise: float, size: float) -> None:
    """A function within both bounds would have |y - Xw|^2 + a |w|^2 <= noise^2 + a size^2, for every a."""
    penalties = (spectrum.singular[0] ** 2 or 1.0) * np.geomspace(1e-16, 1e4, 200)
    rounding = 1e-20 * spectrum.total
    allowed = (noise**2 + penalties * size**2) * (1 + 1e-9) + rounding
    if np.any(spectrum.objective(penalties).sum(axis=1) > allowed):
        raise DataError(
            "No function within `norm_bound` comes within `noise_bound` of the outputs, so one of the two "
            "is too small. Raise it."
        )
