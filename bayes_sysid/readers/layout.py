"""Find the table among the rows of a text file or a sheet: titles, names, units, data and footer."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import NUMBER, UNIT, decimal_marks, is_missing, is_value, without_unit
from .table import Table, labelled

Row = tuple[int, list[str]]  # the row's number in the file, and its cells

HEAD_ROWS = 2000  # the layout is judged on this many rows
_SUMMARY = re.compile(
    r"\s*((grand )?totals?|sum|summe|average|avg|mean|median|mittelwert|(min|max)(imum)?|count|std(dev)?)\b",
    re.I,
)
_RULE = re.compile(r"[-=_+|: ]*[-=_]{3}[-=_+|: ]*")
_STEP = re.compile(r"\s*(increment|delta_x|sampl(e|ing) (interval|period)):?\s*", re.IGNORECASE)


class Grid(NamedTuple):
    """Rows cut into `cells`, with their `numbers` in the file and the count of `fields` that each had."""

    numbers: np.ndarray
    cells: np.ndarray
    fields: np.ndarray


class Header(NamedTuple):
    row: int
    names: list[str]
    units: list[str]
    aliases: list[str]


class Layout(NamedTuple):
    table: Table  # as yet without columns and rows
    header: Header
    first_row: int
    numeric: list[int]
    width: int  # the columns of the table
    fields: int  # of a usual row, with the empty ones at its end


def find_layout(
    source: str, format: str, head: Grid, comment_above: Callable[[int], list[str]] = lambda row: []
) -> Layout:
    """`comment_above(row)` gives the cells of a comment just above that row, which may be the header."""
    rows = [(int(n), cells[:count].tolist()) for n, cells, count in zip(*head, strict=True)]
    every = _without_units([row for row in rows if _width(row[1])])
    ends = [i + 1 for i, (_, cells) in enumerate(every) if cells[0] == "***End_of_Header***"]  # LabVIEW's
    filled = every[max(ends[:2], default=0) :]
    labels = Counter(_label(cells) for _, cells in filled)
    summaries = [row for row in filled if _is_summary(row[1]) and labels[_label(row[1])] == 1]
    filled = [row for row in filled if row not in summaries]
    numeric = _numeric_columns(filled)
    if not numeric:
        raise DataError(f"{source} has no rows of numbers. Check that the export finished.")
    start = _first_data_row(filled, numeric)
    first_row, body = filled[start][0], [cells for _, cells in filled[start:]]
    width = max(Counter(map(_width, body)).most_common(1)[0][0], numeric[-1] + 1)
    marks, doubts = decimal_marks(cell for cells in body[:200] for cell in cells), []

    header = _header(filled[:start], numeric)
    if start and _width(filled[start - 1][1]) == width - 1 > 1 and _has_row_labels(body, format, marks):
        number, names = filled[start - 1]
        if not header.names or format == "whitespace" and header.row == number:
            header = Header(number, ["", *names], [], [])
            doubts.append(
                f"{source}, row {number} has one name too few, so column 0 is taken for row labels."
            )
    if not header.names and _names_all(named := comment_above(first_row), numeric):
        header = Header(0, named, [], []) if _width(named) <= _width(body[0]) else header
    if format == "whitespace":
        header = _fit_spaced(header, body[0], numeric, width)
    if header.names:
        width = max(numeric[-1] + 1, _width(header.names))
    elif start and format != "whitespace":
        _refuse_narrow_header(source, filled[start - 1], numeric)
    if not (header.names and header.row):
        doubts += _first_row_doubts(source, first_row, body, numeric)
    doubts += [_left_out(source, *row) for row in summaries if header.row < row[0] < first_row]
    dt = _stated_step([cells for number, cells in every if number < first_row])
    table = Table(source, format, (), head.numbers, marks=marks, dt=dt, doubts=tuple(doubts))
    return Layout(table, header, first_row, numeric, width, Counter(map(len, body)).most_common(1)[0][0])


def build_table(layout: Layout, body: Grid) -> Table:
    """`body` begins at the layout's first row. A row with too few or too many fields is blanked."""
    table, header, _, numeric, width, usual = layout
    needed, doubts = numeric[-1] + 1, []
    given = (body.cells != "") & ~np.strings.isspace(body.cells)
    kept = np.flatnonzero(given.any(axis=1))
    while len(kept) > 1:  # the footer
        cells = body.cells[kept[-1]].tolist()
        if _SUMMARY.match(_label(cells)) and not _SUMMARY.match("".join(body.cells[0].tolist())):
            doubts.append(_left_out(table.source, body.numbers[kept[-1]], cells))
        elif _is_data([without_unit(cell)[0] for cell in cells], numeric) or is_missing(_label(cells)):
            break
        kept = kept[:-1]
    damaged = body.fields < needed
    for row in np.flatnonzero(given[:, width:].any(axis=1) & (body.fields > usual)):
        damaged[row] = any(map(is_value, body.cells[row, needed:]))
    body.cells[damaged] = ""
    rows = slice(len(kept)) if len(kept) > kept[-1] else kept  # a slice needs no copy
    names, units, aliases = (_pick(cells, list(range(width))) for cells in header[1:])
    columns = [labelled(names[i], body.cells[rows, i], units[i], aliases[i]) for i in range(width)]
    while not columns[0].label and not (columns[0].cells != "").any() and table.format == "xlsx":
        del columns[0]  # a sheet's margin
    return table._replace(
        columns=tuple(columns),
        rows=body.numbers[kept],
        damaged=tuple(np.flatnonzero(damaged[kept])),
        after_empty=tuple(np.repeat(np.arange(1, len(kept)), np.diff(kept) - 1)),
        doubts=(*table.doubts, *doubts),
    )


