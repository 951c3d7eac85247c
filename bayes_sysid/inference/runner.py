"""The sampler that a fit is using: chains on a mixture, or walkers on an atlas once those struggle."""

import math
from typing import Any

import numpy as np

from ..runtime.waiting import time_is_up
from ..sampling.atlas import Atlas
from ..sampling.chains import WARMUP, Chains
from ..sampling.mixture import Mixture
from ..sampling.trace import Trace
from ..sampling.walkers import LONGEST_WARMUP, Walkers
from ..solvers.charts import Charts
from ..solvers.choice import MANY_COEFFICIENTS, gradient_cost
from ..solvers.straightened import Straightened, can_straighten_poles
from .mode_search import Exploration
from .straightening import best_view, usually_straightened

LARGEST_ATLAS = 150  # coordinates. Each patch holds a matrix of this side
FEWEST_TO_GROW = 200  # draws, of which a third are held out
RUNS_ON_A_MIXTURE = 2  # that may fail before the atlas takes over. Each costs far less than a run on that
PATIENCE = 8  # by which walkers may take longer over a costly gradient, since their rounds learn more


class Runner:
    """All points that it takes and gives are the solver's x."""

    def __init__(
        self, found: Exploration, chains: int, rng: np.random.Generator, steps: float = math.inf
    ) -> None:
        """With a limit on the mean `steps` of a path, a run that would need more is given up, and no walkers start."""
        self.found, self.rng, solver = found, rng, found.solver
        self.view = best_view(solver, found.modes)
        self.chains = Chains(self.view.density, self.view.first_mixture(solver.tails), chains, rng)
        self.chains.most_steps = steps
        self.walkers: Walkers | None = None
        self.stretch = 1  # the walkers' thinning, which stays as it is after a run that was given up
        self.may_walk = (
            math.isinf(steps)
            and can_straighten_poles(solver)
            and not (solver.gaps or solver.design.count > MANY_COEFFICIENTS)
            and solver.size <= LARGEST_ATLAS
        )
        self.has_wall = False  # whether the unit circle is at a finite distance in the walkers' charts
        self.visited: np.ndarray | None = None  # by the chains' last run, in their own coordinates
        self.runs = 0  # of the chains

    def run(self, count: int, thin: int, last: bool, bar: Any) -> Trace | None:
        """Warm up and sample, after learning from the run before. Any but the `last` may be given up."""
        chains = self.chains
        if self.walkers and self.has_wall and self.walkers.has_diverged:
            self._start_walkers(np.vstack([walker.point.x for walker in self.walkers.walkers]), poles=False)
        elif self.walkers:
            self.stretch *= 1 if self.walkers.has_given_up else 2
        elif self.visited is not None and (self.runs < RUNS_ON_A_MIXTURE or not self._walks()):
            chains.learn(self.visited)
        if not self.walkers:
            bar.reset(len(chains.states) * thin * (sum(WARMUP) + count))
            chains.report = bar.update
            if not chains.warm_up(thin, give_up=self._walks):
                return None
        if self.walkers:
            bar.reset(len(chains.states) * self.stretch * (LONGEST_WARMUP + count))
            self.walkers.report = bar.update
            self.walkers.warm_up(self.stretch)
            self.walkers.may_give_up = not last
            walked = self.walkers.sample(count, self.stretch)
            return None if self.walkers.has_given_up else walked
        trace = chains.sample(count, thin)
        self.visited, self.runs = np.concatenate(trace.x), self.runs + 1
        return trace._replace(x=self.view.bent(self.visited).reshape(trace.x.shape))

    @property
    def transitions(self) -> int:
        """Of the last run, among which its divergences count."""
        return (self.walkers or self.chains).transitions

    @property
    def work(self) -> float:
        """Of the last run, in gradients of a small model. It counts less if walkers would make the next."""
        cost = gradient_cost(self.found.problem, self.found.evaluator)
        if self.walkers or self.may_walk:
            cost = max(cost / PATIENCE, 1)
        return (self.walkers or self.chains).work * cost

    def proposal(self, x: np.ndarray) -> Mixture:
        """A mixture that resembles the draws x."""
        mixture = self.view.bent_mixture(self.chains.mixture, x)
        return mixture.grown(x, self.rng) if self.walkers and len(x) >= FEWEST_TO_GROW else mixture

    def _walks(self) -> bool:
        """Hand over to walkers, if that can be done. With several outputs, only the wall rules out the echelon form."""
        if self.may_walk and not time_is_up():
            self.may_walk, density = False, self.view.density
            straight = isinstance(density, Straightened) and density.echelon is not None
            starts = self.view.bent(np.array([state.x for state in self.chains.states]))
            self._start_walkers(starts, poles=straight or not usually_straightened(self.found.solver))
        return self.walkers is not None

    def _start_walkers(self, starts: np.ndarray, poles: bool) -> None:
        modes = self.found.modes
        charts = Charts((), Straightened.about(self.found.solver, modes[0].x, poles))
        if atlas := Atlas.about(charts, [*(mode.x for mode in modes), *starts[:8]]):
            self.walkers, self.has_wall = Walkers(atlas, starts, self.rng), charts.first.echelon is not None
