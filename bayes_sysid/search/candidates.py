"""Every structure that is worth weighing for a record, each fitted by least squares."""

import math
from dataclasses import replace
from functools import partial

from ..data.feedback import Feedback
from ..data.missing import FEWEST_NEIGHBOURS
from ..families.process.candidates import ProcessCandidate, output_trials, process_candidates
from ..families.state_space.candidates import (
    StateSpaceCandidate,
    best_of,
    by_order,
    most_states,
    with_best_delays,
)
from ..families.state_space.form import SectionForm
from ..families.state_space.structure import MAX_POLES, StateSpace
from ..least_squares.candidate import FOLLOWED, Candidate, same_fit
from ..least_squares.rows import FIRST_ROWS, Rows
from ..runtime.threads import in_threads
from .delays import delay_guess

PLAINEST = StateSpace(1)  # a record that this cannot be fitted to is refused
MOST_PATHS = 9  # of a process model
PLAIN_MEMORIES = 8  # time constants in a record. Under white noise a slower pole would only follow the drift
MOST_DISTURBED = 2  # outputs of an output-error model with a coloured disturbance. More take minutes to fit


def candidates_for(rows: Rows, feedback: Feedback) -> list[Candidate]:
    """In a loop only those with a noise model, since the others are biased there."""
    ny, nu, in_a_loop = len(rows.y), len(rows.u), feedback.found.any()
    processes: list[ProcessCandidate] = []
    guesses = [delay_guess(rows), (0,) * nu]
    if 0 < ny * nu <= MOST_PATHS:
        processes = process_candidates(rows, in_threads(output_trials, map(rows.output, range(ny))))
        for best in processes[:1]:
            guesses.insert(1, best.whole_rows)
            # A free start lets slow states follow any curve.
            is_still = not rows.u[..., : FIRST_ROWS + 1].any() and all(
                trial.rows.steady for trial in best.trials
            )
            rows = replace(rows, steady=rows.steady or is_still)
    guesses = [tuple(min(delay, rows.longest_delay) for delay in guess) for guess in guesses]

    is_complete, innovations = float(rows.scored.mean()) > 1 - FEWEST_NEIGHBOURS, []
    if is_complete or not nu:
        innovations.append(True)
    if nu and (ny <= MOST_DISTURBED or not is_complete):
        innovations.append(False)
    search = partial(_state_spaces, rows, guesses, not feedback.at_once.any())
    spaces = [candidate for some in in_threads(search, innovations) for candidate in some]
    found: list[Candidate] = [*processes, *spaces]

    if nu and not in_a_loop:
        simplest = best_of([candidate for candidate in spaces if candidate.coloured] or spaces)
        radius = round(math.exp(-PLAIN_MEMORIES / rows.size), 5)
        like = replace(simplest.form, innovation=False, radius=radius)
        found += by_order(rows, like, False, min(best_of(spaces).form.order + 2, most_states(rows)))
    found = [candidate for candidate in found if candidate.models_noise or not in_a_loop]
    found = _distinct(found)
    found[:FOLLOWED] = [candidate.with_best_noise() for candidate in found[:FOLLOWED]]
    return _distinct([candidate for candidate in found if candidate.is_plausible] or found)


def _distinct(found: list[Candidate]) -> list[Candidate]:
    """Best first. A fit that was reached twice would have twice its weight."""
    kept: list[Candidate] = []
    for candidate in sorted(found, key=lambda candidate: candidate.score):
        alike = (c for c in kept if (c.structure, c.options) == (candidate.structure, candidate.options))
        if not any(same_fit(candidate, other) for other in alike):
            kept.append(candidate)
    return kept


def _state_spaces(
    rows: Rows, guesses: list[tuple[int, ...]], direct: bool, innovation: bool
) -> list[StateSpaceCandidate]:
    """The orders, the delays for the best of them, and the orders again if those have changed."""
    radius = rows.noise_radius if innovation else MAX_POLES["output"]
    forms = [SectionForm((), innovation, delays, False, radius) for delays in dict.fromkeys(guesses)]
    if direct and len(rows.u):
        forms.append(SectionForm((), innovation, guesses[-1], True, radius))
    like = min(forms, key=lambda form: best_of(by_order(rows, form, not innovation, 2)).score)
    found = by_order(rows, like, not innovation)
    if len(rows.u):
        best = with_best_delays(best_of(found), guesses, direct)
        if replace(best.form, sizes=()) != like:
            found = [best, *by_order(rows, best.form, not innovation)]
    return list({c.structure: c for c in sorted(found, key=lambda c: c.score, reverse=True)}.values())
