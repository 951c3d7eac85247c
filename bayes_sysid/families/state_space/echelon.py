"""Coordinates for stable pairs (A, C) in which a predictor is nearly a linear regression (docs/theory/sampling.md).

Take the outputs in combinations RC, and choose the basis in which n combinations of the rows, M'[RC; A], are those of
one pair, the centre. The other ny combinations are then the centre's plus Z. An echelon form holds n single rows in
this way. Almost every pair has exactly one Z, and M is chosen so that the others lie far from the centre.

They are mostly rows of C. Rows of A take over for a state that the outputs barely see, where a single row would be a
small pivot and would bend the ridge again.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ...lti.orthonormal import coordinates, pair, reflections
from ...lti.series import lyapunov

DYNAMICS = (
    0.03  # the weight of A's rows in M. They take over where the outputs see a state less clearly than this
)
SITE = "pole_coordinates"


class Echelon(NamedTuple):
    centre: Any  # [RC; A], with orthonormal columns
    whitener: Any  # R
    outputs: Any  # its inverse
    held: Any  # M, with M' centre = I
    free: Any  # orthonormal columns that are orthogonal to M
    roots: Any  # the eigenvalues of the rows of M that meet A
    log_scale: Any  # a constant of `_log_measure`

    @property
    def site(self) -> str:
        return SITE

    @classmethod
    def about(cls, poles: np.ndarray, whitener: np.ndarray) -> Self:
        """R whitens the noise."""
        (A, C), (n, ny) = pair(poles), poles.shape
        whitener = whitener / np.linalg.norm(whitener, -2)
        A, C = pair(coordinates(A, whitener @ C)[0])
        centre, held = np.vstack([C, A]), np.vstack([C, DYNAMICS * A])
        held = held @ np.linalg.inv(centre.T @ held)
        (axes, sizes, _), roots = np.linalg.svd(held), np.linalg.eigvals(held[ny:]).astype(complex)
        log_scale = -n * (np.linalg.slogdet(whitener)[1] + np.log(sizes).sum())
        return cls(centre, whitener, np.linalg.inv(whitener), held, axes[:, n:], roots, np.asarray(log_scale))

    def offsets(self, poles: np.ndarray) -> np.ndarray:
        """The Z (..., ny, n) of some pole coordinates."""
        return self.located(poles)[0]

    def located(self, poles: Any) -> tuple[Any, Any]:
        """Z, and `_log_measure` there, in NumPy or JAX. Either the poles or the fields may have a leading axis."""
        xp, (A, C), ny = poles.__array_namespace__(), pair(poles), poles.shape[-1]
        C, held = self.whitener @ C, self.held.mT
        T = _sylvester(held[..., ny:], held[..., :ny] @ C, A)  # the change of basis: T = M'[RC; TA]
        ZT = self.free.mT @ (xp.concat([C, T @ A], axis=-2) - self.centre @ T)
        log_measure = self._log_measure(xp.linalg.eigvals(A), -xp.linalg.slogdet(T.mT)[1])
        return xp.linalg.solve(T.mT, ZT.mT).mT, log_measure

    def _log_measure(self, poles: Any, log_root: Any) -> Any:
        """ln of the density in Z of the measure that no change of basis alters.

        It takes a pair's eigenvalues, and half of ln det of its observability Gramian.
        """
        xp = poles.__array_namespace__()
        products = xp.prod(1 - poles[..., None] * self.roots[..., None, :], axis=-1)
        return self.log_scale + xp.log(xp.abs(products)).sum(axis=-1) - self.outputs.shape[-1] * log_root

    def pole_coordinates(self, Z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Those of Z, and ln |det| of their derivative. They are NaN unless the pair is stable."""
        ny, n = Z.shape
        stacked = self.centre + self.free @ Z
        C, A = self.outputs @ stacked[:ny], stacked[ny:]
        root = jnp.linalg.cholesky(lyapunov(A, C.T @ C))
        slopes = _slopes(solve_triangular(root, jnp.vstack([C, root.T @ A]).T, lower=True).T)

        # Two densities of the one measure on pairs that no change of basis alters.
        poles = jnp.linalg.eigvals(A)
        in_offsets = self._log_measure(poles, jnp.log(jnp.diag(root)).sum())
        in_coordinates = (
            jnp.triu(jnp.log(jnp.abs(1 - jnp.outer(poles, poles)))).sum()
            + jnp.log1p(slopes**2).sum() / 2
            - (n + ny - np.arange(n)) @ jnp.log1p((slopes**2).sum(axis=1)) / 2
        )
        return jnp.arcsinh(slopes), in_offsets - in_coordinates


def _sylvester(L: Any, S: Any, R: Any) -> Any:
    """T = S + L T R for contractions L and R, by doubling. In NumPy or JAX."""

    def unfinished(now: Any) -> Any:
        count, L, _, R = now
        return (count < 60) & (abs(L).max() * abs(R).max() > 1e-14)

    def doubled(now: Any) -> Any:
        count, L, T, R = now
        return count + 1, L @ L, T + L @ T @ R, R @ R

    now = 0, L, S, R
    if isinstance(R, jax.Array):
        return jax.lax.while_loop(unfinished, doubled, now)[2]
    while unfinished(now):
        now = doubled(now)
    return now[2]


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
