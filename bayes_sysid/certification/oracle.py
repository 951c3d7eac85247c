"""How far an estimate is from the best predictor: (12) to (14) and Remark D.10 of arXiv:2609.08740.

With theta* the estimate and theta° the minimiser of R over the prior's support,

    R(theta*) - R(theta°) <= [R - R_hat](theta*) + [R_hat(theta*) - min R_hat] + [R_hat - R](theta°).

The first and last brackets each get half of the failure probability, and the middle one is computed.
theta° does not depend on the record, so the last has no KL. See docs/theory/mixing.md.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ..errors import NotApplicableError, require_choice, require_count, require_number
from ..inference.posterior import Posterior, require_posterior
from ..inference.runtime import float64
from ..losses import loss_of
from ..lti.generator import Generator
from ..lti.norms import h2_norm
from ..lti.system import System
from ..risk.regression import factored_rows, row_blocks
from ..structures.base import Regression
from . import doubts
from .certificate import Certificate, announced
from .mixing import advised, gap_certificate, subject_of
from .paper import single
from .paper.constants import DataBounds
from .premises import LOSS_NAMES, Setting, setting_of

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
    """The oracle inequality (12): the expected loss of `estimate`, less the least one in the prior's support.

    `estimate` is "map", "mep" or "draw". The other arguments are those of `certify(method="mixing")`.
    """
    found = _excess(posterior, estimate, confidence, generator, data_bounds, form, seed)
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
    """(13): the squared distance from the parameters of `estimate` to the best ones in the prior's support.

    `convexity` is a lower bound on the expected loss's Hessian over that support. For FIR or ARX with the
    quadratic loss it follows from the `generator`.
    """
    found = _excess(posterior, estimate, confidence, generator, data_bounds, form, seed)
    family, result = found.setting.family, found.certificate
    if convexity is not None:
        convexity = require_number("convexity", convexity)
        premise = f"The expected loss's Hessian is at least {convexity:.4g} throughout the prior's support."
        objections = _against_convexity(found.setting, convexity)
        result = replace(result, assumed=(*result.assumed, premise), warnings=result.warnings + objections)
    elif family.convex and posterior.loss == "quadratic" and generator is not None:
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
    """(14): the squared H2 distance from the predictor of `estimate` to the best one, for the quadratic loss.

    `excitation` is a lower bound on the spectrum of the signals that the predictor reads. It follows from the
    `generator`, if there is one. A state-space family must hold the optimal predictor.
    """
    require_posterior(posterior)
    if posterior.loss != "quadratic":
        raise NotApplicableError(
            'The H2 error follows only from the quadratic loss. Fit with loss="quadratic".'
        )
    found = _excess(posterior, estimate, confidence, generator, data_bounds, form, seed)
    family, assumed, objections = (
        found.setting.family,
        list(found.certificate.assumed),
        found.certificate.warnings,
    )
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
    """Remark D.10: the Frobenius norm of the error in a block Hankel matrix of the predictor's response.

    The conditions are those of `h2_error_bound`.
    """
    p, q = require_count("block_rows", block_rows, 1), require_count("block_columns", block_columns, 1)
    h2 = h2_error_bound(
        posterior,
        estimate,
        confidence,
        generator=generator,
        data_bounds=data_bounds,
        excitation=excitation,
        form=form,
        seed=seed,
    )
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


def _excess(
    posterior: Posterior,
    estimate: str,
    confidence: float,
    generator: Generator | None,
    data_bounds: DataBounds | None,
    form: str | None,
    seed: int,
) -> Excess:
    require_posterior(posterior)
    require_choice("estimate", estimate, ("map", "mep", "draw"))
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    setting, failure = setting_of(posterior._problem, generator, data_bounds, form), (1 - confidence) / 2
    convex = setting.family.convex
    floor = _convex_floor(setting) if convex else _floor_from_map(posterior, setting)
    subject = subject_of(posterior, estimate, seed)
    gap = gap_certificate(setting, subject, failure)
    terms = {
        SHORTFALL: max(gap.empirical - (floor if floor > 0 else 0.0), 0.0),
        **gap.terms,
        BEST: setting.theorem(failure * math.exp(-subject.selection), sign=-1, uniform=True).gap(0.0).value,
    }
    result = replace(
        gap,
        quantity=f"the expected {LOSS_NAMES[posterior.loss]} of {subject.name}, less the least one in the "
        "prior's support,",
        confidence=confidence,
        bound=sum(terms.values()),
        terms=terms,
        checked=gap.checked + ("The least mean loss is bounded from below by convexity.",) * convex,
        assumed=gap.assumed + ("The search found the global mode of the posterior.",) * (not convex),
        details={**gap.details, "excess_risk": sum(terms.values())},
        _above=0.0,
    )
    theta = setting.family.theta(setting.problem.unpack(subject.x).params)
    model = posterior.draw(seed) if estimate == "draw" else getattr(posterior, estimate)()
    return Excess(result, setting, subject.name, theta, model.predictor)


def _against_excitation(setting: Setting, excitation: float) -> tuple[str, ...]:
    record = setting.problem.records[0][: doubts.MAX_ROWS]
    read = np.hstack([record.y, record.u]) if setting.family.reads_outputs else record.u
    if (seen := doubts.spectrum_falls_to(read)) >= excitation:
        return ()
    return (
        f"The declared excitation={excitation:g} looks too large: the record's spectrum falls to {seen:.4g}.",
    )


def _against_convexity(setting: Setting, convexity: float) -> tuple[str, ...]:
    """For FIR and ARX with the quadratic loss, the Hessian is twice the regressors' covariance."""
    problem, structure, dims = setting.problem, setting.problem.design.structure, setting.problem.design.dims
    if not isinstance(structure, Regression) or problem.loss != "quadratic":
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
    if problem.loss == "quadratic":
        rows = factored_rows(structure, dims, problem.signals).rows
    else:
        rows = np.vstack(list(row_blocks(structure, dims, problem.signals)))
    regressors, y = rows[:, : structure.width(dims)], rows[:, -dims.ny :]
    unit, floors = setting.zero_loss or 1.0, [0.0]

    def relative_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        errors = y - regressors @ theta.reshape(dims.ny, -1).T
        value = loss_of(problem.loss, errors, problem.huber_threshold).sum() / problem.rows
        gradient = -(_loss_gradient(problem.loss, errors, problem.huber_threshold).T @ regressors).ravel()
        gradient /= problem.rows
        floors.append(value - gradient @ theta - np.abs(gradient) @ radii)
        return value / unit, gradient / unit

    start = np.clip(np.linalg.lstsq(regressors, y)[0].T.ravel(), -radii, radii)
    box, options = optimize.Bounds(-radii, radii), {"maxfun": 200, "ftol": 1e-14, "gtol": 1e-10}
    optimize.minimize(relative_loss, start, jac=True, method="L-BFGS-B", bounds=box, options=options)
    return float(np.nanmax(floors))


