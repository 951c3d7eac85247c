"""Which solver serves a problem: sums found once where they are exact enough, and the rows otherwise."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..core.design import Design
from ..core.offers import LAG_SUMS, SCAN, Summed
from ..core.problem import Problem
from ..core.tables import Columns, padded_length, require_room
from ..data.scaling import Signals
from ..lti.autoregression import arx_errors
from ..runtime.threads import float64
from .collapsed import CollapsedSolver
from .kalman import KalmanSolver
from .scan import Solver

KALMAN = "kalman"
FEW_COLUMNS = 24
MANY_COEFFICIENTS = 200  # with more, a gradient takes milliseconds
MOST_PADDED = 1.5e5  # of the rows' work. To pad a part of a record further takes longer than to compile again
SPARSE = 0.6  # with a smaller share of its outputs measured, a completed record is a poor guide


def quadratic_sums(evaluator: str, design: Design, records: Sequence[Signals], rows: int) -> Any:
    structure, dims = design.structure, design.dims
    assert isinstance(structure, Summed)
    if evaluator == LAG_SUMS:
        return structure.sums(dims, records, rows, disturbed=bool(design.disturbance))
    if not design.disturbance and (own := structure.columns(dims, records, rows)):
        return own
    require_room(rows, design.vector_size * (design.states + dims.ny))
    return Columns(design.table(records, rows), np.eye(design.vector_size))


def drops_rows(problem: Problem) -> bool:
    """Whether its gaps are whole rows that no other row reads, so that leaving them out is exact."""
    if not (problem.has_gaps and problem.design.reads_a_window) or len(problem.fed_states):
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
    linear = design.count and not design.fed_back.any() and evaluator == design.evaluator != SCAN
    return KALMAN if linear and (design.count <= FEW_COLUMNS or is_sparse(problem)) else evaluator


@float64
def build_solver(problem: Problem, evaluator: str, collapse: bool = True) -> Solver:
    design, signals = problem.design, problem.signals
    quadratic, length = problem.observation.loss.quadratic, padded_length(_rows_to_hold(problem, evaluator))
    gaps, count = problem.gaps(length) if needs_filter(problem) else None, problem.rows
    if gaps:
        require_room(length, 10 * (len(gaps.states) + design.dims.ny) ** 2)
    elif problem.has_gaps:
        signals, count = design.signals(problem.cleaned, problem.scaling), problem.counts[0]
    learned, limit, ny = problem.learned, problem.learned.disturbance_limit, design.dims.ny
    fields = {
        "observation": problem.observation,
        "table": design.table(signals, length) if evaluator == SCAN or not quadratic or gaps else None,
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
    design, has_state = problem.design, problem.design.states > 0
    cost = 1 + (design.count / (25 if has_state else 70)) ** 2
    if needs_filter(problem):
        return cost + 6 + problem.rows * _work_for_a_row(problem, evaluator) / 2500
    if design.disturbance and design.states > design.noise_states and not design.structure.rows_run:
        cost += design.states**2 / 8
    cost += design.structure.rows_run * design.count / 5000
    if not problem.observation.loss.quadratic or (evaluator != LAG_SUMS and has_state):
        cost *= 1 + problem.rows * design.dims.ny / 400
    return cost


def _rows_to_hold(problem: Problem, evaluator: str) -> int:
    """A part of a record is padded to the whole, whose compiled code it then shares, unless that is too slow."""
    design, whole, work = problem.design, problem.whole_rows or problem.rows, 0
    if needs_filter(problem):
        work = _work_for_a_row(problem, evaluator)
    elif design.structure.is_curved:
        work = (design.states + design.dims.ny) ** 2
    return problem.rows if whole * work > MOST_PADDED else whole


def _work_for_a_row(problem: Problem, evaluator: str) -> int:
    """Of the filter across gaps, in the entries that it carries along."""
    side = len(problem.fed_states) + problem.design.dims.ny
    return side * (side + (2 * problem.design.count if evaluator == KALMAN else 0))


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
    return arx_errors(z, ny, lags)
