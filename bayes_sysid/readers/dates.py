"""Dates and times of day, as seconds."""

import datetime
import re
from collections.abc import Callable

import numpy as np

from ..errors import DataError
from .cells import MOMENT, is_missing

_DAY = 86400
_CLOCK = re.compile(
    r"(?:^|(?<=[T, _]))(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?([AP]M)? ?"
    r"(?:Z|[A-Z]{2,3}[TC])? ?(?:([-+])(\d\d):?(\d\d)?)?$",
    re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def looks_like_dates(cells: np.ndarray) -> bool:
    if cells.dtype.kind != "T":
        return cells.dtype.kind in "Mm"
    sample = [cell.strip() for cell in cells[:: len(cells) // 50 + 1].tolist() if not is_missing(cell)]
    return 2 * sum(bool(MOMENT.fullmatch(cell)) for cell in sample) > len(sample)


def to_seconds(
    cells: np.ndarray, where: Callable[[int], str], day_first: bool | None, dt: float | None
) -> np.ndarray:
    """Seconds from an arbitrary origin, with NaN for missing cells."""
    if cells.dtype.kind in "Mm":
        if np.datetime_data(cells.dtype)[0] in ("Y", "M"):
            cells = cells.astype(f"{cells.dtype.kind}8[s]")
        return (cells - cells[np.argmin(np.isnat(cells))]) / np.timedelta64(1, "s")

    texts = [cell.strip() for cell in cells.tolist()]
    dates: dict[str, int] = {}  # each spelling of a day, and the first row that has it
    firsts = np.zeros(len(texts), dtype=int)
    clock = np.full(len(texts), np.nan)
    for index, text in enumerate(texts):
        match = _CLOCK.search(text)
        if match or not is_missing(text):
            firsts[index] = dates.setdefault(text[: match.start()] if match else text, index)
            seconds = _clock_seconds(match) if match else 0.0
            if seconds is None:
                raise _not_a_date(where(index), text)
            clock[index] = seconds
    if list(dates) == [""]:
        return _without_dates(clock, texts[dates[""]], where(dates[""]), dt)

    readings, failures = [], []
    for order in (True, False) if day_first is None else (day_first,):
        days = np.zeros(len(texts))
        for text, index in dates.items():
            day = _day_number(text, order, dots_decide=day_first is None)
            if day is None:
                failures.append(index)
                break
            days[index] = day
        else:
            readings.append((days[firsts] - days[min(dates.values())]) * _DAY + clock)
    if not readings:
        raise _not_a_date(where(max(failures)), texts[max(failures)])
    differing = np.flatnonzero(np.abs(readings[0] - readings[-1]) > 0)
    if differing.size:
        raise DataError(
            f"{where(differing[0])}: the date {texts[differing[0]]!r} is ambiguous. "
            "Pass day_first=True for day/month/year, or day_first=False for month/day/year."
        )
    return readings[0]


def _not_a_date(place: str, text: str) -> DataError:
    return DataError(
        f"{place}: {text[:60]!r} is not a date in the column's spelling. Write it like 2024-01-31 13:00:05, "
        "or leave out `time` and give `dt`."
    )


def _clock_seconds(match: re.Match[str]) -> float | None:
    first, second, third, fraction, half, sign, zone_hours, zone_minutes = match.groups()
    hours, minutes, seconds = int(first), int(second), int(third or 0)
    if minutes > 59 or seconds > 60 or half and hours > 12:
        return None
    if fraction and third is None:  # 02:30.5
        hours, minutes, seconds = 0, hours, minutes
    if half:
        hours = hours % 12 + 12 * (half.upper() == "PM")
    zone = int(sign + "60") * (60 * int(zone_hours) + int(zone_minutes or 0)) if sign else 0
    return 3600 * hours + 60 * minutes + seconds - zone + (float("." + fraction[1:]) if fraction else 0)


def _without_dates(clock: np.ndarray, first: str, place: str, dt: float | None) -> np.ndarray:
    known = np.isfinite(clock)
    steps = np.diff(clock[known])
    turn = 3600 if re.fullmatch(r"\d+:\d\d[.,]\d+", first) else _DAY
    clock[known] += turn * np.cumsum(np.r_[False, (-turn < steps) & (steps < -0.9 * turn)])  # past midnight
    if not re.fullmatch(r"\d+:\d\d", first) or not steps.size:
        return clock
    if dt is None:
        step = np.median(steps)
        raise DataError(
            f"{place}: the time {first!r} is ambiguous. Pass dt={step:g} if it is hours:minutes, "
            f"or dt={step / 60:g} if it is minutes:seconds."
        )
    return clock / 60 if np.median(steps) > 8 * dt else clock


def _month(word: str) -> int:
    return _MONTHS.index(word[:3]) + 1 if word[:3] in _MONTHS else 0


def _day_number(text: str, day_first: bool, dots_decide: bool) -> int | None:
    """The day's ordinal, or None if the text is no date in this order."""
    text = text.rstrip("T, _")
    if not MOMENT.fullmatch(text):
        return None
    fields = re.findall(r"\d+", text)
    named = [month for word in re.findall("[a-z]+", text.lower()) if (month := _month(word))]
    if len(fields) + len(named) != 3 or len(named) > 1:
        return None
    numbers = [int(field) for field in fields]
    if named:
        day, month, year = numbers[0], named[0], numbers[1]
    elif len(fields[0]) == 4:
        year, month, day = numbers
    elif day_first or dots_decide and "." in text:
        day, month, year = numbers
    else:
        month, day, year = numbers
    try:
        return datetime.date(year if year > 99 else 2000 + year, month, day).toordinal()
    except ValueError:
        return None
