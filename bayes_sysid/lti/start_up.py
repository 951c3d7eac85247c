"""Estimating a predictor's state at the first row of a record, and how many rows that takes."""

import numpy as np

from ..data.missing import held
from .across_gaps import filtered
from .kalman import Feedback
from .system import System, observability, respond

START_UP_COST = 0.05  # of the noise's variance, on average over the rows that follow
HORIZONS = (100, 2000)  # over which that average is taken
MAX_ROWS = 1000
MAX_ENTRIES = 2**22  # of the free responses that one estimate uses


def fewest_rows(order: int) -> int:
    return max(20, order + 10)


def rows_for_state(predictor: System, scale: np.ndarray) -> int:
    """Enough rows that the least-squares state's error adds next to nothing to the later one-step errors.

    If the first m rows have the free responses X, a later row with the response x gains the variance
    x (X'X)^-1 x', in units of the noise's. Slow poles look alike at first, and so need many rows.
    """
    rows, (ny, n) = fewest_rows(len(predictor.A)), predictor.C.shape
    if not np.tril(predictor.A).any():  # a delay line forgets its state
        return rows
    responses = _free_responses(predictor, scale, max(MAX_ROWS, rows) + HORIZONS[-1])
    while rows < min(MAX_ROWS, len(responses)):
        _, sizes, axes = np.linalg.svd(responses[:rows].reshape(-1, n), full_matrices=False)
        whitener = axes.T / np.maximum(sizes, 1e-9 * sizes[0] + 1e-300)
        added = ((responses[rows:] @ whitener) ** 2).sum(axis=(1, 2)) / ny
        if all(added[:horizon].sum() <= START_UP_COST * horizon * (1 + 1e-9) for horizon in HORIZONS):
            break
        rows = min(rows * 5 // 4, MAX_ROWS)
    return rows


def state_from(predictor: System, scale: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The state that minimises the one-step errors on the rows `w` of (y, u), each over its output's `scale`."""
    ny, n = predictor.C.shape
    regressors = _free_responses(predictor, scale, len(w))
    w = w[: len(regressors)]
    targets = ((w[:, :ny] - respond(predictor, w, np.zeros(n))[0]) / scale).ravel()
    regressors = regressors.reshape(targets.size, n)
    diagonal = np.diagonal(regressors)
    if np.count_nonzero(regressors) == np.count_nonzero(diagonal) == n:  # as in FIR and ARX
        return targets[:n] / diagonal
    return np.linalg.lstsq(regressors, targets, rcond=1e-9)[0]


def state_across_gaps(predictor: System, feedback: Feedback, w: np.ndarray) -> np.ndarray:
    """The same by generalised least squares, where some outputs are missing."""
    ny, n = predictor.C.shape
    responses = _free_responses(predictor, np.sqrt(np.diag(feedback.cov)), len(w))
    w = w[: max(min(MAX_ENTRIES // (n * ny), len(responses) + MAX_ROWS), len(responses))]
    seen, w = ~np.isnan(w[:, :ny]), held(w)
    columns = np.zeros((len(w), ny, n + 1))
    columns[: len(responses), :, :n] = responses * np.sqrt(np.diag(feedback.cov))[:, None]
    columns[..., n] = w[:, :ny] - respond(predictor, w, np.zeros(n))[0]
    white = filtered(feedback, columns, seen).white.reshape(-1, n + 1)
    if not np.isfinite(white).all():
        return np.zeros(n)
    return np.linalg.lstsq(white[:, :n], white[:, n], rcond=1e-9)[0]


def _free_responses(predictor: System, scale: np.ndarray, rows: int) -> np.ndarray:
    """C A^t / scale as (t, ny, n). Past the first few rows, it stops once they have died out or blown up."""
    A, C = predictor.A, predictor.C / scale[:, None]
    found = observability(A, C, min(rows, fewest_rows(len(A))))
    size, leap = np.abs(found).max(initial=0.0), None
    while len(found) < rows and found.size < MAX_ENTRIES:
        if not 1e-14 * size < np.abs(found[-5:]).max(initial=0.0) < 1e7 * size:
            break
        leap = np.linalg.matrix_power(A, len(found)) if leap is None else leap @ leap
        later = found[: rows - len(found)] @ leap
        if not np.isfinite(later).all():
            break
        found = np.concatenate([found, later])
    return found
