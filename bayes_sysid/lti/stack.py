"""Models of one form as arrays, which a file can hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.channels import Channels
from .assembly import as_estimate
from .continuous import ContinuousModel
from .model import Model
from .system import System

OF_TIME = ("numerators", "denominators", "dead_times")


class Stack(NamedTuple):
    """Each array has the models along axis 0. `continuous` is empty unless they are process models."""

    core: dict[str, np.ndarray]
    delays: np.ndarray
    u_offset: np.ndarray
    disturbance_states: int
    continuous: dict[str, np.ndarray]

    @classmethod
    def of(cls, models: Sequence[Model]) -> "Stack":
        def table(owners: Sequence[Any], *names: str) -> dict[str, np.ndarray]:
            return {name: np.array([getattr(owner, name) for owner in owners]) for name in names}

        core = table([model.delayed.system for model in models], *System._fields)
        core["K"] = np.array([model._K for model in models])
        return cls(
            core | table(models, "y_offset", "noise_cov"),
            np.array([model.delayed.rows for model in models]),
            np.array([model.u_offset for model in models]),
            models[0]._disturbance_states,
            table([model.continuous for model in models], *OF_TIME) if models[0].continuous else {},
        )

    @property
    def size(self) -> int:
        return len(self.delays)

    def model(self, index: int, channels: Channels, input_scale: np.ndarray) -> Model:
        """The states that remember an input count it in units of `input_scale`."""
        own: dict[str, Any] = {name: values[index] for name, values in self.core.items()}
        continuous = None
        if self.continuous:
            numerators, denominators, dead_times = (self.continuous[name][index] for name in OF_TIME)
            continuous = ContinuousModel(
                numerators, denominators, dead_times, channels.outputs, channels.inputs
            )
        rows, u_offset = self.delays[index], self.u_offset[index]
        return as_estimate(
            Model(**own), rows, input_scale, u_offset, channels, self.disturbance_states, continuous
        )
