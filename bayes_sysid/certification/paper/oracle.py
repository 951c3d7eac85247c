"""How far an estimate is from the best predictor: (12) to (14) and Remark D.10 of arXiv:2609.08740.

With theta* the estimate and theta° the minimiser of R over the prior's support,

    R(theta*) - R(theta°) <= [R - R_hat](theta*) + [R_hat(theta*) - min R_hat] + [R_hat - R](theta°).

The first and last brackets each get half of the failure probability, and the middle one is computed.
theta° does not depend on the record, so the last has no KL. See docs/theory/mixing.md.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from ...core.draws import Draws
from ...errors import NotApplicableError, require_choice, require_count, require_number
from ...families.taps.regression import Regression
from ...families.taps.sums import factored_rows
from ...inference.posterior import Posterior, sample_of
from ...lti.generator import Generator
from ...lti.norms import h2_norm
from ...lti.system import System
from ...runtime.threads import float64
from .. import assumption_tests
from ..certificate import Certificate, announced
from . import single
from .constants import DataBounds
from .mixing import advised, gap_certificate, subject_of
from .setting import Setting, setting_of

SHORTFALL, BEST = "the mean loss above its least value", "the best predictor's own gap"


class Excess(NamedTuple):
    certificate: Certificate
    setting: Setting
    name: str
    theta: np.ndarray
    predictor: System


@float64
def excess_risk_bound(
    posterior: Posterior,
    estimate: str = "map",
    confidence: float = 0.95,
    *,
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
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

    Returns
    -------
    Certificate
        Its `bound` is in the units of the loss.
    """
    found = _excess(posterior, estimate, confidence, seed, generator, data_bounds, form)
    return announced(_advised(found.certificate, found, 1.0))


@float64
def parameter_error_bound(
    posterior: Posterior,
    estimate: str = "map",
    confidence: float = 0.95,
    *,
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
    convexity: float | None = None,
    form: str | None = None,
    seed: int = 0,
) -> Certificate:
    """Bound the squared distance from an estimate's parameters to the best ones in the prior's support: (13).

    Parameters
    ----------
    posterior, estimate, confidence, generator, data_bounds, form, seed
        As in `excess_risk_bound`.
    convexity
        A lower bound on the expected loss's Hessian over that support. For FIR or ARX with the quadratic loss it
        follows from the `generator`.

    Returns
    -------
    Certificate
        Its `bound` is in the parameters' units squared.
    """
    found = _excess(posterior, estimate, confidence, seed, generator, data_bounds, form)
    family, result = found.setting.family, found.certificate
    if convexity is not None:
        convexity = require_number("convexity", convexity)
        assumption = f"The expected loss's Hessian is at least {convexity:.4g} all over the prior's support."
        objections = _against_convexity(found.setting, convexity)
        result = replace(result, assumed=(*result.assumed, assumption), warnings=result.warnings + objections)
    elif family.convex and found.setting.loss.quadratic and generator is not None:
        convexity = 2 * generator.excitation("joint" if family.reads_outputs else "input")
    else:
        raise NotApplicableError(
            "The parameter error needs a strongly convex expected loss. That follows from a `generator` for "
            "FIR or ARX with the quadratic loss. Otherwise declare `convexity=`, or use `h2_error_bound`."
        )
    result = replace(
        result,
        quantity=f"the squared distance from the parameters of {found.name} to the best ones",
        bound=single.parameter_error(result.bound, convexity=convexity),
        trivial=_square(np.abs(found.theta) + family.radii),
        trivial_reason="which the prior's support allows",
        details={**result.details, "convexity": convexity},
        baselines={"zero": _square(found.theta)},
    )
    return announced(_advised(result, found, convexity / 2))


