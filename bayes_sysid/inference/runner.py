"""The sampler that a fit is using: chains on a mixture, or walkers on an atlas once those struggle."""

from typing import Any

import numpy as np

from ..runtime.waiting import time_is_up
from ..sampling.atlas import Atlas
from ..sampling.chains import WARMUP, Chains
from ..sampling.mixture import Mixture
from ..sampling.nuts import Trace
from ..sampling.walkers import LONGEST_WARMUP, Walkers
from ..solvers.charts import Charts
from ..solvers.choice import gradient_cost
from ..solvers.straightened import Straightened, has_poles
from .exploration import Exploration
from .straightening import best_view

LARGEST_ATLAS = 150  # coordinates. Each patch holds a matrix of this side
PATIENCE = 8  # by which walkers may take longer over a costly gradient, since their rounds learn more


class Runner:
    """All points that it takes and gives are the solver's x."""

    def __init__(self, found: Exploration, chains: int, rng: np.random.Generator) -> None:
        self.found, self.rng, solver = found, rng, found.solver
        self.view = best_view(solver, found.modes)
        self.chains = Chains(self.view.density, self.view.first_mixture(solver.tails), chains, rng)
        self.walkers: Walkers | None = None
        self.stretch = (
            1  # the walkers' thinning. A run that is given up needs a better atlas, and no more length
        )
        self.may_walk = (
            has_poles(solver) and not solver.gradient_is_expensive and solver.size <= LARGEST_ATLAS
        )
        self.visited: np.ndarray | None = None  # by the chains' last run, in their own coordinates

    def run(self, count: int, thin: int, last: bool, bar: Any) -> Trace | None:
        """Warm up and sample, after learning from the run before. Any but the `last` may be given up."""
        chains = self.chains
        if self.visited is not None and not self._walks():
            chains.learn(self.visited)
        if not self.walkers:
            bar.reset(len(chains.states) * thin * (sum(WARMUP) + count))
            chains.report = bar.update
            chains.warm_up(thin, give_up=self._walks)
        if self.walkers:
            bar.reset(len(chains.states) * self.stretch * (LONGEST_WARMUP + count))
            self.walkers.report = bar.update
            self.walkers.warm_up(self.stretch)
            if walked := self.walkers.sample(count, self.stretch, persist=last):
                self.stretch *= 2
            return walked
        trace = chains.sample(count, thin)
        self.visited = np.concatenate(trace.x)
        return trace._replace(x=self.view.bent(self.visited).reshape(trace.x.shape))

    @property
    def transitions(self) -> int:
        """Of the last run, among which its divergences count."""
        return (self.walkers or self.chains).transitions

    def work(self, trace: Trace) -> float:
        """Of the last run, in gradients of a small model."""
        cost, values = gradient_cost(*self.found[:2]), (self.walkers or self.chains).values
        return (trace.steps.sum() + values / 2) * (max(cost / PATIENCE, 1) if self.walkers else cost)

    def proposal(self, x: np.ndarray) -> Mixture:
        """A mixture that resembles the draws x."""
        mixture = self.view.bent_mixture(self.chains.mixture, x)
        return mixture.grown(x, self.rng) if self.walkers else mixture

    def _walks(self) -> bool:
        """Hand over to walkers, if that can be done."""
        if self.may_walk and not time_is_up():
            self.may_walk, (_, _, solver, modes) = False, self.found
            starts = self.view.bent(np.array([state.x for state in self.chains.states]))
            charts = Charts((), Straightened.about(solver, modes[0].x))
            if atlas := Atlas.about(charts, [*(mode.x for mode in modes), *starts[:8]]):
                self.walkers = Walkers(atlas, starts, self.rng)
        return self.walkers is not None
