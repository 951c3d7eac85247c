"""What is in this file?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..atomic import FilePath
from ..errors import DataError
from .cells import is_missing, is_value, parse_numbers
from .dates import looks_like_dates
from .files import open_table
from .missing import read_values
from .order import oldest_first
from .quality import is_quality, quality_of
from .request import Codes, Request, checked
from .table import Dialect, Key, Table
from .tags import describe_tags
from .time_steps import TIME_NAME, describe_break, is_time_name, measure


@dataclass(frozen=True)
class ColumnSummary:
    position: int
    name: str
    unit: str
    kind: str  # "number", "date", "text" or "empty"
    rows: int
    minimum: float | None
    maximum: float | None
    missing: int
    constant: bool


@dataclass(frozen=True)
class FileSummary:
    """What `inspect_file` found in a file.

    Each of its `columns` has a `position`, a `name`, a `unit`, a `kind`, a `minimum`, a `maximum` and a count of
    `missing` values. `time` is the position of the likely time column, and `dt` its step in `time_unit`. `notes` lists
    what `read` would object to.
    """

    source: str
    format: str
    rows: int
    columns: tuple[ColumnSummary, ...]
    time: int | None
    dt: float | None
    time_unit: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return asdict(self) | {"columns": list(map(asdict, self.columns)), "notes": list(self.notes)}

    def __repr__(self) -> str:
        grid = [["position", "name", "unit", "kind", "min", "max", "missing", ""]]
        for column in self.columns:
            limits = ["" if value is None else f"{value:.6g}" for value in (column.minimum, column.maximum)]
            remarks = ["constant"] if column.constant else []
            if column.rows != self.rows:
                remarks.append(f"{column.rows} rows")
            words = [_printable(column.name), _printable(column.unit), column.kind]
            grid.append([str(column.position), *words, *limits, str(column.missing), ", ".join(remarks)])
        widths = [max(map(len, cells)) for cells in zip(*grid, strict=True)]
        lines = [f"{self.source}: {self.format}, {self.rows} rows"]
        lines += ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid]
        time = "No time column found" if self.time is None else f"Likely time: column {self.time}"
        step = "" if self.dt is None else f", dt = {self.dt:g} {_printable(self.time_unit)}".rstrip()
        return "\n".join([*lines, time + step, *map(_printable, self.notes)])


def inspect_file(
    path: FilePath,
    *,
    missing: Codes = (),
    long: Sequence[Key] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    sheet: str | int | None = None,
) -> FileSummary:
    """Describe a file's columns and its likely time column.

    Parameters
    ----------
    path, missing, long, decimal, day_first, separator, encoding, skip_rows, sheet
        As in `read`.

    Returns
    -------
    FileSummary
        Print it to see each column's name, unit, range and missing values.
    """
    dialect = Dialect(decimal, day_first, separator, encoding, skip_rows, sheet)
    request, table = checked(Request(missing=missing, long=long, dialect=dialect)), open_table(path, dialect)
    notes = [f"{table.where(index)}: the row has too few or too many fields." for index in table.damaged[:1]]
    columns = tuple(_describe(table, position, request, notes) for position in range(len(table.columns)))
    time, dt, unit = _likely_time(table, columns, decimal), table.dt, table.dt_unit
    if long is not None:
        notes = describe_tags(table, request)
    elif time is not None:
        table = oldest_first(table, [time], [])
        try:
            sampling = measure(table, [time], dialect, None)
        except DataError as error:
            notes.append(str(error))
        else:
            dt, unit, breaks = sampling.dt, sampling.unit, sampling.breaks
            for index in breaks[:1]:
                notes.append(
                    f"{table.where(index)}: {describe_break(sampling, index)} ({len(breaks)} in all)."
                )
            notes += sampling.doubts
    rows = max(column.rows for column in columns)
    distinct = tuple(dict.fromkeys([*table.doubts, *notes]))
    return FileSummary(table.source, table.format, rows, columns, time, dt, unit, distinct)


def _describe(table: Table, position: int, request: Request, notes: list[str]) -> ColumnSummary:
    column = table.columns[position]
    kind, low, high = "date" if looks_like_dates(column.cells) else "text", None, None
    if kind == "text":
        try:
            ungraded = is_time_name(column.name) or is_quality(column)
            quality = [] if ungraded else quality_of(table, position, [], request)
            column, values, _, remarks, _ = read_values(table, position, request, quality)
            kind, present = "number", values[~np.isnan(values)]
            low, high = float(present.min()), float(present.max())
            notes += remarks
        except DataError as error:
            sample = [str(cell) for cell in column.cells[:50]]
            if column.cells.dtype.kind == "c" or 2 * sum(map(is_value, sample)) > len(sample):
                notes.append(str(error))
    if kind != "number":
        present = np.array([cell for cell in map(str, column.cells) if not is_missing(cell)], dtype=object)
        kind = kind if present.size else "empty"
    rows, constant = len(column.cells), bool(present.size and (present == present[0]).all())
    missing = rows - len(present)
    return ColumnSummary(position, column.name, column.unit, kind, rows, low, high, missing, constant)


def _likely_time(table: Table, columns: tuple[ColumnSummary, ...], decimal: str | None) -> int | None:
    """A column of dates; else an even one that is named like time; else the first, if it rises evenly."""
    if table.time is not None:
        return table.time
    dates = [column.position for column in columns if column.kind == "date" and not column.constant]
    if dates:
        return max(dates, key=lambda position: len(set(table.columns[position].cells[:100].tolist())))
    numbers = [column for column in columns if column.kind == "number" and not column.constant]
    named = [column for column in numbers if TIME_NAME.fullmatch(column.name)]
    for column in named + [column for column in numbers if column.position == 0]:
        steps = np.diff(parse_numbers(table, column.position, decimal).values)
        steps = steps[~np.isnan(steps)]
        usual = np.median(steps) if steps.size else 0
        plausible = usual > 0 or usual < 0 and column in named and column.name != "T"
        if plausible and np.mean(np.abs(steps / usual - 1) < 0.2) >= (0.6 if column in named else 0.95):
            return column.position
    return None


def _printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
