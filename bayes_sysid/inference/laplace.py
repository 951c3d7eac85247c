"""The quick answer: draws from Gaussians at the modes, which importance weights correct and check (docs/fitting.md)."""

import numpy as np
from scipy import optimize
from scipy.special import softmax

from ..runtime.waiting import limited, time_is_up
from ..sampling.diagnostics import Diagnostics
from ..sampling.mixture import Mixture
from ..sampling.normalizer import pareto_k
from .map_estimate import map_estimate
from .mean_estimate import mean_estimate
from .mode_search import Exploration
from .sample import Sample
from .straightening import View, best_view

PILOT, PROPOSED = 300, 1200  # draws in each turn of adapting the Gaussians, and in the last
TURNS = 3
SPREAD = 0.2  # the least share of the draws that the weights may leave, in effect


def laplace_sample(
    found: Exploration, chains: int, count: int, rng: np.random.Generator, near: Mixture | None = None
) -> Sample:
    """`near` resembles the posterior of the solver's x better than the modes do, if chains have already run."""
    problem, evaluator, solver, modes = found
    view = best_view(solver, modes) if near is None else View(solver, modes)
    mixture = view.first_mixture(None) if near is None else near

    def proposed(size: int) -> tuple[np.ndarray, np.ndarray]:
        z = mixture.sample(rng, size)
        log_weights = -view.density.gradients(z)[0] - mixture.log_density(z)
        return z, np.nan_to_num(log_weights, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    for _ in range(TURNS):
        z, log_weights = proposed(PILOT)
        if _effective(softmax(log_weights)) > 0.5 * PILOT:
            break
        mixture = mixture.refit(z[rng.choice(PILOT, PILOT, p=_flattened(log_weights))], 5 * solver.size, 2)
    z, log_weights = proposed(PROPOSED)
    x = view.bent(z[rng.choice(PROPOSED, chains * count, p=_flattened(log_weights))])
    points = solver.points(x, noise=rng.standard_normal((len(x), problem.design.count)))
    flat = solver.draws(points)
    diagnostics = Diagnostics(
        r_hat=np.nan,
        ess=_effective(softmax(log_weights)),
        divergences=None,
        transitions=0,
        worst="",
        modes=len(modes),
        unstable_share=problem.unstable_share(flat.spread_out(2000)),
        evaluator=evaluator,
        timed_out=time_is_up(),
        source="laplace",
        pareto_k=pareto_k(log_weights),
    )
    with limited(None):
        estimates = map_estimate(problem, solver, modes[:1]).joined(mean_estimate(problem, solver, x, points))
    statistics = {"lp": -points.potential.reshape(chains, count)}
    proposal = view.bent_mixture(mixture, x)
    return Sample(
        problem, flat.in_chains(chains), estimates, statistics, diagnostics, proposal, {}, built_solver=solver
    )


def _effective(weights: np.ndarray) -> float:
    return float(1 / (weights @ weights))


def _flattened(log_weights: np.ndarray) -> np.ndarray:
    """The weights, to the largest power up to 1 that leaves enough draws. A few would make the bands far too narrow."""

    def at(log_power: float) -> np.ndarray:
        return softmax(np.exp(log_power) * log_weights)

    def spare(log_power: float) -> float:
        return _effective(at(log_power)) - SPREAD * np.isfinite(log_weights).sum()

    return at(0.0 if spare(0.0) >= 0 else optimize.brentq(spare, -700.0, 0.0, xtol=0.01))
