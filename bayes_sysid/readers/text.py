"""Delimited text: its separator and its comments. The csv module cuts it into cells."""

import contextlib
import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

import numpy as np

from ..errors import DataError
from .archives import require_size
from .cells import MOMENT, NUMBER, is_missing, is_value, without_unit
from .layout import HEAD_ROWS, Grid, build_table
from .serial import is_serial_log, read_serial_log
from .table import TEXT, Dialect, Table

# Of the encodings that fit, the lowest rank wins. `best()` takes short UTF-8 for Windows-1252, and GBK for UTF-16.
_ENCODINGS = {"utf_8": 0, "cp1252": 1, "latin_1": 2, "utf_16": 3, "utf_16_le": 3, "utf_16_be": 3, "utf_32": 3}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_COMMENT = re.compile(r"\s*(?:#+|%+|//|```)")
_WORD = re.compile(r'"[^"]*"|[^\s(\[\d][^\s]*(?:\s+[(\[]\S*)+|[^ \t]+')  # "Time (s)" is one word
_DATE_AND_CLOCK = re.compile(r"(?<!\S)(\d{1,4}[-/.]\d\d?[-/.]\d{1,4} \d\d?:\d\d\S*)")
_FORMATS = {",": "csv", ";": "csv (semicolons)", "\t": "tsv", " ": "whitespace"}
_CHUNK_ROWS = 500  # that are held as Python lists at once


def read_text(source: str, content: bytes, dialect: Dialect) -> Table:
    lines = _lines(source, content, dialect.encoding)
    lines[: dialect.skip_rows] = [""] * min(dialect.skip_rows, len(lines))
    if is_serial_log(lines):
        return read_serial_log(source, lines)
    separator = dialect.separator
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or declared[1], ""
    separator = separator or _find_separator(source, lines, dialect.decimal)
    if separator == " ":
        _quote_dates(lines)
        _quote_names(lines)
    no_digit_first = [number for number, line in enumerate(lines, 1) if not "0" <= line < ":"]
    comments = {number: lines[number - 1] for number in no_digit_first if _is_comment(lines[number - 1])}
    spaces = " " if separator == "\t" else None  # a row of tabs is empty, but not blank
    blank = [number for number in no_digit_first if not lines[number - 1].strip(spaces)]
    numbers = np.delete(np.arange(1, len(lines) + 1), [number - 1 for number in (*comments, *blank)])

    def comment_above(row: int) -> list[str]:
        number = next((n for n in range(row - 1, 0, -1) if lines[n - 1].strip()), 0)
        return _split(_COMMENT.sub("", comments.get(number, ""), count=1), separator)

    def body_from(row: int, width: int) -> Grid:
        """A row that was switched off may be a lost sample. In a single column, so may a blank line."""
        lost = blank if width == 1 else []
        for number, line in comments.items():
            cells, lines[number - 1] = _split(line.lstrip("#%/ "), separator), ""
            if len(cells) in (width, width + 1) and 2 * sum(map(is_value, cells)) > width:
                lost.append(number)
        chosen = np.sort(np.r_[numbers, lost].astype(int))
        return _tokenise(source, lines, chosen[chosen >= row], separator, width + 1)

    top = numbers[:HEAD_ROWS]
    widest = max((len(lines[number - 1].split(separator.strip(" ") or None)) for number in top), default=1)
    head = zip(*_tokenise(source, lines[: top.max(initial=0)], top, separator, widest), strict=True)
    rows = [(int(number), cells[:fields].tolist()) for number, cells, fields in head]
    return build_table(source, _FORMATS.get(separator, "csv"), rows, body_from, comment_above)


def _lines(source: str, content: bytes, encoding: str | None) -> list[str]:
    from charset_normalizer import from_bytes

    text = ""
    if encoding:
        with contextlib.suppress(UnicodeError, LookupError):
            text = content.decode(encoding)
    else:
        matches = from_bytes(content, cp_isolation=[*_ENCODINGS], threshold=3.0, preemptive_behaviour=False)
        text = str(min(matches, key=lambda match: _ENCODINGS[match.encoding], default=""))
    if not text or len(_CONTROL.findall(text[:4096])) > 0.05 * len(text[:4096]):
        raise DataError(
            f"{source} is not text in {encoding or 'a usual encoding'}. It is cut short, needs another `encoding`, "
            "or is a binary file of an unknown kind: save that as CSV, .mat, .npz, .xlsx or Parquet."
        )
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    require_size(source, text.count("\n"), "cells")
    if len(re.findall(r"# name: \S+\n# type: ", text)) > 1:
        raise DataError(f"{source} holds several variables in Octave's text format. Use save -v7 in Octave.")
    return text.replace("\0", "\ufffd").split("\n")  # NumPy would drop a null from a cell's end


