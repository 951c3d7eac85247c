"""The options that a fit leaves to the record: whether to set spikes aside, and which disturbance to add.

Each function takes the search of the problem so far, and returns the problem that should be searched instead, or None.
"""

import numpy as np

from ..data.record import Data
from ..lti.model import Model
from ..lti.spikes import PLAIN, spikes_matter, usual_size
from ..model.given import DISTURBANCE, SPIKES
from ..model.problem import Problem
from ..runtime.programs import take_rows
from ..runtime.threads import float64
from ..search.colour import MOST_ROWS, disturbance_for
from .cleaning import with_output_spikes
from .designs import repicked
from .gap_search import KEPT_MODES, false_input_spikes
from .mode_search import Exploration, search_complete
from .plain_fit import may_stay_plain

SCREENED_ROWS = 10**6  # in which spikes are looked for, unless some later error stands out
FEW_VALUES = 3000  # on more, the filter across a gap takes so long that harmless spikes are left in
FEWEST_ERRORS = 20  # of each output, to tell their colour
EXACT = 1e-6  # of an output's deviation. Smaller errors come from rounding and from the prior


def with_spikes_set_aside(found: Exploration) -> Problem | None:
    problem = found.problem
    if problem.given.robust is not None or problem.robust:
        return None
    whole = problem.rows <= SCREENED_ROWS or _has_a_wild_error(found)
    spiked = overlooked_spikes(problem if whole else problem.head(SCREENED_ROWS), found.model)
    if spiked is None or problem.counts.sum() > FEW_VALUES and are_harmless(spiked, found.model):
        return None
    return repicked(problem, SPIKES.pick(True))


def with_a_disturbance(found: Exploration) -> Problem | None:
    problem = found.problem
    if problem.given.disturbance is not None or problem.design.structure.disturbance:
        return None
    errors = _first_errors(found)
    stacked = np.vstack([record.y for record in errors])
    if (~np.isnan(stacked)).sum(axis=0).min() < FEWEST_ERRORS:
        return None
    spread = np.nanstd(problem.outputs[:MOST_ROWS], axis=0) / problem.output_scale
    if (np.nanstd(stacked, axis=0) < EXACT * spread).all():
        return None
    kind, noise, whitens = disturbance_for(errors, problem.design.structure.disturbance_zeros)
    if kind == "white":
        return None
    if not whitens and may_stay_plain(found):  # errors that are smoother than any noise come from the form
        return problem.taught(misfit=True)
    disturbed = repicked(problem, DISTURBANCE.pick(kind))
    sites = disturbed.coordinates.sites  # across many gaps a coloured disturbance becomes a slow one
    noise = {name: value for name, value in noise.items() if name in sites}
    plants = [take_rows(found.at(mode.x).params, 0) for mode in found.modes[:KEPT_MODES]]
    return disturbed.taught(hints=tuple(plant | noise for plant in plants))


@float64
def overlooked_spikes(problem: Problem, model: Model) -> Problem | None:
    """The problem with the spikes that a `model` of it shows, if there are any that its loss cannot cope with."""
    if not problem.design.structure.linear:
        return None
    if not (problem.observation.loss.quadratic or len(problem.fed_states)):
        return None  # a heavy-tailed loss copes with a spike that no later prediction reads
    found, rng = with_output_spikes(problem, model, thorough=False), np.random.default_rng(0)
    if found.learned.spikes:  # a model that these have not spoilt shows the smaller ones too
        found = with_output_spikes(found, search_complete(found.as_complete(), rng).model, thorough=True)
    found = false_input_spikes(found, rng) or found
    return found if found.learned.spikes else None


def are_harmless(spiked: Problem, model: Model) -> bool:
    """Whether the spikes are all in the outputs, and add little to the model's errors."""
    in_outputs = (np.concatenate(spiked.learned.spikes)[:, 1] < spiked.design.dims.ny).all()
    return bool(in_outputs) and not spikes_matter(model, spiked.records, spiked.cleaned)


def _has_a_wild_error(found: Exploration) -> bool:
    sizes = (np.abs(np.nan_to_num(column)) for block in found.errors() for column in block.T)
    return any(size.max() > PLAIN * usual_size(size[:: 1 + len(size) // 2000]) for size in sizes)


def _first_errors(found: Exploration) -> list[Data]:
    """The best mode's scaled errors at the start of each record, with NaN in the gaps."""
    records = []
    for blocks in found.problem.record_residuals(found.best):
        kept: list[np.ndarray] = []
        for block in blocks:
            kept.append(block[0])
            if sum(map(len, kept)) >= MOST_ROWS:
                break
        if kept:
            errors = np.vstack(kept)
            records.append(Data(np.zeros(errors.shape))._with_outputs(errors))
    return records
