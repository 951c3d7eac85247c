"""One model for several nonlinear ones: their guarded mean, with one disturbance for what that leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from ...data.record import Data
from ...errors import NotApplicableError
from ...lti.average import mean_plant
from ...lti.delays import Delayed
from ...lti.guarded_mean import guarded, guarded_mean
from ...lti.jax_model import JaxModel, mixed
from ...lti.model import Model
from ...lti.predictors import as_predictor, cascade
from ...lti.system import System
from .model import PredictorModel

ROWS = 1000  # over which the size of a step response is taken


@dataclass(frozen=True, eq=False, repr=False)
class MeanModel(PredictorModel):
    """Its `params` are those of the first of its `members`, each of which runs from a state of its own.

    Its state is the disturbance's, and then each member's in turn.
    """

    members: tuple[PredictorModel, ...] = ()
    weights: tuple[float, ...] = ()

    @classmethod
    def of(cls, members: Sequence[PredictorModel], weights: Sequence[float]) -> "MeanModel":
        """They all have the same disturbance, and none reads past outputs."""
        first = members[0]
        own = first.noise_cov, first._constants, first._structure, first._channels, first._filter
        return cls(first.params, 0 * first.y_offset, *own, tuple(members), tuple(weights))

    @property
    def initial_rows(self) -> int:
        return max(member.initial_rows for member in self.members)

    def curves(self) -> list[Any]:
        return self.members[0].curves()

    def to_jax(self) -> JaxModel:
        """This model for `jit`, `grad` and `vmap`. Its `params` has the `weights`, and a list of the members' own."""
        return mixed([member.to_jax() for member in self.members], self.weights, self._disturbance_states)

    @cached_property
    def _whole_rest(self) -> np.ndarray:
        return self._joined([member._whole_rest for member in self.members])

    def _best_state(self, first: Data) -> np.ndarray:
        return self._joined([member._best_state(first) for member in self.members])

    def _joined(self, states: Sequence[np.ndarray]) -> np.ndarray:
        noise = np.dot(self.weights, [state[: self._disturbance_states] for state in states])
        return np.concatenate([noise, *(state[self._disturbance_states :] for state in states)])

    def _along(
        self, y: np.ndarray, u: np.ndarray, state: np.ndarray, noise: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        ends = np.cumsum([len(member._whole_rest) - self._disturbance_states for member in self.members])
        pairs = zip(self.members, np.split(state, ends[:-1]), strict=True)
        states, predictions = zip(*(member._along(y, u, own) for member, own in pairs), strict=True)
        return np.hstack(states), guarded_mean(np.array(predictions), np.array(self.weights))

    def _small_moves(self, u: np.ndarray) -> Model:
        """Those of the members that settle, and not far from the others."""
        found = [_settled(member, u) for member in self.members]
        linear = [own for own in found if own is not None]
        weights = np.compress([own is not None for own in found], self.weights)
        if weights.sum() < 0.5:
            raise NotApplicableError(
                f"At the constant input {u.tolist()} the model has no stable steady state. Try another level."
            )
        levels, weights = np.array([model.y_offset for model in linear]), weights / weights.sum()
        near = (guarded(levels, weights) == levels).all(axis=1) | (weights == weights.max())
        y, linear = guarded_mean(levels, weights), list(compress(linear, near))
        scale = self._structure.scaling.scale
        (A, B, C, D), delays = mean_plant(linear, (weights[near] / weights[near].sum()).tolist(), scale, ROWS)
        outputs, inputs = scale[: self.ny, None], np.tile(scale[self.ny :], len(delays))
        plant = as_predictor(System(A, B / inputs, outputs * C, outputs * D / inputs))
        return self._as_model(Delayed(cascade(plant, self._filter), delays), y, u)

    def __repr__(self) -> str:
        return f"MeanModel(of {len(self.members)} fits, inputs={self.nu}, outputs={self.ny}, dt={self.dt:g})"


def _settled(member: PredictorModel, u: np.ndarray) -> Model | None:
    try:
        linear = member._small_moves(u)
    except NotApplicableError:
        return None
    return None if linear.diverges else linear
