"""Coordinates for stable pairs (A, C) in which a predictor is nearly a linear regression (docs/theory/sampling.md).

Take the outputs in combinations RC, and choose the basis in which the first n rows of [RC; A] are those of one pair,
the centre. The other ny rows are then the centre's plus Z. Up to a fixed linear map, Z holds the denominator of the
predictor's echelon form. Almost every pair has exactly one Z.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ..lti.series import lyapunov
from .orthonormal import coordinates, pair, reflections


class Echelon(NamedTuple):
    centre: Any  # [RC; A], with orthonormal columns and lower trapezoidal
    outputs: Any  # the inverse of R

    @classmethod
    def about(cls, poles: np.ndarray, whitener: np.ndarray) -> Self:
        """R whitens the noise. If ny does not divide n, it puts first the outputs that see the last states best."""
        (A, C), (n, ny) = pair(poles), poles.shape
        whitener = whitener / np.linalg.norm(whitener, -2)
        A, C = pair(coordinates(A, whitener @ C)[0])
        full = n - n % ny
        turn = np.linalg.svd(np.vstack([C, A])[full : full + ny, full:])[0].T if full < n else np.eye(ny)
        A, C = pair(coordinates(A, turn @ C)[0])
        return cls(np.vstack([C, A]), np.linalg.inv(turn @ whitener))

    def offsets(self, poles: np.ndarray) -> np.ndarray:
        """The Z (ny, n) of some pole coordinates, in NumPy."""
        (A, C), n = pair(poles), len(poles)
        C, T = np.linalg.solve(self.outputs, C), np.zeros((n, n))
        for j in range(n):
            T[j] = (np.vstack([C, T @ A])[j] - self.centre[j] @ T) / self.centre[j, j]
        return np.linalg.solve(T.T, np.vstack([C, T @ A])[n:].T).T - self.centre[n:]

    def pole_coordinates(self, Z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Those of Z, and ln |det| of their derivative. They are NaN unless the pair is stable."""
        ny, n = Z.shape
        stacked = self.centre + jnp.pad(Z, ((n, 0), (0, 0)))
        C, A = self.outputs @ stacked[:ny], stacked[ny:]
        root = jnp.linalg.cholesky(lyapunov(A, C.T @ C))
        slopes = _slopes(solve_triangular(root, jnp.vstack([C, root.T @ A]).T, lower=True).T)

        # Two densities of the one measure on pairs that no change of basis alters.
        poles = jnp.linalg.eigvals(A)
        stretch = jnp.log(jnp.diag(self.centre)).sum() + jnp.linalg.slogdet(self.outputs)[1]
        in_offsets = n * stretch - ny * jnp.log(jnp.diag(root)).sum()
        in_coordinates = (
            jnp.triu(jnp.log(jnp.abs(1 - jnp.outer(poles, poles)))).sum()
            + jnp.log1p(slopes**2).sum() / 2
            - (n + ny - np.arange(n)) @ jnp.log1p((slopes**2).sum(axis=1)) / 2
        )
        return jnp.arcsinh(slopes), in_offsets - in_coordinates


def _slopes(stacked: jax.Array) -> jax.Array:
    """sinh of the pole coordinates of [C; A] with orthonormal columns: the steps of `coordinates`, in rolled loops."""
    n, ny = stacked.shape[1], len(stacked) - stacked.shape[1]
    C, A = stacked[:ny], stacked[ny:]

    def extend(basis: jax.Array, j: Any) -> tuple[jax.Array, None]:
        row = jnp.vstack([C, basis @ A])[j]
        for _ in range(2):
            row -= basis @ row @ basis
        return basis.at[j].set(row / jnp.linalg.norm(row)), None

    basis = jax.lax.scan(extend, jnp.zeros((n, n)), np.arange(n))[0]
    stacked = jnp.vstack([C, basis @ A]) @ basis.T

    def undo(moving: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        rows = jnp.vstack([step[0], moving])
        slopes = rows[1:] @ step[1] / (rows[0] @ step[1])
        return (reflections(slopes).T @ rows)[:ny], slopes

    return jax.lax.scan(undo, stacked[n:], (stacked[:n], np.eye(n)), reverse=True)[1]
