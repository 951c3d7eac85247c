"""What a logger writes where it has no value: status words, codes, and a bad mark for its quality."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import parse_numbers, require_read
from .codes import AS_DATA, equals_any, find_codes
from .quality import Quality
from .request import ONLY_LISTED, Request
from .table import TEXT, Column, Table, fold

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
    causes: dict[int, str]  # why a row that shows a number has none, for the first row of each kind


def with_cells(table: Table, position: int, cells: np.ndarray) -> Table:
    columns = list(table.columns)
    columns[position] = columns[position]._replace(cells=cells)
    return table._replace(columns=tuple(columns))


def read_values(table: Table, position: int, request: Request, quality: Sequence[Quality] = ()) -> Reading:
    """The column's numbers, with NaN wherever it has none."""
    column, title = table.columns[position], table.title(position)
    flagged = np.zeros(len(column.cells), dtype=bool)
    if words := [code for code in request.missing if isinstance(code, str)]:
        flagged = np.isin(np.strings.strip(column.cells.astype(TEXT)).astype(object), words)
    causes = {}
    for bad, judge in quality:
        flagged |= bad
        for row in np.flatnonzero(bad)[:1].tolist():
            causes[row] = f"{title} is marked as bad or uncertain by {judge} ({bad.sum()} in all)"
    if flagged.any() and column.cells.dtype.kind == "T":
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
    flagged |= equals_any(values, [code for code in request.missing if isinstance(code, float)])
    values[flagged] = np.nan

    notes = []
    if ONLY_LISTED not in request.missing:
        coded = find_codes(values)
        for row in np.flatnonzero(coded.lost)[:1].tolist():
            causes[row] = f"{title} {coded.cause(values, coded.lost)}"
        for row in np.flatnonzero(coded.doubtful)[:1].tolist():
            notes.append(f"{table.where(row)}: {title} {coded.doubt(values)}")
        flagged |= coded.lost
        values[flagged] = np.nan
    if np.isnan(values).all():
        why = "".join(f" The {cause}." for cause in causes.values()) + (f" {AS_DATA}" if causes else "")
        raise DataError(f"{table.source}: {title} has no values. Select another.{why}")

    for row, cause in causes.items():
        notes.append(f"{table.where(row)}: {cause}. These count as missing. {AS_DATA}")
    if statuses:
        listed = ", ".join(repr(word[:40]) for word in statuses[:5]) + ", ..." * (len(statuses) > 5)
        notes.append(
            f"{table.where(unread[0])}: {title} has a word in place of a number ({listed}; {len(unread)} in all). "
            "Such cells are taken as missing values."
        )
    return Reading(column._replace(unit=unit), values, flagged, notes, causes)


def _is_status(word: str, column: Column) -> bool:
    """The column's own name is none: it shows that a second table begins."""
    return bool(_STATUS.fullmatch(word[:200])) and fold(word) not in (fold(column.label), fold(column.name))
