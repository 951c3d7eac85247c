"""Find the table among the rows of a text file or a sheet: titles, names, units, data and footer."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import UNIT, decimal_marks, is_missing, is_value, plain, without_unit
from .exports import has_row_labels, is_total, label_of, stated_step, table_rows
from .table import Row, Table, labelled

HEAD_ROWS = 2000  # the layout is judged on this many rows
_RULE = re.compile(r"[-=_+|: ]*[-=_]{3}[-=_+|: ]*")


class Grid(NamedTuple):
    numbers: np.ndarray  # of the rows in the file
    cells: np.ndarray
    fields: np.ndarray  # how many each row had


class _Header(NamedTuple):
    row: int = 0
    names: Sequence[str] = ()
    units: Sequence[str] = ()
    aliases: Sequence[str] = ()


def build_table(
    source: str,
    format: str,
    head: list[Row],
    body_from: Callable[[int, int], Grid],
    comment_above: Callable[[int], list[str]] = lambda row: [],
) -> Table:
    """`body_from(row, width)` gives the cells from that row on. The `comment_above` it may be the header."""
    rows, summaries = table_rows([row for row in head if _width(row[1])])
    numeric = _numeric_columns(rows)
    if not numeric:
        raise DataError(f"{source} has no rows of numbers. Check that the export finished.")
    start = _first_data_row(rows, numeric)
    first_row, body = rows[start][0], [cells for _, cells in rows[start:]]
    width = max(Counter(map(_width, body)).most_common(1)[0][0], numeric[-1] + 1)
    marks, doubts = decimal_marks(cell for cells in body[:200] for cell in cells), []

    header, (number, above) = _header(rows[:start], numeric), rows[start - 1] if start else (0, [])
    if not header.names and _names_all(named := comment_above(first_row), numeric):
        header = _Header(0, named) if _width(named) <= _width(body[0]) else header
    short = _width(above) == width - 1 > 1 and (not header.names or format == "whitespace")
    if short and header.row in (0, number) and has_row_labels(above, body, format, marks):
        header = _Header(number, ["", *above])
        doubts.append(f"{source}, row {number} lacks a name, so column 0 is taken for row labels.")
    if format == "whitespace":
        header = _fit_spaced(header, body[0], numeric, width)
    elif not header.names and sum(bool(cell.strip()) for cell in above) > 1:
        raise DataError(
            f"{source}, row {number}: the header has {_width(above)} names but the rows below have "
            f"{numeric[-1] + 1} fields. If commas are both separators and decimal marks, export the file "
            f"again with semicolons. To ignore this row, pass skip_rows={number}."
        )
    if not header.row and _may_be_heading(body, numeric):
        doubts.append(
            f"{source}, row {first_row} is read as data. If it is a heading, pass skip_rows={first_row}."
        )

    width = max(numeric[-1] + 1, _width(header.names)) if header.names else width
    grid = body_from(first_row, width)
    kept, damaged, totals = _data_rows(grid, numeric, width)
    for number, cells in [row for row in summaries if header.row < row[0] < first_row] + totals:
        doubts.append(f"{source}, row {number} ({label_of(cells)!r}) is a summary and is left out.")
    names, units, aliases = (_pick(cells, range(width)) for cells in header[1:])
    chosen = slice(len(kept)) if len(kept) > kept[-1] else kept  # a slice needs no copy
    columns = [labelled(names[i], grid.cells[chosen, i], units[i], aliases[i]) for i in range(width)]
    while not columns[0].label and not (columns[0].cells != "").any() and format == "xlsx":
        del columns[0]  # a sheet's margin
    after_empty = tuple(np.repeat(np.arange(1, len(kept)), np.diff(kept) - 1).tolist())
    table = Table(source, format, tuple(columns), grid.numbers[kept], "row", damaged, after_empty, marks)
    dt = stated_step([cells for number, cells in head if number < first_row], body[:50])
    return table._replace(dt=dt, doubts=tuple(doubts))


def _data_rows(grid: Grid, numeric: list[int], width: int) -> tuple[np.ndarray, tuple[int, ...], list[Row]]:
    """The rows that are neither empty nor footer, the damaged ones among them, which are blanked, and totals."""
    given = (grid.cells != "") & ~np.strings.isspace(grid.cells)
    kept, totals = np.flatnonzero(given.any(axis=1)), []
    while len(kept) > 1:
        cells = [without_unit(cell)[0] for cell in grid.cells[kept[-1]]]
        if is_total(cells, grid.cells):
            totals.append((grid.numbers[kept[-1]], cells))
        elif _is_data(cells, numeric) or is_missing(label_of(cells)):
            break
        kept = kept[:-1]
    damaged = grid.fields <= numeric[-1]
    for row in np.flatnonzero(given[:, width:].any(axis=1)):
        damaged[row] = any(map(is_value, grid.cells[row, numeric[-1] + 1 :]))
    grid.cells[damaged] = ""
    return kept, tuple(np.flatnonzero(damaged[kept])), totals


def _width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _pick(cells: Sequence[str], numeric: Sequence[int]) -> list[str]:
    return [cells[i].strip() if i < len(cells) else "" for i in numeric]


def _numeric_columns(rows: list[Row]) -> list[int]:
    """The columns that mostly hold values, judged far from the titles. Beyond an empty one, all rows must."""
    sample = [cells for _, cells in rows[:: len(rows) // 200 + 1]]
    later = list(filter(None, ([i for i, cell in enumerate(cells) if is_value(cell)] for cells in sample)))
    later = later[len(later) // 2 - (len(later) == 2) :]
    counts = Counter(position for positions in later for position in positions)
    margin = next(i for i in count(min(counts, default=0)) if not any(_pick(row, [i])[0] for row in sample))
    usual = [i for i in sorted(counts) if counts[i] >= len(later) * (0.5 if i < margin else 1)]
    return usual or sorted(counts)


def _is_data(cells: list[str], numeric: list[int]) -> bool:
    picked = _pick(cells, numeric)
    marked = any(cell.strip("-") for cell in picked) and all(map(is_missing, picked))
    return marked or any(map(is_value, picked))


def _first_data_row(rows: list[Row], numeric: list[int]) -> int:
    """Find a complete row of values, then walk up over incomplete ones, so that none is taken for a title."""
    counts = []
    for _, cells in rows:
        counts.append(sum(map(is_value, _pick(cells, numeric))))
        if counts[-1] == len(numeric):
            break
    start = counts.index(max(counts))
    while start and _is_data(rows[start - 1][1], numeric):
        above = _pick(rows[start - 1][1], numeric)
        words = [cell for cell in above if not cell.isdecimal()]
        named = len(words) > 1 or bool(words) and not re.search(r"\d", words[0])
        if named and not any(is_value(word) or is_missing(word) for word in words):
            if start == 1 or not _names_all(rows[start - 2][1], numeric):
                break  # names of which some are numbers: time,1,2
            if _are_units(words) and set(above) - set(words) == {"1"}:
                break
        start -= 1
    return start


def _names_all(cells: list[str], numeric: list[int]) -> bool:
    """Whether the row has a name for each numeric column. A written index often has none."""
    return all(_pick(cells, numeric[1:] or numeric))


def _are_units(cells: list[str]) -> bool:
    given = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(bool(UNIT.fullmatch(plain(cell))) for cell in given) >= len(given)


def _header(above: list[Row], numeric: list[int]) -> _Header:
    above = [row for row in above if not _RULE.fullmatch(" ".join(row[1]))][-3:]
    pairs = list(zip(above, above[1:], strict=False))
    for (number, upper), (_, lower) in reversed(pairs):
        if _names_all(upper, numeric) and _are_units(lower):
            return _Header(number, upper, lower)
    if pairs and _names_all(above[-2][1], numeric):
        (number, upper), (_, lower) = pairs[-1]
        picked = _pick(lower, numeric)
        if len(set(picked)) < len(picked) or not _names_all(lower, numeric):
            return _Header(number, upper, lower)
        return _Header(above[-1][0], lower, [], upper)
    if above and (_names_all(above[-1][1], numeric) or _width(above[-1][1]) > max(numeric[-1], 1)):
        return _Header(above[-1][0], above[-1][1])
    return _Header()


def _fit_spaced(header: _Header, first: list[str], numeric: list[int], width: int) -> _Header:
    """Keep the names only if there is one for each column: otherwise they would be shifted."""
    ends_in_text = width > numeric[-1] + 1
    if len(header.names) == width or ends_in_text and numeric[-1] < len(header.names) <= len(first):
        return header if len(header.units) == len(header.names) else header._replace(units=[])
    return _Header()


def _may_be_heading(body: list[list[str]], numeric: list[int]) -> bool:
    """Without a header, the first row may be one after all: 0,1,2 over fractions, or Gain,2.5."""
    counting = len(body[0]) > 1 and len(body) > 1 and body[0] == [str(i) for i in range(len(body[0]))]
    counting = counting and not any(cell.strip().lstrip("-").isdecimal() for cell in body[1])
    return counting or not all(is_value(cell) or is_missing(cell) for cell in _pick(body[0], numeric))
