"""From a draw in scaled coordinates to a `Model` in the user's units."""

from typing import Any

import numpy as np

from ..data.channels import Channels
from ..data.scaling import Scaling
from ..lti.model import Model
from ..lti.system import System, markov
from .base import Filter, Regression
from .design import Design


def predictor_of(design: Design, template: Any, own: Any) -> System:
    """The predictor from the scaled, undelayed z, without its offset.

    For a design without a delay it works in NumPy or JAX, with any batch axes.
    """
    structure, dims, xp = design.structure, design.dims, own.__array_namespace__()
    if isinstance(structure, Filter):
        return _shifted(structure.predictor(template, own, dims), dims.ny, structure.shift)
    taps = tap_matrices(design, template, own)
    batch, n = taps.shape[:-3], (taps.shape[-3] - 1) * dims.ny
    A, C = (xp.broadcast_to(m, (*batch, *m.shape)) for m in (np.eye(n, k=dims.ny), np.eye(dims.ny, n)))
    return System(A, taps[..., 1:, :, :].reshape(*batch, n, dims.nz), C, taps[..., 0, :, :])


def predictor_in_units(design: Design, scale: Any, template: Any, own: Any) -> System:
    """The same predictor for signals that have the sizes `scale`."""
    A, B, C, D = predictor_of(design, template, own)
    columns, rows = scale[None, :], scale[: design.dims.ny, None]
    return System(A, B / columns, rows * C, rows * D / columns)


def plant_of(predictor: System) -> System:
    """The system from u to y that results when the predictor is fed its own predictions."""
    (A, B, C, D), ny = predictor, predictor.C.shape[-2]
    return System(A + B[..., :ny] @ C, B[..., ny:] + B[..., :ny] @ D[..., ny:], C, D[..., ny:])


def tap_matrices(design: Design, template: Any, own: Any) -> Any:
    """A `Regression`'s weights as (..., lag, ny, nz), for at least lags 0 and 1."""
    structure, dims = design.structure, design.dims
    assert isinstance(structure, Regression)
    weights, (channels, lags) = structure.weights(template, own, dims), structure.taps(dims).T
    xp, source = weights.__array_namespace__(), np.zeros((max(lags.max(), 1) + 1, dims.nz), dtype=int)
    source[lags, channels] = 1 + np.arange(len(lags))
    padded = xp.concat([xp.zeros((*weights.shape[:-1], 1)), weights], axis=-1)
    return padded[..., source].swapaxes(-3, -2)


def model_of(
    design: Design,
    scaling: Scaling,
    template: Any,
    coefficients: np.ndarray,
    noise_cov: np.ndarray,
    channels: Channels,
) -> Model:
    ny, (own, offset, _) = design.dims.ny, design.split(coefficients)
    predictor = predictor_of(design, template, own)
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
    vars(model)["_clock"] = channels.clock
    return model


def impulse_responses(design: Design, template: Any, own: np.ndarray, lags: int) -> np.ndarray:
    """The scaled plants' responses (draws, lags, ny, nu), without building each draw's `Model`."""
    structure, ny = design.structure, design.dims.ny
    if isinstance(structure, Filter):
        response = markov(plant_of(structure.predictor(template, own, design.dims)), lags + 1)
        padded = np.pad(response, ((0, 0), (structure.shift + 1, 0), (0, 0), (0, 0)))
        return padded[:, 1 : lags + 1]
    taps = tap_matrices(design, template, own)
    response = np.pad(taps[:, :lags, :, ny:], ((0, 0), (0, max(lags - taps.shape[1], 0)), (0, 0), (0, 0)))
    if taps[..., :ny].any():
        for k in range(1, lags):
            back = min(k, taps.shape[1] - 1)
            response[:, k] += (taps[:, 1 : back + 1, :, :ny] @ response[:, k - back : k][:, ::-1]).sum(axis=1)
    return response


def _shifted(predictor: System, ny: int, shift: int) -> System:
    """The same predictor fed with u itself, where `predictor` is fed with u delayed by `shift` rows."""
    A, B, C, D = predictor
    n, nu = A.shape[-1], B.shape[-1] - ny
    if shift == 0 or nu == 0:
        return predictor
    if shift < 0:
        join, early = B.__array_namespace__().concat, B[..., ny:]
        return System(A, join([B[..., :ny], A @ early], axis=-1), C, join([D[..., :ny], C @ early], axis=-1))
    size = n + shift * nu
    wide = System(np.eye(size, k=nu), np.zeros((size, ny + nu)), np.zeros((ny, size)), np.zeros_like(D))
    wide.A[:n] = 0.0
    wide.A[:n, : n + nu], wide.C[:, : n + nu] = np.hstack([A, B[:, ny:]]), np.hstack([C, D[:, ny:]])
    wide.B[:n, :ny], wide.B[-nu:, ny:] = B[:, :ny], np.eye(nu)
    return wide
