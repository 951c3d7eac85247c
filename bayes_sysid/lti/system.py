"""Responses of x+ = Ax + Bw, z = Cx + Dw in NumPy. The matrices may carry the same leading batch axes."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import matrix_power

LARGE = 48  # states. So many come from taps or a delay, whose matrix is nearly all zeros


class System(NamedTuple):
    """Structures fill it with JAX arrays too."""

    A: Any
    B: Any
    C: Any
    D: Any


def predictor_of(system: System, K: np.ndarray) -> System:
    """From (y, u) to the one-step prediction of y, if the innovations drive the state through K. Without batch axes."""
    A, B, C, D = system
    closed = A
    if K.any():  # what cancels to rounding is zero, which keeps an ARX predictor a delay line
        closed = A - K @ C
        closed[np.abs(closed) < 5e-16 * np.abs(A)] = 0.0
    return System(closed, np.hstack([K, B - K @ D]), C, np.hstack([np.zeros((len(C), len(C))), D]))


def compact(A: Any) -> Any:
    """One large matrix that is mostly zeros, in a sparse form. Any other is returned as it is."""
    if sparse.issparse(A) or A.ndim > 2 or len(A) < LARGE:
        return A
    entries = np.flatnonzero(A != 0)
    if len(entries) > A.size / 8:
        return A
    place = np.divmod(entries, len(A))
    return sparse.csr_array((A[place], place), shape=A.shape)


def orbit(A: Any, B: np.ndarray, count: int) -> np.ndarray:
    """B, AB, ..., A^(count-1) B, with shape (..., count, n, columns)."""
    A, out = compact(A) if B.ndim == 2 else A, np.empty((*B.shape[:-2], count, *B.shape[-2:]))
    for k in range(count):
        out[..., k, :, :] = B
        B = A @ B
    return out


def observability(A: Any, C: np.ndarray, count: int) -> np.ndarray:
    """C, CA, ..., C A^(count-1), with shape (..., count, outputs, n)."""
    return orbit(A.T if A.ndim == 2 else A.mT, C.mT, count).mT


def markov(system: System, lags: int) -> np.ndarray:
    """The response to a unit sample, (..., lags, outputs, inputs), lag 0 first."""
    A, B, C, D = system
    later = observability(A, C, lags - 1) @ B[..., None, :, :]
    return np.concatenate([D[..., None, :, :], later], axis=-3)


def markov_at(system: System, lags: np.ndarray) -> Any:
    """The same at some rising `lags`, which may be negative. In NumPy or JAX."""
    (A, B, C, D), xp, reached, taps = system, system.B.__array_namespace__(), 1, []
    for lag in lags.tolist():
        if lag > reached:
            B, reached = xp.linalg.matrix_power(A, lag - reached) @ B, lag
        taps.append(C @ B if lag > 0 else D * (lag == 0))
    return xp.stack(taps, axis=-3)


def steps_at(system: System, lags: range) -> np.ndarray:
    """The response to a unit step at evenly spaced `lags`, which may be negative."""
    (A, B, C, D), (n, inputs), early = system, system.B.shape[-2:], sum(lag < 0 for lag in lags)
    held = np.zeros((*B.shape[:-2], n + inputs, n + inputs))  # the input is a state that stays
    held[..., :n, :n], held[..., :n, n:], held[..., n:, n:] = A, B, np.eye(inputs)
    first = (
        np.linalg.matrix_power(held, lags.start + early * lags.step)[..., n:]
        if early < len(lags)
        else held[..., n:]
    )
    states = orbit(np.linalg.matrix_power(held, lags.step), first, len(lags) - early)
    steps = np.concatenate([C, D], axis=-1)[..., None, :, :] @ states
    return np.concatenate([np.zeros((*B.shape[:-2], early, *D.shape[-2:])), steps], axis=-3)


def frequency_response(system: System, angles: np.ndarray) -> np.ndarray:
    """The transfer matrix of one system at `angles` in radians per sample, (angles, outputs, inputs)."""
    A, B, C, D = system
    points = np.exp(1j * np.asarray(angles))
    pieces = np.array_split(points, 1 + points.size * max(B.size, A.size * (len(A) < LARGE)) // 2**22)
    if len(A) < LARGE:
        parts = [C @ np.linalg.solve(z[:, None, None] * np.eye(len(A)) - A, B) for z in pieces]
        return np.concatenate(parts) + D
    T, Z = linalg.rsf2csf(*linalg.schur(A)) if np.tril(A, -1).any() else (A, np.eye(len(A)))
    B, C = Z.conj().T @ B, C @ Z
    parts = [np.einsum("on,npi->poi", C, _resolvent(T, B, z), optimize=True) for z in pieces]
    return np.concatenate(parts) + D


def _resolvent(T: np.ndarray, B: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(zI - T)^-1 B for an upper triangular T, as (n, points, inputs). It skips T's zeros."""
    x = np.empty((len(T), len(points), B.shape[1]), complex)
    for i in reversed(range(len(T))):
        later = i + 1 + np.flatnonzero(T[i, i + 1 :])
        known = (T[i, later] @ x[later].reshape(len(later), x[i].size)).reshape(x[i].shape)
        x[i] = (B[i] + known) / (points - T[i, i])[:, None]
    return x


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R with R'R = matrix' matrix."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def spectral_radius(A: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.eigvals(A)).max(axis=-1, initial=0.0)


def respond(system: System, w: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The output (..., N, outputs) for the input `w` (N, inputs) from `state` (..., n), and the last state.

    `w` may have the batch axes too. Rows are taken a block at a time, so that nearly all the work is in matrix
    products.
    """
    A, B, C, D = system = system._replace(A=compact(system.A))
    (rows, inputs), outputs, batch, n = w.shape[-2:], C.shape[-2], A.shape[:-2], A.shape[-1]
    if rows == 0:
        return np.empty((*batch, 0, outputs)), state
    size = min(math.isqrt(rows), max(16, 128 // max(1, math.isqrt(inputs * outputs))))
    count = rows // size
    blocks = w[..., : count * size, :].reshape(*w.shape[:-2], count, size * inputs)

    reach = np.moveaxis(orbit(A, B, size)[..., ::-1, :, :], -3, -2).reshape(*batch, n, size * inputs)
    pushes = blocks @ reach.mT
    leap = matrix_power(A, size) if sparse.issparse(A) else np.linalg.matrix_power(A, size)
    starts = np.empty((*batch, count, n))
    for k in range(count):
        starts[..., k, :] = state
        state = (leap @ state[..., None])[..., 0] + pushes[..., k, :]

    taps = np.concatenate([markov(system, size), np.zeros_like(D)[..., None, :, :]], axis=-3)
    lag = np.subtract.outer(np.arange(size), np.arange(size))
    toeplitz = taps[..., np.where(lag < 0, size, lag), :, :].swapaxes(-3, -2)
    z = blocks @ toeplitz.reshape(*batch, size * outputs, size * inputs).mT
    z += starts @ observability(A, C, size).reshape(*batch, size * outputs, n).mT
    rest, state = respond(system, w[..., count * size :, :], state)
    return np.concatenate([z.reshape(*batch, count * size, outputs), rest], axis=-2), state
