"""Coordinates for observable, stable pairs (A, C), one point for each pair up to a change of basis.

[C; A] has orthonormal columns and is lower trapezoidal with a positive diagonal. It is a product of n
reflections, the j-th of which is set by the unit vector along (1, sinh a_j), with a_j free in R^ny. Hence
||A|| <= 1 for every a, and a = 0 is a delay line. With one output, tanh a_j is a reflection coefficient.
"""

from typing import Any

import numpy as np

from .system import triangular_factor


def pair(a: Any) -> tuple[Any, Any]:
    """(A, C) from coordinates (..., n, ny), in NumPy or JAX."""
    xp = a.__array_namespace__()
    n, ny = a.shape[-2:]
    turns = reflections(xp.sinh(a))
    # Each reflection acts on rows j to j + ny. `moving` holds the ny rows that the next one acts on too.
    moving, done = xp.zeros((*a.shape[:-2], ny, n)), []
    for j in range(n):
        fresh = xp.broadcast_to(np.eye(n)[j], (*a.shape[:-2], 1, n))
        rows = turns[..., j, :, :] @ xp.concat([moving, fresh], axis=-2)
        done.append(rows[..., :1, :])
        moving = rows[..., 1:, :]
    stacked = xp.concat([*done, moving], axis=-2)
    return stacked[..., ny:, :], stacked[..., :ny, :]


def coordinates(A: np.ndarray, C: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `pair`: coordinates of a stable, observable pair, and the T that takes its state there."""
    ny, n = C.shape[-2:]
    root, power = C, A
    for _ in range(60):  # a square root of the observability Gramian, by doubling
        root = triangular_factor(np.concatenate([root, root @ power], axis=-2))
        power = power @ power
        if root.shape[-2] == n and np.abs(power).max() < 1e-18:
            break
    inverse = np.linalg.inv(root)
    A, C = root @ A @ inverse, C @ inverse

    # Row j of [C; A] in the new basis must lie in the span of the basis' first j + 1 vectors.
    basis = np.zeros_like(A)
    for j in range(n):
        row = C[..., j : j + 1, :] if j < ny else basis[..., j - ny : j - ny + 1, :] @ A
        for _ in range(2):
            row = row - row @ basis.mT @ basis
        basis[..., j : j + 1, :] = row / np.linalg.norm(row, axis=-1, keepdims=True)
    stacked = np.concatenate([C, basis @ A], axis=-2) @ basis.mT

    slopes = np.empty((*A.shape[:-2], n, ny))
    for j in reversed(range(n)):
        rows = stacked[..., j : j + ny + 1, :]
        slopes[..., j, :] = rows[..., 1:, j] / rows[..., :1, j]
        rows[...] = reflections(slopes[..., j, :]).mT @ rows
    return np.arcsinh(slopes), basis @ root


def reflections(slopes: Any) -> Any:
    """Orthogonal matrices whose last column is the unit vector v along (1, slopes).

    Each is the reflection that takes the first axis to -v, negated in that column and with the column moved
    last. That form is smooth wherever v's first entry is positive.
    """
    xp = slopes.__array_namespace__()
    first = 1 / xp.sqrt(1 + xp.sum(slopes**2, axis=-1, keepdims=True))
    rest = slopes * first
    top = xp.concat([-rest, first], axis=-1)[..., None, :]
    outer = rest[..., :, None] * rest[..., None, :] / (1 + first[..., None])
    block = np.broadcast_to(np.eye(slopes.shape[-1]), outer.shape) - outer
    return xp.concat([top, xp.concat([block, rest[..., :, None]], axis=-1)], axis=-2)
