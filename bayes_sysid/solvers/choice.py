"""Which solver serves a problem: sums found once where they are exact enough, and the rows otherwise."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..data.scaling import Signals
from ..model.design import Design
from ..model.problem import Problem
from ..model.protocols import Dims
from ..model.structure import BaseStructure
from ..runtime.threads import float64
from ..structures.disturbance import MAX_ZERO, Disturbed
from ..structures.filter import Filter
from ..structures.process.model import ProcessModel
from ..structures.recursion import recursion
from ..structures.regression import Regression
from ..structures.tables import padded_length, require_room
from .collapsed import CollapsedSolver
from .disturbed_sums import CascadeSums, Columns, tap_sums
from .kalman import KalmanSolver
from .lag_sums import lag_sums
from .normal_equations import factored_rows, normal_equations
from .process_sums import ProcessSums
from .scan import Solver

LAG_SUMS, RECURSION, SCAN, KALMAN = "lag sums", "recursion", "scan", "kalman"
FEW_COLUMNS = 24
SPARSE = 0.6  # with a smaller share of its outputs measured, a completed record is a poor guide


def first_choice(structure: BaseStructure) -> str:
    """Lag sums need a predictor that is linear in its coefficients, and stable for every draw."""
    structure = structure.undisturbed
    if isinstance(structure, Filter):
        return LAG_SUMS if structure.max_pole else RECURSION
    return LAG_SUMS if isinstance(structure, Regression | ProcessModel) else SCAN


def quadratic_sums(evaluator: str, design: Design, records: Sequence[Signals], rows: int) -> Any:
    structure, dims = design.structure, design.dims
    if isinstance(structure.undisturbed, ProcessModel) and evaluator == LAG_SUMS:
        return ProcessSums(structure.undisturbed.table(dims, records, rows))
    if isinstance(structure, Disturbed) and evaluator == LAG_SUMS:
        return _disturbed_sums(structure, dims, records)
    if isinstance(structure, Regression):
        return (normal_equations if evaluator == LAG_SUMS else factored_rows)(structure, dims, records)
    if not isinstance(structure, Filter):
        size = design.linear.vector_size(dims, design.records)
        require_room(rows, size * (structure.states(dims) + dims.ny))
        return Columns(structure.table(dims, records, rows), np.eye(size))
    if evaluator == LAG_SUMS:
        return lag_sums(records, structure.max_pole or 1.0)
    require_room(rows, dims.ny * (structure.states(dims) + dims.ny) * (dims.nz + design.records))
    return recursion(records, rows)


def _disturbed_sums(structure: Disturbed, dims: Dims, records: Sequence[Signals]) -> Any:
    plant = structure.plant
    if isinstance(plant, Regression):
        return tap_sums(plant, dims, records)
    assert isinstance(plant, Filter) and plant.max_pole
    return CascadeSums(lag_sums(records, max(plant.max_pole, MAX_ZERO)))


def drops_rows(problem: Problem) -> bool:
    """Whether its gaps are whole rows that no other row reads, so that leaving them out is exact."""
    if not (problem.has_gaps and isinstance(problem.design.structure, Regression)) or len(problem.fed_states):
        return False
    missing = np.isnan(problem.outputs)
    return bool((missing == missing[:, :1]).all())


def needs_filter(problem: Problem) -> bool:
    return problem.has_gaps and not drops_rows(problem)


def is_sparse(problem: Problem) -> bool:
    return bool(problem.counts.min() < SPARSE * problem.rows)


def choice_across_gaps(problem: Problem, evaluator: str) -> str:
    """The evaluator that takes the place of the completed record's. One that fell back on the rows needs its digits."""
    design = problem.design
    if not (needs_filter(problem) and len(problem.fed_states) and problem.observation.loss.quadratic):
        return evaluator
    linear = design.count and not design.fed_back.any() and evaluator == first_choice(design.structure)
    return KALMAN if linear and (design.count <= FEW_COLUMNS or is_sparse(problem)) else evaluator


