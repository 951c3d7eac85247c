"""The sensor faults that a fit sets aside, and the words in which it says what it did unasked.

A fit with gaps is slow on a long record. So if such a record has a few spikes and no other gap, those are replaced by
what a rough model expects, and are not treated as missing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..cleaning.faults import find_faults
from ..core.disturbance import KINDS
from ..core.given import DISTURBANCE, SPIKES
from ..core.problem import Problem
from ..data.missing import LISTED, has_gaps, listed
from ..data.record import Data
from ..data.repairs import STEPS, Repair
from ..data.scaling import Scaling
from ..runtime.threads import float64
from .designs import form_picks, repicked

FEW_VALUES = (
    3000  # on more, the filter across a gap takes so long that a few single values are filled in instead
)
FEW_SPIKES = 0.02  # of the values
WORDS = {
    "spike": "has spikes at",
    "dropout": "drops out at",
    "frozen": "is frozen at",
    "held": "only repeats its last reading at",
    "clipped": "is clipped at",
    "jump": "jumps to another level at",
    "wrapped": "wraps round at",
}


class Fault(NamedTuple):
    """Values of one channel that a fit did not take at face value.

    Attributes
    ----------
    kind
        "spike", "dropout", "frozen", "held" and "clipped" values were treated as missing. An input's spikes were
        replaced by the value before. A "jump" of the level was taken out, and a "wrapped" angle was unwrapped.
    record
        The record's place among those that were fitted, counted from 0.
    channel
        The name of the output or the input.
    rows
        Their rows in that record, counted from 0. For a jump or a wrap, those at which the reading leaps.
    """

    kind: str
    record: int
    channel: str
    rows: np.ndarray


@float64
def with_faults_set_aside(problem: Problem) -> Problem:
    """Unless the user wants them kept, or the record has been searched already."""
    if problem.given.robust is False or problem.learned.repairs is not None:
        return problem
    return with_repairs(problem, faults_to_repair(problem))


def faults_to_repair(problem: Problem) -> tuple[Repair, ...]:
    if problem.design.structure.needs_clean_rows:
        return ()
    found, ny = find_faults(problem.records), problem.design.dims.ny
    if problem.design.structure.may_stop_at_a_limit:
        found = without_clipping(found)
    if found and not (problem.observation.loss.quadratic or problem.given.robust or len(problem.fed_states)):
        # A heavy-tailed loss copes with a spike that no later prediction reads.
        found = tuple(repair for repair in found if repair.kind != "spike" or repair.channel >= ny)
    lost = [repair for repair in found if repair.channel < ny and repair.kind not in STEPS]
    values = sum(record.y.size for record in problem.records)
    are_few = sum(len(r.rows) for r in lost) < FEW_SPIKES * values and {r.kind for r in lost} == {"spike"}
    is_long = (
        max(values, (problem.whole_count or 0) * ny) > FEW_VALUES
    )  # a lead-in does as its whole record would
    if is_long and are_few and not has_gaps(problem.records):
        return found
    return tuple(repair.as_missing() if repair.channel < ny else repair for repair in found)


def without_clipping(repairs: Sequence[Repair]) -> tuple[Repair, ...]:
    return tuple(repair for repair in repairs if repair.kind != "clipped")


def with_repairs(problem: Problem, repairs: tuple[Repair, ...]) -> Problem:
    """Scaled anew, since a fault can be far larger than the signal."""
    problem = problem.taught(repairs=repairs)
    if not repairs:
        return problem
    picks = SPIKES.pick(True) if problem.given.robust is None else {}
    problem = repicked(problem, {**picks, **form_picks(problem.given, problem.cleaned)})
    if problem.design.structure.physical:
        return problem
    found = Scaling.of([record for record in problem.cleaned if len(record)], problem.design.centered)
    return problem.taught(
        scaling=Scaling(found.center, np.where(found.scale > 0, found.scale, problem.scaling.scale))
    )


def faults_of(problem: Problem) -> list[Fault]:
    names = (*problem.records[0].output_names, *problem.records[0].input_names)
    return [Fault(r.kind, r.record, names[r.channel], r.rows) for r in problem.learned.repairs or ()]


def fault_places(repairs: Sequence[Repair], records: Sequence[Data]) -> str:
    """Such as "output 'level' has spikes at rows 4 and 9"."""
    first, places = records[0], []
    for kind, record, channel, rows, _ in repairs[:LISTED]:
        side, name = (
            "output" if channel < first.ny else "input",
            (*first.output_names, *first.input_names)[channel],
        )
        owner = f" of record {record}" if len(records) > 1 else ""
        places.append(f"{side} {name!r} {WORDS[kind]} {listed(rows)}{owner}")
    return "; ".join(places) + ("; and there are more" if len(repairs) > LISTED else "")


def what_the_fit_did(problem: Problem) -> list[str]:
    """A sentence on each way in which the record changed the fit."""
    lines, kind = [], problem.design.disturbance_kind
    if kind and problem.given.disturbance is None and DISTURBANCE.name in problem.picks:
        lines.append(
            f'The errors are not white, so {KINDS[kind]} was added. disturbance="white" leaves it out.'
        )
    if problem.learned.misfit:
        lines.append(
            "The errors are not white, and no disturbance suits this fit, so the bands were calibrated instead. The "
            "form of the model may be too simple."
        )
    if problem.learned.disturbance_limit is not None:
        lines.append(
            "The disturbance's size was limited, since it took over a response that the inputs explain. The form of "
            "the model is probably a little too simple."
        )
    if (
        problem.has_gaps
        and not problem.design.structure.is_linear
        and problem.design.structure.reads(None, problem.design.dims)[1]
    ):
        lines.append(
            "The filter across the gaps is approximate: the predictor is shown its own prediction in place of a "
            "missing output, and its later errors count as though that were right."
        )
    if repairs := problem.learned.repairs:
        undo = " robust=False keeps them." if problem.given.robust is None else ""
        lines.append(f"Sensor faults that were set aside: {fault_places(repairs, problem.records)}.{undo}")
    return lines
