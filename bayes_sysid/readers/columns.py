"""From a table and the user's choice of columns to the values and labels of a record."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from .codes import AS_DATA
from .missing import Reading, read_values
from .order import oldest_first
from .quality import quality_of
from .request import Request
from .steps import fallback_steps
from .table import Column, Keys, Table, UnevenError
from .time_steps import Sampling, describe_break, measure, untimed_doubts


class Choice(NamedTuple):
    """Positions of columns."""

    outputs: list[int]
    inputs: list[int]
    clock: list[int]


class Selection(NamedTuple):
    table: Table  # oldest row first
    choice: Choice
    readings: list[Reading]  # of the outputs, then the inputs
    sampling: Sampling


class Chosen(NamedTuple):
    """`arguments` are those of `Data`. Rows that are not `good` are unusable, and time jumps before `breaks`."""

    arguments: dict[str, Any]
    index_step: float | None
    good: np.ndarray
    breaks: list[int]
    doubts: tuple[str, ...]


def positions(table: Table, keys: Keys | None) -> list[int]:
    several: Any = keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    return [] if keys is None else [position for key in several for position in table.find(key)]


def find_columns(table: Table, request: Request) -> Choice:
    outs, ins, clock = (positions(table, keys) for keys in (request.outputs, request.inputs, request.time))
    clock = clock or ([] if table.time is None else [table.time])
    if not outs:
        raise DataError("`outputs` is empty. Select at least one column.")
    for position in outs + ins + clock:
        if (outs + ins + clock).count(position) > 1:
            raise DataError(f"{table.source}: {table.title(position)} is selected twice. Give it one role.")
    return Choice(outs, ins, clock)


def select(table: Table, choice: Choice, request: Request) -> Selection:
    signals = choice.outputs + choice.inputs
    table.require_same_length(signals + choice.clock)
    table = oldest_first(table, choice.clock, signals)
    readings = [
        read_values(table, position, request, quality_of(table, position, signals, request))
        for position in signals
    ]
    if choice.clock:
        sampling = measure(table, choice.clock, request.dialect, request.dt)
    else:
        doubts = [] if request.dt else untimed_doubts(table, signals)
        unit = "" if request.dt else table.dt_unit
        sampling = Sampling(
            request.dt or table.dt, unit, np.zeros(0), np.array(table.after_empty, int), doubts
        )
    return Selection(table, choice, readings, sampling)


def as_they_stand(selection: Selection, split: bool) -> Chosen:
    """The rows as samples. A gap is an error, unless the caller will `split` there."""
    table, choice, readings, sampling = selection
    breaks, doubts = sampling.breaks.tolist(), [*table.doubts, *sampling.doubts]
    problems = [(index, "the row has too few or too many fields") for index in table.damaged[:1]]
    if breaks and (choice.clock or table.labels.certain):
        cause = describe_break(sampling, breaks[0]) if choice.clock else table.labels.cause
        problems.insert(0, (breaks[0], cause))
    elif breaks and not split:
        before = "a jump in the index" if table.labels.breaks else "an empty row, or one commented out"
        doubts.append(
            f"{table.where(breaks[0])} follows {before}, and is taken as the next sample. "
            f"If samples were lost there, time is now closed up. "
            'Pass gaps="keep" to keep the gaps as missing samples.'
        )
    columns = dict(zip(choice.outputs + choice.inputs, (own.values for own in readings), strict=True))
    causes = dict(zip(columns, (own.causes for own in readings), strict=True))
    good = np.ones(len(readings[0].values), dtype=bool)
    for position, values in (columns | dict.fromkeys(choice.clock[:1], sampling.times)).items():
        missing = np.isnan(values)
        for index in np.flatnonzero(missing)[:1]:
            cell = str(table.columns[position].cells[index]).strip()
            found = f"{repr(cell[:60]) if cell else 'the value'} in {table.title(position)}"
            found += f" is missing or infinite ({missing.sum()} in all)"
            problems.append((index, causes.get(position, {}).get(index, found)))
        good &= ~missing
    if problems and not split:
        index, cause = min(problems, key=lambda problem: problem[0])
        guessed = any(cause in own.values() for own in causes.values())
        step, dt = fallback_steps(sampling.times if choice.clock else table.labels.times)
        found = f"{table.where(index)}: {cause}. A model needs evenly spaced samples."
        raise UnevenError(found, step, dt, AS_DATA if guessed else "")
    values, ny = np.nan_to_num(np.column_stack(list(columns.values()))), len(choice.outputs)
    arguments = {"y": values[:, :ny], "u": values[:, ny:], "dt": sampling.dt, "time_unit": sampling.unit}
    arguments |= channel_labels([own.column for own in readings], choice)
    doubts += [note for own in readings for note in own.notes]
    return Chosen(arguments, table.labels.step, good, breaks, tuple(doubts))


def channel_labels(columns: Sequence[Column], choice: Choice) -> dict[str, list[str]]:
    """The units and bare names of the outputs and inputs. Names are lengthened where two would be the same."""
    ny, units = len(choice.outputs), [column.unit for column in columns]
    names = [column.name or (f"y{i}" if i < ny else f"u{i - ny}") for i, column in enumerate(columns)]
    for form in ("{label}", "{label} #{position}"):
        names = [
            name if names.count(name) == 1 else form.format(label=column.label or name, position=position)
            for name, column, position in zip(names, columns, choice.outputs + choice.inputs, strict=True)
        ]
    outputs = {"output_names": names[:ny], "output_units": units[:ny]}
    return outputs | {"input_names": names[ny:], "input_units": units[ny:]}
