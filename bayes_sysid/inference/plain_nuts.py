"""`sampler="nuts"`: where NumPyro's chains start, and their draws as a round of sampling (docs/fitting.md)."""

import math
from typing import Any

import numpy as np

from ..runtime.threads import in_threads
from ..runtime.waiting import has_deadline
from ..sampling.density import LogDensity
from ..sampling.modes import Mode, curvature_at
from ..sampling.numpyro_nuts import FEWEST_DRAWS, STATISTICS, Frame, NutsOptions, run_nuts
from .mode_search import Exploration
from .round import Round
from .straightening import best_view

FAR = 3.0  # prior deviations


def nuts_round(
    found: Exploration,
    chains: int,
    count: int,
    options: NutsOptions,
    rng: np.random.Generator,
    bar: Any,
    most_steps: float = math.inf,
) -> Round | None:
    """The chains share out the modes. None if they need over `most_steps` gradients in all."""
    view = best_view(found.solver, found.modes)
    frames = [_frame(view.density, mode, found.problem.coordinates.size) for mode in view.modes[:chains]]
    bar.set_description("sampling by NUTS")
    bar.reset(chains * (options.num_warmup + count))

    def run(chain: tuple[int, np.random.Generator]) -> np.ndarray | None:
        frame = frames[chain[0] % len(frames)]
        return run_nuts(view.density, frame, options, count, chain[1], bar.update, most_steps / chains)

    tables = [t for t in in_threads(run, enumerate(rng.spawn(chains)), has_deadline()) if t is not None]
    if len(tables) < chains:
        return None
    reached = min(map(len, tables))
    kept = np.array([table[min(options.num_warmup, reached - FEWEST_DRAWS) : reached] for table in tables])
    z, measured = (
        np.concatenate(kept[..., : view.density.size]),
        np.moveaxis(kept[..., view.density.size :], -1, 0),
    )
    statistics = dict(zip(STATISTICS, measured, strict=True))
    statistics |= {"diverging": statistics["diverging"] > 0, "n_steps": statistics["n_steps"].astype(int)}
    statistics["tree_depth"] = np.log2(statistics["n_steps"]).astype(int) + 1

    mixture = view.first_mixture(found.solver.tails).refit(z, view.density.size, 3)
    x = view.bent(z)
    proposal = view.bent_mixture(mixture, x)
    return Round.of(found, x.reshape(chains, -1, x.shape[1]), statistics, len(x), proposal, rng)


def _frame(density: LogDensity, mode: Mode, parameters: int) -> Frame:
    """The mode's own, unless it holds less mass than the same point without its far-out parameters.

    The mode of a hierarchical prior lies deep in the neck of a funnel, where the posterior never goes.
    """
    is_far = (np.abs(mode.x) > FAR) & (np.arange(len(mode.x)) < parameters)
    x = np.where(is_far, 0.0, mode.x)
    if is_far.any() and (shape := curvature_at(density.gradients, x)):
        potential, _, curvature, axes = shape
        other = Mode(x, potential, axes / np.sqrt(np.maximum(curvature, 1.0)))
        mode = max(mode, other, key=lambda own: own.log_mass)
    return Frame(mode.x, mode.factor)
