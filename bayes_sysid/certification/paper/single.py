"""Bounds for one model: Lemma D.3, Corollaries C.21 and 3.4, and Remark D.10 of arXiv:2609.08740.

The paper's Table 1 is replaced by the composition in docs/theory/mixing.md. `lam` is a lambda fixed
beforehand, and each `log_moment` is `Theorem.log_moment(lam)` for the sign that it names. The Gibbs
posterior, and so its mean (MEP), draws and mode (MAP), must use the same `lam`. A bound that takes one moment
fails with probability `Theorem.failure`. One that takes both fails with twice that, so build its two cases
with `Theorem.at_confidence(confidence, uses=2, ...)`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ...errors import NotApplicableError, require_count, require_number
from ...lti.arrays import as_array
from .constants import DataBounds, PredictorBounds, error_gain, loss_slope, product, require_bound


class Local(NamedTuple):
    """A density about a point. Its KL from the prior is at most `kappa`, and its mean distance `distance`."""

    kappa: float
    distance: float


def local_gaussian(theta: Any, mean: Any, cov: Any, *, width: float) -> Local:
    """N(theta, width^2 I) under the prior N(mean, cov). The paper's width is sigma / sqrt(N).

    The predictors must be bounded over the whole space, which FIR taps under this prior are not.
    """
    point, width = as_array("theta", theta).ravel(), require_number("width", width)
    n = len(point)
    root = np.linalg.cholesky(as_array("cov", cov, (n, n)))
    inverse = linalg.solve_triangular(root, np.eye(n), lower=True)
    spread = math.hypot(*(width * inverse).ravel(), *(inverse @ (point - as_array("mean", mean, (n,)))))
    kappa = (spread * spread - n) / 2 + float(np.log(np.diag(root)).sum()) - n * math.log(width)
    return Local(kappa, width * math.sqrt(n))


def local_ball(*, dimension: int, log_volume: float, radius: float, clearance: float) -> Local:
    """A ball under a uniform prior on a set of that volume. The set's edge is `clearance` away."""
    n, radius = require_count("dimension", dimension, 1), require_number("radius", radius)
    if not radius <= clearance:
        raise NotApplicableError(
            f"A ball of radius {radius:g} leaves the prior's support, whose edge is {clearance:g} away. "
            "Use a smaller radius, or `local_shrunken`."
        )
    log_ball = n * (math.log(math.pi) / 2 + math.log(radius)) - math.lgamma(n / 2 + 1)
    return local_set(log_volume=log_ball, log_least_density=-log_volume, distance=radius)


def local_shrunken(
    *, dimension: int, diameter: float, shrink: float, log_density_ratio: float = 0.0
) -> Local:
    """A convex support shrunk towards the point. It is the same for every point, so it serves an unknown one.

    For a prior that is not uniform, `log_density_ratio` bounds ln(largest density / least density).
    """
    if not require_number("shrink", shrink) <= 1:
        raise ValueError(f"`shrink` must be at most 1, but is {shrink}.")
    kappa = -require_count("dimension", dimension, 1) * math.log(shrink)
    kappa += require_bound("log_density_ratio", log_density_ratio)
    return Local(kappa, shrink * require_bound("diameter", diameter))


def local_set(*, log_volume: float, log_least_density: float, distance: float) -> Local:
    """A set within `distance` of the point, on which any prior has at least that density."""
    kappa = -(log_volume + log_least_density)
    if not kappa >= -1e-9:
        raise ValueError("That volume and density give the set a prior mass above 1. Check both.")
    return Local(max(0.0, kappa), require_bound("distance", distance))


def risk_slope(loss: str, data: DataBounds, predictors: PredictorBounds) -> float:
    """Lambda, a Lipschitz constant of the true risk in the parameter."""
    slope = loss_slope(loss, data) or product(2, error_gain(data, predictors), data.noise_rms)
    return product(slope, predictors.lipschitz, data.l1, data.noise_rms)


def empirical_slope(
    loss: str, data: DataBounds, predictors: PredictorBounds, *, regressor_rms: float, output_rms: float
) -> float:
    """Lambda-hat, a Lipschitz constant of the mean loss on a record with these root mean square norms."""
    w, y = require_bound("regressor_rms", regressor_rms), require_bound("output_rms", output_rms)
    slope = loss_slope(loss, data) or 2 * (y + product(predictors.l1, w))
    return product(slope, predictors.lipschitz, w)


