"""What a fit took each record's start to be, and whether the record speaks against that (docs/guarantees.md).

A guarantee that needs the structure to hold the true system needs its start to be true as well. A false start adds a
free response of the predictor to the errors, so the test looks for one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..core.design import Design
from ..inference.sample import Sample
from ..lti.system import observability
from .assumption_tests import FALSE_ALARM
from .scored_rows import ScoredRows

ZERO = "Each record starts from a zero state, as if every signal had been zero before it"
STEADY = "Before each record, the inputs had long been at the values of its first row"
ROWS = 2000  # of each record, that the test reads
DIED_OUT = 1e-8  # of a free response's size at the record's first row


class _Squares(NamedTuple):
    """Of one record's errors: the part that a free response explains and the rest, with their degrees of freedom."""

    explained: float
    directions: int
    rest: float
    spare: int


def assumed_start(design: Design) -> tuple[str, ...]:
    """Empty if the start is estimated, or if the model has no memory for it to act on."""
    if not (design.from_zero or design.steady) or not (design.structure.memory or design.states):
        return ()
    return (
        f"{ZERO if design.from_zero else STEADY}, or else its start has died out by its first scored row.",
    )


def against_start(sample: Sample, first: int) -> list[str]:
    """An F test on the MAP's errors from the problem's row `first` on, for each record and for all together."""
    design = sample.problem.design
    if not assumed_start(design) or not (parts := list(_squares(sample, first))):
        return []
    total = _Squares(*np.sum(parts, axis=0))
    if not (total.directions and total.spare and total.rest > 0):
        return []
    tested = [part for part in (*parts, total) if part.directions]
    ratios = np.array([part.explained / part.directions for part in tested]) / (total.rest / total.spare)
    chances = special.fdtrc([part.directions for part in tested], total.spare, ratios)
    if chances.min() * len(tested) >= FALSE_ALARM:
        return []
    return [
        f"The first scored rows have errors that a false start would give, so the assumed "
        f"{'zero' if design.from_zero else 'steady'} start looks false. Unless the plant really was at rest, fit with "
        'initial_state="estimate".'
    ]


def _squares(sample: Sample, first: int) -> Iterator[_Squares]:
    """The outputs' errors are whitened by the MAP's noise."""
    problem, point = sample.problem, sample.point("map")
    design, model = problem.design, problem.models(point)[0]
    if not np.isfinite(point.noise_cov).all():
        return
    variances, axes = np.linalg.eigh(point.noise_cov[0])
    whitener = (axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1] + 1e-300))).T
    for blocks, start in zip(
        problem.record_residuals(point), ScoredRows.of(problem, first).starts, strict=True
    ):
        errors = _window(blocks, start - design.skip, design.dims.ny)
        measured = np.isfinite(errors).all(axis=1)
        if not measured.any():
            continue
        free = _free_responses(design, model, problem.output_scale, start, len(errors))
        white = (errors[measured] @ whitener.T).ravel()
        free = (whitener @ free[measured]).reshape(len(white), -1)
        if not np.isfinite(free).all():
            continue
        span, sizes, _ = np.linalg.svd(free, full_matrices=False)
        along = white @ span[:, sizes > DIED_OUT * np.linalg.norm(whitener, -2)]
        explained = float(along @ along)
        yield _Squares(explained, len(along), float(white @ white) - explained, len(white) - len(along))


def _window(blocks: Iterator[np.ndarray], start: int, ny: int) -> np.ndarray:
    """Up to `ROWS` rows (rows, ny) from row `start` on, of one draw's errors that come a stretch at a time."""
    kept, row = [np.zeros((0, ny))], 0
    for (errors,) in blocks:
        kept.append(errors[max(start - row, 0) : start + ROWS - row])
        if (row := row + len(errors)) >= start + ROWS:
            break
    return np.concatenate(kept)


@np.errstate(over="ignore", invalid="ignore")
def _free_responses(design: Design, model: Any, scale: np.ndarray, start: int, count: int) -> np.ndarray:
    """(rows, ny, directions): how a start can move the scaled errors of `count` rows from row `start` on."""
    ny = design.dims.ny
    if design.reads_a_window:  # only the rows whose window reaches before the record
        reached = min(max(design.structure.memory - start, 0), count)
        return np.eye(count * ny, reached * ny).reshape(count, ny, reached * ny)
    A, _, C, _ = model.predictor
    C = C / scale[:, None]
    sizes = np.linalg.norm(observability(A, C, len(A) + 1), axis=(0, 1))
    return observability(A, C @ np.linalg.matrix_power(A, start), count) / np.maximum(sizes, 1e-300)
