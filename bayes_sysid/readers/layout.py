"""Find the table among the rows of a text file or a sheet: titles, names, units, data and footer."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import decimal_marks, is_missing, is_value
from .table import Table, labelled

Row = tuple[int, list[str]]  # the row's number in the file, and its cells
TEXT = np.dtypes.StringDType()

_HEAD_ROWS = 2000  # the layout is judged on this many rows
_BLOCK_ROWS = 256  # few lists alive at once, so that the garbage collector stays idle
_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|summe|average|avg|mean|min|max|count|std)\b", re.IGNORECASE)
_RULE = re.compile(r"[-=_+|: ]*[-=_]{3}[-=_+|: ]*")
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:s|m|g|A|V|W|Wh|N|Nm|Pa|Hz|J|K|l|L|bar|rad|mol|Ohm|Ω)"
    r"|(?i:secs?|seconds?|min|minutes?|hr?|hours?|days?|deg ?[CF]?|degrees?|rpm|psi[ag]?|ppm|volts?|amps?"
    r"|watts?|counts?|percent|celsius|kelvin|ft|in|lbf?|gpm|dB|pu)|[°º] ?[CF]?|℃|C|F|%|-|1)"
    r"(?:\^?-?[23²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|{_SYMBOL}(?:[/*·. ]{_SYMBOL})*")


class _Header(NamedTuple):
    row: int
    names: list[str]
    units: list[str]
    aliases: list[str]


def build_table(
    source: str,
    format: str,
    rows: Iterable[Row],
    *,
    comments: Callable[[int], list[str]] = lambda row: [],
    spaced: bool = False,
) -> Table:
    """`comments(row)` gives the cells of a comment just above that row, which may be the header.

    `spaced` says that blanks separate the cells, so that a title cannot be told from names by its commas.
    """
    rows = iter(rows)
    head = list(islice(rows, _HEAD_ROWS))
    filled = [row for row in head if _width(row[1])]
    numeric = _numeric_columns(filled)
    if not numeric:
        raise DataError(f"{source} has no rows of numbers. Check that the export finished.")
    start = _first_data_row(filled, numeric)
    first_row, body = filled[start][0], filled[start:]
    header = _header(filled[:start], numeric)
    if not header.names and _names_all(named := comments(first_row), numeric):
        header = _Header(0, named, [], []) if _width(named) <= _width(body[0][1]) else header
    usual = Counter(_width(cells) for _, cells in body).most_common(1)[0][0]
    width = max(usual, numeric[-1] + 1)
    if spaced:
        header = _fit_spaced(header, body[0][1], numeric, width)
    if header.names:
        width = max(numeric[-1] + 1, _width(header.names))
    elif start:
        _refuse_narrow_header(source, filled[start - 1], numeric, spaced)

    sample = (cell for _, cells in body[:200] for cell in cells)
    marks = decimal_marks(sample)
    remaining = (row for part in (head, rows) for row in part if row[0] >= first_row)
    doubts = [] if header.names and header.row else _first_row_doubts(source, body, numeric)
    grid, numbers, damaged, after_empty = _collect(source, remaining, numeric, width, doubts)

    def entry(cells: list[str], position: int) -> str:
        return cells[position].strip() if position < len(cells) else ""

    columns = [
        labelled(entry(header.names, i), grid[:, i], entry(header.units, i), entry(header.aliases, i))
        for i in range(width)
    ]
    while not columns[0].label and not (columns[0].cells != "").any() and format == "xlsx":
        del columns[0]  # a sheet's margin
    return Table(source, format, tuple(columns), numbers, damaged, after_empty, marks, doubts=tuple(doubts))


def _width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _pick(cells: list[str], numeric: list[int]) -> list[str]:
    return [cells[i].strip() if i < len(cells) else "" for i in numeric]


def _numeric_columns(rows: list[Row]) -> list[int]:
    """The columns that mostly hold values, judged far from the titles."""
    found = (
        [i for i, cell in enumerate(cells) if is_value(cell)] for _, cells in rows[:: len(rows) // 200 + 1]
    )
    later = [positions for positions in found if positions]
    later = later[len(later) // 2 - (len(later) == 2) :]
    counts = Counter(position for positions in later for position in positions)
    return sorted(position for position, count in counts.items() if 2 * count >= len(later)) or sorted(counts)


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
            if _are_units(rows[start - 1][1]) and set(above) - set(words) == {"1"}:
                break
        start -= 1
    return start


def _names_all(cells: list[str], numeric: list[int]) -> bool:
    """Whether the row has a name for each numeric column. A written index often has none."""
    return all(_pick(cells, numeric[1:] or numeric))


def _are_units(cells: list[str]) -> bool:
    given = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in given) >= len(given)


def _header(above: list[Row], numeric: list[int]) -> _Header:
    above = [row for row in above if not _RULE.fullmatch(" ".join(row[1]))][-3:]
    pairs = list(zip(above, above[1:], strict=False))
    for (number, upper), (_, lower) in reversed(pairs):
        if _names_all(upper, numeric) and _are_units(lower):
            return _Header(number, upper, lower, [])
    if pairs and _names_all(above[-2][1], numeric):
        (number, upper), (_, lower) = pairs[-1]
        picked = _pick(lower, numeric)
        if len(set(picked)) < len(picked) or not _names_all(lower, numeric):
            return _Header(number, upper, lower, [])
        return _Header(above[-1][0], lower, [], upper)
    if above and (_names_all(above[-1][1], numeric) or _width(above[-1][1]) > max(numeric[-1], 1)):
        return _Header(above[-1][0], above[-1][1], [], [])
    return _Header(0, [], [], [])


def _fit_spaced(header: _Header, first: list[str], numeric: list[int], width: int) -> _Header:
    """Keep the names only if there is one for each column: otherwise they would be shifted."""
    ends_in_text = width > numeric[-1] + 1
    if len(header.names) == width or ends_in_text and numeric[-1] < len(header.names) <= len(first):
        return header if len(header.units) == len(header.names) else header._replace(units=[])
    return _Header(0, [], [], [])


def _refuse_narrow_header(source: str, above: Row, numeric: list[int], spaced: bool) -> None:
    number, cells = above
    if not spaced and sum(bool(cell.strip()) for cell in cells) > 1:
        raise DataError(
            f"{source}, row {number}: the header has {_width(cells)} names but the rows below have "
            f"{numeric[-1] + 1} fields. If commas are both separators and decimal marks, export the file "
            f"again with semicolons. To ignore this row, pass skip_rows={number}."
        )


def _first_row_doubts(source: str, body: list[Row], numeric: list[int]) -> list[str]:
    """Without a header, the first row may be one after all: 0,1,2 over fractions, or Gain,2.5."""
    number, cells = body[0]
    counting = len(cells) > 1 and len(body) > 1 and cells == [str(i) for i in range(len(cells))]
    counting = counting and not any(cell.strip().lstrip("-").isdecimal() for cell in body[1][1])
    if counting or not all(is_value(cell) or is_missing(cell) for cell in _pick(cells, numeric)):
        return [f"{source}, row {number} is read as data. If it is a heading, pass skip_rows={number}."]
    return []


def _collect(
    source: str, rows: Iterable[Row], numeric: list[int], width: int, doubts: list[str]
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...], tuple[int, ...]]:
    """The cells as a grid, the rows' numbers, the damaged rows and the rows that follow an empty one."""
    blocks: list[np.ndarray] = []
    block: list[list[str]] = []
    numbers: list[int] = []
    odd: dict[int, list[str]] = {}
    after_empty = set()
    needed = numeric[-1] + 1
    for number, cells in rows:
        if not (cells and cells[0].strip()) and not _width(cells):
            after_empty.add(len(numbers))
            continue
        if len(cells) != width:
            shifted = _width(cells) > width and any(map(is_value, cells[needed:]))
            if len(cells) < needed or shifted:
                odd[len(numbers)], cells = cells, []
            cells = (cells + [""] * width)[:width]
        numbers.append(number)
        block.append(cells)
        if len(block) == _BLOCK_ROWS:
            blocks.append(np.array(block, dtype=TEXT))
            block = []
    grid = np.concatenate([*blocks, np.array(block, dtype=TEXT).reshape(-1, width)])

    end = len(grid)
    while end > 1:
        cells = odd.get(end - 1) or grid[end - 1].tolist()
        label = next(cell for cell in [*cells, "-"] if cell.strip())
        if _SUMMARY.match(label) and not _SUMMARY.match("".join(grid[0].tolist())):
            doubts.append(f"{source}, row {numbers[end - 1]} ({label!r}) is a summary and is left out.")
        elif _is_data(cells, numeric) or is_missing(label):
            break
        end -= 1
    odd_rows, breaks = (tuple(sorted(i for i in marked if i < end)) for marked in (odd, after_empty))
    return grid[:end], np.array(numbers[:end]), odd_rows, breaks