@float64
def build_solver(problem: Problem, evaluator: str, collapse: bool = True) -> Solver:
    design, signals, rows = problem.design, problem.signals, problem.whole_rows or problem.rows
    quadratic, length = problem.observation.loss.quadratic, padded_length(rows)
    gaps, count = problem.gaps(length) if needs_filter(problem) else None, problem.rows
    if gaps:
        require_room(length, 10 * (len(gaps.states) + design.dims.ny) ** 2)
    elif problem.has_gaps:
        signals, count = design.signals(problem.cleaned, problem.scaling), problem.counts[0]
    learned, limit, ny = problem.learned, problem.learned.disturbance_limit, design.dims.ny
    fields = {
        "observation": problem.observation,
        "table": design.structure.table(design.dims, signals, length)
        if evaluator == SCAN or not quadratic or gaps
        else None,
        "gaps": gaps,
        "rows": np.asarray(count, float),
        "whole_rows": np.asarray(problem.loss_rows),
        "scale": problem.scaling.scale,
        "tilt_weight": np.asarray(learned.tilt_weight, float),
        "noise_floor": np.zeros(ny) if learned.noise_floor is None else learned.noise_floor,
        "disturbance_limit": np.full(ny, np.inf) if limit is None else limit,
        "widening": np.asarray(learned.widening, float),
        "restrained": np.asarray(True),
        "pull": np.asarray(1.0),
        "marginal": np.asarray(True),
    }
    weight, scale = (problem.observation.inverse_temperature or 0.0) / problem.loss_rows, problem.output_scale
    if quadratic:
        precision = np.sqrt(2 * weight) * scale
    else:  # a Lipschitz loss curves, on average, like a quadratic one divided by the errors' size
        precision = np.sqrt(weight * scale / rough_noise(problem.samples(), design.dims.ny))
    fields["whitener"] = np.diag(precision)
    if evaluator == SCAN:
        return Solver(design.undelayed(), problem.stable, **jax.device_put(fields))
    if evaluator == KALMAN:
        require_room(length, 10 * (len(problem.fed_states) + design.dims.ny) * design.count)
        return KalmanSolver(
            design.undelayed(), problem.stable, sums=None, collapse=collapse, **jax.device_put(fields)
        )
    fields["sums"] = quadratic_sums(evaluator, design, signals, length)
    return CollapsedSolver(design.undelayed(), problem.stable, collapse=collapse, **jax.device_put(fields))


def gradient_cost(problem: Problem, evaluator: str) -> float:
    """In gradients of a small model."""
    design, has_state = problem.design, problem.design.structure.states(problem.design.dims) > 0
    cost = 1 + (design.count / (25 if has_state else 70)) ** 2
    if needs_filter(problem):
        side = len(problem.fed_states) + design.dims.ny
        return (
            cost + 6 + problem.rows * side * (side + (2 * design.count if evaluator == KALMAN else 0)) / 2500
        )
    if isinstance(design.structure, Disturbed) and isinstance(design.structure.plant, Filter):
        cost += design.structure.states(design.dims) ** 2 / 8
    cost += design.structure.rows_run * design.count / 5000
    if not problem.observation.loss.quadratic or (evaluator != LAG_SUMS and has_state):
        cost *= 1 + problem.rows * design.dims.ny / 400
    return cost


def rough_noise(samples: list[np.ndarray], ny: int) -> np.ndarray:
    """Each output's residual size under a small ARX model."""
    errors = rough_errors(samples, ny)
    return np.maximum(errors.std(axis=0), 1e-8) if len(errors) else np.ones(ny)


def rough_errors(samples: list[np.ndarray], ny: int) -> np.ndarray:
    """That model's residuals. There are none if the record is too short for it."""
    z = max(samples, key=len)
    lags = max(min(6, len(z) // (4 * z.shape[1])), 1)
    if len(z) <= 2 * lags:
        return np.zeros((0, ny))
    past = np.hstack([z[lags:, ny:], *[z[lags - k : -k] for k in range(1, lags + 1)]])
    return z[lags:, :ny] - past @ np.linalg.lstsq(past, z[lags:, :ny])[0]
