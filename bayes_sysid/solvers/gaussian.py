"""Integrating out coefficients whose prior and loss are both quadratic.

In units of the prior's scale the coefficients g have the energy q(g) = (|t - Xg|^2 + g'Qg) / 2. Both routes
return min q, plus ln det(X'X + Q) / 2 if `marginal` is set, with the minimiser and an upper triangular root of X'X + Q.
Only the first result has a derivative, which needs none of the factorisation: q is stationary at its minimum.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular


class Solved(NamedTuple):
    value: jax.Array
    mean: jax.Array
    root: jax.Array


@jax.custom_vjp
def from_gram(precision: jax.Array, target: jax.Array, squares: jax.Array, marginal: jax.Array) -> Solved:
    """From X'X + Q, X't and t't."""
    root = lax.linalg.cholesky(precision, symmetrize_input=False).T
    half = solve_triangular(root, target, trans="T")
    value = (squares - half @ half) / 2 + marginal * jnp.log(jnp.diag(root)).sum()
    return Solved(value, solve_triangular(root, half), root)


def _gram_forward(precision: jax.Array, target: jax.Array, squares: jax.Array, marginal: jax.Array) -> Any:
    solved = from_gram(precision, target, squares, marginal)
    return solved, (solved, marginal)


def _gram_adjoint(saved: Any, cotangent: Solved) -> Any:
    (_, mean, root), marginal = saved
    weight = cotangent.value
    second_moment = jnp.outer(mean, mean) + marginal * _covariance(root)
    return weight * second_moment / 2, -weight * mean, weight / 2, None


from_gram.defvjp(_gram_forward, _gram_adjoint)


@jax.custom_vjp
def from_rows(columns: jax.Array, target: jax.Array, marginal: jax.Array) -> Solved:
    """From X stacked on a root of Q, and t padded with zeros. It keeps twice the digits of `from_gram`."""
    full = jnp.linalg.qr(jnp.column_stack([columns, target]), mode="r")
    full = jnp.sign(jnp.diag(full))[:, None] * full
    root = full[:-1, :-1]
    value = full[-1, -1] ** 2 / 2 + marginal * jnp.log(jnp.diag(root)).sum()
    return Solved(value, solve_triangular(root, full[:-1, -1]), root)


def _rows_forward(columns: jax.Array, target: jax.Array, marginal: jax.Array) -> Any:
    solved = from_rows(columns, target, marginal)
    return solved, (solved, columns, target, marginal)


def _rows_adjoint(saved: Any, cotangent: Solved) -> Any:
    (_, mean, root), columns, target, marginal = saved
    inverse = triangular_inverse(root)
    basis, residual = columns @ inverse, target - columns @ mean
    residual -= basis @ (basis.T @ residual)  # what rounding leaves in the columns' span is amplified
    d_columns = marginal * basis @ inverse.T - jnp.outer(residual, mean)
    return cotangent.value * d_columns, cotangent.value * residual, None


from_rows.defvjp(_rows_forward, _rows_adjoint)


def triangular_inverse(root: jax.Array) -> jax.Array:
    return solve_triangular(root, jnp.eye(len(root)))


def _covariance(root: jax.Array) -> jax.Array:
    """The inverse of root' root. Halving a large root skips most of the work on its zeros."""
    if len(root) <= 128:
        inverse = triangular_inverse(root)
        return inverse @ inverse.T
    half = len(root) // 2
    slope, late = solve_triangular(root[:half, :half], root[:half, half:]), _covariance(root[half:, half:])
    cross = -slope @ late
    return jnp.block([[_covariance(root[:half, :half]) - cross @ slope.T, cross], [cross.T, late]])