def _loss_gradient(loss: str, errors: np.ndarray, threshold: float) -> np.ndarray:
    if loss in ("quadratic", "l1"):
        return 2 * errors if loss == "quadratic" else np.sign(errors)
    return errors / np.maximum(
        np.linalg.norm(errors, axis=1, keepdims=True), threshold if loss == "huber" else 1e-300
    )


def _floor_from_map(posterior: Posterior, setting: Setting) -> float:
    """The MAP minimises lambda R-hat - ln(prior), so the prior's range limits how far R-hat can fall."""
    problem, family, x = setting.problem, setting.family, posterior._point("map").x
    point, lam = problem.unpack(x), problem.inverse_temperature
    if lam is None:
        if problem.design.dims.ny > 1 or problem.loss == "huber":
            raise NotApplicableError(
                "With the noise inferred, this MAP does not minimise the plain mean loss. Fit with "
                "`inverse_temperature=theory_temperature(structure, data, generator=generator)`."
            )
        precision = float(point.whitener[0, 0, 0])
        lam = problem.rows * (precision**2 / 2 if problem.loss == "quadratic" else precision)
    prior_range = family.log_prior(family.theta(point.params)) - family.log_prior(family.radii)
    return setting.mean_loss(x) - prior_range / lam


def _square(vector: np.ndarray) -> float:
    size = math.hypot(*vector)
    return size * size
