"""What all tables of rows share."""

import numpy as np

from ..errors import DataError

MAX_TABLE = 2 * 10**8  # entries that a row-by-row evaluation holds for each chain


def with_constant(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, np.ones(len(rows))])


def padded_length(rows: int) -> int:
    """Round up to one of four lengths in each octave, so that records of similar length share compiled code."""
    step = max(64, 1 << max(rows.bit_length() - 3, 0))
    return -(-max(rows, 1) // step) * step


def require_room(rows: int, columns: int) -> None:
    if rows * columns > MAX_TABLE:
        raise DataError(
            "This fit has to go through the record row by row (gaps, a grey box, a loss that is not quadratic, or "
            f"almost no noise), and for this model that is limited to {MAX_TABLE // columns:,} rows. "
            "Fit a shorter stretch."
        )
