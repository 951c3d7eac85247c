"""A nonlinear posterior as seen from one operating point."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.words import by_path
from ..data.record import Data
from ..errors import NotApplicableError, SysIdWarning
from ..lti.model import Model
from ..sampling.diagnostics import Diagnostics
from .summary import interval_lines

SHOWN = 200  # draws, over which it prints the gains
MOST_UNSETTLED = 0.25  # of the draws


@dataclass(frozen=True, eq=False, repr=False)
class Linearised:
    """The result of `Posterior.linearised`: the linear models for small moves about the steady inputs `u`.

    The functions for control, `export` and the plots of responses take it in place of a posterior. Everything else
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
        """Those of up to `count` draws, each about its own steady state. It warns if a few have none."""
        found, failures = [], []
        for model in self.source.models(count):
            try:
                found.append(model.linearised(self.u))
            except NotApplicableError as error:
                failures.append(error)
        if (share := len(failures) / (len(failures) + len(found))) > MOST_UNSETTLED:
            raise failures[0]
        if failures:
            warnings.warn(
                f"{share:.1%} of the draws do not settle at the input {self.u.tolist()}, and are left out. Any "
                "probability at this operating point may be off by as much.",
                SysIdWarning,
                stacklevel=2,
            )
        return found

    def __repr__(self) -> str:
        first, models = self.records[0], self.models(SHOWN)
        point = ", ".join(
            f"{name} = {level:g}" for name, level in zip(first.input_names, self.u, strict=True)
        )
        levels, gains = np.array([m.y_offset for m in models]), np.array([m.dc_gain() for m in models])
        found = {f"level[{name}]": draws for name, draws in zip(first.output_names, levels.T, strict=True)}
        found |= by_path({"dc_gain": gains}, {"dc_gain": np.ones(gains.shape[1:], bool)}, first)
        return "\n".join([f"Linearised at {point}. Median and 90% interval:", *interval_lines(found)])
