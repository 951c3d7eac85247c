"""Ridge regression for every penalty at once, from one singular value decomposition.

The penalty a = N lambda_R goes with the sum of the squared errors: w minimises |y - Xw|^2 + a |w|^2.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Spectrum(NamedTuple):
    """X = U diag(singular) directions. `along` is U'y, and `beyond` the rest of each output's squares."""

    singular: np.ndarray
    directions: np.ndarray
    along: np.ndarray
    beyond: np.ndarray
    rows: int

    @classmethod
    def of(cls, table: np.ndarray, width: int, rows: int) -> Spectrum:
        """`table` is (X, y) side by side with `width` columns of X, or a triangular factor of that."""
        left, singular, directions = np.linalg.svd(table[:, :width], full_matrices=False)
        along = left.T @ table[:, width:]
        return cls(singular, directions, along, ((table[:, width:] - left @ along) ** 2).sum(axis=0), rows)

    @property
    def resolved(self) -> np.ndarray:
        """Which singular values stand clear of rounding."""
        return self.singular > 1e-15 * max(self.rows, self.directions.shape[1]) * self.singular[0]

    @property
    def total(self) -> float:
        """The sum of the outputs' squares."""
        return float((self.along**2).sum() + self.beyond.sum())

    def gains(self, penalty: float) -> np.ndarray:
        """What multiplies each entry of `along`. Without a penalty, that is the pseudo-inverse."""
        if penalty:
            return self.singular / (self.singular**2 + penalty)
        return np.divide(1, self.singular, out=np.zeros_like(self.singular), where=self.resolved)

    def weights(self, penalty: float) -> np.ndarray:
        return self.directions.T @ (self.gains(penalty)[:, None] * self.along)

    def objective(self, penalties: np.ndarray) -> np.ndarray:
        """The minimum of |y - Xw|^2 + a |w|^2, (penalties, outputs)."""
        return self.beyond + (penalties[:, None] / (self.singular**2 + penalties[:, None])) @ self.along**2

    def leave_one_out(self, x: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """The sum over these rows of the squared error of the fit to all other rows, (penalties, outputs)."""
        turned = x @ self.directions.T
        inverse = 1 / (self.singular[:, None] ** 2 + penalties)
        left = np.maximum(1 - turned**2 @ inverse, 1e-15)
        sums = [
            (((own[:, None] - (turned * self.singular * along) @ inverse) / left) ** 2).sum(axis=0)
            for own, along in zip(y.T, self.along.T, strict=True)
        ]
        return np.array(sums).T
