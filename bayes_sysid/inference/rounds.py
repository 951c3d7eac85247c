"""From the modes to a sample: rounds of sampling, each longer than the last, until one converges."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..model.draws import Draws
from ..runtime.waiting import limited, time_is_up
from ..sampling.diagnostics import Diagnostics, worst_mixing
from ..sampling.modes import mixture_of
from ..sampling.nuts import Trace
from ..solvers.choice import gradient_cost
from ..solvers.scan import Point
from .laplace import laplace_sample
from .map_estimate import map_estimate
from .mean_estimate import mean_estimate
from .mode_search import Exploration
from .runner import Runner
from .sample import Sample

# Each round of sampling: its thinning, and the share of a certificate's failure probability that it may use.
ROUNDS = ((1, 0.8), (2, 0.1), (4, 0.05), (8, 0.05))
WORK_LIMIT = 8e5  # for a further round, in gradients of a small model. Counted, not timed, so seeds repeat
BRIEF_WORK = 2.5e5  # likewise, and for the first round too


class _Round(NamedTuple):
    trace: Trace
    x: np.ndarray
    points: Point
    draws: Draws
    diagnostics: Diagnostics
    share: float


def sample_in_rounds(
    found: Exploration, chains: int, count: int, rounds: Any, rng: Any, bar: Any, brief: bool = False
) -> Sample:
    """A `brief` run has a small budget. If it does not converge, Gaussians that are fitted to its draws take over."""
    problem, _, solver, modes = found
    steps = BRIEF_WORK / (chains * count * gradient_cost(problem, found.evaluator)) if brief else math.inf
    runner = Runner(found, chains, rng, steps) if solver.size else None
    best: _Round | None = None
    for index, (thin, share) in enumerate(rounds):
        if runner:
            bar.set_description(f"sampling, round {index + 1}" if index else "sampling")
            if not (trace := runner.run(count, thin, index + 1 == len(rounds), bar)):
                if brief:
                    return laplace_sample(found, chains, count, rng)
                continue
        else:  # the posterior is Gaussian, and every draw is exact
            trace = Trace(np.zeros((chains, count, 0)), *np.zeros((len(Trace._fields) - 1, chains, count)))
        timed_out, x = bool(runner) and time_is_up(), np.concatenate(trace.x)
        points = solver.points(x, noise=rng.standard_normal((len(x), problem.design.count)))
        flat, transitions = solver.draws(points), runner.transitions if runner else 0
        diagnostics = diagnose(found, flat, chains, int(trace.diverging.sum()), transitions)
        if not (best and timed_out and best.diagnostics.ess > diagnostics.ess):
            best = _Round(trace, x, points, flat, diagnostics, share)
        if (
            diagnostics.converged
            or timed_out
            or not runner
            or 2 * runner.work(trace) > (BRIEF_WORK if brief else WORK_LIMIT)
        ):
            break

    assert best
    trace, x, points, flat, diagnostics, share = best
    mixture = runner.proposal(x) if runner else mixture_of(modes, solver.tails)
    if brief and not diagnostics.converged and not timed_out:
        return laplace_sample(found, chains, count, rng, mixture)
    with limited(None):
        mode = map_estimate(problem, solver, modes[: 1 if timed_out else None])
    estimates = mode.joined(mean_estimate(problem, solver, x, points))
    prices = {"the round of sampling that was kept": -math.log(share)} if share < 1 else {}
    statistics = _statistics(trace, points.potential) if runner else {}
    diagnostics = replace(diagnostics, timed_out=timed_out)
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
        "acceptance_rate": trace.acceptance,
        "diverging": trace.diverging > 0,
        "n_steps": trace.steps.astype(int),
        "tree_depth": trace.depth,
        "step_size": trace.step_size,
        "jumped": trace.jumped > 0,
    }
