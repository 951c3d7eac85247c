"""What the user gave, what was picked on the record at a price, and what the record taught.

A certificate's reference prior is built from the first two alone (docs/theory/change-of-measure.md).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from ..data.repairs import Repair
from ..data.scaling import Scaling
from .observations import Observation
from .protocols import Dims, Params
from .structure import BaseStructure


class Pick(NamedTuple):
    """The `value` that an `option` got with the record in view. Every certificate adds its `price`, in nats."""

    option: str
    value: Any
    price: float


Picks = Mapping[str, Pick]  # by the name under which a certificate lists the price


@dataclass(frozen=True)
class Choice:
    """The values that a record may give an option, with weights that were fixed before any record was seen."""

    name: str
    option: str
    weights: Mapping[Any, float]

    def __post_init__(self) -> None:
        if math.fsum(self.weights.values()) > 1 + 1e-12:
            raise ValueError(f"The weights of {self.name} must sum to at most 1.")

    @classmethod
    def among(cls, name: str, count: int) -> Choice:
        """One of `count` fits that are equally likely beforehand. Its value is the fit's number."""
        return cls(name, "", dict.fromkeys(range(count), 1 / count))

    def pick(self, value: Any) -> Picks:
        return {self.name: Pick(self.option, value, -math.log(self.weights[value]))}


START = Choice("the kind of start", "steady", {False: 0.5, True: 0.5})
EARLY_STEP = replace(START, weights={False: 0.9, True: 0.1})  # for structures that seldom meet a step test
SPIKES = Choice("the handling of spikes", "robust", {False: 0.9, True: 0.1})
DISTURBANCE = Choice("the kind of disturbance", "disturbance", {"white": 0.8, "slow": 0.1, "coloured": 0.1})
KIND = Choice("whether the model is linear", "", {"linear": 0.5, "blocks": 0.25, "network": 0.25})
SELECTION, TEMPERATURE = "the choice of structure", "the choice of temperature"


@dataclass(frozen=True, eq=False)
class Given:
    """A fit's arguments, once they are checked. An option that is None is left to the record.

    `steady` replaces the usual `start` by one at which the plant is steady. `priors` and `tilt_weight` are advice,
    which the user may have drawn from the record.
    """

    structure: BaseStructure
    dims: Dims
    observation: Observation
    offset: bool
    start: str
    steady: bool | None = False
    robust: bool | None = False
    disturbance: str | None = "white"
    stable: bool = False
    calibrated: bool = False  # whether the record is to set the `widening`
    priors: Mapping[str, dist.Distribution] = field(default_factory=dict)
    tilt_weight: float | None = None
    form: Any = None  # of a structure that is `Formed`. Only a pick sets it

    def settled(self, picks: Picks) -> Given:
        """With the picked values in place of the open options."""
        return replace(self, **{pick.option: pick.value for pick in picks.values() if pick.option})

    def without_advice(self) -> Given:
        return replace(self, priors={}, tilt_weight=None)


@dataclass(frozen=True, eq=False)
class Learned:
    """What a fit takes from all its rows at no price. It shapes the posterior, and never a reference prior.

    `repairs` are None until the record has been searched for sensor faults. For each record, `guide` has
    plausible values for the missing outputs, which shape the sampler's coordinates and nothing else.
    """

    scaling: Scaling
    tilt_weight: float = 1.0  # on the prior's tilt against slow poles
    repairs: tuple[Repair, ...] | None = None
    guide: tuple[np.ndarray, ...] | None = None
    noise_floor: np.ndarray | None = None  # for each scaled output, if the search has found that it needs one
    disturbance_limit: np.ndarray | None = None  # likewise, on its disturbance's size, in innovations
    misfit: bool = False  # whether the errors are coloured, but a disturbance would spoil the plant
    widening: float = 1.0  # the rows' log likelihood is divided by this
    hints: tuple[Params, ...] = ()  # further starts for the search
    hints_suffice: bool = False  # whether they come from a search so wide that no other start is needed
    held_out_errors: np.ndarray | None = (
        None  # each output's size of them, in simulation and in the data's units
    )
