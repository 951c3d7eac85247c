"""What a logger writes where it has no value: status words, codes that the user lists, and sentinels."""

import re
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import parse_numbers, require_read
from .request import Request
from .table import TEXT, Column, Table, fold

_NINES = (999.9, 9999.0, 9999.9, 9999.99, 99999.0, 999999.0)
_SENTINELS = (*_NINES, *(-code for code in _NINES), -99.9, -99.99, -999.0, -999.25, -999.99, -127.0)
_SENTINELS += (-32768.0, -32767.0, 32767.0, 65535.0, -(2.0**31), 2.0**31 - 1, 2.0**32 - 1)
_OVERLOAD = 1e30  # instruments write 9.9E+37, and programs the largest float

# Without a digit, three letters cannot be a mistyped number. With one, it takes a word of failure.
_STATUS = re.compile(
    r"(?=(.*[^\W\d_]){3})\D*|[#*]{3,}|.*\b(bad|err(or)?|fail(ed|ure)?|fault|timeout|no (good )?data)\b.*",
    re.I,
)


class Reading(NamedTuple):
    """A column as numbers. Rows that are `flagged` say that the value was lost, while others may just be blank."""

    column: Column
    values: np.ndarray
    flagged: np.ndarray
    notes: list[str]


def with_cells(table: Table, position: int, cells: np.ndarray) -> Table:
    columns = list(table.columns)
    columns[position] = columns[position]._replace(cells=cells)
    return table._replace(columns=tuple(columns))


def read_values(table: Table, position: int, request: Request) -> Reading:
    """The column's numbers, with NaN wherever it has none."""
    column, title = table.columns[position], table.title(position)
    flagged = np.zeros(len(column.cells), dtype=bool)
    if words := [code for code in request.missing if isinstance(code, str)]:
        flagged = np.isin(np.strings.strip(column.cells.astype(TEXT)).astype(object), words)
    if flagged.any():
        cells = column.cells.copy()
        cells[flagged] = ""
        table = with_cells(table, position, cells)

    values, unit, unread = parse_numbers(table, position, request.dialect.decimal)
    spellings = [cell.strip() for cell in column.cells[unread].tolist()]
    statuses = [word for word in dict.fromkeys(spellings) if _is_status(word, column)]
    if np.isnan(values).all():
        require_read(table, position, unread)
    require_read(table, position, unread[~np.isin(np.array(spellings, dtype=object), statuses)])
    flagged[unread] = True
    for code in request.missing:
        if isinstance(code, float):
            flagged |= _equals(values, code)
    values[flagged] = np.nan
    if np.isnan(values).all():
        raise DataError(f"{table.source}: {title} has no values. Select another.")

    notes = _sentinel_notes(table, position, values)
    if statuses:
        listed = ", ".join(repr(word[:40]) for word in statuses[:5]) + ", ..." * (len(statuses) > 5)
        notes.append(
            f"{table.where(unread[0])}: {title} has a word in place of a number ({listed}; {len(unread)} in all). "
            "Such cells are taken as missing values."
        )
    return Reading(column._replace(unit=unit), values, flagged, notes)


def _is_status(word: str, column: Column) -> bool:
    """The column's own name is none: it shows that a second table begins."""
    return bool(_STATUS.fullmatch(word[:200])) and fold(word) not in (fold(column.label), fold(column.name))


def _equals(values: np.ndarray, code: float) -> np.ndarray:
    """Also where the code was stored in single precision."""
    with np.errstate(over="ignore"):
        return (values == code) | (values == float(np.float32(code)))


def _sentinel_notes(table: Table, position: int, values: np.ndarray) -> list[str]:
    """A well-known code is suspect only if it stands apart: a counter may well pass through 9999."""
    suspect = np.isin(values, [*_SENTINELS, *np.array(_SENTINELS, np.float32)]) | (
        np.abs(values) >= _OVERLOAD
    )
    others = values[~suspect & ~np.isnan(values)]
    if not suspect.any() or len(others) < 8:  # too few show no range
        return []
    low, high = others.min(), others.max()
    margin = 0.1 * (high - low)
    rows = np.flatnonzero(suspect & ((values < low - margin) | (values > high + margin)))
    if not rows.size or low == high and len(rows) > 0.2 * len(values):  # a switch between two levels
        return []
    codes = [f"{code!r}".removesuffix(".0") for code in dict.fromkeys(values[rows].tolist())][:5]
    return [
        f"{table.where(rows[0])}: {table.title(position)} holds {codes[0]}, which loggers write for a missing "
        f"value ({len(rows)} in all), while its other values lie between {low:g} and {high:g}. It is read as data. "
        f'If it is no measurement, pass missing=[{", ".join(codes)}] with gaps="keep".'
    ]