@float64
def h2_error_bound(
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
    """Bound the squared H2 distance from an estimate's predictor to the best one: (14).

    It needs the quadratic loss, and a state-space family must hold the optimal predictor.

    Parameters
    ----------
    posterior, estimate, confidence, generator, data_bounds, form, seed
        As in `excess_risk_bound`.
    excitation
        A lower bound on the spectrum of the signals that the predictor reads. It follows from the `generator`, if
        there is one.

    Returns
    -------
    Certificate
        Its `bound` is on the summed squared errors of the predictor's weights.
    """
    if not sample_of(posterior).problem.observation.loss.quadratic:
        raise NotApplicableError('The H2 error needs the quadratic loss. Fit with loss="quadratic".')
    found = _excess(posterior, estimate, confidence, seed, generator, data_bounds, form)
    family = found.setting.family
    assumed = list(found.certificate.assumed)
    objections = found.certificate.warnings
    if excitation is not None:
        excitation = require_number("excitation", excitation)
        assumed.append(f"The spectrum of the signals that the predictor reads is at least {excitation:.4g}.")
        objections += _against_excitation(found.setting, excitation)
    elif generator is not None:
        excitation = generator.excitation("joint" if family.reads_outputs else "input")
    else:
        raise NotApplicableError(
            "The H2 error needs a lower bound on the spectrum of the signals that the predictor reads. "
            "Declare `excitation=`, or pass a `generator`."
        )
    if family.convex:
        best, trivial = "the best one in the prior's support", _square(np.abs(found.theta) + family.radii)
    else:  # [C; A] is a contraction, so a predictor's H2 norm is at most the norm of its coefficients
        sizes = [math.hypot(*values[family.poles :]) for values in (found.theta, family.radii)]
        best, trivial = "the optimal one", _square(np.array([sum(sizes)]))
        assumed.append(
            "The prior's support holds the best of all linear predictors that read the same signals with the "
            "same delay."
        )
    result = replace(
        found.certificate,
        quantity=f"the squared H2 distance from the predictor of {found.name} to {best}",
        bound=single.h2_error(found.certificate.bound, excitation=excitation),
        trivial=trivial,
        trivial_reason="which the prior's support allows",
        assumed=tuple(assumed),
        details={**found.certificate.details, "excitation": excitation},
        baselines={"zero": h2_norm(found.predictor) ** 2},
        warnings=objections,
    )
    return announced(_advised(result, found, excitation))


def hankel_error_bound(
    posterior: Posterior,
    estimate: str = "map",
    confidence: float = 0.95,
    *,
    block_rows: int,
    block_columns: int,
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
    excitation: float | None = None,
    form: str | None = None,
    seed: int = 0,
) -> Certificate:
    """Bound the error in a block Hankel matrix of the predictor's response: Remark D.10.

    Parameters
    ----------
    posterior, estimate, confidence, generator, data_bounds, excitation, form, seed
        As in `h2_error_bound`, whose conditions it shares.
    block_rows, block_columns
        The matrix's size, in blocks.

    Returns
    -------
    Certificate
        Its `bound` is on the error's Frobenius norm, which is not squared.
    """
    p, q = require_count("block_rows", block_rows, 1), require_count("block_columns", block_columns, 1)
    sources: Any = {"generator": generator, "data_bounds": data_bounds, "excitation": excitation}
    h2 = h2_error_bound(posterior, estimate, confidence, form=form, seed=seed, **sources)
    bound, trivial, zero = (
        single.hankel_error(squared, excitation=1.0, block_rows=p, block_columns=q)
        for squared in (h2.bound, h2.trivial, h2.baselines["zero"])
    )
    return replace(
        h2,
        quantity=h2.quantity.replace("squared H2 distance", f"distance in {p} x {q} block Hankel matrices"),
        bound=bound,
        trivial=trivial,
        baselines={"zero": zero},
        terms={f"the root of {min(p, q)} times the bound on the squared H2 distance": bound},
        details={**h2.details, "squared_h2_distance": h2.bound, "squared_h2_terms": h2.terms},
    )


def _excess(posterior: Posterior, estimate: str, confidence: float, seed: int, *constants: Any) -> Excess:
    """`constants` are the generator, the data's bounds and the form."""
    sample = sample_of(posterior)
    require_choice("estimate", estimate, ("map", "mep", "draw"))
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    setting, failure = setting_of(sample.problem, *constants), (1 - confidence) / 2
    convex = setting.family.convex
    floor = _convex_floor(setting) if convex else _floor_from_map(sample.point("map"), setting)
    subject = subject_of(sample, estimate, seed)
    gap = gap_certificate(setting, subject, failure)
    shortfall = max(gap.empirical - (floor if floor > 0 else 0.0), 0.0)
    best = setting.theorem(failure * math.exp(-subject.selection), sign=-1, uniform=True).gap(0.0).value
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
    theta, model = setting.family.theta(subject.draws.params), setting.problem.models(subject.draws)[0]
    return Excess(result, setting, subject.name, theta, model.predictor)


def _against_excitation(setting: Setting, excitation: float) -> tuple[str, ...]:
    record = setting.problem.records[0][: assumption_tests.MAX_ROWS]
    read = np.hstack([record.y, record.u]) if setting.family.reads_outputs else record.u
    if (seen := assumption_tests.spectrum_falls_to(read)) >= excitation:
        return ()
    return (f"The declared excitation={excitation:g} looks too large: the spectrum falls to {seen:.4g}.",)


def _against_convexity(setting: Setting, convexity: float) -> tuple[str, ...]:
    """For FIR and ARX with the quadratic loss, the Hessian is twice the regressors' covariance."""
    problem, structure, dims = setting.problem, setting.problem.design.structure, setting.problem.design.dims
    if not isinstance(structure, Regression) or not setting.loss.quadratic:
        return ()
    width = structure.width(dims)
    root = factored_rows(structure, dims, problem.signals).rows[:, :width]
    seen = 2 * np.linalg.svd(root, compute_uv=False)[-1] ** 2 / problem.rows
    if seen >= convexity * max(1 - (math.sqrt(width) + 5) / math.sqrt(problem.rows), 0.0) ** 2:
        return ()
    return (f"The declared convexity={convexity:g} looks too large: on the record it is {seen:.4g}.",)


def _advised(result: Certificate, found: Excess, curvature: float) -> Certificate:
    """Finish a `result` whose bound is the excess risk over `curvature`."""
    excess, shortfall = found.certificate, found.certificate.terms[SHORTFALL]
    terms = {name: value / curvature if curvature else math.inf for name, value in excess.terms.items()}
    room = result.trivial * curvature - shortfall
    return advised(replace(result, terms=terms), found.setting, room=room, gap=excess.bound - shortfall)


def _convex_floor(setting: Setting) -> float:
    """A lower bound on R-hat over the box. A tangent plane gives one wherever the descent stops."""
    problem, radii = setting.problem, setting.family.radii
    structure, dims = problem.design.structure, problem.design.dims
    assert isinstance(structure, Regression)
    if setting.loss.quadratic:
        rows = factored_rows(structure, dims, problem.signals).rows
    else:
        rows = np.vstack(list(structure.row_blocks(dims, problem.signals)))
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
    prior_range = family.log_prior(family.theta(point.params)) - family.log_prior(family.radii)
    return setting.mean_loss(point) - prior_range / lam


def _square(vector: np.ndarray) -> float:
    size = math.hypot(*vector)
    return size * size
