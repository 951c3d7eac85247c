"""How much worse an estimate is than the best predictor: the oracle inequality (12) of arXiv:2609.08740.

With theta* the estimate and theta° the minimiser of R over the prior's support,

    R(theta*) - R(theta°) <= [R - R_hat](theta*) + [R_hat(theta*) - min R_hat] + [R_hat - R](theta°).

The first and last brackets each get half of the failure probability, and the middle one is computed.
theta° does not depend on the record, so the last has no KL. See docs/theory/mixing.md.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ...core.draws import Draws
from ...errors import NotApplicableError, require_choice, require_count, require_number
from ...families.taps.regression import Regression
from ...families.taps.sums import factored_rows
from ...inference.posterior import Posterior, sample_of
from ...lti.generator import Generator
from ...lti.system import System
from ...runtime.threads import float64
from .. import assumption_tests
from ..certificate import Certificate, announced
from .constants import DataBounds
from .envelope import Rivals
from .gaussian import GaussianFamily
from .mixing import advised, gap_certificate, with_subject
from .setting import Setting, setting_of

SHORTFALL, BEST = "the mean loss above its least value", "the best predictor's own gap"


class Excess(NamedTuple):
    certificate: Certificate
    setting: Setting
    name: str
    theta: np.ndarray
    predictor: System
    rivals: Rivals


@float64
def excess_risk_bound(
    posterior: Posterior,
    estimate: str = "map",
    confidence: float = 0.95,
    *,
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
    excitation: float | None = None,
    form: str | None = None,
    seed: int = 0,
) -> Certificate:
    """Bound an estimate's expected loss less the least one in the prior's support: the oracle inequality (12).

    Parameters
    ----------
    posterior, confidence, generator, data_bounds, form, seed
        As in `certify` with the method "mixing".
    estimate
        "map", "mep" or "draw".
    excitation
        A lower bound on the spectrum of the signals that the predictor reads. Only a `GaussianPrior` needs it, to
        limit the size of the best taps. It follows from the `generator`, if there is one.

    Returns
    -------
    Certificate
        Its `bound` is in the units of the loss.
    """
    setting = setting_of(sample_of(posterior).problem, generator, data_bounds, form)
    if excitation is not None:
        setting = with_excitation(setting, excitation)
    found = excess_of(posterior, setting, estimate, confidence, seed, excitation)
    return announced(finished(found.certificate, found, 1.0))


def with_excitation(setting: Setting, excitation: float) -> Setting:
    """With what the user has declared, and any objection that the record has to it."""
    excitation = require_number("excitation", excitation)
    record = setting.problem.records[0][: assumption_tests.MAX_ROWS]
    read = np.hstack([record.y, record.u]) if setting.family.reads_outputs else record.u
    objections = []
    if (seen := assumption_tests.spectrum_falls_to(read)) < excitation:
        objections.append(
            f"The declared excitation={excitation:g} looks too large: the spectrum falls to {seen:.4g}."
        )
    assumption = f"The spectrum of the signals that the predictor reads is at least {excitation:.4g}."
    return replace(setting, declared=(assumption,), warnings=(*setting.warnings, *objections))


def excess_of(
    posterior: Posterior,
    setting: Setting,
    estimate: str,
    confidence: float,
    seed: int,
    curvature: float | None,
) -> Excess:
    """`curvature` is half of a lower bound on the expected loss's Hessian, if one is known."""
    sample = sample_of(posterior)
    require_choice("estimate", estimate, ("map", "mep", "draw"))
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    rivals, convex, failure = _rivals(setting, curvature), setting.family.convex, (1 - confidence) / 2
    floor = _convex_floor(setting, rivals.radii) if convex else _floor_from_map(sample.point("map"), setting)
    setting, subject = with_subject(sample, setting, estimate, seed)
    gap = gap_certificate(setting, subject, failure)
    shortfall = max(gap.empirical - (floor if floor > 0 else 0.0), 0.0)
    theorem = setting.theorem(failure * math.exp(-subject.selection), sign=-1)
    best = replace(theorem, predictors=rivals.bounds, cells=None).gap(0.0).value
    bound, checked, assumed = shortfall + gap.bound + best, gap.checked, gap.assumed
    if convex:
        checked += ("The least mean loss is bounded from below by convexity.",)
    else:
        assumed += ("The search found the global mode of the posterior.",)
    result = replace(
        gap,
        quantity=f"the expected {setting.loss.title} of {subject.name}, less the least one in the "
        "prior's support,",
        confidence=confidence,
        bound=bound,
        terms={SHORTFALL: shortfall, **gap.terms, BEST: best},
        checked=checked,
        assumed=assumed,
        details={**gap.details, "excess_risk": bound},
        _above=0.0,
    )
    theta, model = setting.family.theta(subject.draws), setting.problem.models(subject.draws)[0]
    return Excess(result, setting, subject.name, theta, model.predictor, rivals)


