"""Numbers as people write them: decimal commas, grouped thousands, words for a missing value."""

import math
import re
from collections.abc import Iterable

import numpy as np

from ..errors import DataError
from .table import Table

MISSING = frozenset(
    {"", "nan", "-nan", "+nan", "nat", "na", "<na>", "n/a", "n.a.", "null", "none", "-", "--", "---", "?"}
    | {"inf", "-inf", "+inf", "infinity", "-infinity"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
_TO_ASCII |= str.maketrans("−\xa0\u202f\u2009", "-   ")
_SWITCHES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}

NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \xa0\u202f\u2009]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+−]?\d+)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?(?: ?(?:Z|[a-z]{2,3}[TC]))?(?: ?[-+]\d\d:?\d\d|[-+]\d\d)?"
MOMENT = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?[-/. ]+{_MONTH}[-/, ]+\d{{2,4}}"
    rf"|{_MONTH} +\d\d?,? +\d{{2,4}})(?:[T, _]+{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is about one, or about a thousand
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}'’ ]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def is_value(cell: str) -> bool:
    """Whether the cell looks like a number, a date or a time of day."""
    cell = _plain(cell)
    return bool(NUMBER.fullmatch(cell) or MOMENT.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def decimal_marks(cells: Iterable[str]) -> str:
    """The decimal marks that these cells prove to be in use: "", ".", "," or both."""
    return "".join(sorted({_proven_mark(_plain(cell)) for cell in cells}))


def to_numbers(table: Table, position: int, decimal: str | None) -> np.ndarray:
    """The column as float64, with NaN for missing and infinite values."""
    cells = table.columns[position].cells
    if cells.dtype.kind in "fiub":
        values = cells.astype(np.float64)
    elif cells.dtype.kind == "T":
        values = _parse(table, position, decimal)
    else:
        held = "complex numbers" if cells.dtype.kind == "c" else "dates or times"
        raise DataError(f"{table.source}: {table.title(position)} holds {held}. Select real numbers.")
    values[np.isinf(values)] = np.nan
    return values


def _parse(table: Table, position: int, decimal: str | None) -> np.ndarray:
    cells = table.columns[position].cells.tolist()
    mark = decimal or _choose_mark(table, position, cells)
    other = "," if mark == "." else "."
    values = []
    for index, cell in enumerate(cells):
        try:
            if other in cell or "_" in cell:  # float() would take 1_0 for ten
                raise ValueError
            values.append(float(cell.replace(mark, ".")))
        except ValueError:
            value = _unusual(_plain(cell), mark, other)
            if value is None:
                fix = "Correct it, or empty it if the value is missing."
                if NUMBER.fullmatch(cell.strip()):
                    fix = f"The decimal mark is taken to be {mark!r}: correct the cell, or set `decimal`."
                elif table.rows is not None and index < 20:
                    fix += f" If this row holds the column names, pass skip_rows={table.rows[index] - 1}."
                raise DataError(
                    f"{table.where(index)}: {cell.strip()[:60]!r} in {table.title(position)} "
                    f"is not a number. {fix}"
                ) from None
            values.append(value)
    return np.array(values, dtype=np.float64)


def _choose_mark(table: Table, position: int, cells: list[str]) -> str:
    """The mark that the column proves. A thousands separator is never assumed without such proof."""
    doubtful = None
    for index, cell in enumerate(cells):
        if "," in cell or "." in cell:
            if mark := _proven_mark(_plain(cell)):
                return mark
            if doubtful is None and _EITHER.fullmatch(_plain(cell)):
                doubtful = index
    if doubtful is None:
        return "."
    cell = cells[doubtful].strip()
    if "." in cell and table.marks != ",":
        return "."
    if "," in cell and table.marks == ",":
        return ","
    raise DataError(
        f"{table.where(doubtful)}: {cell!r} in {table.title(position)} is ambiguous, as its mark may "
        'separate decimals or thousands. Pass decimal="," or decimal="." to name the decimal mark.'
    )


def _proven_mark(cell: str) -> str:
    if not NUMBER.fullmatch(cell) or _EITHER.fullmatch(cell):
        return ""
    for mark, other in (".,", ",."):
        if cell.count(other) > 1:
            return mark if _GROUPED[mark].fullmatch(cell) else ""
    last = max(cell.rfind("."), cell.rfind(","))
    return cell[last] if last >= 0 else ""


def _plain(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_TO_ASCII)).strip()


def _unusual(cell: str, mark: str, other: str) -> float | None:
    word = cell.lower()
    if word in MISSING:
        return math.nan
    if word in _SWITCHES:
        return _SWITCHES[word]
    if _GROUPED[mark].fullmatch(cell):
        word = re.sub(f"[{other}'’ ]", "", word)
    if other in word or not NUMBER.fullmatch(word):
        return None
    try:
        return float(word.replace(mark, ".").replace("d", "e"))  # Fortran writes 1.5D+03
    except ValueError:
        return None
