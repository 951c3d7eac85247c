"""Predictors from (y, u) to y, and the plants and models that they stand for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.channels import Channels
from ..data.scaling import Scaling
from .assembly import as_estimate
from .continuous import ContinuousModel
from .delays import Delayed, realised
from .model import Model
from .system import System


def filled(values: Any, mask: np.ndarray, rest: Any) -> Any:
    """`rest` plus `values`, laid row by row over `mask`. In NumPy or JAX, with any batch axes."""
    xp = values.__array_namespace__()
    padded = xp.concat([xp.zeros((*values.shape[:-1], 1)), values], axis=-1)
    return rest + padded[..., np.cumsum(mask).reshape(mask.shape) * mask]


def in_units(predictor: Delayed, scale: Any) -> Delayed:
    """The same predictor for signals that have the sizes `scale`."""
    A, B, C, D = predictor.system
    columns, rows = scale[None, predictor.sources], scale[: C.shape[-2], None]
    return predictor._replace(system=System(A, B / columns, rows * C, rows * D / columns))


def plant_of(predictor: System) -> System:
    """The system from u to y that results when the predictor is fed its own predictions."""
    (A, B, C, D), ny = predictor, predictor.C.shape[-2]
    return System(A + B[..., :ny] @ C, B[..., ny:] + B[..., :ny] @ D[..., ny:], C, D[..., ny:])


def delayed_plant(predictor: Delayed) -> Delayed:
    return predictor._replace(system=plant_of(predictor.system))


def as_predictor(plant: System) -> System:
    """The predictor that ignores the past outputs, and has this plant. NumPy only."""
    A, B, C, D = plant
    return System(A, np.pad(B, ((0, 0), (len(C), 0))), C, np.pad(D, ((0, 0), (len(C), 0))))


def resting_outputs(predictor: System, offset: np.ndarray) -> np.ndarray:
    """The outputs at which a predictor that adds `offset` rests, while its inputs are zero."""
    (A, B, C, _), ny = predictor, len(offset)
    if not (B[:, :ny].any() and offset.any()):
        return offset
    feedback = C @ np.linalg.solve(np.eye(len(A)) - A, B[:, :ny])
    return np.linalg.lstsq(np.eye(ny) - feedback, offset, rcond=1e-14)[0]


def model_in_units(
    predictor: Delayed,
    rest: np.ndarray,
    noise_cov: np.ndarray,
    scaling: Scaling,
    channels: Channels,
    disturbance_states: int = 0,
    continuous: ContinuousModel | None = None,
) -> Model:
    """From a predictor of the scaled signals' deviations from `rest`."""
    ny, copies = predictor.prompt, len(predictor.rows)
    (A, B, C, D), K = plant_of(predictor.system), predictor.system.B[:, :ny]
    sy, su = scaling.scale[:ny], np.tile(scaling.scale[ny:], copies)
    y_offset, u_offset = np.split(scaling.center + scaling.scale * rest, [ny])
    noise_cov = sy[:, None] * noise_cov * sy
    core = Model(
        A, B / su, sy[:, None] * C, sy[:, None] * D / su, K / sy, y_offset=y_offset, noise_cov=noise_cov
    )
    return as_estimate(
        core, predictor.rows, scaling.scale[ny:], u_offset, channels, disturbance_states, continuous
    )


def delayed(predictor: System, shift: Any) -> Delayed:
    """The same predictor fed with u itself, where `predictor` is fed with each input `shift` rows late, or -1."""
    (A, B, C, D), ny = predictor, predictor.C.shape[-2]
    shift = np.broadcast_to(shift, B.shape[-1] - ny)
    if (shift < 0).any():
        xp, early = B.__array_namespace__(), np.r_[np.zeros(ny, bool), shift < 0][(None,) * (B.ndim - 1)]
        predictor = System(A, xp.where(early, A @ B, B), C, xp.where(early, C @ B, D))
    return Delayed(predictor, np.maximum(shift, 0)[None])


def shifted(predictor: System, shift: Any) -> System:
    """The same with states for the delays. NumPy only."""
    return realised(delayed(predictor, shift))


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


def cascade(predictor: System, noise: System | None) -> System:
    """The predictor whose errors are those of `predictor`, less what `noise` predicts of them."""
    if noise is None:
        return predictor
    (A, B, C, D), xp = predictor, predictor.B.__array_namespace__()
    above = xp.concat([noise.A, -noise.B @ C], axis=-1)
    below = xp.concat([xp.zeros((*A.shape[:-1], noise.A.shape[-1])), A], axis=-1)
    drive = noise.B @ (np.broadcast_to(np.eye(*D.shape[-2:]), D.shape) - D)
    A, B = xp.concat([above, below], axis=-2), xp.concat([drive, B], axis=-2)
    return System(A, B, xp.concat([noise.C, C], axis=-1), D)
