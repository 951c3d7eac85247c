"""Which evaluator serves a design: sums found once where they are exact enough, and the rows otherwise."""

from collections.abc import Sequence

from ..data.scaling import Signals
from ..errors import DataError
from ..structures.base import Filter, Regression
from ..structures.design import Design
from .lag_sums import LagSums, lag_sums
from .recursion import Recursion, recursion
from .regression import NormalEquations, Rows, all_rows, factored_rows, normal_equations

Evaluator = LagSums | NormalEquations | Recursion | Rows
LAG_SUMS, RECURSION = "lag sums", "recursion"
MAX_ENTRIES = 2 * 10**8  # of the table that a row-by-row evaluator holds for each chain


def first_choice(design: Design) -> str:
    """Lag sums need a predictor that is stable for every draw."""
    structure = design.structure
    return RECURSION if isinstance(structure, Filter) and structure.max_pole is None else LAG_SUMS


def quadratic_evaluator(name: str, design: Design, records: Sequence[Signals], rows: int) -> Evaluator:
    structure, dims = design.structure, design.dims
    if isinstance(structure, Regression):
        return (normal_equations if name == LAG_SUMS else factored_rows)(structure, dims, records)
    assert isinstance(structure, Filter)
    if name == LAG_SUMS:
        return lag_sums(records, structure.max_pole or 1.0)
    _require_room(rows, dims.ny * (structure.states(dims) + dims.ny) * (dims.nz + design.records))
    return recursion(records, rows)


def error_evaluator(design: Design, records: Sequence[Signals], rows: int) -> Recursion | Rows:
    """An evaluator that gives each row's error, as every loss but the quadratic needs."""
    structure, dims = design.structure, design.dims
    if isinstance(structure, Regression):
        _require_room(rows, structure.width(dims))
        return all_rows(structure, dims, records, rows)
    _require_room(rows, structure.states(dims) + dims.nz + design.records)
    return recursion(records, rows)


def _require_room(rows: int, columns: int) -> None:
    if rows * columns > MAX_ENTRIES:
        raise DataError(
            "This fit has to go through the record row by row (a grey box, a loss that is not quadratic, or "
            f"almost no noise), and for this model that is limited to {MAX_ENTRIES // columns:,} rows. "
            "Fit a shorter stretch."
        )
