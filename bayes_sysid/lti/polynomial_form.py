"""A linear model as polynomials in the delay operator."""

from typing import NamedTuple

import numpy as np

from .delays import Delayed, realised
from .kalman import Feedback, fed_states
from .paths import path_of, pruned
from .system import System, markov

NEGLIGIBLE = 1e-12  # of a polynomial's largest coefficient


class Polynomials(NamedTuple):
    """About the operating point, output i obeys sum_k A[i, k] y_k = sum_j B[i, j] / F[i, j] u_j + C[i] / D[i] e_i.

    The last axis has the coefficients of lags 0, 1, 2 and so on, padded with zeros, so a delay shows as leading zeros
    of B. `A` is (ny, ny, lags), `B` and `F` are (ny, nu, lags), and `C` and `D` are (ny, lags).
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    F: np.ndarray


def has_its_own_noise(plant: Delayed, K: np.ndarray, noise: Feedback) -> bool:
    """Whether no state is reached by both an input and the noise, and each output has only its own noise."""
    A, B, _, _ = plant.system
    taps = markov(System(noise.A, noise.K, noise.C, 0 * noise.cov), len(noise.A) + 1)
    is_diagonal = not (taps * (1 - np.eye(len(noise.cov)))).any()
    return is_diagonal and B.shape[1] > 0 and not len(np.intersect1d(fed_states(A, B), fed_states(A, K)))


def box_jenkins(plant: Delayed, noise: Feedback) -> Polynomials:
    ny, nu = len(noise.C), plant.rows.shape[1]
    paths = [path_of(plant, i, j) for i, j in np.ndindex(ny, nu)]
    B, F = zip(*(_ratio(path.system) for path in paths), strict=True)
    C, D = zip(
        *(_ratio(pruned(System(noise.A, noise.K[:, [i]], noise.C[[i]], np.eye(1)))) for i in range(ny)),
        strict=True,
    )
    late = [np.pad(own[0], (path.delay, 0)) for own, path in zip(B, paths, strict=True)]
    return Polynomials(
        np.eye(ny)[..., None],
        _table(late, ny, nu),
        _table([own[0] for own in C], ny),
        _table(D, ny),
        _table(F, ny, nu),
    )


def armax(predictor: Delayed) -> Polynomials:
    """Each output's C is the denominator of its own prediction."""
    (A, B, C, D), ny, nu = realised(predictor), predictor.prompt, predictor.rows.shape[1]
    outputs, inputs, noises = [], [], []
    for i in range(ny):
        above, below = _ratio(pruned(System(A, B, C[[i]], D[[i]])))
        outputs += list(np.outer(np.eye(ny)[i], below) - above[:ny])
        inputs += list(above[ny:])
        noises.append(below)
    return Polynomials(
        _table(outputs, ny, ny),
        _table(inputs, ny, nu),
        _table(noises, ny),
        np.ones((ny, 1)),
        np.ones((ny, nu, 1)),
    )


def _ratio(system: System) -> tuple[np.ndarray, np.ndarray]:
    """For one output: each input's numerator, and the denominator."""
    below = np.atleast_1d(np.poly(np.linalg.eigvals(system.A)).real)
    return np.array(
        [np.convolve(taps, below)[: len(below)] for taps in markov(system, len(below))[:, 0].T]
    ), below


def _table(polynomials: list[np.ndarray] | tuple[np.ndarray, ...], *shape: int) -> np.ndarray:
    trimmed = [
        np.trim_zeros(own * (np.abs(own) > NEGLIGIBLE * np.abs(own).max()), "b") for own in polynomials
    ]
    size = max([1, *map(len, trimmed)])
    return np.reshape([np.pad(own, (0, size - len(own))) for own in trimmed], (*shape, size)) + 0.0
