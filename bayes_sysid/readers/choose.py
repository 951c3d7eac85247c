"""The ways from a table to even samples: the rows as they stand, with their gaps kept, or on a new grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from .clocks import evident_clock
from .codes import AS_DATA
from .columns import Choice, Chosen, Selection, as_they_stand, channel_labels, find_columns, select
from .exports import counts_days
from .grid import Gridded, Signal, fill_rows, resample, signal_of
from .keep import number_rows, require_rising
from .missing import Reading
from .order import with_both_rows
from .request import Request
from .steps import exact_step, fastest_step
from .table import Table, UnevenError
from .tags import Tagged, from_long, from_pairs, is_date_and_clock, mixed_tags, other_clocks


def choose(table: Table, request: Request) -> Chosen:
    if request.long is not None:
        return _resampled(table, from_long(table, request), request)
    choice = find_columns(table, request)
    if not choice.clock and request.dt is None:
        choice = choice._replace(clock=evident_clock(table, choice.outputs + choice.inputs))
    if len(choice.clock) > 1 and not is_date_and_clock(table, choice.clock):
        return _resampled(table, from_pairs(table, choice, request), request)
    table = table._replace(doubts=(*table.doubts, *mixed_tags(table, choice, request)))
    selection = select(table, choice, request)
    table = selection.table._replace(doubts=(*selection.table.doubts, *other_clocks(selection)))
    selection = selection._replace(table=table)
    if request.resample is not None:
        return _resampled(table, _timed(selection), request)
    if choice.clock:
        inputs = [own.values for own in selection.readings[len(choice.outputs) :]]
        selection = selection._replace(sampling=with_both_rows(table, selection.sampling, inputs))
    return (
        _kept(selection, request)
        if request.gaps == "keep"
        else as_they_stand(selection, request.gaps == "split")
    )


def _kept(selection: Selection, request: Request) -> Chosen:
    table, choice, readings, sampling = selection
    step = exact_step(sampling.times) if sampling.breaks.size and request.dt is None else None
    if step and sampling.dt and step < 0.6 * sampling.dt:  # most steps skip some samples
        sampling = sampling._replace(dt=step, doubts=[])
    numbers, notes = number_rows(selection._replace(sampling=sampling))
    ny, values = len(choice.outputs), np.column_stack([own.values for own in readings])
    if numbers[-1] == len(numbers) - 1 and not notes and not np.isnan(values[:, ny:]).any():
        gridded = Gridded(values[:, :ny], values[:, ny:], [], [], [])
    else:
        signals = _signals(selection, numbers)
        gridded = fill_rows(signals[:ny], signals[ny:], numbers[~np.isnan(numbers)])
    clock = {"dt": sampling.dt, "time_unit": sampling.unit}
    chosen = _chosen(table, choice, readings, gridded, clock, [*sampling.doubts, *notes, *gridded.notes])
    return chosen._replace(index_step=None if table.labels.breaks else table.labels.step)


def _timed(selection: Selection) -> Tagged:
    """Signals that share one time: a column, a frame's index, or the rows at `dt`."""
    table, choice, readings, sampling = selection
    times, unit = sampling.times, sampling.unit
    notes: list[str] = []
    if choice.clock:
        require_rising(selection)
    elif sampling.dt is not None:
        numbers, notes = number_rows(selection)
        times = numbers * sampling.dt
    elif table.labels.times is not None and table.labels.certain and (np.diff(table.labels.times) >= 0).all():
        times, unit = table.labels.times, "s" if table.labels.step else ""
    else:
        raise DataError("`resample` needs to know when the rows were logged. Give `time`, or their own `dt`.")
    for row in np.flatnonzero(np.isnan(times))[:1]:
        notes.append(f"{table.where(row)} has no time, and is left out ({np.isnan(times).sum()} in all).")
    return Tagged(choice, readings, _signals(selection, times), unit, notes)


def _signals(selection: Selection, times: np.ndarray) -> list[Signal]:
    table, choice, readings, _ = selection
    return [
        signal_of(table.title(position), times, own.values, own.flagged, table.rows, table.counted)
        for position, own in zip(choice.outputs + choice.inputs, readings, strict=True)
    ]


def _resampled(table: Table, tagged: Tagged, request: Request) -> Chosen:
    choice, readings, signals, unit, notes = tagged
    ny = len(choice.outputs)
    step = request.resample or request.dt or _usual_step(signals[:ny], signals[ny:])
    first = signals[0].times
    if not unit and first[-1] > first[0] and counts_days(first[0], fastest_step(first)):
        notes.append(f"In {table.source}, time looks like a spreadsheet's, so `resample` and dt are in days.")
    gridded = resample(signals[:ny], signals[ny:], step, unit)
    grid = (
        f"{table.source} is put on a grid of {len(gridded.y):,} rows, with a step of {step:g} {unit}".rstrip()
    )
    other = "" if request.resample or request.dt else " (`resample` sets another)"
    notes = [*notes, " ".join([f"{grid}{other}.", *gridded.notes])]
    chosen = _chosen(table, choice, readings, gridded, {"dt": step, "time_unit": unit}, notes)
    complete = ~np.isnan(gridded.y).any(axis=1)
    if request.gaps == "error" and (gridded.breaks or not complete.all()):
        found = " ".join(gridded.losses) or f"An output has no reading in {(~complete).sum():,} of them."
        causes = "".join(f" The {cause}." for own in readings for cause in own.causes.values())
        raise UnevenError(f"{grid}. {found}{causes}", otherwise=AS_DATA if causes else "")
    return chosen._replace(good=complete) if request.gaps == "split" else chosen


def _usual_step(outputs: Sequence[Signal], inputs: Sequence[Signal]) -> float:
    """That of the fastest output, or of an input that is logged more often than any output."""
    most = max(len(signal.times) for signal in outputs)
    candidates = [*outputs, *(signal for signal in inputs if len(signal.times) > 1.5 * most)]
    steps = [fastest_step(signal.times) for signal in candidates if signal.times[-1] > signal.times[0]]
    if not steps:
        raise DataError("Time never advances for the outputs. Check `time`.")
    return min(steps)


def _chosen(
    table: Table,
    choice: Choice,
    readings: list[Reading],
    gridded: Gridded,
    clock: dict[str, Any],
    notes: list[str],
) -> Chosen:
    y, u, breaks, losses, _ = gridded
    notes = [*table.doubts, *(note for own in readings for note in own.notes), *notes]
    for row in table.damaged[:1]:
        notes.append(
            f"{table.where(row)} has too few or too many fields, so its values count as missing "
            f"({len(table.damaged)} in all)."
        )
    if losses:
        done = f"cut into {len(breaks) + 1} stretches" if breaks else "shortened"
        notes.append(
            f"{' '.join(losses)} The record is {done}, without the time at which an input is unknown."
        )
    for own, values in zip(readings, y.T, strict=False):
        if np.isnan(values).all():
            raise DataError(
                f"The output {own.column.label!r} has no value while the inputs are known. {' '.join(losses)}"
            )
    stretch = np.searchsorted(breaks, np.arange(len(y)), side="right")
    good = np.isin(stretch, stretch[~np.isnan(y).all(axis=1)])  # a stretch without any output tells nothing
    arguments = {
        "y": y,
        "u": u,
        "gaps": "keep",
        **clock,
        **channel_labels([own.column for own in readings], choice),
    }
    return Chosen(arguments, None, good, breaks, tuple(notes))
