"""From the modes to a sample: rounds of sampling, each longer than the last, until one converges."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.waiting import time_is_up
from ..sampling.modes import mixture_of
from ..sampling.numpyro_nuts import NutsOptions
from ..sampling.trace import Trace
from ..solvers.choice import gradient_cost
from .laplace import laplace_sample
from .mode_search import Exploration
from .plain_nuts import nuts_round
from .round import Round
from .runner import Runner
from .sample import Sample

# Each round of sampling: its thinning, and the share of a certificate's failure probability that it may use.
ROUNDS = ((1, 0.8), (2, 0.1), (4, 0.05), (8, 0.05))
LAST_RESORT = 0.1  # of all those shares, which NumPyro's NUTS gets where it may be needed
CAREFUL = NutsOptions(kernel=(("target_accept_prob", 0.95),))
WORK_LIMIT = 8e5  # for a further round, in gradients of a small model. Counted, not timed, so seeds repeat
BRIEF_WORK = 2.5e5  # likewise, and for the first round too


def exact_sample(found: Exploration, chains: int, count: int, rng: np.random.Generator) -> Sample:
    """For a Gaussian posterior, which leaves a sampler no coordinate to move."""
    proposal = mixture_of(found.modes, found.solver.tails)
    return Round.of(found, np.zeros((chains, count, 0)), {}, 0, proposal, rng).sample(found)


def sample_in_rounds(found: Exploration, chains: int, count: int, rounds: Any, rng: Any, bar: Any) -> Sample:
    """A structure of the user's own may have a posterior that no mixture resembles. NumPyro's NUTS then has a try."""
    best, share = _best_round(found, Runner(found, chains, rng), count, rounds, bar, WORK_LIMIT)
    structure = found.problem.design.structure
    assert best
    if not structure.physical or structure.bounded:
        return best.sample(found, share)
    if not (best.diagnostics.converged or time_is_up()):
        most_steps = 2 * WORK_LIMIT / gradient_cost(found.problem, found.evaluator)
        plain = nuts_round(found, chains, count, CAREFUL, rng, bar, most_steps)
        if (
            plain
            and not time_is_up()
            and (plain.diagnostics.converged or plain.diagnostics.ess > best.diagnostics.ess)
        ):
            return plain.sample(found, LAST_RESORT)
    return best.sample(found, share * (1 - LAST_RESORT))


def brief_sample(found: Exploration, chains: int, count: int, rounds: Any, rng: Any, bar: Any) -> Sample:
    """Within a small budget. If that does not converge, Gaussians that are fitted to its draws take over."""
    steps = BRIEF_WORK / (chains * count * gradient_cost(found.problem, found.evaluator))
    best, share = _best_round(found, Runner(found, chains, rng, steps), count, rounds, bar, BRIEF_WORK)
    if best and (best.diagnostics.converged or best.diagnostics.timed_out):
        return best.sample(found, share)
    return laplace_sample(found, chains, count, rng, best and best.proposal)


def _best_round(
    found: Exploration, runner: Runner, count: int, rounds: Any, bar: Any, work_limit: float
) -> tuple[Round | None, float]:
    """With its share. None if the runner has a limit on its steps, and gave up."""
    best, best_share = None, 1.0
    for index, (thin, share) in enumerate(rounds):
        bar.set_description(f"sampling, round {index + 1}" if index else "sampling")
        if not (trace := runner.run(count, thin, index + 1 == len(rounds), bar)):
            if math.isfinite(runner.chains.most_steps):
                return None, 1.0
            continue
        proposal, divergences = runner.proposal(np.concatenate(trace.x)), int(trace.diverging.sum())
        latest = Round.of(
            found, trace.x, _statistics(trace), runner.transitions, proposal, runner.rng, divergences
        )
        diagnostics = latest.diagnostics
        if best and diagnostics.timed_out and best.diagnostics.ess > diagnostics.ess:
            return best._replace(diagnostics=replace(best.diagnostics, timed_out=True)), best_share
        lp = -latest.points.potential.reshape(trace.potential.shape)
        best, best_share = latest._replace(statistics={"lp": lp, **latest.statistics}), share
        if diagnostics.converged or diagnostics.timed_out or 2 * runner.work > work_limit:
            break
    return best, best_share


def _statistics(trace: Trace) -> dict[str, np.ndarray]:
    return {
        "acceptance_rate": trace.acceptance,
        "diverging": trace.diverging > 0,
        "n_steps": trace.steps.astype(int),
        "tree_depth": trace.depth,
        "step_size": trace.step_size,
        "jumped": trace.jumped > 0,
    }
