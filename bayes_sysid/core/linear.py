"""What a structure must add if its predictors are linear systems."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from ..lti.continuous import ContinuousModel
from ..lti.delays import Delayed
from ..lti.model import Model
from ..lti.predictors import cascade, delayed, model_in_units, resting_outputs
from ..lti.system import System
from .protocols import Dims, Params
from .structure import BaseStructure, Coefficients, Delay, Units, checked_delay

IMPULSE_LAGS = 30


class LinearStructure(BaseStructure):
    """A structure whose predictors are linear systems. Its methods take NumPy or JAX, with any batch axes."""

    is_linear = True

    def delayed_predictor(self, template: Any, own: Any, dims: Dims) -> Delayed:
        """The same from the signals as they were logged."""
        return delayed(self.predictor(template, own, dims), self.shift)

    @abstractmethod
    def channels(self, dims: Dims) -> np.ndarray:
        """The channel of z that each coefficient multiplies."""

    @abstractmethod
    def plant_dynamics(self, template: Any, own: Any, dims: Dims) -> Any:
        """A state matrix with the plant's poles."""

    @abstractmethod
    def impulse_lags(self, dims: Dims) -> np.ndarray:
        """The lags at which the impulse response is reported, starting with the first that can differ from zero."""

    @abstractmethod
    def impulse_response(self, template: Any, own: Any, dims: Dims) -> Any:
        """The scaled plant's response (..., lags, ny, nu) at those lags."""

    @abstractmethod
    def step_response(self, template: Any, own: np.ndarray, dims: Dims, lags: range) -> np.ndarray:
        """The same for a unit step, at evenly spaced lags from the first of those on. NumPy only."""

    def steady_gains(self, template: Any, own: Any, dims: Dims) -> Any:
        """The predictor's gain (..., ny, nz) at frequency zero."""
        A, B, C, D = self.predictor(template, own, dims)
        xp = B.__array_namespace__()
        return C @ xp.linalg.solve(np.broadcast_to(np.eye(A.shape[-1]), A.shape) - A, B) + D

    def has_poles(self, dims: Dims) -> bool:
        return True

    @abstractmethod
    def excitation_needed(self, dims: Dims) -> int:
        """The order of persistent excitation that each input needs."""

    @abstractmethod
    def rescaled_coefficients(
        self, old: Any, new: Any, parts: Coefficients, dims: Dims, ratio: np.ndarray, shift: np.ndarray
    ) -> tuple[Coefficients, Any, Any]:
        """The same predictors for the signals `ratio * z + shift`, whose templates are `new` in place of `old`.

        Also returns ln |det| of the map on the own coefficients, and of that on one initial state.
        """

    def rescaled(self, params: Params, dims: Dims, ratio: np.ndarray) -> tuple[Params, Any]:
        """The parameters of the same predictors for the signals `ratio * z`, and ln |det| of that map."""
        return params, 0.0

    def undelayed(self) -> LinearStructure:
        """Without the delay that all inputs share."""
        least = int(np.min(self.delay))
        return self.with_delay(checked_delay(np.subtract(self.delay, least))) if least else self

    def with_delay(self, delay: Delay) -> LinearStructure:
        return replace(self, delay=delay)  # type: ignore[type-var]

    def bounded_sites(self, template: Any, dims: Dims) -> tuple[Params, np.ndarray]:
        """Under a bounded prior, the sites that give this predictor with a state, and the change of its basis."""
        raise NotImplementedError

    def unrestricted(self) -> LinearStructure:
        """The same predictors without a bounded prior, so that all linear coefficients are free."""
        return replace(self, prior=None) if self.bounded else self  # type: ignore[type-var]

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> Model:
        system, rows = self.delayed_predictor(template, parts.own, units.dims)
        return model_in_units(
            Delayed(cascade(system, noise), rows),
            self.operating_point(template, parts, units),
            noise_cov,
            units.scaling,
            units.channels,
            disturbance_states=len(noise.A) if noise else 0,
            continuous=self.in_continuous_time(template, parts.own, units),
        )

    def operating_point(self, template: Any, parts: Coefficients, units: Units) -> np.ndarray:
        """Values of z at which one draw rests."""
        predictor = self.delayed_predictor(template, parts.own, units.dims).system
        return np.pad(resting_outputs(predictor, parts.offset), (0, units.dims.nu))

    def in_continuous_time(self, template: Any, own: np.ndarray, units: Units) -> ContinuousModel | None:
        return None