def _rivals(setting: Setting, curvature: float | None) -> Rivals:
    """Where the minimiser of R lies. Under a Gaussian prior, its predictions have no more power than y itself."""
    family = setting.family
    if not isinstance(family, GaussianFamily):
        return Rivals(family.radii, family.bounds)
    if not setting.loss.quadratic:
        raise NotApplicableError(
            "Under a Gaussian prior, the size of the best taps is limited only for the quadratic loss. Fit with "
            'loss="quadratic", or with a bs.TruncatedGaussianPrior.'
        )
    curvature = curvature or setting.excitation
    if not curvature or not math.isfinite(squared_norm := setting.output_power / curvature):
        raise NotApplicableError(
            "Under a Gaussian prior, the best taps can be of any size unless the outputs' power is finite and the "
            "spectrum of the signals that the predictor reads has a floor. Declare `excitation=`, pass a "
            "`generator` that has one, or fit with a bs.TruncatedGaussianPrior."
        )
    return family.ball(math.sqrt(squared_norm))


def finished(result: Certificate, found: Excess, curvature: float) -> Certificate:
    """Finish a `result` whose bound is the excess risk over `curvature`."""
    excess = found.certificate
    terms = {name: value / curvature if curvature else math.inf for name, value in excess.terms.items()}
    return advised_on(replace(result, terms=terms), found, result.trivial * curvature)


def advised_on(result: Certificate, found: Excess, enough: float) -> Certificate:
    """Say what would help a vacuous `result`, for which an excess risk below `enough` would have done."""
    excess, shortfall = found.certificate.bound, found.certificate.terms[SHORTFALL]
    return advised(result, found.setting, room=enough - shortfall, gap=excess - shortfall)


def _convex_floor(setting: Setting, radii: np.ndarray) -> float:
    """A lower bound on R-hat over the box. A tangent plane gives one wherever the descent stops."""
    problem = setting.problem
    structure, dims = problem.design.structure, problem.design.dims
    assert isinstance(structure, Regression)
    if setting.loss.quadratic:
        rows = factored_rows(structure, dims, setting.signals).rows
    else:
        rows = np.vstack(list(structure.row_blocks(dims, setting.signals)))
    regressors, y = rows[:, : structure.width(dims)], rows[:, -dims.ny :]
    unit, floors = setting.zero_loss or 1.0, [0.0]

    def relative_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        errors = y - regressors @ theta.reshape(dims.ny, -1).T
        value = setting.loss(errors).sum() / problem.rows
        gradient = -(setting.loss.gradient(errors).T @ regressors).ravel() / problem.rows
        floors.append(value - gradient @ theta - np.abs(gradient) @ radii)
        return value / unit, gradient / unit

    start = np.clip(np.linalg.lstsq(regressors, y)[0].T.ravel(), -radii, radii)
    box, options = optimize.Bounds(-radii, radii), {"maxfun": 200, "ftol": 1e-14, "gtol": 1e-10}
    optimize.minimize(relative_loss, start, jac=True, method="L-BFGS-B", bounds=box, options=options)
    return float(np.nanmax(floors))


def _floor_from_map(point: Draws, setting: Setting) -> float:
    """The MAP minimises lambda R-hat - ln(prior), so the prior's range limits how far R-hat can fall."""
    problem, family, lam = setting.problem, setting.family, setting.problem.observation.inverse_temperature
    if lam is None:
        if problem.design.dims.ny > 1 or not setting.loss.homogeneous:
            raise NotApplicableError(
                "With the noise inferred, this MAP does not minimise the plain mean loss. Fit with "
                "`inverse_temperature=theory_temperature(structure, data, generator=generator)`."
            )
        whitener = problem.observation.whitener(point.params)[0]
        lam = problem.rows * setting.loss.energy(whitener).item()  # the loss of a unit error is 1
        lam /= problem.learned.widening
    prior_range = family.log_prior(family.theta(point)) - family.log_prior(family.radii)
    return setting.mean_loss(point) - prior_range / lam
