"""The normaliser Z of a posterior, and its KL divergence from the prior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..errors import NotApplicableError, require_choice, require_count
from .diagnostics import mixing
from .draws import Draws, points
from .mixture import Mixture
from .parameters import log_normal
from .posterior import Posterior, require_posterior
from .problem import Problem
from .runtime import own_stream
from .target import Target

METHODS = ("auto", "exact", "importance", "annealed", "bridge")
MAX_PARETO_K = 0.7
ANNEALING_STEPS = 16


@dataclass(frozen=True)
class Evidence:
    """ln Z and KL(posterior || prior) in nats, each with its standard error.

    With the noise inferred, Z is the density of the outputs in the data's units. At a given temperature it is
    the prior's mean of exp(-inverse_temperature x mean loss). `unbiased` says that Z is exact or estimated
    without bias, so that a guarantee may rest on it; KL is an estimate unless the method is "exact". A
    `pareto_k` above 0.7 says that a few weights dominate, so that Z and `error` are probably too small.
    """

    log_evidence: float
    error: float
    kl: float
    kl_error: float
    method: str
    unbiased: bool
    pareto_k: float | None


class Normalizer(NamedTuple):
    """ln Z for the scaled outputs."""

    value: float
    error: float
    method: str
    pareto_k: float | None = None


def evidence(posterior: Posterior, method: str = "auto", *, samples: int = 4000, seed: int = 0) -> Evidence:
    """Estimate the evidence and the KL.

    "exact" needs a Gaussian posterior. "importance" and "annealed" are unbiased; "auto" picks among these three
    on pilot draws. "bridge" is a cross-check only.
    """
    require_posterior(posterior)
    require_choice("method", method, METHODS)
    rng = own_stream(require_count("seed", seed), "evidence")
    z = normalizer(posterior, rng, method, require_count("samples", samples, 100, 10**6))
    problem, target, size = posterior._problem, posterior._target, posterior._problem.design.count

    draws = posterior._draws.flat()
    x, coefficients = draws.x, draws.coefficients
    if z.method == "exact" and size:  # these points give the mean of any quadratic exactly
        x = np.zeros((2 * size, 0))
        coefficients = points(
            target, x, noise=math.sqrt(size) * np.vstack([np.eye(size), -np.eye(size)])
        ).drawn
    point = points(target, x, coefficients=coefficients)
    ratios = point.log_det - point.potential - z.value - point.log_prior - point.log_coefficient_prior
    ratios -= target.conjugate * size * math.log(2 * math.pi * math.e) / 2
    spread = 0.0
    if z.method != "exact":
        spread = ratios.std() / math.sqrt(
            max(mixing(ratios.reshape(1, *posterior._draws.x.shape[:2]))[1][0], 1)
        )
    mass, kl_error = log_prior_mass(problem), math.hypot(spread, z.error)
    log_evidence, kl = z.value - problem.log_units - mass, float(ratios.mean()) + mass
    return Evidence(log_evidence, z.error, kl, kl_error, z.method, method != "bridge", z.pareto_k)


def log_density(target: Target, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """ln(prior x exp(-energy)) and ln(prior) at flat draws, as densities of the parameters' x and the coefficients."""
    point = points(target, draws.x, coefficients=draws.coefficients)
    conditional = log_normal(point.standardized) if target.conjugate else 0.0
    return conditional + point.log_det - point.potential, point.log_prior + point.log_coefficient_prior


