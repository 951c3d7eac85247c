"""Predictors from (y, u) to y, and the plants and models that they stand for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.channels import Channels
from ..data.scaling import Scaling
from ..errors import set_fields
from .model import Model
from .system import System


def filled(values: Any, mask: np.ndarray, rest: Any) -> Any:
    """`rest` plus `values`, laid row by row over `mask`. In NumPy or JAX, with any batch axes."""
    xp = values.__array_namespace__()
    padded = xp.concat([xp.zeros((*values.shape[:-1], 1)), values], axis=-1)
    return rest + padded[..., np.cumsum(mask).reshape(mask.shape) * mask]


def in_units(predictor: System, scale: Any) -> System:
    """The same predictor for signals that have the sizes `scale`."""
    A, B, C, D = predictor
    columns, rows = scale[None, :], scale[: C.shape[-2], None]
    return System(A, B / columns, rows * C, rows * D / columns)


def plant_of(predictor: System) -> System:
    """The system from u to y that results when the predictor is fed its own predictions."""
    (A, B, C, D), ny = predictor, predictor.C.shape[-2]
    return System(A + B[..., :ny] @ C, B[..., ny:] + B[..., :ny] @ D[..., ny:], C, D[..., ny:])


def as_predictor(plant: System) -> System:
    """The predictor that ignores the past outputs, and has this plant. NumPy only."""
    A, B, C, D = plant
    return System(A, np.pad(B, ((0, 0), (len(C), 0))), C, np.pad(D, ((0, 0), (len(C), 0))))


def model_in_units(
    predictor: System, offset: np.ndarray, noise_cov: np.ndarray, scaling: Scaling, channels: Channels
) -> Model:
    """From a predictor of the scaled signals, and the constant that it adds."""
    ny = len(offset)
    A, B, C, D = plant_of(predictor)
    K, level = predictor.B[:, :ny], offset
    if K.any() and offset.any():  # the output at which the predictor rests while the input is at its centre
        feedback = C @ np.linalg.solve(np.eye(len(A)) - predictor.A, K)
        level = np.linalg.lstsq(np.eye(ny) - feedback, offset, rcond=1e-14)[0]
    sy, su = scaling.scale[:ny], scaling.scale[ny:]
    model = Model(
        A,
        B / su,
        sy[:, None] * C,
        sy[:, None] * D / su,
        K / sy,
        channels.dt,
        u_offset=scaling.center[ny:],
        y_offset=scaling.center[:ny] + sy * level,
        noise_cov=sy[:, None] * noise_cov * sy,
        output_names=channels.outputs,
        input_names=channels.inputs,
        estimated=True,
    )
    set_fields(model, _clock=channels.clock)
    return model


def shifted(predictor: System, shift: int) -> System:
    """The same predictor fed with u itself, where `predictor` is fed with u delayed by `shift` rows."""
    A, B, C, D = predictor
    (ny, n), nu = C.shape[-2:], B.shape[-1] - C.shape[-2]
    if shift == 0 or nu == 0:
        return predictor
    if shift < 0:
        join, early = B.__array_namespace__().concat, B[..., ny:]
        return System(A, join([B[..., :ny], A @ early], axis=-1), C, join([D[..., :ny], C @ early], axis=-1))
    size, batch = n + shift * nu, B.shape[:-2]
    shapes = (size, size), (size, ny + nu), (ny, size), (ny, ny + nu)
    wide = System(*(np.zeros((*batch, *shape)) for shape in shapes))
    wide.A[..., :n, :n], wide.A[..., :n, n : n + nu], wide.A[..., n:, :] = (
        A,
        B[..., ny:],
        np.eye(size, k=nu)[n:],
    )
    wide.C[..., :n], wide.C[..., n : n + nu] = C, D[..., ny:]
    wide.B[..., :n, :ny], wide.B[..., -nu:, ny:] = B[..., :ny], np.eye(nu)
    return wide


def further_ahead(blocks: Iterator[np.ndarray], effects: list[np.ndarray]) -> Iterator[np.ndarray]:
    """From stretches of one-step errors (draws, rows, ny), those of predictions one row further for each effect.

    `effects` are what an innovation adds to the outputs 1, 2, ... rows later, each (draws, ny, ny).
    """
    if not effects:
        yield from blocks
        return
    recent = np.zeros((len(effects[0]), len(effects), effects[0].shape[-1]))
    for errors in blocks:
        both, total = np.concatenate([recent, errors], axis=1), errors.copy()
        for lag, effect in enumerate(effects, start=1):
            total += both[:, len(effects) - lag : -lag] @ effect.mT
        recent = both[:, -len(effects) :]
        yield total
