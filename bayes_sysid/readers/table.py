"""What every format is read into: labelled columns whose cells are interpreted only when selected."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ..errors import DataError, SysIdWarning

Key = str | int
Keys = Key | Sequence[Key]
Row = tuple[int, list[str]]  # the row's number in the file, and its cells
TEXT = np.dtypes.StringDType()

_NAME_AND_UNIT = re.compile(r"(.*\S)\s*(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\])")
_BRACKETS = str.maketrans("（）［］【】〔〕", "()[][][]")  # as East Asian keyboards type them
_SUBSCRIPT = re.compile(r"\d\d+|[02-9]|[tkn]([-+]\d+)?")


class UnevenError(DataError):
    """A gap or uneven time, still without its remedy. A grid of this `step`, or this `dt` alone, may be one.

    `otherwise` is what to do if the finding itself is mistaken.
    """

    def __init__(
        self, finding: str, step: float | None = None, dt: float | None = None, otherwise: str = ""
    ) -> None:
        super().__init__(finding)
        self.step, self.dt, self.otherwise = step, dt, otherwise

    def with_remedies(self, remedies: Sequence[str]) -> DataError:
        remedies = remedies or ["Correct the rows in question, or leave out the channel."]
        return DataError(" ".join([str(self), *remedies, self.otherwise]).rstrip())


class Dialect(NamedTuple):
    """What the user said about how a file is written. None is found from the file."""

    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    sheet: str | int | None = None


class Column(NamedTuple):
    label: str  # as written in the file; empty if there is no header
    name: str
    unit: str
    cells: np.ndarray  # numbers, dates, durations or text
    aliases: tuple[str, ...] = ()  # other names that select it, such as that of its matrix


class IndexCheck(NamedTuple):
    """What the index of a pandas object says about time."""

    breaks: tuple[int, ...] = ()  # the rows that do not follow their predecessor
    cause: str = ""  # describes the first of them
    certain: bool = False  # whole numbers may be mere row labels
    step: float | None = None  # of dates or durations, in seconds
    times: np.ndarray | None = None


class Table(NamedTuple):
    source: str  # how messages name the file
    format: str
    columns: tuple[Column, ...]
    rows: np.ndarray  # the file's own number for each row
    counted: str = "row"  # or "index", if those numbers start at 0
    damaged: tuple[int, ...] = ()  # rows with too few or too many fields; their cells are blanked
    after_empty: tuple[int, ...] = ()  # for each empty row, which may be a lost sample, the row after it
    marks: str = ""  # the decimal marks that the file is seen to use
    time: int | None = None  # the column that is known to be time
    dt: float | None = None  # a sampling time stored in the file
    dt_unit: str = ""
    stray_dt: str = ""  # names one that may belong to something else
    doubts: tuple[str, ...] = ()  # what deserves a warning once the table is used
    labels: IndexCheck = IndexCheck()  # of a frame's rows
    kind: str = "column"  # or "tag", if the columns were gathered from a long table

    def where(self, index: int) -> str:
        return f"{self.source}, {self.counted} {self.rows[index]}"

    def title(self, position: int) -> str:
        label = self.columns[position].label
        return f"{self.kind} {label or position!r}"

    def without_time(self) -> str:
        """How to set the stamps aside, as the start of "... give `dt`"."""
        if self.time is None and not self.labels.certain:
            return "leave out `time` and "
        frame = "the frame" if self.format == "frame" else "pd.read_parquet(...)"
        return f"use bs.Data.from_frame on {frame}.reset_index(drop=True), leave out `time` and "

    def require_same_length(self, positions: Sequence[int]) -> None:
        lengths = {len(self.columns[position].cells): self.title(position) for position in positions}
        if len(lengths) > 1:
            found = " and ".join(f"{title} has {length} rows" for length, title in lengths.items())
            raise DataError(f"{self.source}: {found}. Select columns of the same length.")

    def find(self, key: Key) -> list[int]:
        """The positions that `key` selects: one, or all the columns of a matrix."""
        if isinstance(key, str):
            found = self._named(key)
            if found:
                return found
            if not key.strip().isdecimal():
                raise DataError(f"{self.source} has no {self.kind} {key!r}. {self._listing()}")
        elif isinstance(key, bool) or not isinstance(key, Integral):
            raise DataError(f"Select a column by its name or 0-based position, not by {key!r}.")
        if not 0 <= int(key) < len(self.columns):
            raise DataError(f"{self.source} has no {self.kind} at position {key}. {self._listing()}")
        return [int(key)]

    def _named(self, key: str) -> list[int]:
        for spell in (str.strip, fold):
            wanted = spell(key)
            if not wanted:
                return []
            for field in ("label", "name"):
                found = [i for i, c in enumerate(self.columns) if spell(getattr(c, field)) == wanted]
                if len(found) > 1:
                    raise DataError(
                        f"In {self.source}, {key!r} fits the columns at positions {found}. "
                        "Select one by its full name or its position."
                    )
                if found:
                    return found
            found = [i for i, c in enumerate(self.columns) if wanted in map(spell, c.aliases)]
            if len({self.columns[i].aliases for i in found}) > 1:
                raise DataError(f"In {self.source}, {key!r} fits several variables. {self._listing()}")
            if found:
                return found
        return []

    def _listing(self) -> str:
        if not any(column.label for column in self.columns):
            return f"Its columns have no names: use positions 0 to {len(self.columns) - 1}."
        shown = ", ".join(f"{i}: {column.label!r}" for i, column in enumerate(self.columns[:40]))
        return f"Its {self.kind}s are {shown}{', ...' if len(self.columns) > 40 else ''}."


def labelled(label: str, cells: np.ndarray, unit: str = "", alias: str = "") -> Column:
    """A column whose label may end in a unit, as in "Heater 1 (%)" but not "y(t)" or "x[2]"."""
    label = " ".join(label.split())
    name = label
    if match := _NAME_AND_UNIT.fullmatch(label.translate(_BRACKETS)):
        inside = (match[2] or match[3] or "").strip()
        attached = label[len(match[1])] != " "
        if not (_SUBSCRIPT.fullmatch(inside) or inside == "1" and attached):
            name, unit = match[1], unit or inside
    unit = unit.strip().translate(_BRACKETS)
    if unit[:1] + unit[-1:] in ("()", "[]"):
        unit = unit[1:-1].strip()
    return Column(label, name, "" if unit == "-" else unit, cells, (alias,))


def warn(message: str) -> None:
    warnings.warn(message, SysIdWarning, stacklevel=4)


def fold(text: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", text).casefold())
