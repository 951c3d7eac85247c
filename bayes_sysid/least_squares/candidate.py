"""A structure that has been fitted by least squares, with what `fit` and a certificate need to know of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import linalg

from ..cleaning.chance import DECISIVE
from ..core.given import SELECTION, Choice, Pick, Picks
from ..core.linear import LinearStructure
from ..core.protocols import Dims, Params
from ..core.structure import Coefficients, Units
from ..data.channels import Channels
from ..lti.model import Model
from ..lti.system import System
from .descent import Trial, best_descent, covariance, noise_polynomials, slow_roots, trial_at
from .rows import Rows

# In nats for each output, by the number of a disturbance's parameters. Real plants nearly always drift a little, and
# a fit that ignores it is too sure of its gains. A spare pole is slow to sample.
NOISE_COSTS = {0: 0.0, 2: 2.0, 3: 6.0}
FOLLOWED = 4  # of the best alternatives, wherever the search cannot follow them all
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

    @property
    def is_plausible(self) -> bool:
        return True

    @property
    def disturbance(self) -> str:
        return {0: "white", 2: "slow", 3: "coloured"}[self.trials[0].noise.shape[1]]

    @property
    def starts_at_rest(self) -> bool:
        return self.rows.steady

    @property
    def options(self) -> dict[str, Any]:
        """Those with which `fit` gives this model."""
        return {"disturbance": self.disturbance} | ({"initial_state": "rest"} if self.starts_at_rest else {})

    @property
    def picks(self) -> Picks:
        """The structure among all of its class, and that class among the others."""
        return {SELECTION: Pick("", self.name, self.price), **FAMILY.pick(self.family)}

    def with_best_noise(self) -> Self:
        """A coloured disturbance may do better as a slow one, or as a tone at the errors' strongest frequency."""
        if not self.coloured:
            return self
        slow = [
            [trial_at(t.form, t.rows, t.x, np.tile(s, (len(t.noise), 1))) for s in SLOW] for t in self.trials
        ]
        tones = [[t, trial_at(t.form, t.rows, t.x, _tones(t))] for t in self.trials]
        others = (type(self)(self.rows, [best_descent(own, 1) for own in starts]) for starts in (slow, tones))
        return min(others, key=lambda other: other.score)

    @property
    @abstractmethod
    def structure(self) -> LinearStructure: ...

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
        """-ln of the evidence times the structure's weight beforehand, roughly."""
        return self.cost + self.penalty + self.price

    @property
    @abstractmethod
    def price(self) -> float:
        """-ln of the structure's weight among all of its class. The weights sum to at most 1."""

    @property
    def name(self) -> str:
        return self.structure.words

    def name_beside(self, other: "Candidate", outputs: Sequence[str], inputs: Sequence[str]) -> str:
        """A name that says what sets it apart from the other."""
        return self.name

    @property
    @abstractmethod
    def longest_delay(self) -> float:
        """In rows."""

    @property
    def limits(self) -> list[str]:
        """A sentence on each limit of its own family's search that it has reached."""
        return []

    @abstractmethod
    def hint(self, dt: float) -> Params:
        """Its parameters, as the structure's sites."""

    @abstractmethod
    def steps(self, lags: int) -> np.ndarray:
        """The step response (lags, ny, nu) in scaled units."""

    @abstractmethod
    def template(self, dims: Dims) -> tuple[Any, np.ndarray]:
        """The structure's, with its own coefficients."""

    def model(self, channels: Channels) -> Model:
        """In the data's units. A noise model says little of the level, so that is the mean over the rows."""
        rows, dims = self.rows, Dims(len(self.rows.y), len(self.rows.u), channels.dt)
        noise = noise_predictor(self.trials) if self.coloured else None
        (template, own), offsets = self.template(dims), np.concatenate([t.offsets for t in self.trials])
        if self.coloured:
            offsets = offsets + self.simulation_errors().mean(axis=(1, 2), where=rows.scored)
        cov = covariance(np.vstack([trial.errors for trial in self.trials]), rows)
        return self.structure.model(
            template, Coefficients(own, offsets, None), cov, Units(dims, rows.scaling, channels), noise
        )

    def simulation_errors(self) -> np.ndarray:
        return np.concatenate([trial.residuals for trial in self.trials])


def _tones(trial: Trial) -> np.ndarray:
    size = trial.rows.size
    spectrum = np.abs(np.fft.rfft(trial.residuals * trial.rows.scored, 4 * size)).sum(axis=1)
    angles = (spectrum[:, 8:].argmax(axis=1) + 8) * np.pi / (2 * size)
    return np.column_stack([0 * angles - 1, np.arctanh(-np.cos(angles) * 0.9999), 0 * angles + 2])


def noise_predictor(trials: list[Trial]) -> System:
    """Of their disturbances, from the errors of the plant alone."""
    filters = [noise_polynomials(own) for trial in trials for own in trial.noise]
    poles = np.array([D[1:] for D, _ in filters])
    zeros = np.array([np.pad(C[1:], (0, len(D) - len(C))) for D, C in filters])
    (ny, order), first = poles.shape, np.eye(1, poles.shape[1])
    A = linalg.block_diag(*(np.eye(order, k=1) - own[:, None] * first for own in zeros))
    return System(
        A, linalg.block_diag(*(zeros - poles)[..., None]), np.kron(np.eye(ny), first), np.zeros((ny, ny))
    )


def noise_cost(trial: Trial) -> float:
    return NOISE_COSTS[trial.noise.shape[1]] * len(trial.noise)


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


def apart_cost(rows: Rows) -> float:
    """Of dynamics of their own for inputs that move together.

    One path can then take all, and the other hide behind a dead time that fits nothing.
    """
    return DECISIVE * bool(rows.together.any())


def same_fit(one: Trial | Candidate, other: Trial | Candidate) -> bool:
    """Whether two descents have probably ended at the same point."""
    return abs(one.cost - other.cost) < 0.5


def count_price(count: int) -> float:
    """The weights 1 / ((n + 1) (n + 2)) sum to 1 over n = 0, 1, 2 and so on."""
    return math.log((count + 1) * (count + 2))
