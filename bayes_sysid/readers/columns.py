"""From a table and the user's choice of columns to the values and labels of a record."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, require_number
from .cells import to_numbers
from .table import Dialect, Key, Table
from .time_steps import TIME_NAME, describe_break, measure

Keys = Key | Sequence[Key]


class Chosen(NamedTuple):
    """`arguments` are those of `Data`. Rows that are not `good` miss a value, and time jumps before `breaks`."""

    arguments: dict[str, Any]
    index_step: float | None
    good: np.ndarray
    breaks: list[int]
    doubts: tuple[str, ...]


def choose_columns(
    table: Table, keys: Sequence[Any], dt: float | None, remedy: str, split: bool, dialect: Dialect
) -> Chosen:
    """`keys` select the inputs, outputs and time. Unless the caller will `split` at a gap, `remedy` is advised."""
    decimal, day_first = dialect.decimal, dialect.day_first
    dt = None if dt is None else require_number("dt", dt)
    ins, outs, clock = (_positions(table, side) for side in keys)
    if not clock and table.time is not None:
        clock = [table.time]
    _check_choice(table, ins, outs, clock)
    values = {position: to_numbers(table, position, decimal) for position in outs + ins}
    y, u = (np.nan_to_num([values[position] for position in side]).T for side in (outs, ins))

    breaks, problems, doubts, unit = [], [], [], ""
    if clock:
        sampling = measure(table, clock, decimal=decimal, day_first=day_first, dt=dt)
        dt, unit, doubts, breaks = sampling.dt, sampling.unit, sampling.doubts, sampling.breaks.tolist()
        values[clock[0]] = sampling.times
        problems += [(index, describe_break(sampling, index)) for index in breaks[:1]]
    else:
        breaks = list(table.after_empty)
        dt = dt or table.dt
        if table.index_break:
            problems.append((breaks[0], table.index_break))
        doubts = _untimed_doubts(table, ins + outs, dt, split, remedy)

    problems += [(index, "the row has too few or too many fields") for index in table.damaged[:1]]
    good = np.ones(len(y), dtype=bool)
    for position, column in values.items():
        missing = np.isnan(column)
        if missing.all():
            raise DataError(f"{table.source}: {table.title(position)} has no values. Select another.")
        if missing.any():
            cause = f"the value in {table.title(position)} is missing or infinite ({missing.sum()} in all)"
            problems.append((int(missing.argmax()), cause))
        good &= ~missing
    if problems and not split:
        index, cause = min(problems, key=lambda problem: problem[0])
        raise DataError(f"{table.where(index)}: {cause}. A model needs evenly spaced samples. {remedy}")

    names = _channel_names(table, outs, ins)
    arguments: dict[str, Any] = {"y": y, "u": u if ins else None, "dt": dt, "time_unit": unit}
    for side, positions, own in (("output", outs, names[: len(outs)]), ("input", ins, names[len(outs) :])):
        arguments |= {f"{side}_names": own, f"{side}_units": [table.columns[i].unit for i in positions]}
    return Chosen(arguments, table.index_step, good, breaks, (*table.doubts, *doubts))


def _positions(table: Table, keys: Keys | None) -> list[int]:
    if keys is None:
        return []
    several = keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    return [position for key in several for position in table.find(key)]


def _check_choice(table: Table, ins: list[int], outs: list[int], clock: list[int]) -> None:
    if not outs:
        raise DataError("`outputs` is empty. Select at least one column.")
    chosen = outs + ins + clock
    for position in chosen:
        if chosen.count(position) > 1:
            raise DataError(f"{table.source}: {table.title(position)} is selected twice. Give it one role.")
        length, first = (len(table.columns[i].cells) for i in (position, chosen[0]))
        if length != first:
            raise DataError(
                f"{table.source}: {table.title(position)} has {length} rows and {table.title(chosen[0])} "
                f"has {first}. Select columns of the same length."
            )


def _untimed_doubts(table: Table, chosen: list[int], dt: float | None, split: bool, remedy: str) -> list[str]:
    doubts = []
    if table.after_empty and not split:
        before = "a jump in the index" if table.rows is None else "an empty row, or one that is commented out"
        doubts.append(
            f"{table.where(table.after_empty[0])} follows {before}, and is taken as the next sample. "
            f"If samples were lost there, time is now closed up. {remedy}"
        )
    for position, column in enumerate(table.columns if dt is None else ()):
        if TIME_NAME.fullmatch(column.name) and column.name != "T" and position not in chosen:
            doubts.append(
                f"{table.source}: dt is set to 1, and {table.title(position)} is not checked for gaps. "
                f"Pass time={column.label!r}, or give `dt`."
            )
            break
    return doubts


def _channel_names(table: Table, outs: list[int], ins: list[int]) -> list[str]:
    """Bare names, lengthened only where two would be the same."""
    chosen = outs + ins
    defaults = [f"y{i}" for i in range(len(outs))] + [f"u{i}" for i in range(len(ins))]
    names = [table.columns[at].name or default for at, default in zip(chosen, defaults, strict=True)]
    for form in ("{label}", "{label} #{position}"):
        names = [
            name if names.count(name) == 1 else form.format(label=table.columns[i].label or name, position=i)
            for name, i in zip(names, chosen, strict=True)
        ]
    return names
