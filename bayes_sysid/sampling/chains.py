"""Chains that follow a `Mixture`, and refit it as they warm up together."""

import math
from collections.abc import Callable

import numpy as np

from ..runtime.threads import in_threads
from ..runtime.waiting import has_deadline, time_is_up
from .chain import State, run_chain
from .density import LogDensity, typical_offset
from .importance import adapted
from .mixture import MAX_COMPONENTS, Mixture
from .sampler import Sampler
from .trace import Plan, Trace

WARMUP = (15, 50, 30)  # iterations to leave the start, to learn the shape, and to settle the step sizes
ODDS, MOST_TRIES = 2.0, 32  # on a jump, at which further tries are not worth their cost; for each jump
CAUTIOUS = 0.93  # the acceptance to which steps are tuned once warm-up has seen divergences
EVEN = 0.5  # the efficiency of importance weights from which the mixture is taken to cover the tails
COSTLY = 12.0  # gradients for a draw, which show that a mixture is a poor map


class Chains(Sampler):
    """The chains' positions and their shared mixture, from one stretch of sampling to the next."""

    def __init__(self, density: LogDensity, mixture: Mixture, count: int, rng: np.random.Generator) -> None:
        super().__init__(acceptance=0.85, tries=1)
        self.density, self.mixture, self.rng = density, mixture, rng
        self.most_steps = math.inf  # gradients for a draw, beyond which warm-up is given up
        self.states = [self._start(index % len(mixture.means)) for index in range(count)]

    def _start(self, k: int) -> State:
        mean, size = self.mixture.means[k], self.density.size
        away = 1.2 * self.mixture.factors[k] @ self.rng.standard_normal(size)
        share, value = typical_offset(self.density, mean, away)
        steps = np.full(MAX_COMPONENTS, -np.log(size) / 4)
        return State(mean + share * away, value, steps)

    def warm_up(self, stretch: int = 1, give_up: Callable[[], bool] = lambda: False) -> bool:
        """`give_up` is asked if a draw takes so much work that the mixture is evidently a poor map.

        The result is False if a draw would take over `most_steps`.
        """
        first, second, third = (stretch * count for count in WARMUP)
        self.is_wary = True
        self._weigh()
        self._adapt(first)
        if self.work_for_a_draw > 2 * self.most_steps:
            return False
        learning = self._adapt(second)
        if self.work_for_a_draw > self.most_steps:
            return False
        if time_is_up() or self._struggles and give_up():
            return True
        if not self.is_even:
            self.mixture = self.mixture.refit(np.concatenate(learning.x), trust=10 + self.density.size**2 / 2)
        goes_on = self._settle(learning, third)
        if goes_on and self._struggles:
            give_up()
        return goes_on

    @property
    def _struggles(self) -> bool:
        """A better map costs a gradient for each coordinate of each of its parts."""
        return self.work_for_a_draw > max(COSTLY, self.density.size)

    def _weigh(self) -> None:
        """Fit the mixture by importance weights, unless a whole run has shown more of the posterior than they would."""
        self.is_even = False
        if self.work:
            return
        self.mixture, efficiency, jump_rate = adapted(self.density, self.mixture, self.rng)
        if efficiency > EVEN:
            self.is_even, self.jump_rate = True, jump_rate

    def _settle(self, learning: Trace, count: int) -> bool:
        """Tune the step sizes on the final mixture. The result is `warm_up`'s."""
        tries, settling = self.tries, self._adapt(count)
        if self.tries > tries and not self.jumps_carry:  # with more tries they may
            settling = self._adapt(count)
        if self.work_for_a_draw > self.most_steps:
            return False
        if _diverges_late(learning) or _diverges_late(settling):
            self.acceptance = CAUTIOUS
            self._adapt(count)
        self.is_wary = self.acceptance == CAUTIOUS
        steps = np.mean([state.log_steps for state in self.states], axis=0)
        self.states = [state._replace(log_steps=steps) for state in self.states]
        return True

    def learn(self, visited: np.ndarray) -> None:
        """Redraw the mixture around the points that have been visited, and take smaller steps."""
        known = len(self.mixture.means)
        self.mixture, self.acceptance = self.mixture.grown(visited, self.rng), max(self.acceptance, 0.9)
        steps = self.states[0].log_steps
        steps = np.where(np.arange(MAX_COMPONENTS) < known, steps, steps[:known].min())
        self.states = [state._replace(log_steps=steps) for state in self.states]

    def _adapt(self, count: int) -> Trace:
        expected = self.jump_rate
        trace = self.follow(self.plan(3 / (3 + np.arange(count)) ** 0.75))
        if self.jump_rate < 0.7 * expected:  # NUTS has found what the importance weights missed
            self.is_even = False
        if trace.steps.any():
            self.path_length = float(trace.steps.mean(where=trace.steps > 0))
            self.tries = self._tries_after(trace)
        return trace

    def _tries_after(self, trace: Trace) -> int:
        """A jump's odds grow about in proportion to its tries. Those may cost a part of what a step of NUTS does."""
        if len(self.mixture.means) == 1:  # NUTS alone gets everywhere
            return 1
        if self.tries == 1 and self.jumps_carry:
            return 1
        odds = (trace.jumped.sum() + 0.5) / (trace.jumped.size - trace.jumped.sum() + 0.5) / self.tries
        affordable = min(self.path_length, MOST_TRIES)
        return max(round(min(ODDS / odds, affordable)), 1) if odds * affordable > 0.02 else 1

    def follow(self, plan: Plan, repeats: int = 1) -> Trace:
        """Under a deadline all chains run abreast, and are cut to the length of the slowest."""

        def run(chain: tuple[State, np.random.Generator]) -> tuple[State, Trace]:
            return run_chain(
                self.density, self.mixture, *chain, plan, lambda done: self.report(done / repeats)
            )

        results = in_threads(
            run, zip(self.states, self.rng.spawn(len(self.states)), strict=True), has_deadline()
        )
        self.states = [state for state, _ in results]
        reached = min(len(trace.x) for _, trace in results)
        parts = zip(*[trace for _, trace in results], strict=True)
        trace = Trace(*[np.stack([values[:reached] for values in part]) for part in parts])
        self.jump_rate = trace.jumped.mean() if reached else self.jump_rate
        return trace


def _diverges_late(trace: Trace) -> bool:
    """After the first third of a stage, in which the step sizes are still far off."""
    return bool(trace.diverging[:, trace.diverging.shape[1] // 3 :].any())
