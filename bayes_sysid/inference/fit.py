"""From a structure and records to a posterior."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..data.record import Data
from ..errors import require_choice, require_count
from ..risk.choice import RECURSION, first_choice
from ..structures.base import Filter, Structure
from .cautions import warn_of
from .chains import WARMUP, Chains, is_dear
from .diagnostics import Diagnostics, worst_mixing
from .draws import Draws, complete, points, quantities, unstable
from .estimates import map_estimate, mean_estimate
from .exploration import Landscape, explore
from .nuts import Trace, compile_chain
from .posing import pose
from .posterior import Posterior
from .problem import Problem
from .runtime import float64, on_this_device, progress_bar
from .search import mixture_of
from .target import Target

DEFAULT_DRAWS, DEAR_DRAWS = 500, 300
# Each round of sampling: its thinning, and the share of a certificate's failure probability that it may use.
ROUNDS = ((1, 0.8), (2, 0.1), (4, 0.05), (8, 0.05))
WORK_LIMIT = 8e5  # for a further round, in gradients of a small model. Counted, not timed, so seeds repeat
MAX_STORED = 5 * 10**7


def fit(
    structure: Structure,
    data: Data | Sequence[Data],
    *,
    loss: str = "quadratic",
    inverse_temperature: float | None = None,
    huber_threshold: float | None = None,
    offset: bool | None = None,
    initial_state: str | None = None,
    stable: bool = False,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Posterior:
    """Sample the posterior of `structure` on one record, or on a list of experiments.

    A number `inverse_temperature` gives the Gibbs posterior, prior x exp(-inverse_temperature x mean loss),
    with the loss in the data's units. None infers the noise level, which is ordinary Bayes. `loss` is
    "quadratic", "norm", "l1" or "huber".

    An operating point and each record's initial state are estimated; `offset=False` and
    `initial_state="zero"` turn that off. A grey box has no offset by default, and a bounded prior has neither.
    `stable=True` keeps only models whose plant is stable.

    `draws` is the number for each chain. If it is left out, 500 are drawn (300 past 200 coefficients),
    and chains that have not converged
    are retuned and run again for longer, up to three times. `progress=None` shows a bar on a terminal only.
    """
    problem = pose(
        structure,
        data,
        loss=loss,
        inverse_temperature=inverse_temperature,
        huber_threshold=huber_threshold,
        offset=offset,
        initial_state=initial_state,
        stable=stable,
    )
    posterior = sample(problem, chains=chains, draws=draws, seed=seed, progress=progress)
    warn_of(posterior)
    return posterior


@float64
def sample(
    problem: Problem,
    *,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Posterior:
    chains, rng = require_count("chains", chains, 1, 256), np.random.default_rng(require_count("seed", seed))
    most = MAX_STORED // (chains * (problem.design.count + problem.parameters.size + 100))
    draws = None if draws is None else require_count("draws", draws, 8, most)
    require_choice("progress", progress, (None, False, True))

    with progress_bar(progress, desc="searching and compiling", bar_format="{desc}") as bar:
        target = problem.target(first_choice(problem.design))
        with ThreadPoolExecutor(1) as pool:
            compiled = pool.submit(on_this_device(_compile), target)
            landscape = explore(problem, rng, target)
            compiled.result()
        _compile(landscape.target)
        bar.bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
        count = draws or (DEAR_DRAWS if is_dear(target) else DEFAULT_DRAWS)
        return _rounds(landscape, chains, count, ROUNDS if draws is None else ((1, 1.0),), rng, bar)


@float64
def _compile(target: Target) -> None:
    if target.size:
        compile_chain(target)


def _rounds(
    landscape: Landscape,
    chains: int,
    count: int,
    rounds: tuple[tuple[int, float], ...],
    rng: np.random.Generator,
    bar: Any,
) -> Posterior:
    problem, evaluator, target, modes = landscape
    mixture = mixture_of(modes)
    sampler = Chains(target, mixture, chains, rng) if target.size else None
    for index, (thin, share) in enumerate(rounds):  # noqa: B007
        if sampler:
            bar.reset(chains * thin * (sum(WARMUP) + count))
            bar.set_description(f"sampling, round {index + 1}" if index else "sampling")
            sampler.report = bar.update
            sampler.warm_up(thin)
            trace, mixture = sampler.sample(count, thin), sampler.mixture
        else:  # the posterior is Gaussian, and every draw is exact
            trace = Trace(np.zeros((chains, count, 0)), *np.zeros((len(Trace._fields) - 1, chains, count)))
        x = trace.x.reshape(chains * count, target.size)
        point = points(target, x, noise=rng.standard_normal((len(x), problem.design.count)))
        flat = complete(problem, target, x, point.drawn)
        found = {name: v.reshape(chains, count, -1) for name, v in quantities(problem, flat).items()}
        r_hat, ess, worst = worst_mixing(found)
        share_unstable = float(unstable(problem, flat.spread_out(2000)).mean())
        divergences, transitions = int(trace.diverging.sum()), chains * count * thin
        diagnostics = Diagnostics(
            r_hat, ess, divergences, transitions, worst, len(modes), share_unstable, evaluator
        )
        work = 2 * (trace.steps.sum() + transitions) * _gradient_cost(problem, evaluator)
        if diagnostics.converged or not sampler or work > WORK_LIMIT or index + 1 == len(rounds):
            break
        sampler.learn(x)

    estimates = map_estimate(problem, target, modes), mean_estimate(problem, target, flat, point.mean)
    posterior = Posterior(
        diagnostics,
        problem,
        Draws(*[part.reshape(chains, count, *part.shape[1:]) for part in flat]),
        _statistics(trace, point.potential),
        Draws(*map(np.concatenate, zip(*estimates, strict=True))),
        mixture,
        {"the round of sampling that was kept": -math.log(share)} if share < 1 else {},
    )
    vars(posterior)["_target"] = target
    return posterior


def _gradient_cost(problem: Problem, evaluator: str) -> float:
    design = problem.design
    cost = (
        1 + (design.count / 25) ** 2 if isinstance(design.structure, Filter) else 1 + (design.count / 70) ** 2
    )
    by_rows = problem.loss != "quadratic" or evaluator == RECURSION and isinstance(design.structure, Filter)
    return cost * (1 + by_rows * problem.rows * design.dims.ny / 400)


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
