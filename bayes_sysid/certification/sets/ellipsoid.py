"""An ellipsoid, over which linear functions and norms have exact extremes."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize


class Ellipsoid(NamedTuple):
    """The vectors centre + axes @ z with |z| <= 1."""

    centre: np.ndarray
    axes: np.ndarray

    def farthest_from(self, point: np.ndarray, weights: np.ndarray) -> float:
        """The largest length of `weights` times a member's difference from `point`."""
        directions, lengths, _ = np.linalg.svd(weights[:, None] * self.axes)
        return farthest(directions.T @ (weights * (self.centre - point)), lengths)


def farthest(offset: np.ndarray, lengths: np.ndarray) -> float:
    """The largest |offset + lengths * z| over |z| <= 1, by the Lagrangian dual, which has no gap here."""
    size = max(lengths.max(), np.abs(offset).max(), 1e-300)
    offset, lengths = offset / size, lengths / size
    slack = lengths.max() ** 2 - lengths**2

    def dual(log_gap: float) -> float:  # an upper bound at every gap
        gap = math.exp(log_gap)
        return lengths.max() ** 2 + gap + offset @ offset + ((offset * lengths) ** 2 / (slack + gap)).sum()

    return size * math.sqrt(optimize.minimize_scalar(dual, bounds=(-80, 10), method="bounded").fun)


def longest_axis(images: np.ndarray) -> np.ndarray:
    """The largest |images @ z| over real |z| <= 1, for complex rows along the last axis."""
    return np.sqrt(((np.abs(images) ** 2).sum(axis=-1) + np.abs((images**2).sum(axis=-1))) / 2)
