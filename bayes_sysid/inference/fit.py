"""From a structure and records to a posterior."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..data.record import Data
from ..errors import require_choice, require_count
from ..model.draws import Draws
from ..model.problem import Problem
from ..model.protocols import Structure
from ..model.structure import BaseStructure
from ..runtime.threads import float64, on_this_device, progress_bar
from ..sampling.chains import WARMUP, Chains
from ..sampling.diagnostics import Diagnostics, worst_mixing
from ..sampling.modes import mixture_of
from ..sampling.nuts import Trace, compile_chain
from ..solvers.choice import build_solver, choice_across_gaps, first_choice, gradient_cost, needs_filter
from ..solvers.scan import Solver
from .arguments import build_problem
from .cautions import warn_of
from .estimates import map_estimate, mean_estimate
from .exploration import Exploration, explore
from .posterior import Posterior
from .sample import Sample

DEFAULT_DRAWS, FEWER_DRAWS = 500, 300
# Each round of sampling: its thinning, and the share of a certificate's failure probability that it may use.
ROUNDS = ((1, 0.8), (2, 0.1), (4, 0.05), (8, 0.05))
WORK_LIMIT = 8e5  # for a further round, in gradients of a small model. Counted, not timed, so seeds repeat
MAX_STORED = 5 * 10**7


def fit(
    structure: BaseStructure | Structure,
    data: Data | Sequence[Data],
    *,
    loss: str | Callable[[Any], Any] = "quadratic",
    inverse_temperature: float | None = None,
    huber_threshold: float | None = None,
    offset: bool | None = None,
    initial_state: str | None = None,
    stable: bool = False,
    priors: Mapping[str, Any] | None = None,
    tilt_weight: float | None = None,
    robust: bool = False,
    disturbance: str | None = None,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Posterior:
    """Sample the posterior of `structure` on one record, or on a list of experiments.

    A number `inverse_temperature` gives the Gibbs posterior, prior x exp(-inverse_temperature x mean loss),
    with the loss in the data's units. None infers the noise level, which is ordinary Bayes. `loss` is
    "quadratic", "norm", "l1", "huber", "student", or a JAX function of one row's errors (ny,).

    `priors` maps names to NumPyro distributions. That of a site replaces its prior. That of a derived quantity,
    such as "dc_gain", multiplies the prior. `tilt_weight` fixes the weight of the prior's cost on slow poles,
    which the record may otherwise raise above 1; 0 removes that cost.

    Missing outputs are marginalised. `robust=True` finds spikes and treats them as missing; the result's `outliers`
    lists their rows. `disturbance="coloured"` gives a noise model to a structure that has none, and "drift" adds a
    wandering level to any linear one. A process model is coloured unless it is told "white".

    An operating point and each record's initial state are estimated; `offset=False` and `initial_state="zero"` turn
    that off. With "rest", the plant was steady at each record's first row, as before a step test. A process model
    assumes that if the record opens with an input's only step. A grey box has no offset by default,
    and a bounded prior has neither. `stable=True` keeps only models whose plant is stable.

    `draws` is the number for each chain. If it is left out, 500 are drawn (300 past 200 coefficients),
    and chains that have not converged are retuned and run again for longer, up to three times.
    `progress=None` shows a bar on a terminal only.
    """
    problem = build_problem(
        structure,
        data,
        loss=loss,
        inverse_temperature=inverse_temperature,
        huber_threshold=huber_threshold,
        offset=offset,
        initial_state=initial_state,
        stable=stable,
        priors=priors,
        tilt_weight=tilt_weight,
        robust=robust,
        disturbance=disturbance,
    )
    posterior = Posterior(run_sampler(problem, chains, draws, seed, progress))
    warn_of(posterior)
    return posterior


@float64
def run_sampler(problem: Problem, chains: int, draws: int | None, seed: int, progress: bool | None) -> Sample:
    chains, rng = require_count("chains", chains, 1, 256), np.random.default_rng(require_count("seed", seed))
    most = MAX_STORED // (chains * (problem.design.count + problem.coordinates.size + 100))
    draws = None if draws is None else require_count("draws", draws, 8, most)
    require_choice("progress", progress, (None, False, True))

    with progress_bar(progress, desc="searching and compiling", bar_format="{desc}") as bar:
        solver = build_solver(problem, choice_across_gaps(problem, first_choice(problem.design.structure)))
        undecided = problem.robust and not needs_filter(problem)  # the spikes, if any, will make gaps
        with ThreadPoolExecutor(1) as pool:
            compiled = pool.submit(on_this_device(_compile), None if undecided else solver)
            found = explore(problem, rng, solver)
            compiled.result()
        _compile(found.solver)
        bar.bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
        count = draws or (
            FEWER_DRAWS
            if solver.gradient_is_expensive and not found.solver.values_are_cheap
            else DEFAULT_DRAWS
        )
        return _rounds(found, chains, count, ROUNDS if draws is None else ((1, 1.0),), rng, bar)


@float64
def _compile(solver: Solver | None) -> None:
    if solver and solver.size:
        compile_chain(solver)


def _rounds(found: Exploration, chains: int, count: int, rounds: Any, rng: Any, bar: Any) -> Sample:
    problem, evaluator, solver, modes = found
    mixture = mixture_of(modes, solver.tails)
    sampler = Chains(solver, mixture, chains, rng) if solver.size else None
    for index, (thin, share) in enumerate(rounds):  # noqa: B007
        if sampler:
            bar.reset(chains * thin * (sum(WARMUP) + count))
            bar.set_description(f"sampling, round {index + 1}" if index else "sampling")
            sampler.report = bar.update
            sampler.warm_up(thin)
            trace, mixture = sampler.sample(count, thin), sampler.mixture
        else:  # the posterior is Gaussian, and every draw is exact
            trace = Trace(np.zeros((chains, count, 0)), *np.zeros((len(Trace._fields) - 1, chains, count)))
        x = trace.x.reshape(chains * count, solver.size)
        points = solver.points(x, noise=rng.standard_normal((len(x), problem.design.count)))
        flat = solver.draws(points)
        transitions = chains * count * thin
        diagnostics = diagnose(found, flat, chains, int(trace.diverging.sum()), transitions)
        work = (
            2
            * (trace.steps.sum() + transitions / (2 if solver.values_are_cheap else 1))
            * gradient_cost(problem, evaluator)
        )
        if diagnostics.converged or not sampler or work > WORK_LIMIT or index + 1 == len(rounds):
            break
        sampler.learn(x)

    estimates = map_estimate(problem, solver, modes).joined(mean_estimate(problem, solver, x, points))
    prices = {"the round of sampling that was kept": -math.log(share)} if share < 1 else {}
    statistics = _statistics(trace, points.potential)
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
