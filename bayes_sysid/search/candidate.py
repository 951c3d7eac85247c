"""A structure that has been fitted by least squares, with what `fit` and a certificate need to know of it."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..model.given import SELECTION, Choice, Pick, Picks
from ..model.protocols import Params
from ..model.structure import BaseStructure
from ..structures.names import in_words
from .least_squares import Trial, best_descent, slow_roots, trial_at
from .rows import Rows

COLOUR_COST = 4.0  # nats, for each output's disturbance. It is low, as a missed drift narrows the bands
SECOND_POLE_COST = 4.0  # nats. A spare pole makes a ridge in the posterior, which is slow to sample
RUNAWAY = 1e3  # a step response in scaled units
SLOW = ((0.0, 0.7), (1.0, 2.0))  # first guesses of a slow disturbance's coordinates
FAMILY = Choice("the class of the structure", "", {"process": 0.5, "state space": 0.5})


class Candidate(ABC):
    """`trials` has one fit of all outputs, or one for each."""

    family: str

    def __init__(self, rows: Rows, trials: list[Trial]) -> None:
        self.rows, self.trials = rows, trials

    @property
    def coloured(self) -> bool:
        return bool(self.trials[0].noise.size)

    @property
    def models_noise(self) -> bool:
        return self.coloured

    @cached_property
    def explodes(self) -> bool:
        """Whether a step runs so far away that only a loop could have made the record. Stable poles can mimic that."""
        return bool(len(self.rows.u)) and not np.abs(self.steps(self.rows.size // 2)).max() < RUNAWAY

    @property
    def is_plausible(self) -> bool:
        return True

    @property
    def disturbance(self) -> str:
        return {0: "white", 2: "slow", 3: "coloured"}[self.trials[0].noise.shape[1]]

    @property
    def options(self) -> dict[str, Any]:
        """Those with which `fit` gives this model."""
        return {"disturbance": self.disturbance}

    @property
    def picks(self) -> Picks:
        """The structure among all of its class, and that class among the others."""
        return {SELECTION: Pick("", self.name, self.price), **FAMILY.pick(self.family)}

    def simplified(self) -> Self:
        """With a slow disturbance in place of a coloured one, unless that fits clearly worse."""
        if not self.coloured:
            return self
        starts = [
            [trial_at(t.form, t.rows, t.x, np.tile(s, (len(t.noise), 1))) for s in SLOW] for t in self.trials
        ]
        slow = type(self)(self.rows, [best_descent(own, 1) for own in starts])
        return slow if slow.cost < self.cost + SECOND_POLE_COST * len(self.rows.y) else self

    @property
    @abstractmethod
    def structure(self) -> BaseStructure: ...

    @property
    @abstractmethod
    def cost(self) -> float:
        """-ln of the likelihood at its best, but for a constant."""

    @property
    @abstractmethod
    def penalty(self) -> float:
        """What the evidence lacks of that likelihood, in nats."""

    @property
    def score(self) -> float:
        """-ln of the evidence, roughly."""
        return self.cost + self.penalty

    @property
    @abstractmethod
    def price(self) -> float:
        """-ln of the structure's weight among all of its class. The weights sum to at most 1."""

    @property
    def name(self) -> str:
        return in_words(self.structure)

    @abstractmethod
    def hint(self, dt: float) -> Params:
        """Its parameters, as the structure's sites."""

    @abstractmethod
    def steps(self, lags: int) -> np.ndarray:
        """The step response (lags, ny, nu) in scaled units."""

    def simulation_errors(self) -> np.ndarray:
        return np.concatenate([trial.residuals for trial in self.trials])


def noise_hint(trials: list[Trial], zeros: int) -> Params:
    """Their disturbance, as the sites of one that has so many `zeros` if it is coloured."""
    noise = np.vstack([trial.noise for trial in trials])
    if not noise.size:
        return {}
    if noise.shape[1] == 2:
        zero, pole = slow_roots(noise)
        ratio = np.sqrt(np.maximum(pole * (zero + 1 / zero) - 1 - pole**2, 0.0))
        return {"drift_rows": -1 / np.log(pole), "drift_ratio": np.clip(ratio, 1e-3, 30.0)}
    return {"disturbance_zeros": noise[:, :1] * np.eye(1, zeros), "disturbance_poles": noise[:, 1:]}


def parameter_cost(rows: Rows) -> float:
    """Of a parameter that the record determines, as in the BIC."""
    return math.log(max(rows.values.mean(), 2)) / 2


def count_price(count: int) -> float:
    """The weights 1 / ((n + 1) (n + 2)) sum to 1 over n = 0, 1, 2 and so on."""
    return math.log((count + 1) * (count + 2))
