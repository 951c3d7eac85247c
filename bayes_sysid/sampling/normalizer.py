"""The integral Z of an unnormalised density."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..errors import NotApplicableError
from .density import LogDensity
from .mixture import Mixture

MAX_PARETO_K = 0.7
ANNEALING_STEPS = 16


class Normalizer(NamedTuple):
    """ln Z, and its standard error."""

    value: float
    error: float
    method: str
    pareto_k: float | None = None


def estimate_normalizer(
    density: LogDensity,
    mixture: Mixture,
    x: np.ndarray,
    rng: np.random.Generator,
    method: str = "auto",
    samples: int = 1000,
) -> Normalizer:
    """From the draws x. Every choice is made before the draws that count, which keeps the estimate of Z unbiased."""
    if not density.size and method in ("auto", "exact"):
        return _exact(density)
    if method == "exact" or not density.size:
        raise NotApplicableError(
            'The method "exact" is for Gaussian posteriors (FIR or ARX with given hyperparameters and '
            'temperature), and the others for all the rest. Use method="auto".'
        )
    if method == "bridge":  # the draws that shape the proposal must not also be bridged
        return _bridge(density, mixture.refit(x[: len(x) // 2], 10), x[len(x) // 2 :], rng, samples)
    proposal = mixture.refit(x, 10 + density.size)
    if method == "auto":
        pilot = _log_weights(density, proposal, proposal.sample(rng, samples // 3))
        poor = pareto_k(pilot) > MAX_PARETO_K and _relative_variance(pilot) > 4
        method = "annealed" if poor else "importance"
    if method == "annealed":
        weights = _annealed(density, proposal, rng, samples // 4)
    else:
        weights = _log_weights(density, proposal, proposal.sample(rng, samples))
    return _mean_weight(weights, method)


def adaptive_normalizer(density: LogDensity, mixture: Mixture, rng: np.random.Generator) -> Normalizer:
    """An unbiased Z without chains: the mixture is first refitted to resampled importance draws."""
    if not density.size:
        return _exact(density)
    mixture = mixture._replace(df=np.asarray(6.0))
    for _ in range(4):
        x = mixture.sample(rng, 600)
        weights = _log_weights(density, mixture, x)
        if _relative_variance(weights) < 3:
            break
        weights = np.minimum(weights, np.sort(weights)[-25])  # so that no few points decide the shape
        if np.isfinite(weights.max()):
            mixture = mixture.refit(x[rng.choice(len(x), 300, p=softmax(weights))], 5 * density.size, 2)
    else:
        return _mean_weight(_annealed(density, mixture, rng, 250), "annealed")
    return _mean_weight(_log_weights(density, mixture, mixture.sample(rng, 1000)), "importance")


def _exact(density: LogDensity) -> Normalizer:
    return Normalizer(-float(density.potentials(np.zeros((1, 0)))[0]), 0.0, "exact")


def _mean_weight(log_weights: np.ndarray, method: str) -> Normalizer:
    value = logsumexp(log_weights) - math.log(len(log_weights))
    error = _relative_variance(log_weights) / len(log_weights)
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


def _log_weights(density: LogDensity, proposal: Mixture, x: np.ndarray) -> np.ndarray:
    """A weight that cannot be computed counts as zero, which can only loosen a certificate."""
    weights = -density.potentials(x) - proposal.log_density(x)
    return np.where(np.isfinite(weights), weights, -np.inf)


def _relative_variance(log_weights: np.ndarray) -> float:
    if not np.isfinite(log_weights.max()):
        return math.inf
    return max(len(log_weights) * float((softmax(log_weights) ** 2).sum()) - 1, 0.0)


def _annealed(density: LogDensity, proposal: Mixture, rng: np.random.Generator, count: int) -> np.ndarray:
    """Annealed importance sampling along proposal^(1-b) posterior^b, with local and independent moves in turn."""
    x = proposal.sample(rng, count)
    ratio, total = _log_weights(density, proposal, x), np.zeros(count)
    for step in range(1, ANNEALING_STEPS + 1):
        total += ratio / ANNEALING_STEPS
        if step % 3:
            factors = proposal.factors[rng.integers(len(proposal.means), size=count)]
            trial = x + 1.5 / math.sqrt(density.size) * (factors @ rng.standard_normal((*x.shape, 1)))[..., 0]
            tilt = proposal.log_density(trial) - proposal.log_density(x)
        else:
            trial, tilt = proposal.sample(rng, count), np.zeros(count)
        trial_ratio = _log_weights(density, proposal, trial)
        with np.errstate(invalid="ignore"):
            moved = tilt + step / ANNEALING_STEPS * (trial_ratio - ratio) > -rng.exponential(size=count)
        x[moved], ratio[moved] = trial[moved], trial_ratio[moved]
    return total


def _bridge(
    density: LogDensity, proposal: Mixture, x: np.ndarray, rng: np.random.Generator, count: int
) -> Normalizer:
    """Meng and Wong's iteration. Its error takes the posterior's draws as independent."""
    own = _log_weights(density, proposal, x)
    fresh = _log_weights(density, proposal, proposal.sample(rng, count))
    value, odds = float(np.median(own)), math.log(len(own) / count)
    for _ in range(200):
        above = fresh - value - np.logaddexp(fresh - value + odds, 0.0)
        below = -np.logaddexp(own - value + odds, 0.0)
        value += float(logsumexp(above) - logsumexp(below)) + odds
    error = math.sqrt(_relative_variance(above) / count + _relative_variance(below) / len(own))
    return Normalizer(value, error, "bridge")
