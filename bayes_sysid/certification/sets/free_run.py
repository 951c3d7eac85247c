"""A limit on the error of a model's free run, from discs that hold the plant's response (docs/theory/loop.md)."""

import math

import numpy as np
from scipy import fft

from ...data.excitation import autocorrelation_sums
from ...lti.norms import difference, h2_norm
from ...lti.system import System, respond

FEWEST_CELLS = 2**14
ROUNDING = 1e-13  # of an input's energy, which is added to each cell's


def free_run_limit(
    model: System, central: System, ends: np.ndarray, radii: np.ndarray, u: np.ndarray
) -> float:
    """Limit the norm, over all time, of what `model` and a stable plant differ by under `u` (rows, nu) from rest.

    The intervals with the `ends` (intervals, 2) fill [0, pi]. On each, every entry of the plant's response must be
    within `radii` (intervals, ny, nu) of that of `central`. By the triangle inequality and Parseval's identity,

        norm <= |(central - model) u| + sqrt(sum_i (sum_j sqrt(mean over w of radius_ij(w)^2 |U_j(w)|^2))^2).
    """
    A, _, C, D = apart = difference(central, model)
    with np.errstate(over="ignore", invalid="ignore"):
        errors, state = respond(apart, u, np.zeros(len(A)))
    known = math.hypot(float(np.linalg.norm(errors)), h2_norm(System(A, state[:, None], C, 0 * D[:, :1])))

    cells = fft.next_fast_len(max(FEWEST_CELLS, 2 * len(u)), real=True)
    highest = np.zeros((cells, *radii.shape[1:]))
    for (low, high), radius in zip(ends * cells / np.pi, radii, strict=True):
        touched = highest[max(math.floor(low - 1e-6), 0) : math.ceil(high + 1e-6)]
        np.maximum(touched, radius, out=touched)
    sizes = np.sqrt((highest**2 * _energies(u, cells)[:, None]).sum(axis=0))
    limit = known + float(np.linalg.norm(sizes.sum(axis=1)))
    return math.inf if math.isnan(limit) else limit


def _energies(u: np.ndarray, cells: int) -> np.ndarray:
    """(cells, nu): the integral of |U|^2 / pi over each of so many equal parts of [0, pi], in closed form."""
    sums = autocorrelation_sums(u, len(u))
    terms = np.vstack([0 * sums[:1], sums[1:] / np.arange(1, len(u))[:, None]])
    sines = -fft.rfft(terms, 2 * cells, axis=0).imag
    return np.maximum(sums[0] / cells + 2 / np.pi * np.diff(sines, axis=0), 0.0) + ROUNDING * sums[0]
