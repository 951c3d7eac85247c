"""Dates, times of day and durations, as seconds. pandas reads them, and what is ambiguous is refused."""

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import DataError
from .cells import MOMENT, is_missing, plain

_DAY = 86400
_BEFORE_CLOCK = re.compile(r"[^:]*[Tt, _+](?=\d+:)|(?=\d+:)|.*")
_WEEKDAY = r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|^[A-Z]+,? (?=\d+([-/.])\d+\2)"
_CLOCK = (
    r"^(\d+:[0-5]\d(?::[0-5]\d|:60)?(?:\.\d+)?) ?([AP]M)? ?(Z|[A-Z]{2,3}[TCZ])? ?([-+][01]\d(?::?[0-5]\d)?)?$"
)
_SUMMER = r"[A-Z]{1,2}DT|[CEWM]EST|MESZ|BST"  # these zones are an hour ahead of their winter's
_DAY_FORMATS = ("%Y %m %d", "%Y %m", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")


def looks_like_dates(cells: np.ndarray) -> bool:
    if cells.dtype.kind != "T":
        return cells.dtype.kind in "Mm"
    sample = [plain(cell) for cell in cells[:: len(cells) // 50 + 1].tolist() if not is_missing(cell)]
    return 2 * sum(bool(MOMENT.fullmatch(cell)) for cell in sample) > len(sample)


def to_seconds(
    cells: np.ndarray, where: Callable[[int], str], day_first: bool | None, dt: float | None
) -> np.ndarray:
    """Seconds from an arbitrary origin, with NaN for missing cells."""
    import pandas as pd

    if cells.dtype.kind in "Mm":
        if np.datetime_data(cells.dtype)[0] in ("Y", "M"):
            cells = cells.astype(f"{cells.dtype.kind}8[s]")
        return (cells - cells[np.argmin(np.isnat(cells))]) / np.timedelta64(1, "s")
    text = pd.Series(list(map(plain, cells.tolist())), dtype=object)
    if re.match(r"\d{4}-", text[0]) and np.ptp(np.strings.str_len(cells)) == 0:
        stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if stamps.notna().all():
            return (stamps - stamps[0].floor("D")).dt.total_seconds().to_numpy(copy=True)

    text = text[[":" in cell or not is_missing(cell) for cell in text]]
    day = pd.Series([sys.intern(m[0]) for m in map(_BEFORE_CLOCK.match, text) if m], text.index, object)
    seconds = _by_spelling(pd.Series(map(str.removeprefix, text, day), text.index, object), _clock_seconds)
    orders = [day_first] if day_first is not None else [True] if "." in day.iloc[0] else [True, False]
    readings = [_by_spelling(day, _day_seconds, order) + seconds for order in orders]
    complete = [reading for reading in readings if reading.notna().all()]
    if not complete:
        index = max(reading.isna().idxmax() for reading in readings)
        raise DataError(
            f"{where(index)}: {text[index][:60]!r} is not a date in the column's spelling. Write it like "
            "2024-01-31 13:00:05, or leave out `time` and give `dt`."
        )
    for index in text.index[complete[0] != complete[-1]][:1]:
        raise DataError(
            f"{where(index)}: the date {text[index]!r} is ambiguous. "
            "Pass day_first=True for day/month/year, or day_first=False for month/day/year."
        )
    times = complete[0]
    if len(text) > 1 and (day == "").all():
        times = _without_dates(times, text.iloc[0], where(text.index[0]), dt)
    return times.reindex(range(len(cells))).to_numpy(dtype=float, copy=True)


def either_order(cells: np.ndarray) -> list[np.ndarray]:
    """The seconds with the month first and with the day first, as far as the cells are such dates."""
    found = []
    for day_first in (False, True) if looks_like_dates(cells) else ():
        with contextlib.suppress(DataError):
            found.append(to_seconds(cells, str, day_first, np.inf))
    return found


def _by_spelling(text: Any, read: Callable[..., Any], *options: Any) -> Any:
    """Read each distinct spelling once."""
    codes, distinct = text.factorize()
    seconds = read(distinct.to_series(index=range(len(distinct))).str.upper(), *options)
    return seconds.take(codes).set_axis(text.index)


def _clock_seconds(text: Any) -> Any:
    import pandas as pd

    text = text.str.replace(r"([AP])\.? ?M\.?(?![A-Z])", r"\1M", regex=True)  # p.m.
    parts = text.replace("", "0:00").str.replace(",", ".").str.extract(_CLOCK).fillna("")
    clock, half, zone, offset = (parts[group] for group in range(4))
    clock = clock.replace({r"^(\d+:\d\d)$": r"\1:00", r"^(\d+:\d\d\.\d+)$": r"0:\1"}, regex=True)  # 02:30.5
    seconds = pd.to_timedelta(clock, errors="coerce").dt.total_seconds()
    on_dial = seconds.where(seconds < 13 * 3600) % (_DAY / 2) + (half == "PM") * _DAY / 2
    ahead = {name: pd.Timestamp(f"2000-01-01 00:00{name or 'Z'}").utcoffset() for name in {*offset}}
    summer = zone.str.fullmatch(_SUMMER) & (offset == "")
    return seconds.where(half == "", on_dial) - offset.map(ahead).dt.total_seconds() - 3600 * summer


def _day_seconds(text: Any, day_first: bool) -> Any:
    """From the first day on. A duration counts its own days, and may have none."""
    import pandas as pd

    text = text.str.replace(r"(?<=\d)T$|[, _+]+$", "", regex=True)
    if text.str.fullmatch(r"(-?\d+ DAYS?)?").all():
        return pd.to_timedelta(text.str.lower().replace("", "0 days")).dt.total_seconds()
    text = text.str.replace(_WEEKDAY, "", regex=True)
    text = text.str.replace(r"(?<=[A-Z]{3})[A-Z]*\W+|\W+", " ", regex=True).str.strip()
    formats = (*_DAY_FORMATS, *(("%d %m %Y", "%d %m %y") if day_first else ("%m %d %Y", "%m %d %y")))
    tries = [pd.to_datetime(text, format=format, errors="coerce") - pd.Timestamp(0) for format in formats]
    seconds = pd.concat([days.dt.total_seconds() for days in tries], axis=1).max(axis=1)
    return seconds - seconds.bfill().iloc[0]


def _without_dates(clock: Any, first: str, place: str, dt: float | None) -> Any:
    steps = clock.diff()
    turn = 3600 if re.fullmatch(r"\d+:\d\d[.,]\d+", first) else _DAY
    clock = clock + turn * steps.between(-turn, -0.9 * turn, inclusive="neither").cumsum()  # past midnight
    if not re.fullmatch(r"\d+:\d\d", first):
        return clock
    step = steps.median()
    if dt is None:
        raise DataError(
            f"{place}: the time {first!r} is ambiguous. Pass dt={abs(step):g} if it is hours:minutes, "
            f"or dt={abs(step) / 60:g} if it is minutes:seconds."
        )
    return clock / 60 if abs(step) > 8 * dt else clock
