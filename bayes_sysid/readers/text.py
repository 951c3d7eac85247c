"""Delimited text: its encoding, its separator and its comments."""

import codecs
import csv
import re
from collections.abc import Iterator

from ..errors import DataError
from .cells import MOMENT, NUMBER, is_missing, is_value
from .layout import Row, build_table
from .table import Dialect, Table

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_COMMENT = re.compile(r"\s*(?:#+|%+|//|```)")
_WORD = re.compile(r'"([^"]*)"|([^ \t]+)')
_DATE_AND_CLOCK = re.compile(r"(?<!\S)(\d{1,4}[-/.]\d\d?[-/.]\d{1,4} \d\d?:\d\d\S*)")
_FORMATS = {",": "csv", ";": "csv (semicolons)", "\t": "tsv", " ": "whitespace"}


def read_text(source: str, content: bytes, dialect: Dialect) -> Table:
    decimal, _, separator, encoding, skip_rows, _ = dialect
    lines = _decode(source, content, encoding).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines[:skip_rows] = [""] * min(skip_rows, len(lines))
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or declared[1], ""
    chosen = separator or _find_separator(source, lines, decimal)
    if chosen == " ":
        _quote_dates(lines)

    def comments(row: int) -> list[str]:
        line = next((lines[i] for i in range(row - 2, -1, -1) if lines[i].strip()), "")
        marker = _COMMENT.match(line)
        return _split(line[marker.end() :], chosen) if marker else []

    rows = _spaced_rows(lines) if chosen == " " else _delimited_rows(source, lines, chosen)
    try:
        return build_table(source, _FORMATS.get(chosen, "csv"), rows, comments=comments, spaced=chosen == " ")
    except csv.Error as error:
        raise DataError(f"{source} is not a table ({error}). Look for an unclosed quote.") from None


def _decode(source: str, content: bytes, encoding: str | None) -> str:
    marked = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), None)
    if not marked and len(content) >= 8:
        for offset, name in enumerate(("utf-16-be", "utf-16-le")):
            if not any(content[offset:8:2]) and all(content[1 - offset : 8 : 2]):
                marked = name
    known = encoding or marked
    for name in [known] if known else ["utf-8", "cp1252", "latin-1"]:
        try:
            text = content.decode(name)
            break
        except (UnicodeError, LookupError) as error:
            if known:
                raise DataError(
                    f"{source} cannot be read as {known} ({error}). It is cut short, or needs another "
                    "`encoding`."
                ) from None
    start = text[:4096]
    if len(_CONTROL.findall(start)) > 0.05 * len(start) or not text.strip("\x00"):
        raise DataError(
            f"{source} is a binary file of an unknown kind. Save it as CSV, .mat, .npz, .xlsx or Parquet."
        )
    return text.lstrip("\ufeff").rstrip("\x1a")


def _is_comment(line: str) -> bool:
    """A line that starts with a comment sign, unless that is a spreadsheet's #N/A or the unit %."""
    if not _COMMENT.match(line):
        return False
    first = re.split(r"[,;\t |]", line.strip(), maxsplit=1)[0]
    return not (is_missing(first) or re.match(r"\s*(?:[#%][,;]|#{4,}[,;\t]\s*[-+]?\d)", line))


def _split(line: str, separator: str) -> list[str]:
    if separator != " ":
        return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    words: list[str] = []
    for quoted, bare in _WORD.findall(line):
        if words and bare[:1] in ("(", "[") and not (words[-1][:1] in "([" or is_value(words[-1])):
            words[-1] += " " + bare  # Time (s)
        else:
            words.append(quoted or bare)
    return words


def _find_separator(source: str, lines: list[str], decimal: str | None) -> str:
    """The separator that leaves the most digits inside cells that are values."""
    spread = lines[:: len(lines) // 200 * 2 + 1]
    sample = [line for line in spread if re.search(r"\d", line) and not _is_comment(line)]
    sample = sample[len(sample) // 2 :]

    def score(separator: str) -> int:
        rows = [_split(line, separator) for line in sample]
        rows = [cells for cells in rows if len(cells) > 1 and (separator != "\t" or any(cells[1:]))]
        if 2 * len(rows) < len(sample):
            return 0
        return sum(len(re.findall(r"\d", cell)) for cells in rows for cell in cells if is_value(cell))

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
    above = ""
    for number, line in enumerate(lines, 1):
        if NUMBER.fullmatch(line.strip()):
            if above and "," not in above:
                raise DataError(
                    f"{source}, row {number}: {line.strip()!r} is ambiguous, as the row above has one name. "
                    'Pass decimal="," if this is one column, or separator="," if there are two.'
                )
            return
        if line.strip() and not _is_comment(line):
            above = line


def _quote_dates(lines: list[str]) -> None:
    """Keep "2024-01-31 12:00" in one cell where the header has one name for it."""
    above: list[int] = []
    for line in lines[:200]:
        count = len(_split(line.lstrip("#% "), " "))
        stamped = not _is_comment(line) and _DATE_AND_CLOCK.search(line)
        if stamped and any(map(NUMBER.fullmatch, line.split())):
            if count - 1 in above[-2:]:
                lines[:] = [_DATE_AND_CLOCK.sub(r'"\1"', line) for line in lines]
            return
        if count:
            above.append(count)


def _spaced_rows(lines: list[str]) -> Iterator[Row]:
    width = 0
    for number, line in enumerate(lines, 1):
        if _is_comment(line):
            if _was_row(line, " ", width):
                yield number, []
            continue
        cells = line.split() if line.isascii() and not re.search(r'["(\[]', line) else _split(line, " ")
        if number < 200 and len(cells) > 1 and not any(map(NUMBER.fullmatch, cells[:1])):
            cells = _aligned_names(line, cells, lines[number : number + 3])
        if cells or width == 1:
            yield number, cells
        width = len(cells) or width


def _aligned_names(line: str, cells: list[str], below: list[str]) -> list[str]:
    """Names that hold single blanks, as in "Heater 1   Temperature 1", are parted by wider gaps."""
    names = re.split(r"\s{2,}|\t", line.strip())
    widths = {len(row.split()) for row in below if row.strip() and all(map(is_value, row.split()))}
    return names if widths == {len(names)} else cells


def _delimited_rows(source: str, lines: list[str], separator: str) -> Iterator[Row]:
    kept = ("#\n" if _is_comment(line) else line + "\n" for line in lines)
    reader = csv.reader(kept, delimiter=separator, skipinitialspace=True)
    last = width = 0
    for cells in reader:
        number, last = last + 1, reader.line_num
        if last > number and any(_holds_row(cell, separator) for cell in cells):
            raise DataError(f"{source}, row {number}: a quote is not closed and swallows rows. Remove it.")
        if len(cells) > 1 or lines[number - 1].strip() and cells != ["#"]:
            width = len(cells)
            yield number, cells
        elif _was_row(lines[number - 1], separator, width) if cells == ["#"] else width == 1:
            yield number, []  # in a single column, a blank line may be a missing value too


def _was_row(comment: str, separator: str, width: int) -> bool:
    """Whether the comment is a row of data that was switched off."""
    cells = _split(comment.lstrip("#%/ "), separator)
    return len(cells) == width and 2 * sum(map(is_value, cells)) > width


def _holds_row(cell: str, separator: str) -> bool:
    inner = (line.split(separator) for line in cell.split("\n")[1:])
    return any(len(parts) > 1 and any(map(is_value, parts)) for parts in inner)
