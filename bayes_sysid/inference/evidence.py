"""The normaliser Z of a posterior, and its KL divergence from the prior."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from ..core.coordinates import log_normal
from ..core.draws import Draws
from ..core.problem import Problem
from ..errors import require_choice, require_count
from ..runtime.threads import own_stream
from ..sampling.diagnostics import mixing
from .posterior import Posterior, sample_of

METHODS = ("auto", "exact", "importance", "annealed", "bridge")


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


def evidence(posterior: Posterior, method: str = "auto", *, samples: int = 4000, seed: int = 0) -> Evidence:
    """Estimate a posterior's evidence, and its KL divergence from the prior.

    Parameters
    ----------
    posterior
        The result of a fit.
    method
        "exact" needs a Gaussian posterior. "importance" and "annealed" are unbiased, and "auto" picks among these
        three on pilot draws. "bridge" is a cross-check only.
    samples
        How many fresh draws an estimate uses.
    seed
        That of those draws.

    Returns
    -------
    Evidence
        Both figures in nats, with their standard errors.

    Notes
    -----
    The errors leave out that of the tilted prior's own normalising constant. With `stable=True`, or a prior on a
    derived quantity, both figures refer to the prior without that factor, which then counts as a part of the
    likelihood.
    """
    sample = sample_of(posterior)
    require_choice("method", method, METHODS)
    rng = own_stream(require_count("seed", seed), "evidence")
    z = sample.normalizer(rng, method, require_count("samples", samples, 100, 10**6))
    problem, draws, size = sample.problem, sample.draws, sample.problem.design.count
    if z.method == "exact" and size:  # these points give the mean of any quadratic exactly
        corners = math.sqrt(size) * np.vstack([np.eye(size), -np.eye(size)])
        draws = Draws({}, sample.solver.points(np.zeros((2 * size, 0)), noise=corners).drawn, np.zeros(0))
    ratios, spread = np.subtract(*sample.log_densities(draws)) - z.value, 0.0
    if z.method != "exact":
        spread = ratios.std() / math.sqrt(max(mixing(ratios.reshape(1, *sample.shape))[1][0], 1))
    mass, kl_error = log_prior_mass(problem), math.hypot(spread, z.error)
    log_evidence, kl = z.value - problem.log_units - mass, float(ratios.mean()) + mass
    return Evidence(log_evidence, z.error, kl, kl_error, z.method, method != "bridge", z.pareto_k)


def log_prior_mass(problem: Problem) -> float:
    """ln of the integral of the prior, which a tilt leaves below 1. No certificate depends on it."""
    rng, size = np.random.default_rng(0), problem.coordinates.size
    if not problem.design.prior.pole_costs:
        return 0.0
    middle, spread = np.zeros(size), np.ones(size)
    for count in (500, 500, 500, 3000):  # importance sampling, with a Gaussian that follows the weights
        z = rng.standard_normal((count, size))
        x = middle + spread * z
        weights = sum(problem.log_priors(x)[1:]) - log_normal(z) + np.log(spread).sum()
        shares = softmax(np.minimum(weights, np.sort(weights)[-50]))
        middle, spread = shares @ x, np.minimum(1.1 * np.sqrt(shares @ (x - shares @ x) ** 2), 1.0)
    return float(logsumexp(weights) - math.log(count))