def _tokenise(source: str, lines: list[str], numbers: np.ndarray, separator: str, width: int) -> Grid:
    """The first `width` fields of the lines that have these `numbers`. A quoted cell may run over several."""
    require_size(source, len(numbers) * width, "cells")
    chosen = (lines[number - 1] for number in numbers)
    if separator == " ":
        chosen = (line.replace("\t", " ").strip(" ") for line in chosen)
    # The last entry spoils a number that was cut short inside its quotes, and is otherwise never read.
    ended = chain((line + "\n" for line in chosen), ["#"])
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    cells, starts, fields = np.zeros((len(numbers), width), dtype=TEXT, order="F"), [0], []

    def rows() -> Iterator[list[str]]:
        while reader.line_num < len(numbers):
            row = next(reader)
            if reader.line_num > starts[-1] + 1 and _swallows_rows(row, separator):
                raise csv.Error
            starts.append(reader.line_num)
            fields.append(min(len(row) or 1, width))
            yield row

    try:
        while chunk := list(islice(rows(), _CHUNK_ROWS)):
            for index, column in enumerate(islice(zip_longest(*chunk, fillvalue=""), width)):
                cells[len(fields) - len(chunk) : len(fields), index] = column
    except csv.Error:  # the reader raises it too, for a cell of endless length
        place = f"{source}, row {numbers[starts[-1]]}"
        raise DataError(f"{place}: a quote is not closed and swallows rows. Remove it.") from None
    return Grid(numbers[starts[:-1]], cells[: len(fields)], np.array(fields, dtype=int))


def _swallows_rows(row: list[str], separator: str) -> bool:
    later_lines = (line.split(separator) for cell in row for line in cell.split("\n")[1:])
    return any(len(parts) > 1 and any(map(is_value, parts)) for parts in later_lines)


def _is_comment(line: str) -> bool:
    """A line that starts with a comment sign, unless that is a spreadsheet's #N/A or the unit %."""
    if not _COMMENT.match(line):
        return False
    first = re.split(r"[,;\t |]", line.strip(), maxsplit=1)[0]
    return not (is_missing(first) or re.match(r"\s*(?:[#%][,;]|#{4,}[,;\t]\s*[-+]?\d)", line))


def _split(line: str, separator: str) -> list[str]:
    """The cells of one line, to try a separator or to look into a comment."""
    if separator == " ":
        return [word.strip('"') for word in _WORD.findall(line)]
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _find_separator(source: str, lines: list[str], decimal: str | None) -> str:
    """The separator that leaves the most digits inside cells that are values."""
    spread = lines[:: len(lines) // 200 * 2 + 1]
    sample = [line for line in spread if re.search(r"\d", line) and not _is_comment(line)]
    sample = sample[len(sample) // 2 :]

    def score(separator: str) -> int:
        rows = [_split(line, separator) for line in sample]
        rows = [cells for cells in rows if len(cells) > 1 and (separator != "\t" or any(cells[1:]))]
        values = [cell for cells in rows for cell in cells if is_value(without_unit(cell)[0])]
        return len(re.findall(r"\d", "".join(values))) if 2 * len(rows) >= len(sample) else 0

    commas_allowed = decimal != "," or any('"' in line for line in sample)
    scores = {separator: score(separator) for separator in ";\t|" + "," * commas_allowed}
    best = max(scores, key=scores.__getitem__)
    words = [word for line in sample for word in _split(line, " ")]
    spaced = len(words) >= 1.5 * len(sample)
    if best == "," and all(NUMBER.fullmatch(w) and w.strip(",") == w for w in words if "," in w):
        if spaced:
            return " "
        if decimal is None and not any('"' in line or line.count(",") > 1 for line in sample):
            _refuse_lone_comma(source, lines)
    if best == "\t" and all(map(is_value, words)) and score(" ") > scores[best]:
        return " "
    if scores[best]:
        return best
    return " " if spaced and not all(MOMENT.fullmatch(line.strip()) for line in sample) else ";"


def _refuse_lone_comma(source: str, lines: list[str]) -> None:
    """Rows like 1,5 under a single name are one column or two."""
    first = next((index for index, line in enumerate(lines) if NUMBER.fullmatch(line.strip())), 0)
    above = [line for line in lines[:first] if line.strip() and not _is_comment(line)]
    if above and "," not in above[-1]:
        raise DataError(
            f"{source}, row {first + 1}: {lines[first].strip()!r} is ambiguous, as the row above has one name. "
            'Pass decimal="," if this is one column, or separator="," if there are two.'
        )


def _quote_dates(lines: list[str]) -> None:
    """Keep "2024-01-31 12:00" in one cell where the header has one name for it."""
    above: list[int] = []
    for line in filter(str.strip, lines[:200]):
        count = len(_split(line.lstrip("#% "), " "))
        if (
            not _is_comment(line)
            and _DATE_AND_CLOCK.search(line)
            and any(map(NUMBER.fullmatch, line.split()))
        ):
            if count - 1 in above[-2:]:
                lines[:] = [_DATE_AND_CLOCK.sub(r'"\1"', line) for line in lines]
            return
        above.append(count)


def _quote_names(lines: list[str]) -> None:
    """Keep "Time (s)" in one cell, and "Heater 1" where wider gaps part the names."""
    for index, line in enumerate(lines[:200]):
        cells = _split(line, " ")
        if cells and not NUMBER.fullmatch(cells[0]) and not _is_comment(line):
            names = re.split(r"\s{2,}|\t", line.strip())
            below = [row.split() for row in lines[index + 1 : index + 4]]
            aligned = {len(row) for row in below if row and all(map(is_value, row))} == {len(names)}
            lines[index] = " ".join(
                '"' + cell.replace('"', "") + '"' for cell in (names if aligned else cells)
            )
