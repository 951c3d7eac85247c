"""From the error of a Hankel matrix to the errors of A, B and C, up to a change of basis.

This gives constants to Remark D.10 of arXiv:2609.08740. The proof is in docs/theory/realisation.md.
"""

import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import NotApplicableError, require_count
from ..lti.system import System, markov
from .certificate import WIDTH

MAX_BLOCKS = 200
BLOCKS_PER_STATE = (1, 2, 4, 8, 16)
ROUNDING = 1e-10  # a singular value below this share of the largest counts as zero


def matrix_error_limits(
    *, hankel_error: float, singular_value: float, a_norm: float
) -> tuple[float, float, float]:
    """Bound the Frobenius norms of the errors in A, B and C of a Ho-Kalman realisation of order n.

    `singular_value` is the n-th of the estimate's Hankel matrix, and `a_norm` the spectral norm of its A.
    `hankel_error` bounds the Frobenius norm of the error in that matrix, and in the one that starts a lag later.
    If the true system has at most n states, the bounds hold for it in one basis. Otherwise they hold for a
    projection of it onto n states.
    """
    margin = singular_value - hankel_error  # the true n-th singular value is at least this
    if not margin > 0:
        return math.inf, math.inf, math.inf
    root = math.sqrt(singular_value)
    return (1 + a_norm) * hankel_error / margin, hankel_error / root, hankel_error * root / margin


@dataclass(frozen=True, eq=False)
class MatrixError:
    """A predictor's matrices, and how far they can be from the true predictor's in a suitable basis.

    Attributes
    ----------
    A, B, C
        The estimate's predictor, from (y, u) to y in the data's units, in the basis that balances its Hankel matrix.
    A_error, B_error, C_error
        Limits on the Frobenius norms of their errors. They are infinite unless `hankel_error` is below
        `singular_value`.
    hankel_error, singular_value, blocks
        The limit on the error of the Hankel matrix, the least of its singular values that is used, and its size.
    exact
        Whether the Hankel error is proved, and does not come from a search.
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    A_error: float
    B_error: float
    C_error: float
    hankel_error: float
    singular_value: float
    blocks: int
    exact: bool

    @property
    def vacuous(self) -> bool:
        """Whether the limits are infinite, since the record does not show that so many states are needed."""
        return math.isinf(self.A_error)

    @property
    def assumption(self) -> str:
        """What the limits take the true order to be."""
        return (
            f"The order of the predictor that is sought is at most {len(self.A)}. If it is higher, the limits are "
            "about its projection onto so many states."
        )

    def __str__(self) -> str:
        kind = "exact" if self.exact else "numerical"
        hankel = f"the Hankel error, {self.hankel_error:.4g} ({kind}),"
        singular = f"singular value {len(self.A)} of the Hankel matrix, {self.singular_value:.4g}"
        if self.vacuous:
            advice = "Use more rows, or a lower `order`."
            return textwrap.fill(f"The limits are VACUOUS: {hankel} is not below {singular}. {advice}", WIDTH)
        sizes = [np.linalg.norm(matrix) for matrix in (self.A, self.B, self.C)]
        text = (
            f"In a suitable basis, the errors in the predictor's A, B and C have Frobenius norms of at most "
            f"{self.A_error:.3g}, {self.B_error:.3g} and {self.C_error:.3g}. The matrices' own norms are "
            f"{sizes[0]:.3g}, {sizes[1]:.3g} and {sizes[2]:.3g}. The limits rest on {hankel} being below {singular}."
        )
        if not self.exact:
            text += " A search can fall short, so this is no guarantee."
        return textwrap.fill(text, WIDTH) + "\n" + textwrap.fill(f"Assumed: {self.assumption}", WIDTH)


def matrix_error(
    predictor: System,
    hankel_error: Callable[[int, int], float],
    order: int | None,
    blocks: int | None,
    *,
    exact: bool,
) -> MatrixError:
    """`hankel_error(rows, columns)` must hold for all sizes at once, so that the choice of one costs nothing."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = markov(predictor, 2 * MAX_BLOCKS + 1)
    if not np.isfinite(weights).all():
        raise NotApplicableError("The estimate's predictor is unstable, so its error has no limit.")
    if order is None:
        whole = _hankel(weights, min(max(len(predictor.A), 1), MAX_BLOCKS), 1)
        order = max(int(np.linalg.matrix_rank(whole, rtol=ROUNDING)), 1)
    order = require_count("order", order, 1)
    if blocks is None:
        sizes = sorted({min(order * multiple, MAX_BLOCKS) for multiple in BLOCKS_PER_STATE})
    else:
        sizes = [require_count("blocks", blocks, 1, MAX_BLOCKS)]
    sizes = [
        size for size in sizes if np.linalg.matrix_rank(_hankel(weights, size, 1), rtol=ROUNDING) >= order
    ]
    if not sizes:
        raise NotApplicableError(
            f"The Hankel matrix of the estimate's predictor has a rank below {order}, so it has no realisation of "
            "that order. Give a lower `order`, or more `blocks`."
        )
    # One more block column holds both the matrix and the one that starts a lag later.
    found = [_realised(weights, order, size, hankel_error(size, size + 1), exact) for size in sizes]
    return min(found, key=lambda each: each.hankel_error / each.singular_value)


def _realised(weights: np.ndarray, order: int, blocks: int, hankel_error: float, exact: bool) -> MatrixError:
    """By the Ho-Kalman method."""
    U, values, Vt = np.linalg.svd(_hankel(weights, blocks, 1), full_matrices=False)
    U, roots, Vt = U[:, :order], np.sqrt(values[:order]), Vt[:order]
    outputs, channels = weights.shape[1:]
    A = (U / roots).T @ _hankel(weights, blocks, 2) @ (Vt.T / roots)
    B, C = roots[:, None] * Vt[:, :channels], U[:outputs] * roots
    least, a_norm = float(values[order - 1]), float(np.linalg.norm(A, 2))
    limits = matrix_error_limits(hankel_error=hankel_error, singular_value=least, a_norm=a_norm)
    return MatrixError(A, B, C, *limits, hankel_error, least, blocks, exact)


def _hankel(weights: np.ndarray, blocks: int, first_lag: int) -> np.ndarray:
    lags = first_lag + np.add.outer(np.arange(blocks), np.arange(blocks))
    return weights[lags].swapaxes(1, 2).reshape(blocks * weights.shape[1], -1)
