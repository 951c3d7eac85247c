"""Missing outputs, which a record marks by NaN."""

from collections.abc import Sequence

import numpy as np

from ..errors import NotApplicableError
from .record import Data

LISTED = 8  # rows in a message
FEWEST_NEIGHBOURS = 0.3  # of an output's values


def has_gaps(records: Sequence[Data]) -> bool:
    return any(np.isnan(record.y.min(initial=0.0)) for record in records)


def require_complete(records: Sequence[Data], what: str, otherwise: str = "") -> None:
    if has_gaps(records):
        raise NotApplicableError(
            f"{what} needs a record without missing outputs. {otherwise or 'Cut'} the record at its gaps, with "
            'gaps="split" or bs.split_at_gaps.'
        )


def neighbour_share(records: Sequence[Data]) -> float:
    """The share of an output's measured values that follow a measured row, for the output that has the least."""
    if not has_gaps(records):
        return 1.0
    seen = ~np.isnan(np.vstack([record.y for record in records]))
    return float(((seen[1:] & seen[:-1]).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)).min())


def lacks_neighbours(records: Sequence[Data]) -> bool:
    """Whether the values lie so far apart that they cannot show how the noise moves from one row to the next."""
    return neighbour_share(records) < FEWEST_NEIGHBOURS


def held(values: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the last value before it in its column, or else by the first, or else by zero.

    The result is a placeholder for arithmetic, and never counts as a measurement.
    """
    if not np.isnan(values.min(initial=0.0)):
        return values
    seen = ~np.isnan(values)
    last = np.maximum.accumulate(np.where(seen, np.arange(len(values))[:, None], 0), axis=0)
    return np.nan_to_num(np.take_along_axis(values, np.maximum(last, seen.argmax(axis=0)), axis=0))


def bridged(record: Data) -> Data:
    """With a straight line across each gap. Unlike `held`, this reads later rows, so it is only for a search."""
    y, rows = held(record.y).copy(), np.arange(len(record))
    for column, seen in zip(y.T, ~np.isnan(record.y.T), strict=True):
        if seen.any():
            column[~seen] = np.interp(rows[~seen], rows[seen], column[seen])
    return record._with_outputs(y)


def filled(record: Data, values: np.ndarray | None, history: int) -> Data:
    """With placeholders in its gaps: `values` if there are any, but held outputs in the first `history` rows."""
    y = held(record.y)
    if values is not None and len(values):
        missing = np.isnan(record.y)
        y[history:][missing[history:]] = values[missing[:history].sum() :]
    return record._with_outputs(y)


def rows_holding(y: np.ndarray, count: int) -> int:
    """How many of the first rows it takes to hold `count` values of each output that has that many."""
    if not np.isnan(y[:count]).any():
        return count
    totals = np.cumsum(~np.isnan(y), axis=0)
    return max(count, int((totals < np.minimum(count, totals[-1])).sum(axis=0).max()) + 1)


def listed(rows: np.ndarray) -> str:
    """Such as "rows 4, 9 and 20 to 30"."""
    words, runs = list[str](), np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    for run in runs[:LISTED]:
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    if more := sum(map(len, runs[LISTED:])):
        words.append(f"{more} more")
    noun = "row" if len(rows) == 1 else "rows"
    return f"{noun} {words[0]}" if len(words) == 1 else f"{noun} {', '.join(words[:-1])} and {words[-1]}"
