"""Numbers as people write them: decimal commas, grouped thousands, units, words for a missing value."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from .table import TEXT, Table

MISSING = frozenset(
    {"", "nan", "-nan", "+nan", "nat", "na", "<na>", "n/a", "n.a.", "null", "none", "-", "--", "---", "?"}
    | {"inf", "-inf", "+inf", "infinity", "-infinity"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
_TO_ASCII |= str.maketrans("−\xa0\u202f\u2009", "-   ")
_WORDS = dict.fromkeys(MISSING, "inf") | {"true": "1", "false": "0", "on": "1", "off": "0"}
_DAY_ZERO = {
    1900: datetime.datetime(1899, 12, 31),
    1904: datetime.datetime(1904, 1, 1),
}  # Excel's two systems

NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \xa0\u202f\u2009]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+−]?\d+)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]\.? ?m\.?)?(?: ?(?:Z|[a-z]{2,3}[TCZ]))?(?: ?[-+]\d\d:?\d\d|[-+]\d\d)?"
MOMENT = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?[-/. ]+{_MONTH}[-/, ]+\d{{2,4}}"
    rf"|{_MONTH} +\d\d?,? +\d{{2,4}})(?:[T, _]+{_TIME})?|(?:-?\d+ days?,? \+?)?{_TIME}|\d+ days?"
    r"|[12]\d{3}[-/](?:0[1-9]|1[0-2])",
    re.IGNORECASE,
)
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:s|m|g|A|V|W|Wh|N|Nm|Pa|Hz|J|K|l|L|bar|rad|mol|Ohm|Ω)"
    r"|(?i:secs?|seconds?|min|minutes?|hr?|hours?|days?|deg ?[CF]?|degrees?|rpm|psi[ag]?|ppm|volts?|amps?"
    r"|watts?|counts?|percent|celsius|kelvin|ft|in|lbf?|gpm|dB|pu|sequence)|[°º] ?[CF]?|℃|C|F|%|-|1)"
    r"(?:\^?-?[23²³])?"
)
UNIT = re.compile(rf"\[.*\]|\(.*\)|{_SYMBOL}(?:[/*·. ]{_SYMBOL})*")
_QUANTITY = re.compile(rf"({NUMBER.pattern}) ?(?![-\d(\[])({UNIT.pattern})")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is about one, or about a thousand
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}'’ ]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class Numbers(NamedTuple):
    values: np.ndarray  # float64, with NaN for what is missing, infinite or unread
    unit: str
    unread: np.ndarray  # the rows whose text is neither a number nor a word for a missing one


def is_value(cell: str) -> bool:
    """Whether the cell looks like a number, a date or a time of day."""
    cell = plain(cell)
    return bool(NUMBER.fullmatch(cell) or MOMENT.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def texts_of(cells: Sequence[Any], decimal: str | None) -> list[str]:
    """One column of a sheet or a frame. Among times of day, a date of Excel's first weeks is a clock past 24:00."""
    is_clock = any(isinstance(cell, datetime.time) for cell in cells)
    return [_as_text(_past_midnight(cell) if is_clock else cell, decimal) for cell in cells]


def _past_midnight(cell: Any) -> Any:
    if isinstance(cell, datetime.datetime) and cell.year in _DAY_ZERO:
        return cell - _DAY_ZERO[cell.year]
    return cell


def _as_text(cell: Any, decimal: str | None) -> str:
    if isinstance(cell, float):  # exact, and with an exponent it cannot be taken for grouped thousands
        return f"{cell:.16e}".replace(".", decimal or ".")
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if cell is None else str(cell)


def cells_of(series: Any) -> np.ndarray:
    """A pandas column or index as numbers, dates, durations or text."""
    import pandas as pd

    series = pd.Series(series).infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype.kind == "M":
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series.to_numpy()
    if series.dtype.kind in "fiub":
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.array(texts_of(series.tolist(), None), dtype=TEXT)


def without_unit(cell: str) -> tuple[str, str]:
    """The number and the unit of "19.5 °C". Any other cell is returned whole."""
    match = _QUANTITY.fullmatch(plain(cell))
    return (match[1], match[2]) if match else (cell, "")


def decimal_marks(cells: Iterable[str]) -> str:
    """The decimal marks that these cells prove to be in use: "", ".", "," or both."""
    return "".join(sorted(set(map(_proven_mark, cells))))


