"""The invariant zeros of a system of any shape, by the reduction of Emami-Naeini and Van Dooren."""

import numpy as np
from scipy import linalg

from .system import System

TOLERANCE = 1e-11  # for ranks, once the system is balanced


def invariant_zeros(system: System) -> np.ndarray:
    """The finite z at which [[A - zI, B], [C, D]] has less than its usual rank."""
    if not system.A.size or not system.D.size:
        return np.zeros(0, dtype=complex)
    A, B, C, D = _deflated(_dual(_deflated(_balanced(system))))
    if not A.size:
        return np.zeros(0, dtype=complex)
    # D is now square and invertible. On the null space of [C, D] what remains is a regular pencil.
    kernel = np.linalg.svd(np.hstack([C, D]))[2][len(D) :].T
    zeros = linalg.eigvals(np.hstack([A, B]) @ kernel, kernel[: len(A)])
    return zeros[np.isfinite(zeros)]


def _dual(system: System) -> System:
    return System(system.A.T, system.C.T, system.B.T, system.D.T)


def _balanced(system: System) -> System:
    """The same zeros, whatever the units of the states, the inputs and the outputs."""
    A, (scale, _) = linalg.matrix_balance(system.A, permute=False, separate=True)
    B, C, D = system.B / scale[:, None], system.C * scale, system.D
    inputs, outputs = _sizes(B, axis=0), _sizes(C, axis=1)
    D = D / inputs / outputs
    larger = np.maximum(_sizes(D, axis=0), 1.0)
    return System(A, B / inputs / larger, C / outputs, D / larger)


def _sizes(matrix: np.ndarray, axis: int) -> np.ndarray:
    sizes = np.abs(matrix).max(axis=axis, keepdims=True)
    return np.where(sizes > 0, sizes, 1.0)


def _deflated(system: System) -> System:
    """A system with the same finite zeros whose D has full row rank."""
    A, B, C, D = system
    while True:
        rows, values, _ = np.linalg.svd(D)
        rank = np.sum(values > TOLERANCE)
        C, D = rows.T @ C, (rows.T @ D)[:rank]
        _, values, basis = np.linalg.svd(C[rank:])
        # A zero output pins these states at zero, and so their updates become outputs.
        pinned, free = np.split(basis, [int(np.sum(values > TOLERANCE))])
        if not len(pinned):
            return System(A, B, C[:rank], D)
        C, D = np.vstack([pinned @ A, C[:rank]]) @ free.T, np.vstack([pinned @ B, D])
        A, B = free @ A @ free.T, free @ B
