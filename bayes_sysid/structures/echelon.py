"""Coordinates for stable pairs (A, C) in which a predictor is nearly a linear regression (docs/theory/sampling.md).

Take the outputs in combinations RC, and choose the basis in which n rows of [RC; A] are those of one pair, the centre.
The other ny rows are then the centre's plus Z. Up to a fixed linear map, Z holds the denominator of the predictor's
echelon form. Almost every pair has exactly one Z, and the rows are chosen so that the others lie far from the centre.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ..lti.series import lyapunov
from .orthonormal import coordinates, pair, reflections

WEAK = 0.25  # of what the best row would add to the basis. A row that adds less is passed over


class Echelon(NamedTuple):
    centre: Any  # [RC; A], with orthonormal columns
    outputs: Any  # the inverse of R
    held: Any  # the n rows that stay the centre's. They are lower triangular
    free: Any  # the other ny

    @classmethod
    def about(cls, poles: np.ndarray, whitener: np.ndarray) -> Self:
        """R whitens the noise, and puts first the outputs that see the last states best."""
        (A, C), (n, ny) = pair(poles), poles.shape
        whitener = whitener / np.linalg.norm(whitener, -2)
        A, C = pair(coordinates(A, whitener @ C)[0])
        last = (n - 1) // ny * ny
        turn = np.linalg.svd(np.vstack([C, A])[last : last + ny, last:])[0].T
        basis, held = _pivoted_basis(A, turn @ C)
        centre = np.vstack([turn @ C, basis @ A]) @ basis.T
        return cls(centre, np.linalg.inv(turn @ whitener), held, np.setdiff1d(np.arange(n + ny), held))

    def offsets(self, poles: np.ndarray) -> np.ndarray:
        """The Z (..., ny, n) of some pole coordinates."""
        return self.located(poles)[0]

    def located(self, poles: Any) -> tuple[Any, Any]:
        """Z, and ln of the density there of the measure that no change of basis alters. In NumPy or JAX."""
        xp, (A, C), (n, ny) = poles.__array_namespace__(), pair(poles), poles.shape[-2:]
        C, T = xp.linalg.inv(self.outputs) @ C, xp.zeros_like(A)
        for j in range(n):
            held, row = self.centre[self.held[j]], xp.concat([C, T @ A], axis=-2)[..., self.held[j], :]
            T = T + np.eye(n)[j, :, None] * ((row - held @ T) / held[j])[..., None, :]
        free = xp.concat([C, T @ A], axis=-2)[..., self.free, :]
        Z = xp.linalg.solve(T.mT, free.mT).mT - self.centre[self.free]
        return Z, self._log_stretch(xp) + ny * xp.linalg.slogdet(T.mT)[1]

    def _log_stretch(self, xp: Any) -> Any:
        """That density where the observability Gramian has a determinant of 1."""
        diagonal = xp.diag(self.centre[self.held])
        return len(diagonal) * (xp.log(diagonal).sum() + xp.linalg.slogdet(self.outputs)[1])

    def pole_coordinates(self, Z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Those of Z, and ln |det| of their derivative. They are NaN unless the pair is stable."""
        ny, n = Z.shape
        stacked = self.centre + jax.nn.one_hot(self.free, n + ny).T @ Z
        C, A = self.outputs @ stacked[:ny], stacked[ny:]
        root = jnp.linalg.cholesky(lyapunov(A, C.T @ C))
        slopes = _slopes(solve_triangular(root, jnp.vstack([C, root.T @ A]).T, lower=True).T)

        # Two densities of the one measure on pairs that no change of basis alters.
        poles = jnp.linalg.eigvals(A)
        in_offsets = self._log_stretch(jnp) - ny * jnp.log(jnp.diag(root)).sum()
        in_coordinates = (
            jnp.triu(jnp.log(jnp.abs(1 - jnp.outer(poles, poles)))).sum()
            + jnp.log1p(slopes**2).sum() / 2
            - (n + ny - np.arange(n)) @ jnp.log1p((slopes**2).sum(axis=1)) / 2
        )
        return jnp.arcsinh(slopes), in_offsets - in_coordinates


def _pivoted_basis(A: np.ndarray, C: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis, and the row of [C; A] that gave each of its vectors: the first that is not `WEAK`."""
    basis, rows = np.zeros((0, len(A))), []
    for _ in range(len(A)):
        added = np.vstack([C, basis @ A])
        for _ in range(2):
            added -= added @ basis.T @ basis
        sizes = np.linalg.norm(added, axis=1)
        rows.append(np.argmax(sizes >= WEAK * sizes.max()))
        basis = np.vstack([basis, added[rows[-1]] / sizes[rows[-1]]])
    return basis, np.array(rows)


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
