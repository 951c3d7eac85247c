"""The factor by which a floor under the noise changes a state-space model's posterior."""

from typing import Any

from .design import Design
from .observations import NOISE_COUPLING, NOISE_SITES, Observation
from .protocols import Params


def takes_a_floor(design: Design) -> bool:
    """Users who give the noise or the poles a prior of their own keep it as it is."""
    prior, chart = design.prior, design.structure.pole_chart
    tilted = chart is not None and chart.site in prior.pole_costs
    return tilted and NOISE_COUPLING in prior.sites and not prior.given.keys() & NOISE_SITES


def log_floor_factor(observation: Observation, params: Params, floor: Any, rows: Any) -> Any:
    """The rows pay what further independent errors of the sizes `floor` would cost them on average."""
    return -rows * ((observation.whitener(params) * floor[None]) ** 2).sum() / 2