def rms_bound(data: DataBounds, *, failure: float | None = None) -> float:
    """A bound on a record's root mean square ||(y, u)||. For unbounded noise it spends `failure`."""
    factor = 1.0 if data.bounded else math.sqrt(math.log(2 / require_number("failure", failure, 0, 1)))
    return product(data.l1, data.noise_size, factor)


def draw_gap(*, log_ratio: float, log_moment: float, lam: float) -> float:
    """Lemma D.3: sign * (R - R_hat) at one draw from any density rho, where ln(rho / prior) = `log_ratio`."""
    return _compose(log_ratio + log_moment, lam)


def gibbs_draw_risk(*, log_evidence: float, log_moment: float, lam: float) -> float:
    """Lemma D.3 for the Gibbs posterior: R at one draw, given ln E_prior exp(-lam * R_hat) or less."""
    return _compose(log_moment - log_evidence, lam)


def uniform_gap(local: Local, *, log_moment: float, lam: float, slope: float, sample_slope: float) -> float:
    """C.21, and (11) for the MAP: sign * (R - R_hat) at the centre of `local`, for all points at once."""
    return _compose(local.kappa + log_moment, lam, slope + sample_slope, local.distance)


def gibbs_gap(local: Local, *, log_moment: float, lam: float, sample_slope: float) -> float:
    """(11): R - R_hat for one Gibbs draw, or for the MEP if R and the support are convex."""
    return _compose(local.kappa + log_moment, lam, sample_slope, local.distance)


def gibbs_excess(best: Local, *, upper_moment: float, lower_moment: float, lam: float, slope: float) -> float:
    """(12): R less its minimum, for one Gibbs draw, or for the MEP if R and the support are convex.

    `best` must hold wherever the minimiser may lie. The moments are for the signs +1 and -1.
    """
    return _compose(2 * best.kappa + upper_moment + lower_moment, lam, slope, best.distance)


def map_excess(
    local: Local,
    best: Local,
    *,
    log_prior_ratio: float,
    upper_moment: float,
    lower_moment: float,
    lam: float,
    slope: float,
    sample_slope: float,
) -> float:
    """(12) for the exact MAP. `log_prior_ratio` bounds ln(prior at the MAP / prior at the minimiser)."""
    nats = local.kappa + best.kappa + upper_moment + lower_moment + log_prior_ratio
    return _compose(nats, lam, slope + sample_slope, local.distance + best.distance)


def parameter_error(excess: float, *, convexity: float) -> float:
    """(13): the squared distance to the minimiser, if R's Hessian is at least `convexity` on a convex set.

    For FIR or ARX taps and the quadratic loss, `convexity` is twice `Generator.excitation`.
    """
    return 2 * _per(excess, require_bound("convexity", convexity))


def h2_error(excess: float, *, excitation: float) -> float:
    """(14): the squared H2 distance to the optimal predictor, for the quadratic loss.

    The family must hold that predictor. If it reads u alone, there must be no feedback.
    """
    return _per(excess, require_bound("excitation", excitation))


def hankel_error(excess: float, *, excitation: float, block_rows: int, block_columns: int) -> float:
    """Remark D.10: the Frobenius norm of the error in a block Hankel matrix, under the conditions of (14)."""
    sides = require_count("block_rows", block_rows, 1), require_count("block_columns", block_columns, 1)
    repeats = min(sides)
    return math.sqrt(repeats * h2_error(excess, excitation=excitation))


def _compose(nats: float, lam: float, slope: float = 0.0, distance: float = 0.0) -> float:
    if math.isnan(slope + distance) or not math.isfinite(nats) or require_bound("lam", lam) == 0:
        return math.inf
    value = float(nats) / require_number("lam", lam) + product(slope, distance)
    return value if math.isfinite(value) else math.inf


def _per(excess: float, constant: float) -> float:
    """An excess risk is never negative, so such a bound on it has failed and gives nothing."""
    return float(excess) / constant if excess >= 0 and 0 < constant < math.inf else math.inf
