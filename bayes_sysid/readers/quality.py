"""Columns in which a historian or an OPC server says whether each value can be trusted."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .request import ONLY_LISTED, Request
from .table import TEXT, Column, Table, fold

_KIND = r"(?P<kind>quality|status|valid|good|questionable)(?:code|flag)?"
_NAMES = (
    re.compile(rf"(?:opc|data|is)?{_KIND}(?:\.?\d+)?(?P<signal>)"),
    re.compile(rf"(?P<signal>.+?)[-./:]?(?:opc)?{_KIND}"),
    re.compile(rf"{_KIND}[-./:]?(?P<signal>.+)"),
)
_VALUE_SUFFIX = re.compile(r"[-./:]?(value|val|pv)$")
_BAD_WORD = re.compile(r"bad|questionable|uncertain|doubtful|suspect|invalid|not ?good")
_TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
_OPC_GOOD = 192  # OPC DA sets these two bits for a good value
_OPC_UA_NOT_GOOD = 3 << 30  # OPC UA sets one of these two for any other, so its 0 is good


class Quality(NamedTuple):
    """The rows that are `bad` by the word of the column that has this `title`."""

    bad: np.ndarray
    title: str


class _Grader(NamedTuple):
    position: int
    kind: str
    signal: str  # the folded name of the signal that it speaks of, if it names one


def quality_of(table: Table, position: int, selected: Sequence[int], request: Request) -> list[Quality]:
    """What the table's quality columns say of one signal. A column that is `selected` is a signal itself."""
    if ONLY_LISTED in request.missing:
        return []
    column = table.columns[position]
    names = {fold(column.name), _VALUE_SUFFIX.sub("", fold(column.name))}
    graders = [
        grader
        for grader in _graders(table)
        if grader.position not in selected and len(table.columns[grader.position].cells) == len(column.cells)
    ]
    own = [grader for grader in graders if grader.signal and grader.signal in names]
    for kind in dict.fromkeys(grader.kind for grader in graders):
        nameless = [grader for grader in graders if grader.kind == kind and not grader.signal]
        following = [grader for grader in nameless if grader.position > position]
        own += nameless if len(nameless) == 1 else following[:1]  # one serves the whole row
    return [Quality(_bad_rows(table, grader), table.title(grader.position)) for grader in own]


def is_quality(column: Column) -> bool:
    return any(pattern.fullmatch(fold(column.name)) for pattern in _NAMES)


def _graders(table: Table) -> list[_Grader]:
    graders = []
    for position, column in enumerate(table.columns):
        matches = (pattern.fullmatch(fold(column.name)) for pattern in _NAMES)
        if match := next(filter(None, matches), None):
            graders.append(_Grader(position, match["kind"], match["signal"]))
    return graders


def _bad_rows(table: Table, grader: _Grader) -> np.ndarray:
    import pandas as pd

    cells = table.columns[grader.position].cells
    spelling_of_row, spellings = pd.factorize(cells.astype(TEXT).astype(object))
    words = [str(spelling).strip().lower() for spelling in spellings]
    bad = np.array([bool(_BAD_WORD.match(word)) for word in words])
    if grader.kind != "status":  # there, false may mean that a pump is off
        alarm = int(grader.kind == "questionable")
        bad |= [_TRUTH.get(word) == alarm for word in words]
    numbers = np.array([_number(word) for word in words])
    return bad[spelling_of_row] | _bad_numbers(table, grader, numbers[spelling_of_row])


def _number(word: str) -> float:
    try:
        return float(int(word, 16) if word.startswith("0x") else word.replace(",", "."))
    except (ValueError, OverflowError):
        return np.nan


def _bad_numbers(table: Table, grader: _Grader, numbers: np.ndarray) -> np.ndarray:
    """The codes that occur show the convention. Any other numbers are a measurement, such as steam quality."""
    given, none = np.abs(numbers) < 2**32, np.zeros(len(numbers), dtype=bool)
    codes = np.where(given, numbers, 0).astype(np.int64)
    distinct = set(np.unique(codes[given]).tolist())
    if len(distinct) < 2 or (numbers[given] % 1).any():
        return none
    if 0 in distinct and all(code == 0 or abs(code) >= 2**16 for code in distinct):
        return codes & _OPC_UA_NOT_GOOD != 0
    good = codes & _OPC_GOOD == _OPC_GOOD
    if 2 * np.count_nonzero(codes == _OPC_GOOD) > good.sum() and len(distinct) <= 16:
        return given & ~good
    if grader.kind == "status" or distinct not in ({0, 1}, {0, 100}):
        return none

    zero = given & (codes == 0)
    share = zero.sum() / given.sum()
    if grader.kind == "questionable" or (grader.kind == "quality" and share >= 0.9):  # a flag that is raised
        return given & ~zero
    if grader.kind == "quality" and share > 0.5:
        raise DataError(
            f"{table.source}: {table.title(grader.position)} is 0 in {share:.0%} of the rows, which may mean "
            f'good or bad. Write Good and Bad in it, or pass missing="{ONLY_LISTED}" to ignore it.'
        )
    return zero
