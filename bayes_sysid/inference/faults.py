"""The values that a fit set aside, and the words in which it says what it did unasked."""

from typing import NamedTuple

import numpy as np

from ..data.missing import LISTED, listed
from ..model.given import DISTURBANCE
from ..model.problem import Problem
from ..structures.disturbance import KINDS


class Fault(NamedTuple):
    """Values of one channel that a fit did not take at face value.

    Attributes
    ----------
    kind
        "spike". An output's spikes were treated as missing, and an input's were replaced by the value before.
    record
        The record's place among those that were fitted, counted from 0.
    channel
        The name of the output or the input.
    rows
        Their rows in that record, counted from 0.
    """

    kind: str
    record: int
    channel: str
    rows: np.ndarray


def faults_of(problem: Problem) -> list[Fault]:
    names = (*problem.records[0].output_names, *problem.records[0].input_names)
    return [
        Fault("spike", index, names[channel], spikes[spikes[:, 1] == channel, 0])
        for index, spikes in enumerate(problem.learned.spikes)
        for channel in np.unique(spikes[:, 1])
    ]


def spike_places(problem: Problem) -> str:
    """Such as "output 'level' at rows 4 and 9"."""
    places = []
    for fault in faults_of(problem):
        side = "output" if fault.channel in problem.records[0].output_names else "input"
        owner = f" of record {fault.record}" if len(problem.records) > 1 else ""
        places.append(f"{side} {fault.channel!r} at {listed(fault.rows)}{owner}")
    return "; ".join(places[:LISTED]) + ("; and elsewhere" if len(places) > LISTED else "")


def what_the_fit_did(problem: Problem) -> list[str]:
    """A sentence on each way in which the record changed the fit."""
    lines, kind = [], problem.design.structure.disturbance
    if kind and problem.given.disturbance is None and DISTURBANCE.name in problem.picks:
        lines.append(
            f'The errors are not white, so {KINDS[kind]} was added. disturbance="white" leaves it out.'
        )
    if problem.learned.misfit:
        lines.append(
            "The errors are not white, and no disturbance suits them, so the bands were calibrated instead. The form of "
            "the model is probably too simple."
        )
    if problem.learned.disturbance_limit is not None:
        lines.append(
            "The disturbance's size was limited, since it took over a response that the inputs explain. The form of "
            "the model is probably a little too simple."
        )
    if problem.learned.spikes:
        undo = " robust=False keeps them." if problem.given.robust is None else ""
        lines.append(f"Spikes that were set aside: {spike_places(problem)}.{undo}")
    return lines
