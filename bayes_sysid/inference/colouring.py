"""Which disturbance a fit adds, if that is left to the record.

A model that is too simple leaves coloured errors too, and a disturbance would then draw its plant away from the best
simulation. So the plain fit stays, and is calibrated, if no disturbance makes the errors white, if the disturbed plant
simulates worse, or if the fit would take minutes. None of that applies in a closed loop, where the plain fit is biased.
"""

import numpy as np

from ..core.given import DISTURBANCE
from ..core.problem import Problem
from ..data.record import Data
from ..search.candidates import MOST_DISTURBED
from ..search.colour import MOST_ROWS, disturbance_for
from .designs import disturbance_zeros, repicked
from .gap_search import KEPT_MODES
from .mode_search import Exploration
from .plain_fit import may_stay_plain

FEWEST_ERRORS = 20  # of each output, to tell their colour
EXACT = 1e-6  # of an output's deviation. Smaller errors come from rounding and from the prior


def with_a_disturbance(found: Exploration) -> Problem | None:
    """The problem that should be searched in place of this one, if there is any."""
    problem = found.problem
    if problem.given.disturbance is not None or problem.design.disturbance_kind:
        return None
    errors = _first_errors(found)
    stacked = np.vstack([record.y for record in errors])
    if (~np.isnan(stacked)).sum(axis=0).min() < FEWEST_ERRORS:
        return None
    spread = np.nanstd(problem.outputs[:MOST_ROWS], axis=0) / problem.output_scale
    if (np.nanstd(stacked, axis=0) < EXACT * spread).all():
        return None
    kind, noise, whitens = disturbance_for(errors, disturbance_zeros(problem.design.structure))
    if kind == "white":
        return None
    takes_minutes = problem.design.structure.pole_chart and len(spread) > MOST_DISTURBED
    # Errors that are smoother than any noise come from the model's form.
    if (takes_minutes or not whitens) and may_stay_plain(found):
        return problem.taught(misfit=True)
    disturbed = repicked(problem, DISTURBANCE.pick(kind))
    return disturbed.taught(hints=tuple(plant | noise for plant in found.hints(KEPT_MODES)))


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
