"""Models of one form as arrays, which a file can hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.channels import Channels
from ..errors import set_fields
from .continuous import ContinuousModel
from .delayed_model import with_delays
from .model import Model, as_array

OF_THE_CORE = ("A", "B", "C", "D", "K", "y_offset", "noise_cov")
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
        def table(owners: list[Any], names: Sequence[str]) -> dict[str, np.ndarray]:
            return {name: np.array([getattr(owner, name) for owner in owners]) for name in names}

        return cls(
            table([model._core for model in models], OF_THE_CORE),
            np.array([model._delays for model in models]),
            np.array([model.u_offset for model in models]),
            models[0]._disturbance_states,
            table([model._continuous for model in models], OF_TIME) if models[0]._continuous else {},
        )

    @property
    def size(self) -> int:
        return len(self.delays)

    def model(self, index: int, channels: Channels, input_scale: np.ndarray) -> Model:
        """The states that remember an input count it in units of `input_scale`."""
        own: dict[str, Any] = {name: values[index] for name, values in self.core.items()}
        core = Model(**own, dt=channels.dt, output_names=channels.outputs, estimated=True)
        set_fields(core, _disturbance_states=self.disturbance_states)
        continuous = None
        if self.continuous:
            numerators, denominators, dead_times = (self.continuous[name][index] for name in OF_TIME)
            continuous = ContinuousModel(
                numerators, denominators, dead_times, channels.outputs, channels.inputs
            )
        return with_delays(
            core,
            self.delays[index],
            input_scale,
            u_offset=as_array("u_offset", self.u_offset[index]),
            input_names=channels.inputs,
            _clock=channels.clock,
            _continuous=continuous,
        )