def parse_numbers(table: Table, position: int, decimal: str | None) -> Numbers:
    cells, unit = table.columns[position].cells, table.columns[position].unit
    if cells.dtype.kind not in "fiubT":
        held = "complex numbers" if cells.dtype.kind == "c" else "dates or times"
        raise DataError(f"{table.source}: {table.title(position)} holds {held}. Select real numbers.")
    if cells.dtype.kind == "T":
        cells, suffix = _strip_unit(cells)
        unit = unit or suffix
        values, unread = _to_floats(cells, decimal or _choose_mark(table, position, cells))
    else:
        values, unread = cells.astype(np.float64), np.zeros(0, dtype=int)
    return Numbers(np.where(np.isinf(values), np.nan, values), unit, unread)


def _to_floats(cells: np.ndarray, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """pandas tells which cells are plain numbers. The cast is exact, where pandas may miss the last digit."""
    import pandas as pd

    text = cells if mark == "." else np.strings.replace(np.strings.replace(cells, ".", "?"), ",", ".")
    with contextlib.suppress(ValueError):
        if (np.strings.find(text, "_") < 0).all():  # the cast would take 1_0 for ten
            return text.astype(np.float64), np.zeros(0, dtype=int)
    unusual = np.flatnonzero(pd.isna(pd.to_numeric(text.astype(object), errors="coerce")))
    text = text.copy()
    text[unusual] = [_respell(cell, mark) for cell in cells[unusual].tolist()]
    return text.astype(np.float64), unusual[text[unusual] == "nan"]


def require_read(table: Table, position: int, unread: np.ndarray) -> None:
    for index in unread[:1]:
        cell = table.columns[position].cells[index].strip()
        fix = "Correct it, or list it in `missing` if it stands for no value."
        if NUMBER.fullmatch(cell):
            fix = "Its decimal mark is not that of the column: correct the cell, or set `decimal`."
        elif table.counted == "row" and index < 20:
            fix += f" If this row holds the column names, pass skip_rows={table.rows[index] - 1}."
        raise DataError(
            f"{table.where(index)}: {cell[:60]!r} in {table.title(position)} is not a number. {fix}"
        )


def _strip_unit(cells: np.ndarray) -> tuple[np.ndarray, str]:
    """Only a unit that every number bears is taken off: one "5m" among bare numbers is a slip."""
    first = next((cell for cell in cells if re.match(r"\s*[-+−.,]?\d", cell)), "")
    unit = without_unit(first)[1]
    if not unit or any(NUMBER.fullmatch(cell.strip()) for cell in cells):
        return cells, ""
    pairs = zip(cells, map(without_unit, cells), strict=True)
    return np.array([number if own == unit else cell for cell, (number, own) in pairs], dtype=TEXT), unit


def _choose_mark(table: Table, position: int, cells: np.ndarray) -> str:
    """The mark that the column proves. A thousands separator is never assumed without such proof."""
    marked = np.flatnonzero(np.strings.count(cells, ",") + np.strings.count(cells, "."))
    for index in marked:
        if mark := _proven_mark(cells[index]):
            return mark
    doubtful = next((int(index) for index in marked if _EITHER.fullmatch(plain(cells[index]))), None)
    if doubtful is None:
        return "."
    cell = cells[doubtful].strip()
    # Dates like 31.01.2024 among semicolons, or 886 beside 1.518, speak for a point that groups thousands.
    dotted = any(re.match(r"\d\d?\.\d\d?\.\d\d", str(column.cells[0])) for column in table.columns)
    bare = table.format != "csv" and any(re.fullmatch(r" *-?\d{3} *", cell) for cell in cells)
    hinted = bare or dotted and "semicolons" in table.format
    if "." in cell and ("." in table.marks or not (table.marks or hinted)):
        return "."
    if "," in cell and table.marks == ",":
        return ","
    raise DataError(
        f"{table.where(doubtful)}: {cell!r} in {table.title(position)} is ambiguous, as its mark may "
        'separate decimals or thousands. Pass decimal="," or decimal="." to name the decimal mark.'
    )


def _proven_mark(cell: str) -> str:
    cell = plain(cell)
    if not NUMBER.fullmatch(cell) or _EITHER.fullmatch(cell):
        return ""
    for mark, other in (".,", ",."):
        if cell.count(other) > 1:
            return mark if _GROUPED[mark].fullmatch(cell) else ""
    return re.sub(r"[^.,]", "", cell)[-1:]  # the last mark


def plain(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_TO_ASCII)).strip()


def _respell(cell: str, mark: str) -> str:
    """A cell that pandas cannot read, as a plain number: "inf" if it is missing, and "nan" if it is none."""
    word = plain(cell).lower()
    if _GROUPED[mark].fullmatch(word):
        word = re.sub(rf"[^-+\d{mark}]", "", word)
    if re.fullmatch(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([ed][-+]?\d+)?", word):
        return word.replace(mark, ".").replace("d", "e")  # Fortran writes 1.5D+03
    return _WORDS.get(word, "nan")
