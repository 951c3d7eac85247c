"""The quick answer: draws from Gaussians at the modes, which importance weights correct and check (docs/fitting.md).

If a few weights dominate they are flattened, since the bands would otherwise be far too narrow.
"""

import numpy as np
from scipy.special import softmax

from ..runtime.waiting import limited, time_is_up
from ..sampling.diagnostics import Diagnostics
from ..sampling.importance import adapted, effective, flattened, log_weights_of
from ..sampling.mixture import Mixture
from ..sampling.normalizer import pareto_k
from .map_estimate import map_estimate
from .mean_estimate import mean_estimate
from .mode_search import Exploration
from .sample import Sample
from .straightening import View, best_view

PROPOSED = 1200  # draws from the adapted Gaussians


def laplace_sample(
    found: Exploration, chains: int, count: int, rng: np.random.Generator, near: Mixture | None = None
) -> Sample:
    """`near` resembles the posterior of the solver's x better than the modes do, if chains have already run."""
    problem, evaluator, solver, modes = found
    view = best_view(solver, modes) if near is None else View(solver, modes)
    mixture = view.first_mixture(None) if near is None else near
    mixture = adapted(view.density, mixture, rng).mixture
    z = mixture.sample(rng, PROPOSED)
    log_weights = log_weights_of(view.density, mixture, z)[0]
    x = view.bent(z[rng.choice(PROPOSED, chains * count, p=flattened(log_weights))])
    points = solver.points(x, noise=rng.standard_normal((len(x), problem.design.count)))
    flat = solver.draws(points)
    diagnostics = Diagnostics(
        r_hat=np.nan,
        ess=effective(softmax(log_weights)),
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
