"""What the index of a pandas or xarray object says about time. An index is never ignored where it shows a gap."""

from typing import Any

import numpy as np

from ..errors import DataError
from .cells import cells_of
from .dates import either_order
from .steps import regular_steps, without_rounding
from .table import IndexCheck, UnevenError, labelled, warn
from .time_steps import is_time_name

BY_POSITION = "If the rows really are consecutive samples, pass plain arrays, as in `.to_numpy()`."


def check_index(index: Any) -> IndexCheck:
    """A MultiIndex passes if one of its levels advances evenly through all rows."""
    if index is None or len(index) < 2:
        return IndexCheck()
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    readings = [reading for level in levels for reading in _readings(level)]
    timed = [reading for reading in readings if reading[1]]
    checks = [check_times(*reading) for reading in timed or readings]
    found = min(reversed(checks), key=lambda check: len(check.breaks), default=IndexCheck())
    if not found.breaks:
        return found
    before, after = index[found.breaks[0] - 1], index[found.breaks[0]]
    cause = f"the index is not evenly rising: it goes from {before} to {after}"
    named = is_time_name(labelled(str(index.name), np.zeros(0)).name)
    return found._replace(cause=cause, certain=named or index.nlevels > 1 or index.dtype.kind not in "iu")


def shared_index(y: Any, u: Any) -> Any:
    """The index of `y` and `u`, if either has one. Rows are paired by position, so two must agree."""
    indexes = [index for index in map(index_of, (y, u)) if index is not None]
    if len(indexes) < 2 or len(indexes[0]) != len(indexes[1]) or indexes[0].equals(indexes[1]):
        return next(iter(indexes), None)
    one, other = indexes
    pairs = enumerate(zip(one, other, strict=True))
    if (row := next((row for row, (first, second) in pairs if first != second), None)) is None:
        return one
    found = f"`y` and `u` have different indexes: row {row} is {one[row]} in `y` and {other[row]} in `u`."
    if hasattr(y, "iloc") and hasattr(u, "iloc"):
        remedy = 'Line them up first, as in y, u = y.align(u, join="inner", axis=0).'
    else:
        remedy = "Line them up first, as in y, u = xr.align(xr.DataArray(y), xr.DataArray(u))."
    given = [index for index in indexes if not _counts_from_zero(index)]
    if len(given) == 2:
        raise DataError(f"{found} {remedy} To pair the rows as they stand, pass `.to_numpy()`.")
    if given[0].dtype.kind in "iu":
        warn(f"{found} The rows are paired as they stand. If that is wrong: {remedy}")
    return given[0]


def require_even(index: Any, what: str, remedy: str) -> float | None:
    """As `even_step`, for an index whose gaps have but one `remedy`."""
    try:
        return even_step(index, what, remedy)
    except UnevenError as error:
        raise DataError(f"{error} {remedy} {BY_POSITION}") from None


def even_step(index: Any, what: str, if_lost: str) -> float | None:
    """Refuse a gap in the index of `what`, and return its step if it holds dates or durations."""
    found = check_index(index)
    if found.breaks:
        message = f"At row {found.breaks[0]} of {what}, {found.cause}."
        if found.certain:
            raise UnevenError(f"{message} A model needs evenly spaced samples.")
        warn(f"{message} If samples were lost there, time is now closed up. {if_lost}")
    return found.step


def index_of(values: Any) -> Any:
    """The pandas index along axis 0, if there is one. This imports neither pandas nor xarray."""
    if hasattr(values, "iloc"):
        return values.index
    if not hasattr(values, "coords") or not getattr(values, "ndim", 0):
        return None
    axis = values.dims[0]
    along = [coordinate for coordinate in values.coords.values() if coordinate.dims == (axis,)]
    clocks = [own for own in along if own.dtype.kind in "Mm" or is_time_name(str(own.name))]
    if clocks and axis not in (own.name for own in clocks):
        return clocks[0].variable.to_index().rename(clocks[0].name)
    return values.indexes.get(axis)


def _counts_from_zero(index: Any) -> bool:
    """Whether this is the index that pandas makes up when none is given."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _readings(level: Any) -> list[tuple[np.ndarray, bool]]:
    """The ways to read one level as times, and whether each is in seconds. Mere labels have none."""
    if hasattr(level, "calendar"):  # xarray's dates in a model calendar, whose year may have 360 days
        level = level - level[0]
    cells = cells_of(level)
    if cells.dtype.kind in "fiu":
        return [((cells - np.fmin.reduce(cells)).astype(float), False)]
    return [(times, True) for times in either_order(cells)]


def check_times(times: np.ndarray, in_seconds: bool) -> IndexCheck:
    times = without_rounding(times)
    regular = regular_steps(steps := np.diff(times))
    step = float(steps[regular].mean()) if in_seconds and regular.any() else None
    return IndexCheck(tuple((np.flatnonzero(~regular) + 1).tolist()), step=step, times=times)
