"""The plant's stability, which the innovation form leaves free unless a fit requires it."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ..lti.series import lyapunov
from .base import Filter, Regression
from .design import Design


def feedback_mask(design: Design) -> np.ndarray:
    """Which coefficients multiply past outputs. With all of them zero, the plant has the predictor's poles."""
    structure, dims = design.structure, design.dims
    if isinstance(structure, Filter):
        channels = structure.channels(dims)
    else:
        assert isinstance(structure, Regression)
        channels = np.tile(structure.taps(dims)[:, 0], dims.ny)[: structure.size(dims)]
    return np.pad(channels < dims.ny, (0, design.count - len(channels)))


def plant_dynamics(design: Design, template: Any, own: Any) -> Any:
    """A state matrix with the plant's poles, in NumPy or JAX, with any batch axes."""
    structure, dims = design.structure, design.dims
    if isinstance(structure, Filter):
        A, B, C, _ = structure.predictor(template, own, dims)
        return A + B[..., : dims.ny] @ C
    assert isinstance(structure, Regression)
    channels, lags = structure.taps(dims).T
    past = np.flatnonzero(channels < dims.ny)
    n = dims.ny * lags[past].max(initial=1)
    placed = np.eye(n)[(lags[past] - 1) * dims.ny + channels[past]]
    return (
        np.eye(n, k=-dims.ny)
        + np.eye(n, dims.ny) @ structure.weights(template, own, dims)[..., past] @ placed
    )


def barrier(A: Any, rows: Any) -> Any:
    """Next to nothing while the plant's memory is well short of the record, and infinite once it is unstable.

    It rises smoothly, so that neither the optimiser nor NUTS meets a bare wall.
    """
    return 3 * jnp.log1p(jnp.trace(lyapunov(A, jnp.eye(len(A)))) / (len(A) * rows))
