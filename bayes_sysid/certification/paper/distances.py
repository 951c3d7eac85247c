"""How far an estimate is from the best predictor: (13), (14) and Remark D.10 of arXiv:2609.08740.

Each follows from the oracle inequality, since the expected loss rises with the distance. See docs/theory/mixing.md.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import NotApplicableError, require_count, require_number
from ...families.taps.regression import Regression
from ...families.taps.sums import factored_rows
from ...inference.posterior import Posterior, sample_of
from ...lti.generator import Generator
from ...lti.norms import h2_norm
from ...runtime.threads import float64
from ..certificate import Certificate, announced
from ..realisation import matrix_error
from . import single
from .constants import DataBounds, product
from .oracle import Excess, advised_on, excess_of, finished, with_excitation
from .setting import Setting, setting_of

ALLOWED = "which follows from the limits on the best parameters alone"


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
    setting = setting_of(sample_of(posterior).problem, generator, data_bounds, form)
    if convexity is not None:
        convexity = require_number("convexity", convexity)
        setting = _with_convexity(setting, convexity)
    elif setting.family.convex and setting.loss.quadratic and (excitation := setting.excitation) is not None:
        convexity = 2 * excitation
    else:
        raise NotApplicableError(
            "The parameter error needs a strongly convex expected loss. That follows from a `generator` for "
            "FIR or ARX with the quadratic loss. Otherwise declare `convexity=`, or use `h2_error_bound`."
        )
    found = excess_of(posterior, setting, estimate, confidence, seed, convexity / 2)
    result = found.certificate
    result = replace(
        result,
        quantity=f"the squared distance from the parameters of {found.name} to the best ones",
        bound=single.parameter_error(result.bound, convexity=convexity),
        trivial=found.rivals.squared_reach(found.theta),
        trivial_reason=ALLOWED,
        details={**result.details, "convexity": convexity},
        baselines={"zero": float(found.theta @ found.theta)},
    )
    return announced(finished(result, found, convexity / 2))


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
    result, found = _h2_error(posterior, estimate, confidence, seed, excitation, generator, data_bounds, form)
    return announced(finished(result, found, result.details["excitation"]))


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


@float64
def matrix_error_bound(
    posterior: Posterior,
    estimate: str = "map",
    confidence: float = 0.95,
    *,
    order: int | None = None,
    blocks: int | None = None,
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
    excitation: float | None = None,
    form: str | None = None,
    seed: int = 0,
) -> Certificate:
    """Bound the errors in the predictor's A, B and C, up to a change of basis: Remark D.10.

    The bound is infinite unless the Hankel error is below the estimate's `order`-th Hankel singular value. If the
    best predictor has more than `order` states, the bound is about a projection of it (docs/theory/realisation.md).

    Parameters
    ----------
    posterior, estimate, confidence, generator, data_bounds, excitation, form, seed
        As in `h2_error_bound`, whose conditions it shares.
    order, blocks
        As in `ConfidenceSet.matrix_error`. Any number of them may be tried.

    Returns
    -------
    Certificate
        Its `terms` bound the Frobenius norms of the three errors, and `bound` is their sum. Its `details` hold the
        estimate's "A", "B" and "C" in the basis that is meant, and the other fields of a `MatrixError`.
    """
    h2, found = _h2_error(posterior, estimate, confidence, seed, excitation, generator, data_bounds, form)

    def hankel_error(rows: int, columns: int) -> float:
        return single.hankel_error(h2.bound, excitation=1.0, block_rows=rows, block_columns=columns)

    error = matrix_error(found.predictor, hankel_error, order, blocks, exact=True)
    terms = {
        "the error in A": error.A_error,
        "the error in B": error.B_error,
        "the error in C": error.C_error,
    }
    result = replace(
        h2,
        quantity=f"the sum of the Frobenius norms by which A, B and C of the predictor of {found.name} differ from "
        "those of the best one, in a suitable basis,",
        bound=sum(terms.values()),
        terms=terms,
        trivial=math.inf,
        trivial_reason=f"because the Hankel error ({error.hankel_error:.4g}) is not below the least singular value "
        f"({error.singular_value:.4g})",
        baselines={"zero": sum(float(np.linalg.norm(matrix)) for matrix in (error.A, error.B, error.C))},
        assumed=(*h2.assumed, error.assumption),
        details={**h2.details, **vars(error), "squared_h2_distance": h2.bound},
    )
    enough = error.singular_value**2 / error.blocks  # the squared H2 distance at which the condition is met
    return announced(advised_on(result, found, enough * h2.details["excitation"]))


def _h2_error(
    posterior: Posterior,
    estimate: str,
    confidence: float,
    seed: int,
    excitation: float | None,
    generator: Generator | None,
    data_bounds: DataBounds | None,
    form: str | None,
) -> tuple[Certificate, Excess]:
    """The bound with the excess risk's terms, and no advice."""
    problem = sample_of(posterior).problem
    if not problem.observation.loss.quadratic:
        raise NotApplicableError('The H2 error needs the quadratic loss. Fit with loss="quadratic".')
    setting = setting_of(problem, generator, data_bounds, form)
    if excitation is not None:
        setting = with_excitation(setting, excitation)
    elif (excitation := setting.excitation) is None:
        raise NotApplicableError(
            "The H2 error needs a lower bound on the spectrum of the signals that the predictor reads. "
            "Declare `excitation=`, or pass a `generator`."
        )
    found = excess_of(posterior, setting, estimate, confidence, seed, excitation)
    family, assumed = setting.family, found.certificate.assumed
    if family.convex:
        best, trivial = "the best one in the prior's support", found.rivals.squared_reach(found.theta)
    else:  # [C; A] is a contraction, so a predictor's H2 norm is at most the norm of its coefficients
        reach = math.hypot(*found.theta[family.poles :]) + math.hypot(*family.radii[family.poles :])
        best, trivial = "the optimal one", product(reach, reach)
        assumed += (
            "The prior's support holds the best of all linear predictors that read the same signals with the "
            "same delay.",
        )
    result = replace(
        found.certificate,
        quantity=f"the squared H2 distance from the predictor of {found.name} to {best}",
        bound=single.h2_error(found.certificate.bound, excitation=excitation),
        trivial=trivial,
        trivial_reason=ALLOWED,
        assumed=assumed,
        details={**found.certificate.details, "excitation": float(excitation)},
        baselines={"zero": h2_norm(found.predictor) ** 2},
    )
    return result, found


def _with_convexity(setting: Setting, convexity: float) -> Setting:
    assumption = f"The expected loss's Hessian is at least {convexity:.4g} all over the prior's support."
    return replace(
        setting, declared=(assumption,), warnings=setting.warnings + _against_convexity(setting, convexity)
    )


def _against_convexity(setting: Setting, convexity: float) -> tuple[str, ...]:
    """For FIR and ARX with the quadratic loss, the Hessian is twice the regressors' covariance."""
    problem, structure, dims = setting.problem, setting.problem.design.structure, setting.problem.design.dims
    if not isinstance(structure, Regression) or not setting.loss.quadratic:
        return ()
    width = structure.width(dims)
    root = factored_rows(structure, dims, setting.signals).rows[:, :width]
    seen = 2 * np.linalg.svd(root, compute_uv=False)[-1] ** 2 / problem.rows
    if seen >= convexity * max(1 - (math.sqrt(width) + 5) / math.sqrt(problem.rows), 0.0) ** 2:
        return ()
    return (f"The declared convexity={convexity:g} looks too large: on the record it is {seen:.4g}.",)
