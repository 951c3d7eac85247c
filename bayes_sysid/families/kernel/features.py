"""Kernels with unit length scales, and orthonormal features on a set of centres.

With r = |x - x'| the kernels are

    linear      x . x'
    gaussian    exp(-r^2 / 2)
    matern      exp(-s), (1 + s) exp(-s), (1 + s + s^2 / 3) exp(-s)     for smoothness nu = 1/2, 3/2, 5/2,

where s = sqrt(2 nu) r. If the centres' Gram matrix is LL', the features inv(L) k(centres, x) are orthonormal
in the kernel's Hilbert space: a function's norm is that of its weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

KERNELS = ("gaussian", "linear", "matern")
SMOOTHNESS = (0.5, 1.5, 2.5)
TOLERANCE = 1e-10  # a point of whose unit variance the centres miss less than this is not made a centre


class Kernel(NamedTuple):
    name: str
    smoothness: float | None = None

    def __call__(self, a: Any, b: Any) -> Any:
        """In NumPy or JAX."""
        if self.name == "linear":
            return a @ b.T
        xp = a.__array_namespace__()
        squares = (
            cdist(a, b, "sqeuclidean") if xp is np else ((a[:, None] - b[None]) ** 2).sum(axis=-1) + 1e-30
        )
        squares = xp.minimum(squares, 1e8)
        if self.smoothness is None:
            return xp.exp(-squares / 2)
        s = xp.sqrt(2 * self.smoothness * squares)
        return (1 + (self.smoothness > 1) * s + (self.smoothness > 2) * s**2 / 3) * xp.exp(-s)


def choose_centers(kernel: Kernel, points: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `rank` of the points, and every point's features on them, by a pivoted Cholesky factorisation.

    Each centre is the point that those before it describe worst. The linear kernel's are the unit vectors.
    """
    if kernel.name == "linear":
        return np.eye(points.shape[1]), points
    features, missed = np.empty((min(rank, len(points)), len(points))), np.ones(len(points))
    chosen: list[int] = []
    for j in range(len(features)):
        pivot = int(np.argmax(missed))
        if missed[pivot] < TOLERANCE:
            break
        column = kernel(points[[pivot]], points)[0] - features[:j, pivot] @ features[:j]
        features[j] = column / np.sqrt(missed[pivot])
        missed -= features[j] ** 2
        chosen.append(pivot)
    return points[chosen], features[: len(chosen)].T


@dataclass(frozen=True, eq=False)
class Features:
    """`centers` are in units of `lengths`, which has one entry for each regressor."""

    kernel: Kernel
    lengths: np.ndarray
    centers: np.ndarray

    @cached_property
    def root(self) -> np.ndarray:
        return np.linalg.cholesky(self.kernel(self.centers, self.centers))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = self.kernel(self.centers, x / self.lengths)
        return solve_triangular(self.root, values, lower=True, check_finite=False).T

    def expansion(self, weights: np.ndarray) -> np.ndarray:
        """The c for which k(x, centres) @ c is features(x) @ weights."""
        return solve_triangular(self.root, weights, lower=True, trans="T", check_finite=False)
