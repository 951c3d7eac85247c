"""What particular programs write: LabVIEW, oscilloscopes, R, spreadsheets and weather stations."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from .cells import NUMBER, is_value, without_unit
from .table import Row

_SUMMARY = re.compile(
    r"((grand )?totals?|sum|summe|average|avg|mean|median|(min|max)(imum)?|count|std(dev)?)\b", re.IGNORECASE
)
_ROUND_STEPS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600)
_STEP = re.compile(r"\s*(increment|delta_x|sampl(e|ing) (interval|period)):?\s*", re.IGNORECASE)


def label_of(cells: list[str]) -> str:
    return next((cell.strip() for cell in cells if cell.strip()), "")


def table_rows(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The rows that may belong to the table, without their cells' units, and those named like Min or Max."""
    ends = [i + 1 for i, (_, cells) in enumerate(rows) if cells[0] == "***End_of_Header***"]
    start = max(ends[:2], default=0)  # LabVIEW writes two blocks of settings
    rows = [(number, list(cells)) for number, cells in rows[start:]]
    later = [cells for _, cells in rows[len(rows) // 2 :][:50]]
    units = Counter((i, without_unit(cell)[1]) for cells in later for i, cell in enumerate(cells))
    for position, unit in (pair for pair, count in units.items() if pair[1] and 2 * count > len(later)):
        for cells in (cells for _, cells in rows if position < len(cells)):
            number, own = without_unit(cells[position])
            cells[position] = number if own == unit else cells[position]  # a name such as "10 m" stays
    labels = Counter(label_of(cells) for _, cells in rows)
    named = {label for label in labels if labels[label] == 1 and _SUMMARY.fullmatch(label.rstrip(".:"))}
    summaries = [row for row in rows if label_of(row[1]) in named and any(map(is_value, row[1]))]
    return [row for row in rows if row not in summaries], summaries


def is_total(cells: list[str], table: np.ndarray) -> bool:
    """Whether a last row sums up the `table`. A label that recurs, such as "Mean flow", is a tag."""
    label = label_of(cells)
    if not _SUMMARY.match(label) or _SUMMARY.match(label_of(table[0].tolist())):
        return False
    return bool((np.strings.strip(table) == label).sum() <= 3)


def has_row_labels(names: list[str], body: list[list[str]], format: str, marks: str) -> bool:
    """Whether `names` lack one for the first column, as in R. Then that column counts or labels the rows."""
    if any(is_value(without_unit(name)[0]) for name in names) or len(set(names)) < len(names):
        return False
    labels = [cells[0].strip() for cells in body[:3]]
    if format == "whitespace":  # a title may have that many words by chance
        return labels == ["1", "2", "3"] or not any(map(is_value, labels))
    counting = all(map(str.isdecimal, labels)) and set(np.diff(list(map(int, labels)))) == {1}
    labelled = counting or not any(map(NUMBER.fullmatch, labels))
    return labelled and (format != "csv" or "." in marks)  # else a comma may be a decimal mark


def stated_step(above: list[list[str]], body: list[list[str]]) -> float | None:
    """The sampling time that an instrument writes beside or below a word such as "Increment".

    The settings stand `above` the data, or, from a Tektronix oscilloscope, beside the first rows of the `body`.
    """
    found = []
    for cells, below in zip(above, above[1:], strict=False):
        for i in (i for i, cell in enumerate(cells) if _STEP.fullmatch(cell)):
            found += cells[i + 1 : i + 2] + below[i : i + 1]
    beside = [after for cells in body for cell, after in pairwise(cells) if _STEP.fullmatch(cell)]
    if len(beside) == 1:  # a word that recurs is a tag
        found += beside
    for cell in found:
        if re.fullmatch(r"\+?\d+([.,]\d*)?([eE][-+]?\d{1,3})?", cell.strip()):
            step = float(cell.replace(",", "."))
            return step if 0 < step < np.inf else None
    return None


def counts_days(first: float, step: float) -> bool:
    """Whether these are a spreadsheet's dates, or its durations at a round step."""
    seconds = round(min(step, 1) * 86400)
    whole = seconds > 0 and abs(step * 86400 - seconds) < 1e-3 and abs(step - round(step, 8)) > 1e-10
    return whole and (25569 < first < 73050 or seconds in _ROUND_STEPS)


def packed_seconds(values: np.ndarray) -> np.ndarray | None:
    """The seconds of numbers such as 202401311300, or None if these are no such stamps."""
    import pandas as pd

    first = f"{values[np.argmin(np.isnan(values))]:.1f}"
    if not re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d){0,4}\.0", first) or np.nansum(values % 1):
        return None
    day, clock = np.divmod(np.nan_to_num(values) * 10 ** (16 - len(first)), 1e6)
    hours, minutes, seconds = clock // 1e4, clock // 100 % 100, clock % 100
    days = pd.to_datetime((day + (len(first) == 8)).astype(int).astype(str), format="%Y%m%d", errors="coerce")
    times = (days - days.min()).total_seconds() + 3600 * hours + 60 * minutes + seconds
    times = np.where((hours <= 24) & (minutes < 60) & (seconds <= 60), times, np.nan)
    return times if np.isnan(times).sum() - np.isnan(values).sum() <= 0.01 * len(times) else None
