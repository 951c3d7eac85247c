"""From the modes to a sample: rounds of sampling, each longer than the last, until one converges."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..model.draws import Draws
from ..runtime.waiting import limited, time_is_up
from ..sampling.chains import WARMUP, Chains
from ..sampling.diagnostics import Diagnostics, worst_mixing
from ..sampling.mixture import Mixture
from ..sampling.modes import mixture_of
from ..sampling.nuts import Trace
from ..solvers.choice import gradient_cost
from ..solvers.scan import Point
from .estimates import map_estimate, mean_estimate
from .exploration import Exploration
from .sample import Sample
from .straightening import best_view

# Each round of sampling: its thinning, and the share of a certificate's failure probability that it may use.
ROUNDS = ((1, 0.8), (2, 0.1), (4, 0.05), (8, 0.05))
WORK_LIMIT = 8e5  # for a further round, in gradients of a small model. Counted, not timed, so seeds repeat


class _Round(NamedTuple):
    trace: Trace
    x: np.ndarray
    points: Point
    draws: Draws
    diagnostics: Diagnostics
    mixture: Mixture
    share: float


def sample_in_rounds(found: Exploration, chains: int, count: int, rounds: Any, rng: Any, bar: Any) -> Sample:
    problem, evaluator, solver, modes = found
    view = best_view(solver, modes)
    sampler = Chains(view.density, view.first_mixture(solver.tails), chains, rng) if solver.size else None
    best: _Round | None = None
    for index, (thin, share) in enumerate(rounds):
        if sampler:
            bar.reset(chains * thin * (sum(WARMUP) + count))
            bar.set_description(f"sampling, round {index + 1}" if index else "sampling")
            sampler.report = bar.update
            sampler.warm_up(thin)
            trace, mixture = sampler.sample(count, thin), sampler.mixture
        else:  # the posterior is Gaussian, and every draw is exact
            trace = Trace(np.zeros((chains, count, 0)), *np.zeros((len(Trace._fields) - 1, chains, count)))
            mixture = mixture_of(modes, solver.tails)
        timed_out, visited = bool(sampler) and time_is_up(), np.concatenate(trace.x)
        x = view.bent(visited)
        points = solver.points(x, noise=rng.standard_normal((len(x), problem.design.count)))
        flat, transitions = solver.draws(points), len(x) * thin
        stepped = math.ceil(transitions * (sampler.share_stepped if sampler else 1))
        diagnostics = diagnose(found, flat, chains, int(trace.diverging.sum()), stepped)
        if not (best and timed_out and best.diagnostics.ess > diagnostics.ess):
            best = _Round(trace, x, points, flat, diagnostics, view.bent_mixture(mixture, x), share)
        jumps = transitions * ((sampler.tries if sampler else 1) + 1 - solver.values_are_cheap) / 2
        work = 2 * (trace.steps.sum() + jumps) * gradient_cost(problem, evaluator)
        if diagnostics.converged or timed_out or not sampler or work > WORK_LIMIT or index + 1 == len(rounds):
            break
        sampler.learn(visited)

    assert best
    trace, x, points, flat, diagnostics, mixture, share = best
    with limited(None):
        mode = map_estimate(problem, solver, modes[: 1 if timed_out else None])
    estimates = mode.joined(mean_estimate(problem, solver, x, points))
    prices = {"the round of sampling that was kept": -math.log(share)} if share < 1 else {}
    statistics, diagnostics = _statistics(trace, points.potential), replace(diagnostics, timed_out=timed_out)
    kept = flat.in_chains(chains)
    return Sample(problem, kept, estimates, statistics, diagnostics, mixture, prices, built_solver=solver)


def diagnose(found: Exploration, flat: Draws, chains: int, divergences: int, transitions: int) -> Diagnostics:
    quantities = found.problem.quantities(flat).items()
    r_hat, ess, worst = worst_mixing(
        {name: v.reshape(chains, len(flat) // chains, -1) for name, v in quantities}
    )
    unstable = found.problem.unstable_share(flat.spread_out(2000))
    return Diagnostics(
        r_hat, ess, divergences, transitions, worst, len(found.modes), unstable, found.evaluator
    )


def _statistics(trace: Trace, potential: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "lp": -potential.reshape(trace.potential.shape),
        "energy": trace.energy,
        "acceptance_rate": trace.acceptance,
        "diverging": trace.diverging > 0,
        "n_steps": trace.steps.astype(int),
        "tree_depth": trace.depth.astype(int),
        "step_size": trace.step_size,
        "jumped": trace.jumped > 0,
    }