def _width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _pick(cells: list[str], numeric: list[int]) -> list[str]:
    return [cells[i].strip() if i < len(cells) else "" for i in numeric]


def _label(cells: list[str]) -> str:
    return next((cell.strip() for cell in cells if cell.strip()), "")


def _is_summary(cells: list[str]) -> bool:
    return bool(_SUMMARY.fullmatch(_label(cells).rstrip(".:"))) and any(map(is_value, cells))


def _left_out(source: str, number: int, cells: list[str]) -> str:
    return f"{source}, row {number} ({_label(cells)!r}) is a summary and is left out."


def _without_units(rows: list[Row]) -> list[Row]:
    """Take the unit off the cells of a column that is written like "19.5 °C". A name such as "10 m" stays."""
    later = rows[len(rows) // 2 :][:50]
    found = Counter((i, without_unit(cell)[1]) for _, cells in later for i, cell in enumerate(cells))
    for position, unit in (pair for pair, count in found.items() if pair[1] and 2 * count > len(later)):
        for cells in (cells for _, cells in rows if position < len(cells)):
            number, own = without_unit(cells[position])
            cells[position] = number if own == unit else cells[position]
    return rows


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
    return 2 * sum(bool(UNIT.fullmatch(cell)) for cell in given) >= len(given)


def _header(above: list[Row], numeric: list[int]) -> Header:
    above = [row for row in above if not _RULE.fullmatch(" ".join(row[1]))][-3:]
    pairs = list(zip(above, above[1:], strict=False))
    for (number, upper), (_, lower) in reversed(pairs):
        if _names_all(upper, numeric) and _are_units(lower):
            return Header(number, upper, lower, [])
    if pairs and _names_all(above[-2][1], numeric):
        (number, upper), (_, lower) = pairs[-1]
        picked = _pick(lower, numeric)
        if len(set(picked)) < len(picked) or not _names_all(lower, numeric):
            return Header(number, upper, lower, [])
        return Header(above[-1][0], lower, [], upper)
    if above and (_names_all(above[-1][1], numeric) or _width(above[-1][1]) > max(numeric[-1], 1)):
        return Header(above[-1][0], above[-1][1], [], [])
    return Header(0, [], [], [])


def _fit_spaced(header: Header, first: list[str], numeric: list[int], width: int) -> Header:
    """Keep the names only if there is one for each column: otherwise they would be shifted."""
    ends_in_text = width > numeric[-1] + 1
    if len(header.names) == width or ends_in_text and numeric[-1] < len(header.names) <= len(first):
        return header if len(header.units) == len(header.names) else header._replace(units=[])
    return Header(0, [], [], [])


def _has_row_labels(body: list[list[str]], format: str, marks: str) -> bool:
    """R begins each row with its number or label, and has no name for them. Commas may be decimal marks."""
    labels = [cells[0].strip() for cells in body[:3]]
    counting = all(map(str.isdecimal, labels)) and set(np.diff(list(map(int, labels)))) == {1}
    return (counting or not any(map(NUMBER.fullmatch, labels))) and (format != "csv" or "." in marks)


def _stated_step(above: list[list[str]]) -> float | None:
    """The sampling time that an instrument writes beside or below a word such as "Increment"."""
    for cells, below in zip(above, above[1:], strict=False):
        for i in (i for i, cell in enumerate(cells) if _STEP.fullmatch(cell)):
            for cell in _pick(cells, [i + 1]) + _pick(below, [i]):
                if re.fullmatch(r"\+?\d+([.,]\d*)?([eE][-+]?\d\d?)?", cell):
                    return float(cell.replace(",", ".")) or None
    return None


def _refuse_narrow_header(source: str, above: Row, numeric: list[int]) -> None:
    number, cells = above
    if sum(bool(cell.strip()) for cell in cells) > 1:
        raise DataError(
            f"{source}, row {number}: the header has {_width(cells)} names but the rows below have "
            f"{numeric[-1] + 1} fields. If commas are both separators and decimal marks, export the file "
            f"again with semicolons. To ignore this row, pass skip_rows={number}."
        )


def _first_row_doubts(source: str, number: int, body: list[list[str]], numeric: list[int]) -> list[str]:
    """Without a header, the first row may be one after all: 0,1,2 over fractions, or Gain,2.5."""
    counting = len(body[0]) > 1 and len(body) > 1 and body[0] == [str(i) for i in range(len(body[0]))]
    counting = counting and not any(cell.strip().lstrip("-").isdecimal() for cell in body[1])
    if counting or not all(is_value(cell) or is_missing(cell) for cell in _pick(body[0], numeric)):
        return [f"{source}, row {number} is read as data. If it is a heading, pass skip_rows={number}."]
    return []
