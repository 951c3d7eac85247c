"""The same predictors in another scaling.

A fit scales by the whole record, so its coordinates depend on the scored rows. A certificate needs coordinates
that do not. Moving the draws there, with the Jacobian, turns the posterior into a density on a fixed space.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.draws import Draws
from ...core.offers import ForStepTests
from ...core.problem import Problem
from ...core.protocols import Params


class Transferred(NamedTuple):
    params: Params
    coefficients: np.ndarray
    log_jacobian: Any  # ln |det d new / d old|


def transfer(source: Problem, target: Problem, draws: Draws) -> Transferred:
    design, dims = source.design, source.design.dims
    if design.structure.physical or target.scaling is source.scaling:
        return Transferred(draws.params, draws.coefficients, 0.0)
    ratio = source.scaling.scale / target.scaling.scale  # new z = ratio * old z + shift
    shift = (source.scaling.center - target.scaling.center) / target.scaling.scale

    params, stretch = design.linear.rescaled(draws.params, dims, ratio)
    if source.infer_noise:
        params = {**params, "noise_scale": params["noise_scale"] * ratio[: dims.ny]}
    old, new = source.derived(draws).plant, source.derived(replace(draws, params=params)).plant
    parts, outputs = design.split(draws.coefficients), ratio[: dims.ny]
    noise, initial = np.split(parts.initial, [design.noise_states], axis=-1)
    parts, own, state = design.linear.rescaled_coefficients(
        old, new, parts._replace(initial=initial), dims, ratio, shift
    )
    gains = np.repeat(outputs, design.noise_states // dims.ny)  # a disturbance's states follow their outputs
    parts = parts._replace(initial=np.concatenate([noise * gains, parts.initial], axis=-1))
    stretch += own + (source.infer_noise + design.offset) * np.log(outputs).sum()
    if design.steady:
        state = (
            design.structure.stretch_at_rest(dims, ratio)
            if isinstance(design.structure, ForStepTests)
            else 0.0
        )
    stretch += 0 if design.from_zero else design.records * (state + np.log(gains).sum())
    return Transferred(params, design.join(parts), stretch)
