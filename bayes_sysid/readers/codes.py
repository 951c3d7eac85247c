"""Numbers that loggers write in place of a lost value, such as -9999, told from the same numbers as data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .request import ONLY_LISTED

_NINES = (999.9, 9999.0, 9999.9, 9999.99, 99999.0, 999999.0)
# Nobody drives a plant to a marker. A limit is the end of a scale, so it may also be a true level.
_MARKERS = (*(-code for code in _NINES), -99.9, -99.99, -999.0, -999.25, -999.99)
_LIMITS = (*_NINES, -127.0, -32768.0, -32767.0, 32767.0, 65535.0, -(2.0**31), 2.0**31 - 1, 2.0**32 - 1)
_KNOWN = np.array([*_MARKERS, *_LIMITS])
_OVERLOAD = 1e30  # instruments write 9.9E+37, and programs the largest float
_LEAP = 5  # a signal does not move by so many times its largest step

AS_DATA = f'If such values are measurements, pass missing="{ONLY_LISTED}".'


class Coded(NamedTuple):
    """Masks of the rows that hold a code and of those that may, and the range of the other values."""

    lost: np.ndarray
    doubtful: np.ndarray
    others: tuple[float, float] | None

    def cause(self, values: np.ndarray, rows: np.ndarray) -> str:
        """Completes "The column ..." for the `lost` or the `doubtful` rows."""
        found = f"holds {values[rows][0]:.10g}, which loggers write for a missing value ({rows.sum()} in all)"
        if self.others is None:
            return found
        return f"{found}, while its other values lie between {self.others[0]:g} and {self.others[1]:g}"

    def doubt(self, values: np.ndarray) -> str:
        codes = ", ".join(repr(code).removesuffix(".0") for code in np.unique(values[self.doubtful]).tolist())
        return (
            f"{self.cause(values, self.doubtful)}. The signal could reach that value, so it is read as data. "
            f"If it is no measurement, pass missing=[{codes}]."
        )


def equals_any(values: np.ndarray, codes: Sequence[float] | np.ndarray) -> np.ndarray:
    """Also where a code was stored in single precision."""
    with np.errstate(over="ignore"):
        return np.isin(values, [*codes, *np.array(codes, np.float32)])


def _may_hold_codes(values: np.ndarray) -> bool:
    """A code that stands apart is an extreme of its signal. This test copies nothing."""
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    return bool((equals_any(extremes, _KNOWN) | (np.abs(extremes) >= _OVERLOAD)).any())


def find_codes(values: np.ndarray) -> Coded:
    """A well-known code is a lost value only if it stands far apart: a counter may well pass through 9999."""
    doubtful = np.zeros(len(values), dtype=bool)
    if not _may_hold_codes(values):
        return Coded(doubtful, doubtful, None)
    lost = _overloads(values)
    suspect = equals_any(values, _KNOWN)
    others = values[np.isfinite(values) & ~suspect & ~lost]
    codes = np.unique(values[suspect])
    if not others.size:
        return Coded(lost | (suspect & equals_any(codes, _MARKERS).all()), doubtful, None)

    low, high = float(others.min()), float(others.max())
    largest_step = np.abs(np.diff(others)).max(initial=0.0)
    for code in codes:
        rows, distance = values == code, max(low - code, code - high)
        if distance <= 0.2 * abs(code):
            continue
        # A negative code is a full scale too if the signal goes as far the other way.
        full_scale = code > 0 or np.isclose([*codes, high], -code, rtol=0.01).any()
        marker = not full_scale and equals_any(code, _MARKERS)
        out_of_reach = low >= 0 or distance > max((high - low) / 2, largest_step)
        if low == high and not marker:  # a switch between rest and a limit
            doubtful |= rows & (rows.mean() <= 0.2)
        elif distance > _LEAP * largest_step or (out_of_reach and not full_scale):
            lost |= rows
        elif distance > largest_step or marker:
            doubtful |= rows
    return Coded(lost, doubtful, (low, high))


def _overloads(values: np.ndarray) -> np.ndarray:
    """A few huge numbers, with nothing on the way to them. A signal that diverges has many."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
    huge = sizes >= _OVERLOAD
    apart = huge.any() and sizes[huge].min() > 1e6 * sizes[~huge].max(initial=0.0)
    return huge & (apart and len(np.unique(sizes[huge])) <= 3)
