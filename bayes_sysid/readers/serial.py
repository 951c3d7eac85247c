"""Logs from a serial port, in which each value bears its name: t:0.25,out:1.00 or t=0.25 out=1."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .archives import require_size
from .cells import MOMENT, decimal_marks, is_value, without_unit
from .table import TEXT, Table, labelled

_WORD = r"[^\W\d][\w.]*"
_UNIT = r"(?: ?[(\[][^()\[\]]{1,20}[)\]])?"
# After a separator a name may have several words. After a mere blank, the word before may be a unit.
_NAME = re.compile(rf"(?:(?:^|[,;|\t>])\s*({_WORD}(?: \w+){{0,3}}{_UNIT})| ({_WORD}{_UNIT})) ?[:=]")
_PADDING = " \t,;|>"


class _Line(NamedTuple):
    before: str  # the text ahead of the first name
    pairs: list[tuple[str, str]]


def is_serial_log(lines: list[str]) -> bool:
    """Whether most lines with a digit consist of named values. Titles such as "Gain: 2" have no name in common."""
    spread = lines[:: len(lines) // 200 * 2 + 1]
    sample = [_parse(line[:2000]) for line in spread if re.search(r"\d", line)]
    named = [line for line in sample if _holds_values(line)]
    names = Counter(name for line in named for name, _ in line.pairs)
    recurring = [line for line in named if names[line.pairs[0][0]] > 1]
    return 2 * len(recurring) > len(sample)


def read_serial_log(source: str, lines: list[str]) -> Table:
    parsed = {number: line for number, line in enumerate(map(_parse, lines), 1) if _holds_values(line)}
    counts = Counter(name for line in parsed.values() for name, _ in line.pairs)
    names = [name for name in counts if counts[name] > 1]  # not a greeting's, nor a name that was cut in two
    rows = list(_rows(parsed, set(names)))

    usual = {name for name in names if counts[name] > 0.5 * len(rows)}
    doubts = []
    for end in (0, -1):
        if len(rows) > 2 and not usual <= rows[end][1].keys():
            doubts.append(f"{source}, row {rows.pop(end)[0]} is incomplete, and is left out.")
    require_size(source, len(rows) * len(names), "cells")
    columns = [labelled(name, np.array([row.get(name, "") for _, row in rows], TEXT)) for name in names]
    stamps = [_stamp(parsed[number]) for number, _ in rows]
    if any(stamps):
        columns.append(labelled("timestamp", np.array(stamps, TEXT)))
    marks = decimal_marks(cell for _, row in rows[:200] for cell in row.values())
    numbers = np.array([number for number, _ in rows])
    return Table(source, "named values", tuple(columns), numbers, marks=marks, doubts=tuple(doubts))


def _parse(line: str) -> _Line:
    before, *rest = _NAME.split(line)
    names = [first or second for first, second in zip(rest[0::3], rest[1::3], strict=True)]
    return _Line(before, list(zip(names, (value.strip(_PADDING) for value in rest[2::3]), strict=True)))


def _holds_values(line: _Line) -> bool:
    """Bare numbers ahead of the names would be a table with a column of remarks."""
    if re.search(r"\d", line.before) and not _stamp(line):
        return False
    return any(is_value(without_unit(value)[0]) for _, value in line.pairs)


def _stamp(line: _Line) -> str:
    """The time that a terminal puts ahead of a line, as in "12:00:01.250 -> " or "[12:00:01]"."""
    text = line.before.strip(f"{_PADDING}[]-")
    return text if MOMENT.fullmatch(text) else ""


def _rows(parsed: dict[int, _Line], names: set[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """A row ends with its line, or where a name returns. If each value has a line, only the latter counts."""
    line_per_value = 2 * sum(len(line.pairs) == 1 for line in parsed.values()) > len(parsed)
    start = 0
    row: dict[str, str] = {}
    for number, line in parsed.items():
        for name, value in line.pairs:
            if name not in names:
                continue
            if row and (name in row or (number != start and not line_per_value)):
                yield start, row
                row = {}
            if not row:
                start = number
            row[name] = value
    if row:
        yield start, row
