"""Responses of x+ = Ax + Bw, z = Cx + Dw in NumPy. The matrices may carry the same leading batch axes."""

import math
from typing import Any, NamedTuple

import numpy as np


class System(NamedTuple):
    """Structures fill it with JAX arrays too."""

    A: Any
    B: Any
    C: Any
    D: Any


def orbit(A: np.ndarray, B: np.ndarray, count: int) -> np.ndarray:
    """B, AB, ..., A^(count-1) B, with shape (..., count, n, columns)."""
    out = np.empty((*B.shape[:-2], count, *B.shape[-2:]))
    for k in range(count):
        out[..., k, :, :] = B
        B = A @ B
    return out


def observability(A: np.ndarray, C: np.ndarray, count: int) -> np.ndarray:
    """C, CA, ..., C A^(count-1), with shape (..., count, outputs, n)."""
    return orbit(A.mT, C.mT, count).mT


def markov(system: System, lags: int) -> np.ndarray:
    """The response to a unit sample, (..., lags, outputs, inputs), lag 0 first."""
    A, B, C, D = system
    later = observability(A, C, lags - 1) @ B[..., None, :, :]
    return np.concatenate([D[..., None, :, :], later], axis=-3)


def frequency_response(system: System, angles: np.ndarray) -> np.ndarray:
    """The transfer matrix of one system at `angles` in radians per sample, (angles, outputs, inputs)."""
    A, B, C, D = system
    points = np.exp(1j * np.asarray(angles))
    if not np.any(np.triu(A)) or not np.any(np.tril(A)):  # a delay line: the response is a finite sum
        taps = markov(system, len(A) + 1)
        return np.tensordot(points[:, None] ** -np.arange(len(taps)), taps, axes=1)
    pieces = np.array_split(points, 1 + points.size * A.size // 2**22)
    return np.concatenate([C @ np.linalg.solve(z[:, None, None] * np.eye(len(A)) - A, B) + D for z in pieces])


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R with R'R = matrix' matrix."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def spectral_radius(A: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.eigvals(A)).max(axis=-1, initial=0.0)


def respond(system: System, w: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The output (..., N, outputs) for the input `w` (N, inputs) from `state` (..., n), and the last state.

    Rows are taken a block at a time, so that nearly all the work is in matrix products.
    """
    A, B, C, D = system
    (rows, inputs), outputs, batch, n = w.shape, C.shape[-2], A.shape[:-2], A.shape[-1]
    if rows == 0:
        return np.empty((*batch, 0, outputs)), state
    size = min(math.isqrt(rows), max(16, 128 // max(1, math.isqrt(inputs * outputs))))
    count = rows // size
    blocks = w[: count * size].reshape(count, size * inputs)

    reach = np.moveaxis(orbit(A, B, size)[..., ::-1, :, :], -3, -2).reshape(*batch, n, size * inputs)
    pushes, leap = blocks @ reach.mT, np.linalg.matrix_power(A, size)
    starts = np.empty((*batch, count, n))
    for k in range(count):
        starts[..., k, :] = state
        state = (leap @ state[..., None])[..., 0] + pushes[..., k, :]

    taps = np.concatenate([markov(system, size), np.zeros_like(D)[..., None, :, :]], axis=-3)
    lag = np.subtract.outer(np.arange(size), np.arange(size))
    toeplitz = taps[..., np.where(lag < 0, size, lag), :, :].swapaxes(-3, -2)
    z = blocks @ toeplitz.reshape(*batch, size * outputs, size * inputs).mT
    z += starts @ observability(A, C, size).reshape(*batch, size * outputs, n).mT
    rest, state = respond(system, w[count * size :], state)
    return np.concatenate([z.reshape(*batch, count * size, outputs), rest], axis=-2), state
