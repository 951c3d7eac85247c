"""Which solver serves a problem: sums found once where they are exact enough, and the rows otherwise."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..data.scaling import Signals
from ..model.design import Design
from ..model.problem import Problem
from ..model.structure import BaseStructure
from ..runtime.threads import float64
from ..structures.filter import Filter
from ..structures.recursion import recursion
from ..structures.regression import Regression
from ..structures.tables import padded_length, require_room
from .collapsed import CollapsedSolver
from .lag_sums import lag_sums
from .normal_equations import factored_rows, normal_equations
from .scan import Solver

LAG_SUMS, RECURSION, SCAN = "lag sums", "recursion", "scan"


def first_choice(structure: BaseStructure) -> str:
    """Lag sums need a predictor that is linear in its coefficients, and stable for every draw."""
    if isinstance(structure, Filter):
        return LAG_SUMS if structure.max_pole else RECURSION
    return LAG_SUMS if isinstance(structure, Regression) else SCAN


def quadratic_sums(evaluator: str, design: Design, records: Sequence[Signals], rows: int) -> Any:
    structure, dims = design.structure, design.dims
    if isinstance(structure, Regression):
        return (normal_equations if evaluator == LAG_SUMS else factored_rows)(structure, dims, records)
    assert isinstance(structure, Filter)
    if evaluator == LAG_SUMS:
        return lag_sums(records, structure.max_pole or 1.0)
    require_room(rows, dims.ny * (structure.states(dims) + dims.ny) * (dims.nz + design.records))
    return recursion(records, rows)


@float64
def build_solver(problem: Problem, evaluator: str, collapse: bool = True) -> Solver:
    design, signals, rows = problem.design, problem.signals, problem.whole_rows or problem.rows
    quadratic, length = problem.observation.loss.quadratic, padded_length(rows)
    fields = {
        "observation": problem.observation,
        "table": design.structure.table(design.dims, signals, length)
        if evaluator == SCAN or not quadratic
        else None,
        "rows": np.asarray(problem.rows, float),
        "whole_rows": np.asarray(rows, float),
        "scale": problem.scaling.scale,
        "tilt_weight": np.asarray(problem.tilt_weight, float),
        "restrained": np.asarray(True),
        "pull": np.asarray(1.0),
        "marginal": np.asarray(True),
    }
    weight, scale = (problem.observation.inverse_temperature or 0.0) / rows, problem.output_scale
    if quadratic:
        precision = np.sqrt(2 * weight) * scale
    else:  # a Lipschitz loss curves, on average, like a quadratic one divided by the errors' size
        precision = np.sqrt(weight * scale / rough_noise(problem.samples(), design.dims.ny))
    fields["whitener"] = np.diag(precision)
    if evaluator == SCAN:
        return Solver(design.undelayed(), problem.stable, **jax.device_put(fields))
    fields["sums"] = quadratic_sums(evaluator, design, signals, length)
    return CollapsedSolver(design.undelayed(), problem.stable, collapse=collapse, **jax.device_put(fields))


def gradient_cost(problem: Problem, evaluator: str) -> float:
    """In gradients of a small model."""
    design, has_state = problem.design, problem.design.structure.states(problem.design.dims) > 0
    cost = 1 + (design.count / (25 if has_state else 70)) ** 2
    if not problem.observation.loss.quadratic or (evaluator != LAG_SUMS and has_state):
        cost *= 1 + problem.rows * design.dims.ny / 400
    return cost


def rough_noise(samples: list[np.ndarray], ny: int) -> np.ndarray:
    """Each output's residual size under a small ARX model."""
    z = max(samples, key=len)
    lags = max(min(6, len(z) // (4 * z.shape[1])), 1)
    if len(z) <= 2 * lags:
        return np.ones(ny)
    past = np.hstack([z[lags:, ny:], *[z[lags - k : -k] for k in range(1, lags + 1)]])
    return np.maximum((z[lags:, :ny] - past @ np.linalg.lstsq(past, z[lags:, :ny])[0]).std(axis=0), 1e-8)
