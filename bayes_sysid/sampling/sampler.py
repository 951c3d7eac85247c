"""The one schedule of jumps and steps of NUTS, whichever map the chains follow (docs/theory/sampling.md)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.waiting import limited, time_is_up
from .trace import Plan, Trace

# These were chosen on the fits of examples/benchmarks/hard_posteriors.py. Work is counted, so that a seed repeats.
GRADIENT_IN_VALUES = 6.0  # how many values of a density cost as much as a gradient
CARRYING = 0.25  # the share of the jumps that must land, if they are to carry the chains
IF_EVEN = 5.0  # times the work of NUTS, which the jumps get if their weights are even
STILL, STILL_IF_EVEN = 0.03, 0.1  # the chance that no jump lands between two draws, if jumps carry the chains
WARY = 6.0  # times the jumps' work, which NUTS gets in warm-up and after a divergence
FEWEST_DRAWS = 25  # that a chain returns after its time has run out


class Sampler(ABC):
    """A subclass draws the map of the posterior as it warms up, and moves the chains on it."""

    def __init__(self, acceptance: float, tries: int) -> None:
        self.acceptance, self.tries = acceptance, tries
        self.jump_rate = 0.0
        self.is_even = False  # whether importance weights show that the map covers the posterior's tails
        self.path_length = 1.0  # gradients in a step of NUTS, in warm-up
        self.is_wary = False
        self.transitions = 0  # the steps of NUTS in the last sample, among which its divergences count
        self.work = 0.0  # of the last sample, in gradients
        self.report: Callable[[float], Any] = lambda _: None

    @abstractmethod
    def follow(self, plan: Plan, repeats: int = 1) -> Trace:
        """Arrays (chains, iterations, ...), cut short if time runs out. `repeats` iterations are reported as one."""

    @property
    def jumps_carry(self) -> bool:
        """A jump needs no gradient. Where enough of them land, NUTS is needed only for the tails."""
        return self.jump_rate > CARRYING

    @property
    def repeats(self) -> int:
        """The iterations for each draw."""
        stays = float(np.clip(1 - self.jump_rate, STILL, 1 - STILL))
        needed = math.log(STILL_IF_EVEN if self.is_even else STILL) / math.log(stays)
        return min(max(round(needed), 1), self.period)

    @property
    def work_for_a_draw(self) -> float:
        """In gradients, at most. It is the one measure of how poor the map is."""
        jump = self.tries / GRADIENT_IN_VALUES
        return 2 * self.repeats * jump if self.jumps_carry else jump + self.path_length

    @property
    def period(self) -> int:
        """How many iterations share one step of NUTS. Their jumps cost as much as it does, or more if they are even."""
        if not self.jumps_carry:
            return 1
        jumps = self.path_length * GRADIENT_IN_VALUES / self.tries
        jumps *= IF_EVEN if self.is_even else 1.0
        return max(round(jumps / WARY if self.is_wary else jumps), 2)

    def plan(self, gains: np.ndarray) -> Plan:
        return Plan(np.arange(len(gains)) % self.period == 0, gains, self.acceptance, self.tries)

    def sample(self, draws: int, thin: int = 1) -> Trace:
        """Arrays (chains, draws, ...). A kept draw reports the steps and divergences since the one before."""
        repeats = self.repeats
        trace = self.follow(self.plan(np.zeros(draws * thin * repeats)), repeats)
        self.work = trace.steps.sum() + trace.steps.size * self.tries / GRADIENT_IN_VALUES
        reached = trace.x.shape[1] // (thin * repeats)
        if reached < min(draws, FEWEST_DRAWS) and time_is_up():
            self.transitions = 0
            with limited(None):  # a jump is quick, where a step of NUTS may take a hundred gradients
                return self.follow(
                    Plan(np.zeros(FEWEST_DRAWS, bool), np.zeros(FEWEST_DRAWS), self.acceptance)
                )
        trace = Trace(*[values[:, : reached * thin * repeats] for values in trace])
        self.transitions = int(np.count_nonzero(trace.steps))
        return trace.thinned(thin * repeats)
