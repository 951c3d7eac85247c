"""The draws of one run of a sampler, with their diagnostics, and the sample that they make."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.draws import Draws
from ..core.offers import ManyModes
from ..runtime.waiting import limited, time_is_up
from ..sampling.diagnostics import Diagnostics, worst_mixing
from ..sampling.mixture import Mixture
from ..solvers.scan import Point
from .map_estimate import map_estimate
from .mean_estimate import mean_estimate
from .mode_search import Exploration
from .sample import Sample


class Round(NamedTuple):
    """`x` is (chains, draws, size), and `points` and `draws` are flat."""

    x: np.ndarray
    points: Point
    draws: Draws
    statistics: dict[str, np.ndarray]
    diagnostics: Diagnostics
    proposal: Mixture

    @classmethod
    def of(
        cls,
        found: Exploration,
        x: np.ndarray,
        statistics: dict[str, np.ndarray],
        transitions: int,
        proposal: Mixture,
        rng: np.random.Generator,
        divergences: int | None = None,
    ) -> "Round":
        """`divergences` are counted in the `statistics`, unless a draw can have several."""
        solver, flat = found.solver, np.concatenate(x)
        timed_out = bool(solver.size) and time_is_up()
        points = solver.points(flat, noise=rng.standard_normal((len(flat), found.problem.design.count)))
        draws = solver.draws(points)
        if divergences is None:
            divergences = int(np.sum(statistics.get("diverging", 0)))
        diagnostics = replace(diagnose(found, draws, len(x), divergences, transitions), timed_out=timed_out)
        return cls(x, points, draws, statistics, diagnostics, proposal)

    def sample(self, found: Exploration, share: float = 1.0) -> Sample:
        """`share` is that of a certificate's failure probability which this round may use."""
        problem, _, solver, modes = found
        if isinstance(problem.design.structure, ManyModes):
            estimates = found.best_mode_twice
        else:
            with limited(None):
                mode = map_estimate(problem, solver, modes[: 1 if self.diagnostics.timed_out else None])
            estimates = mode.joined(mean_estimate(problem, solver, np.concatenate(self.x), self.points))
        prices = {"the round of sampling that was kept": -math.log(share)} if share < 1 else {}
        chains = self.draws.in_chains(len(self.x))
        return Sample(
            problem,
            chains,
            estimates,
            self.statistics,
            self.diagnostics,
            self.proposal,
            prices,
            built_solver=solver,
        )


def diagnose(found: Exploration, flat: Draws, chains: int, divergences: int, transitions: int) -> Diagnostics:
    quantities = found.problem.quantities(flat).items()
    r_hat, ess, worst = worst_mixing(
        {name: v.reshape(chains, len(flat) // chains, -1) for name, v in quantities}
    )
    unstable = found.problem.unstable_share(flat.spread_out(2000))
    return Diagnostics(
        r_hat, ess, divergences, transitions, worst, len(found.modes), unstable, found.evaluator
    )
