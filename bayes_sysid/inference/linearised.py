"""A nonlinear posterior as seen from one operating point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.record import Data
from ..lti.model import Model
from ..sampling.diagnostics import Diagnostics

SHOWN = 200  # draws, over which it prints the gains


@dataclass(frozen=True, eq=False, repr=False)
class Linearised:
    """The result of `Posterior.linearised`: the linear models for small moves about the steady inputs `u`.

    `dynamics`, `closed_loop`, `tune_pi` and the plots of responses take it in place of a posterior. Everything else
    takes its `source`, which is the nonlinear posterior.
    """

    source: Any
    u: np.ndarray

    @property
    def records(self) -> tuple[Data, ...]:
        """Those that the source was fitted to."""
        return self.source.records

    @property
    def diagnostics(self) -> Diagnostics:
        """Those of the source."""
        return self.source.diagnostics

    def map(self) -> Model:
        """The linearisation of the source's mode."""
        return self.source.map().linearised(self.u)

    def mep(self) -> Model:
        """The linearisation of the source's mean."""
        return self.source.mep().linearised(self.u)

    def draw(self, seed: int = 0) -> Model:
        """The linearisation of one draw, picked at random."""
        return self.source.draw(seed).linearised(self.u)

    def models(self, count: int = 200) -> list[Model]:
        """Those of up to `count` draws, each about its own steady state."""
        return [model.linearised(self.u) for model in self.source.models(count)]

    def __repr__(self) -> str:
        first, models = self.records[0], self.models(SHOWN)
        point = ", ".join(
            f"{name} = {level:g}" for name, level in zip(first.input_names, self.u, strict=True)
        )
        found = {
            f"level[{name}]": [m.y_offset[i] for m in models] for i, name in enumerate(first.output_names)
        }
        gains = np.array([model.dc_gain() for model in models])
        for i, j in np.ndindex(first.ny, first.nu):
            found[f"dc_gain[{first.output_names[i]}, {first.input_names[j]}]"] = list(gains[:, i, j])
        lines = [f"Linearised at {point}. Median and 90% interval:"]
        for name, draws in found.items():
            low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95], method="nearest")
            lines.append(f"  {name}: {middle:.4g} ({low:.4g} to {high:.4g})")
        return "\n".join(lines)
