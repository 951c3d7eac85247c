"""The same predictors in another scaling.

A fit scales by the whole record, so its coordinates depend on the scored rows. A certificate needs coordinates
that do not. Moving the draws there, with the Jacobian, turns the posterior into a density on a fixed space.
"""

from typing import Any, NamedTuple

import numpy as np

from ..inference.draws import Draws
from ..inference.problem import Problem
from ..lti.system import System
from ..structures.base import Filter, Regression
from ..structures.design import Coefficients, Design


class Transferred(NamedTuple):
    x: np.ndarray
    coefficients: np.ndarray
    log_jacobian: np.ndarray  # ln |det d new / d old|


def transfer(source: Problem, target: Problem, draws: Draws) -> Transferred:
    design, count = source.design, len(draws.x)
    if design.structure.physical or target.scaling is source.scaling:
        return Transferred(draws.x[:, : source.parameters.size], draws.coefficients, np.zeros(count))
    ratio = source.scaling.scale / target.scaling.scale  # new z = ratio * old z + shift
    shift, ny = (source.scaling.center - target.scaling.center) / target.scaling.scale, design.dims.ny

    old = source.unpack(draws.x)
    params, log_jacobian = design.structure.rescaled(old.params, design.dims, ratio)
    if source.infer_noise:
        params = {**params, "noise_scale": params["noise_scale"] * ratio[:ny]}
    x = target.parameters.pack(params, (count,))

    parts = design.split(draws.coefficients)
    if isinstance(design.structure, Filter):
        parts, stretch = _filter(design, old.template, target.unpack(x).template, parts, ratio, shift)
    else:
        parts, stretch = _regression(design, parts, ratio, shift)
    stretch += design.offset * np.log(ratio[:ny]).sum()
    return Transferred(x, design.join(parts), np.zeros(count) + log_jacobian + stretch)


def _filter(
    design: Design, old: System, new: System, parts: Coefficients, ratio: np.ndarray, shift: np.ndarray
) -> tuple[Coefficients, Any]:
    structure, dims = design.structure, design.dims
    assert isinstance(structure, Filter)
    A, B, C, D = structure.predictor(old, parts.own, dims)
    T, free, n, out = (
        structure.basis_change(old, dims, ratio),
        structure.free(dims),
        A.shape[-1],
        ratio[: dims.ny],
    )
    B, D = B / ratio, D / ratio
    rest = np.linalg.solve(np.eye(n) - A, (B @ shift)[..., None])  # where the shift alone drives the state
    moved = Coefficients(
        np.concatenate([T @ B - new.B, out[:, None] * D - new.D], axis=-2)[:, free],
        out * (parts.offset - (C @ rest)[..., 0] - D @ shift) + shift[: dims.ny],
        (parts.initial + rest.mT) @ T.mT,
    )
    # The map is block triangular: each column of B and D moves on its own, and the levels follow.
    stretch = (not design.at_rest) * design.records * np.linalg.slogdet(T)[1]
    for column, rows in enumerate(free.T):
        stretch += np.linalg.slogdet(T[:, rows[:n]][:, :, rows[:n]])[1] + np.log(out[rows[n:]]).sum()
        stretch -= rows.sum() * np.log(ratio[column])
    return moved, stretch


def _regression(
    design: Design, parts: Coefficients, ratio: np.ndarray, shift: np.ndarray
) -> tuple[Coefficients, Any]:
    structure, dims = design.structure, design.dims
    assert isinstance(structure, Regression)
    channels = structure.taps(dims)[:, 0]
    gain = ratio[: dims.ny, None] / ratio[channels]
    weights = structure.weights(None, parts.own, dims) * gain
    offset = ratio[: dims.ny] * parts.offset + shift[: dims.ny] - weights @ shift[channels]
    return Coefficients(weights.reshape(len(weights), -1), offset, parts.initial), np.log(gain).sum()