def normalizer(
    posterior: Posterior, rng: np.random.Generator, method: str = "auto", samples: int = 1000
) -> Normalizer:
    """Every choice is made before the draws that count, which keeps the estimate of Z unbiased."""
    target = posterior._target
    if not target.size and method in ("auto", "exact"):
        return _exact(target)
    if method == "exact" or not target.size:
        raise NotApplicableError(
            'The method "exact" is for Gaussian posteriors (FIR or ARX with given hyperparameters and '
            'temperature), and the others for all the rest. Use method="auto".'
        )
    x = posterior._draws.flat().x
    if method == "bridge":  # the draws that shape the proposal must not also be bridged
        return _bridge(target, posterior._mixture.refit(x[: len(x) // 2], 10), x[len(x) // 2 :], rng, samples)
    proposal = posterior._mixture.refit(x, 10 + target.size)
    if method == "auto":
        pilot = _log_weights(target, proposal, proposal.sample(rng, samples // 3))
        poor = pareto_k(pilot) > MAX_PARETO_K and _relative_variance(pilot) > 4
        method = "annealed" if poor else "importance"
    if method == "annealed":
        weights = _annealed(target, proposal, rng, samples // 4)
    else:
        weights = _log_weights(target, proposal, proposal.sample(rng, samples))
    return _mean_weight(weights, method)


def adaptive_normalizer(target: Target, mixture: Mixture, rng: np.random.Generator) -> Normalizer:
    """An unbiased Z without chains: the mixture is first refitted to resampled importance draws."""
    if not target.size:
        return _exact(target)
    mixture = mixture._replace(df=np.asarray(6.0))
    for _ in range(4):
        x = mixture.sample(rng, 600)
        weights = _log_weights(target, mixture, x)
        if _relative_variance(weights) < 3:
            break
        weights = np.minimum(weights, np.sort(weights)[-25])  # so that no few points decide the shape
        if np.isfinite(weights.max()):
            mixture = mixture.refit(x[rng.choice(len(x), 300, p=softmax(weights))], 5 * target.size, 2)
    else:
        return _mean_weight(_annealed(target, mixture, rng, 250), "annealed")
    return _mean_weight(_log_weights(target, mixture, mixture.sample(rng, 1000)), "importance")


def log_prior_mass(problem: Problem) -> float:
    """ln of the integral of the prior, which a tilt leaves below 1. No certificate depends on it."""
    rng, size = np.random.default_rng(0), problem.parameters.size
    if not size or not problem.log_priors(rng.standard_normal((1, size)))[1].any():
        return 0.0
    middle, spread = np.zeros(size), np.ones(size)
    for count in (500, 500, 500, 3000):  # importance sampling, with a Gaussian that follows the weights
        z = rng.standard_normal((count, size))
        x = middle + spread * z
        weights = sum(problem.log_priors(x)) - log_normal(z) + np.log(spread).sum()
        shares = softmax(np.minimum(weights, np.sort(weights)[-50]))
        middle, spread = shares @ x, np.minimum(1.1 * np.sqrt(shares @ (x - shares @ x) ** 2), 1.0)
    return float(logsumexp(weights) - math.log(count))


def _exact(target: Target) -> Normalizer:
    return Normalizer(-float(points(target, np.zeros((1, 0))).potential[0]), 0.0, "exact")


def _mean_weight(log_weights: np.ndarray, method: str) -> Normalizer:
    value, error = (
        logsumexp(log_weights) - math.log(len(log_weights)),
        _relative_variance(log_weights) / len(log_weights),
    )
    return Normalizer(float(value), math.sqrt(error), method, pareto_k(log_weights))


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the weights' upper tail, by Zhang and Stephens' estimator as in Pareto smoothing."""
    if not np.isfinite(log_weights.max()):
        return math.inf
    count = int(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    top = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    tail = np.maximum(top[1:] - top[0], 1e-300)
    size = 30 + math.isqrt(count)
    b = 1 / tail[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * tail[int(count / 4 + 0.5) - 1])
    k = np.log1p(-b[:, None] * tail).mean(axis=1)
    best = softmax(count * (np.log(-b / k) - k - 1)) @ b
    return float((count * np.log1p(-best * tail).mean() + 5) / (count + 10))


def _log_weights(target: Target, proposal: Mixture, x: np.ndarray) -> np.ndarray:
    """A weight that cannot be computed counts as zero, which can only loosen a certificate."""
    weights = -points(target, x).potential - proposal.log_density(x)
    return np.where(np.isfinite(weights), weights, -np.inf)


def _relative_variance(log_weights: np.ndarray) -> float:
    if not np.isfinite(log_weights.max()):
        return math.inf
    return max(len(log_weights) * float((softmax(log_weights) ** 2).sum()) - 1, 0.0)


def _annealed(target: Target, proposal: Mixture, rng: np.random.Generator, count: int) -> np.ndarray:
    """Annealed importance sampling along proposal^(1-b) posterior^b, with local and independent moves in turn."""
    x = proposal.sample(rng, count)
    ratio, total = _log_weights(target, proposal, x), np.zeros(count)
    for step in range(1, ANNEALING_STEPS + 1):
        total += ratio / ANNEALING_STEPS
        if step % 3:
            factors = proposal.factors[rng.integers(len(proposal.means), size=count)]
            trial = x + 1.5 / math.sqrt(target.size) * (factors @ rng.standard_normal((*x.shape, 1)))[..., 0]
            tilt = proposal.log_density(trial) - proposal.log_density(x)
        else:
            trial, tilt = proposal.sample(rng, count), np.zeros(count)
        trial_ratio = _log_weights(target, proposal, trial)
        with np.errstate(invalid="ignore"):
            moved = tilt + step / ANNEALING_STEPS * (trial_ratio - ratio) > -rng.exponential(size=count)
        x[moved], ratio[moved] = trial[moved], trial_ratio[moved]
    return total


def _bridge(
    target: Target, proposal: Mixture, x: np.ndarray, rng: np.random.Generator, count: int
) -> Normalizer:
    """Meng and Wong's iteration. Its error takes the posterior's draws as independent."""
    own, fresh = (
        _log_weights(target, proposal, x),
        _log_weights(target, proposal, proposal.sample(rng, count)),
    )
    value, odds = float(np.median(own)), math.log(len(own) / count)
    for _ in range(200):
        above = fresh - value - np.logaddexp(fresh - value + odds, 0.0)
        below = -np.logaddexp(own - value + odds, 0.0)
        value += float(logsumexp(above) - logsumexp(below)) + odds
    error = math.sqrt(_relative_variance(above) / count + _relative_variance(below) / len(own))
    return Normalizer(value, error, "bridge")
