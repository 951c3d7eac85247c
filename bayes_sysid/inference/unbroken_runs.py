"""A guide from an ARX model of the rows that have no gap among them, which no wrong placeholder can mislead."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ..core.problem import Problem
from ..data.missing import bridged
from ..data.record import Data
from ..data.scaling import Scaling

MOST_LAGS = 8
MOST_RUNS = 4000
SPARE_RUNS = 5  # beyond what it takes to fix the coefficients and the errors' covariance
OFF_THE_LINE = (
    10.0  # deviations of an output: about the most by which a missing value is moved from its bridge
)


class RunsModel(NamedTuple):
    """White errors of the scaled signals: the sum over k of taps[k] @ z[t + k], plus the offset."""

    scaling: Scaling  # its own, since a grey box's problem has none
    taps: np.ndarray  # (lags + 1, ny, nz)
    offset: np.ndarray
    log_variance: float  # ln det of the errors' covariance on new rows, in the data's units


def model_of_runs(problem: Problem) -> RunsModel | None:
    """With the number of lags that should predict best. None if too few measured rows follow one another."""
    return min(_models(problem), key=lambda model: model.log_variance, default=None)


def guided_by(problem: Problem, model: RunsModel) -> Problem:
    """With the missing values that make the model's errors smallest."""
    guide = []
    for record in problem.cleaned:
        missing, line = np.isnan(record.y), bridged(record)
        moves = _moves(model, _scaled(line, model.scaling), missing)
        guide.append(line.y[missing] + moves * model.scaling.scale[missing.nonzero()[1]])
    return problem.taught(guide=tuple(guide))


def _models(problem: Problem) -> Iterator[RunsModel]:
    ny, nz = problem.design.dims.ny, problem.design.dims.nz
    own = Scaling.of(problem.cleaned)
    scaling = Scaling(own.center, np.where(own.scale > 0, own.scale, 1.0))
    signals = [_scaled(record, scaling) for record in problem.cleaned]
    z = np.vstack([np.pad(part, ((0, 1), (0, 0)), constant_values=np.nan) for part in signals])
    broken = np.isnan(z).any(axis=1)
    for lags in range(1, min(MOST_LAGS, len(z) - 1) + 1):
        firsts = np.flatnonzero(~sliding_window_view(broken, lags + 1).any(axis=1))[:MOST_RUNS]
        rows, count = len(firsts), (lags + 1) * nz - ny + 1
        if rows < count + ny + SPARE_RUNS:
            return
        runs = z[firsts[:, None] + np.arange(lags + 1)].reshape(rows, -1)
        now = lags * nz + np.arange(ny)
        regressors = np.column_stack([np.delete(runs, now, axis=1), np.ones(rows)])
        weights = np.linalg.lstsq(regressors, runs[:, now])[0]
        errors = runs[:, now] - regressors @ weights
        cov = errors.T @ errors / (rows - count) * (rows - 1) / (rows - count - 1) + 1e-10 * np.eye(ny)
        whitener = np.linalg.inv(np.linalg.cholesky(cov))
        taps = whitener @ np.insert(-weights[:-1].T, [now[0]] * ny, np.eye(ny), axis=1)
        log_variance = np.linalg.slogdet(cov)[1] + 2 * np.log(scaling.scale[:ny]).sum()
        yield RunsModel(
            scaling, taps.reshape(ny, lags + 1, nz).swapaxes(0, 1), -whitener @ weights[-1], log_variance
        )


def _moves(model: RunsModel, z: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The least-squares changes of z's missing outputs."""
    rows, ny = len(z) - len(model.taps) + 1, missing.shape[1]
    if rows < 1 or not missing.any():
        return np.zeros(missing.sum())
    errors = sum(z[k : k + rows] @ tap.T for k, tap in enumerate(model.taps)) + model.offset
    effects: Any = sum(
        sparse.kron(sparse.eye_array(rows, len(z), k=k), tap[:, :ny], "csc")[:, missing.ravel()]
        for k, tap in enumerate(model.taps)
    )
    precision = effects.T @ effects + sparse.eye_array(missing.sum()) / OFF_THE_LINE**2
    return -spsolve(precision, effects.T @ errors.ravel())


def _scaled(record: Data, scaling: Scaling) -> np.ndarray:
    return (np.hstack([record.y, record.u]) - scaling.center) / scaling.scale
