"""What to do about gaps or uneven time. Each remedy is tried before it is named."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from ..readers.choose import choose
from ..readers.columns import Chosen
from ..readers.index import BY_POSITION, check_index
from ..readers.request import Request
from ..readers.table import IndexCheck, Table, UnevenError
from .keep import fill, place_rows
from .stretches import MIN_ROWS, stretches

KEEP = 'Pass gaps="keep" to keep the gaps as missing samples.'


def choose_or_advise(table: Table, request: Request, min_rows: int) -> Chosen:
    try:
        return choose(table, request)
    except UnevenError as error:
        raise error.with_remedies(_table_remedies(error, table, request, min_rows)) from None


def _table_remedies(error: UnevenError, table: Table, request: Request, min_rows: int) -> list[str]:
    def works(changed: Request, source: Table = table) -> bool:
        try:
            chosen = choose(source, changed)
        except DataError:
            return False
        is_cut = changed.gaps == "split" or bool(chosen.breaks)
        return not is_cut or _longest(chosen.good, chosen.breaks) >= min_rows

    found = []
    keep = request._replace(gaps="keep")
    can_keep = request.gaps != "keep" and works(keep)
    if can_keep:
        found.append(KEEP)
    elif error.step is not None:
        step = float(f"{error.step:g}")
        if works(request._replace(resample=step)):
            found.append(f"Pass resample={step:g}, or another step, to put the rows on an even grid.")
        elif works(keep._replace(resample=step)):
            found.append(f'Pass resample={step:g}, with gaps="keep", to put the rows on an even grid.')
    if request.gaps != "split" and works(request._replace(gaps="split")):
        found.append('Pass gaps="split" to cut the record at each such place.')
    if not can_keep and error.dt is not None:
        untimed = request._replace(time=None, dt=error.dt)
        source = table._replace(time=None, labels=IndexCheck(), after_empty=())
        advice = (
            "If the rows are evenly spaced and only the stamps are wrong, as when day and month are swapped, "
            f"the clocks change or the stamps are coarse, {table.without_time()}pass dt={error.dt:g}"
        )
        if works(untimed, source):
            found.append(f"{advice}.")
        elif works(untimed._replace(gaps="keep"), source):
            found.append(f'{advice} with gaps="keep".')
        found.append("If only a few stamps are wrong, correct them.")
    return found


def array_remedies(y: np.ndarray, u: np.ndarray, names: Sequence[str], index: Any) -> list[str]:
    """For arrays that `Data` refuses, because values are missing or their `index` is uneven."""
    if not (np.isfinite(y).any(axis=0).all() and np.isfinite(u).any(axis=0).all()):
        return []
    found, labels = [], check_index(index)
    as_frame = 'Make one DataFrame of the signals, and use bs.Data.from_frame with gaps="keep"'
    try:
        rows = place_rows(index)
    except UnevenError as error:
        if error.step is not None and labels.certain:
            found.append(f"{as_frame} and resample={error.step:g}, which puts the rows on an even grid.")
    else:
        try:
            if rows.numbers is not None or not np.isfinite(u).all():
                fill(y, u, names, rows)
            found.append(KEEP)
        except DataError:
            if u.size and _longest(np.isfinite(u).all(axis=1), labels.breaks) >= MIN_ROWS:
                found.append(f"{as_frame}, which cuts only where an input is unknown for long.")
    good = np.isfinite(y).all(axis=1) & np.isfinite(u).all(axis=1)
    if _longest(good, labels.breaks) >= MIN_ROWS:
        found.append(
            "bs.split_at_gaps(y=..., u=...) cuts at every gap, and gives a list of records that `fit` accepts."
        )
    if labels.breaks:
        found.append(BY_POSITION)
    return found


def _longest(good: np.ndarray, breaks: Sequence[int]) -> int:
    return max(part.stop - part.start for part in stretches(good, breaks, 1)) if good.any() else 0
