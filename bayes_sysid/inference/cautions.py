"""What `fit` warns of: chains that disagree, sensor faults, a poor input, harmful feedback, and twin outputs."""

import warnings
from typing import NamedTuple

import numpy as np

from ..core.offers import Formed, ForStepTests
from ..core.problem import Problem
from ..data.excitation import excitation_warning, opens_with_a_lone_step
from ..data.feedback import QUIET, detect_feedback
from ..errors import ConvergenceWarning, SysIdWarning
from ..lti.colour import are_coloured
from ..runtime.batches import take_rows
from ..runtime.threads import float64
from .advice import for_convergence
from .faults import fault_places, faults_to_repair
from .noise_floor import quietest_combination
from .posterior import Posterior, sample_of
from .sample import Sample

MOST_SPIKES = 0.1  # of the values
MAIN_STEP = 0.3  # of the squared changes of its input


class Cautions(NamedTuple):
    """Each is a message, or None if there is no cause for it."""

    spikes: str | None
    excitation: str | None
    feedback: str | None
    twins: str | None
    form: str | None


@float64
def cautions_of(posterior: Posterior) -> Cautions:
    """They are worked out once, for the fit's warnings, the verdict and the report."""
    if "cautions" not in posterior._found:
        problem = sample_of(posterior).problem
        posterior._found["cautions"] = Cautions(
            fault_warning(problem),
            poor_excitation(problem),
            harmful_feedback(posterior),
            twin_outputs(problem),
            unfit_form(posterior),
        )
    return posterior._found["cautions"]


def warn_of(posterior: Posterior, stacklevel: int = 3) -> None:
    if not posterior.diagnostics.converged:
        warnings.warn(not_converged(posterior), ConvergenceWarning, stacklevel=stacklevel)
    for message in filter(None, cautions_of(posterior)):
        warnings.warn(message, SysIdWarning, stacklevel=stacklevel)


def not_converged(posterior: Posterior) -> str:
    if posterior.diagnostics.source == "unknown" or posterior.diagnostics.is_approximate:
        return " ".join(posterior.diagnostics.problems)
    parts = "The chains have not converged.", *posterior.diagnostics.problems, for_convergence(posterior)
    return " ".join(filter(None, parts))


def unfit_form(posterior: Posterior) -> str | None:
    problem = sample_of(posterior).problem
    structure = problem.design.structure
    return structure.caution(posterior.map(), problem.cleaned) if isinstance(structure, Formed) else None


def twin_outputs(problem: Problem) -> str | None:
    if problem.learned.noise_floor is None:
        return None
    shares = np.abs(quietest_combination(problem)[1])
    names = [repr(problem.records[0].output_names[i]) for i in np.flatnonzero(shares > 0.2 * shares.max())]
    return (
        f"The outputs {', '.join(names)} have nearly the same errors, and the order leaves no state for what sets them "
        "apart. So the fit put a floor under their noise. It predicts each output better that way, but not their "
        "difference, and `noise_cov` understates their correlation. To avoid that, drop one of them or raise the order."
    )


def fault_warning(problem: Problem) -> str | None:
    """The faults that a fit took at face value, or that it set aside too many spikes."""
    if problem.given.robust is not False:
        spikes = sum(len(repair.rows) for repair in problem.learned.repairs or () if repair.kind == "spike")
        if not spikes or (share := spikes / max(problem.as_logged().counts.sum(), 1)) <= MOST_SPIKES:
            return None
        return (
            f"{share:.0%} of the values were set aside as spikes. So many may be the plant's own behaviour. Look at "
            "the rows in `outliers`, and compare a fit with robust=False."
        )
    if not (found := faults_to_repair(problem)):
        return None
    return (
        f"The record seems to have sensor faults: {fault_places(found, problem.records)}. A few such values can ruin "
        "a fit. If the sensor or the log is at fault, fit with robust=True, which sets them aside. Rows count from 0."
    )


def poor_excitation(problem: Problem) -> str | None:
    """A warning if the inputs are too poor in frequencies for this many coefficients, or a baseline goes unused."""
    design = problem.design
    needed = (
        design.linear.excitation_needed(design.dims) if design.structure.is_linear and design.dims.nu else 0
    )
    if not needed:
        return None
    return lost_baseline(problem) or excitation_warning(problem.cleaned, needed, problem.design.steady)


def lost_baseline(problem: Problem) -> str | None:
    """A warning if half or more of the rows before an input's main step serve only as history, or count for little."""
    design, records = problem.design, problem.records
    estimated = not (design.steady or design.from_zero)
    if estimated and isinstance(design.structure, ForStepTests) and all(map(opens_with_a_lone_step, records)):
        return (
            "The record opens with an input's only step, so the estimated initial state can pass for the response to "
            "it. The gain may then be far off. If the plant was steady at the first row, leave out `initial_state`."
        )
    if design.steady or not design.skip:
        return None
    total = np.sum([(np.diff(record.u, axis=0) ** 2).sum(axis=0) for record in records], axis=0)
    for record in records:
        early = np.diff(record.u[: 2 * design.skip + 1], axis=0) ** 2
        for row, j in np.argwhere(early > MAIN_STEP * total):
            return (
                f"The input {record.input_names[j]!r} steps at row {row + 1}, but the first {design.skip} rows serve "
                "only as this model's history, so the baseline before the step is not used. The gain and the delay "
                'may then be far off. If the plant was steady at the first row, fit with initial_state="rest".'
            )
    return None


def harmful_feedback(posterior: Posterior) -> str | None:
    """A warning if the record comes from a loop in which this structure does not find the plant.

    A loop does no harm if the predictor reads nothing that depends on the row's own noise, and its noise model
    is right. So feedback matters to a structure that reads u[t], or that has no noise model.
    """
    sample = sample_of(posterior)
    design = sample.problem.design
    template = take_rows(sample.problem.templates(sample.point("map")), 0)
    reads_now, models_noise, dynamic = design.reads(template)
    if not dynamic:  # a static map says nothing of dynamics, and its rows need not be a time series
        return None
    if models_noise and not reads_now.any():
        return None

    feedback, names = detect_feedback(sample.problem.cleaned), np.array(posterior.records[0].input_names)
    if (hit := feedback.at_once & reads_now).any():
        return (
            f"The record looks like feedback within the sample: {_listed(names[hit])} seems to be computed from "
            "the outputs of the same row. This model reads that row's input, so it takes the controller's answer "
            "for the plant's response. It is then biased however narrow its bands are, and with little outside "
            "excitation it is the inverse of the controller. Unless you know that the loop was open, fit a "
            "model without direct feed-through, such as bs.StateSpace(order)."
        )
    if not models_noise and feedback.found.any() and (feedback.share.max() > QUIET or _coloured(sample)):
        return (
            f"The record looks like feedback: {_listed(names[feedback.found])} seems to follow the outputs' noise. "
            "This model has no noise model, so in a loop it is biased however narrow its bands are. Give it one with "
            'disturbance="coloured", or fit bs.StateSpace(order). An input that is logged with noise looks the '
            "same, and biases a fit too."
        )
    return None


def _listed(names: np.ndarray) -> str:
    return ("the input " if len(names) == 1 else "each of the inputs ") + ", ".join(map(repr, names.tolist()))


def _coloured(sample: Sample) -> bool:
    """Whether the MAP's errors fail the test of whiteness that `check_residuals` makes."""
    records = [list(blocks) for blocks in sample.problem.record_residuals(sample.point("map"))]
    return are_coloured([np.concatenate(blocks, axis=1)[0] for blocks in records if blocks])
