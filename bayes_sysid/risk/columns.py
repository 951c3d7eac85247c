"""The order of the columns that all evaluators share. Each prediction error is -(a row of columns) @ v.

For a `Filter`, v is B column by column, each record's initial state, D - [I 0] column by column, and the
offset. For a `Regression` it is, for each output in turn, the weights, the offset and a row of -I.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..structures.base import Filter, Regression
from ..structures.design import Design


def fixed_vector(design: Design, template: Any) -> jax.Array:
    """v when all coefficients are zero."""
    structure, dims = design.structure, design.dims
    if isinstance(structure, Regression):
        weights = structure.weights(template, np.zeros(structure.size(dims)), dims)
        return jnp.hstack([weights, np.zeros((dims.ny, 1)), -np.eye(dims.ny)]).ravel()
    initial, direct = np.zeros(design.records * len(template.A)), template.D - np.eye(dims.ny, dims.nz)
    return jnp.concatenate([template.B.T.ravel(), initial, direct.T.ravel(), np.zeros(dims.ny)])


def positions(design: Design) -> np.ndarray:
    """Where in v each coefficient goes."""
    structure, (ny, nz) = design.structure, (design.dims.ny, design.dims.nz)
    if isinstance(structure, Filter):
        n = structure.states(design.dims)
        direct = (nz + design.records) * n
        gains = np.vstack([np.arange(nz * n).reshape(nz, n).T, direct + np.arange(nz * ny).reshape(nz, ny).T])
        parts = (
            gains[structure.free(design.dims)],
            direct + nz * ny + np.arange(ny),
            np.arange(nz * n, direct),
        )
    else:
        assert isinstance(structure, Regression)
        width = structure.width(design.dims)
        table = np.arange(ny * (width + 1 + ny)).reshape(ny, -1)
        parts = table[:, :width].ravel(), table[:, width], np.zeros(0, dtype=int)
    return np.concatenate([part[:size] for part, size in zip(parts, design.sizes, strict=True)])


def full_vector(design: Design, template: Any, coefficients: jax.Array) -> jax.Array:
    return fixed_vector(design, template).at[positions(design)].add(coefficients)
