"""Several chains that warm up together and then run apart."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.threads import in_threads
from ..runtime.waiting import has_deadline, limited, time_is_up
from .density import LogDensity, objective
from .mixture import MAX_COMPONENTS, Mixture
from .nuts import Plan, State, Trace, run_chain

WARMUP = (20, 50, 30)  # iterations to leave the start, to learn the shape, and to settle the step sizes
ODDS, MOST_TRIES = 2.0, 32  # on a jump, at which further tries are not worth their cost; for each jump
CAUTIOUS = 0.93  # the acceptance to which steps are tuned once warm-up has seen divergences
PERIOD = 8  # draws that share a step of NUTS on a smooth posterior, if jumps land
LONG_PATH = 30  # gradients in a step of NUTS, on a posterior with one mode
FEWEST_DRAWS = 25  # that a chain returns after its time has run out


class Chains:
    """The chains' positions and their shared mixture, from one stretch of sampling to the next."""

    def __init__(self, density: LogDensity, mixture: Mixture, count: int, rng: np.random.Generator) -> None:
        self.density, self.mixture, self.rng = density, mixture, rng
        self.acceptance, self.jump_rate, self.tries = 0.85, 0.0, 1
        self.smooth = False  # whether gradients are cheap, and neither warm-up nor a run has met trouble
        self.transitions = 0  # the steps of NUTS in the last sample, among which its divergences count
        self.values = 0  # of the density that its jumps took, or as many as cost the same
        self.most_steps = math.inf  # the mean length of a path in warm-up, beyond which that is given up
        self.report: Callable[[float], Any] = lambda _: None
        self.states = [self._start(index % len(mixture.means)) for index in range(count)]

    def _start(self, k: int) -> State:
        """A point near mode k, drawn in until its potential is typical of that mode."""
        f, size, mean = objective(self.density), self.density.size, self.mixture.means[k]
        away, ceiling = self.mixture.factors[k] @ self.rng.standard_normal(size), f(mean)[0] + 2 * size + 5
        for shrink in (*(1.2 * 0.5 ** np.arange(8)), 0.0):
            value, gradient = f(mean + shrink * away)
            if value < ceiling:
                break
        steps = np.full(MAX_COMPONENTS, -np.log(size) / 4)
        return State(mean + shrink * away, np.asarray(value), gradient, steps)

    def warm_up(self, stretch: int = 1, give_up: Callable[[], bool] = lambda: False) -> bool:
        """`give_up` is asked if paths are long and few jumps land, so that the mixture is evidently a poor map.

        The result is False if paths are longer than `most_steps`.
        """
        first, second, third = (stretch * count for count in WARMUP)
        leaving = self._run(first // (4 if self.density.gradient_is_expensive else 1), adapt=True)
        if leaving.steps.size and leaving.steps.mean() > 2 * self.most_steps:
            return False
        learning = self._run(second, adapt=True)
        if learning.steps.size and learning.steps.mean() > self.most_steps:
            return False
        visited = learning.x.reshape(-1, self.density.size)
        long = LONG_PATH if len(self.mixture.means) == 1 else LONG_PATH / 2
        if time_is_up() or learning.steps.mean() > long and self.jump_rate < 0.5 and give_up():
            return True
        before, rate = self.mixture, self.jump_rate
        self.mixture = self.mixture.refit(visited, trust=10 + self.density.size**2 / 2)
        settling = self._run(third, adapt=True)
        diverged = learning.diverging[:, second // 3 :].any() or settling.diverging[:, third // 3 :].any()
        if diverged and not self.density.gradient_is_expensive:
            self.acceptance = CAUTIOUS
            self._run(third, adapt=True)
        if (
            self.density.gradient_is_expensive and self.jump_rate < rate
        ):  # few points blur a shape that was right
            self.mixture, self.jump_rate = before, rate
        self.smooth = stretch == 1 and not diverged and not self.density.gradient_is_expensive
        steps = np.mean([state.log_steps for state in self.states], axis=0)
        self.states = [state._replace(log_steps=steps) for state in self.states]
        return True

    def sample(self, draws: int, thin: int = 1) -> Trace:
        """Arrays (chains, draws, ...). A kept draw reports the steps and divergences since the one before."""
        repeated = self._mostly_jumps and (self.smooth or self.density.values_are_cheap)
        repeats = math.ceil((2.0 if self.smooth else 1.6) / self.jump_rate) if repeated else 1
        trace = self._run(draws * thin * repeats, adapt=False, repeats=repeats)
        if (reached := trace.x.shape[1] // (thin * repeats)) < min(draws, FEWEST_DRAWS):
            with limited(None):  # jumps take one evaluation each, where a step of NUTS may take a hundred
                trace = self._follow(
                    Plan(np.zeros(FEWEST_DRAWS, bool), np.zeros(FEWEST_DRAWS), self.acceptance)
                )
            self.transitions = 0
        else:
            trace = Trace(*[values[:, : reached * thin * repeats] for values in trace])
            self.transitions = int(np.count_nonzero(trace.steps))
            trace = trace.thinned(thin * repeats)
        self.values = trace.steps.size * thin * (self.tries + 1 - self.density.values_are_cheap)
        return trace

    def learn(self, visited: np.ndarray) -> None:
        """Redraw the mixture around the points that have been visited, and take smaller steps."""
        known, self.smooth = len(self.mixture.means), False
        self.mixture, self.acceptance = self.mixture.grown(visited, self.rng), max(self.acceptance, 0.9)
        steps = self.states[0].log_steps
        steps = np.where(np.arange(MAX_COMPONENTS) < known, steps, steps[:known].min())
        self.states = [state._replace(log_steps=steps) for state in self.states]

    @property
    def _mostly_jumps(self) -> bool:
        """A jump needs no gradient. Where jumps land, NUTS is needed only for the tails."""
        if not self.density.gradient_is_expensive:
            return self.smooth and self.tries == 1 and self.jump_rate > 0.5
        return self.jump_rate > (0.25 if self.density.values_are_cheap else 0.5)

    def _run(self, count: int, adapt: bool, repeats: int = 1) -> Trace:
        """`repeats` iterations count as one."""
        period = (PERIOD if self.smooth else self.density.period) * repeats if self._mostly_jumps else 1
        gains = 3 / (3 + np.arange(count)) ** 0.75 if adapt else np.zeros(count)
        trace = self._follow(
            Plan(np.arange(count) % period == 0, gains, self.acceptance, self.tries), repeats
        )
        if adapt and trace.steps.size and not self.density.gradient_is_expensive:
            self.tries = self._tries_after(trace)
        return trace

    def _tries_after(self, trace: Trace) -> int:
        """A jump's odds grow about in proportion to its tries. Those may cost as much as the step of NUTS does."""
        if len(self.mixture.means) == 1:  # NUTS alone gets everywhere
            return 1
        odds = (trace.jumped.sum() + 0.5) / (trace.jumped.size - trace.jumped.sum() + 0.5) / self.tries
        affordable = min(trace.steps.mean(), MOST_TRIES)
        return max(round(min(ODDS / odds, affordable)), 1) if odds * affordable > 0.02 else 1

    def _follow(self, plan: Plan, repeats: int = 1) -> Trace:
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
