"""From records to a posterior, with no choice left to the user (docs/identify.md)."""

import time
from collections.abc import Sequence
from dataclasses import replace

from ..data.excitation import opens_with_a_lone_step
from ..data.feedback import detect_feedback
from ..data.record import Data, as_records
from ..errors import DataError, require_choice, require_count, require_number
from ..model.given import DISTURBANCE, SPIKES, START
from ..runtime.threads import float64, progress_bar
from ..runtime.waiting import limited, time_is_up
from ..search.explanation import explained
from ..search.ranking import rank
from ..search.rows import Rows, liveliest
from ..search.spikes import despiked
from ..structures.state_space import StateSpace
from .arguments import build_problem
from .cautions import warn_of
from .designs import repicked
from .fit import run_sampler
from .posterior import Posterior

FEWEST_ROWS = 30
# The search tries every disturbance on every structure, so none is more likely beforehand than another.
ANY_DISTURBANCE = replace(
    DISTURBANCE, weights=dict.fromkeys(DISTURBANCE.weights, 1 / len(DISTURBANCE.weights))
)
CUT_SHORT = "The time limit cut the search short, so a better structure may have been missed."


@float64
def identify(
    data: Data | Sequence[Data],
    *,
    robust: bool | None = None,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    time_limit: float | None = None,
) -> Posterior:
    """Choose a structure for a record, and sample its calibrated posterior.

    Process and state-space models are compared, with dead times, feedthrough, integrators and a disturbance.

    Parameters
    ----------
    data
        A record, or a list of experiments on one plant.
    robust
        Whether to set spikes aside. By default they are looked for, and set aside if they matter.
    chains, draws, seed, progress, time_limit
        As in `fit`. The search may take half of a `time_limit`.

    Returns
    -------
    Posterior
        Its `choice` says what won and why, and its certificates pay for that choice.
    """
    records, began = as_records(data), time.monotonic()
    require_choice("robust", robust, (None, False, True))
    require_choice("progress", progress, (None, False, True))
    require_count("chains", chains, 1, 256)
    require_count("seed", seed)
    time_limit = None if time_limit is None else require_number("time_limit", time_limit)
    if (longest := max(map(len, records))) < FEWEST_ROWS:
        raise DataError(
            f"Choosing a structure takes at least {FEWEST_ROWS} rows in one record, and there are {longest}. Use a "
            "longer record, or name a small structure yourself."
        )
    scaling = build_problem(StateSpace(1), records).scaling  # which also checks the channels
    searched = liveliest(records, scaling)

    with (
        limited(time_limit and time_limit / 2),
        progress_bar(progress, desc="choosing a model", bar_format="{desc}"),
    ):
        cleaned = searched if robust is False else despiked(searched)
        steady, feedback = all(map(opens_with_a_lone_step, cleaned)), detect_feedback(cleaned)
        ranking = rank(Rows.of(cleaned, steady), feedback)
        cut_short, winner = time_is_up(), ranking.winner.simplified()

    problem = build_problem(
        winner.structure, records, inverse_temperature="calibrated", robust=robust, disturbance="white"
    )
    # The search's findings enter as picks and not as arguments, so that each brings its price.
    picks = {**winner.picks, **ANY_DISTURBANCE.pick(winner.disturbance)}
    if not winner.structure.holds_inputs:
        picks |= START.pick(steady)
    if robust is None:
        picks |= SPIKES.pick(cleaned is not searched)
    problem = repicked(problem, picks)
    # Across many gaps a coloured disturbance becomes a slow one, which has other sites.
    hint = {n: v for n, v in winner.hint(records[0].dt).items() if n in problem.coordinates.sites}
    left = time_limit and max(began + time_limit - time.monotonic(), time_limit / 100)
    sample = run_sampler(problem.taught(hints=(hint,)), chains, draws, seed, progress, left)

    unsearched = sum(map(len, records)) - sum(map(len, searched))
    choice = explained(ranking, winner, feedback, records[0].input_names, sample.problem.robust, unsearched)
    choice = replace(choice, limits=(*choice.limits, CUT_SHORT)) if cut_short else choice
    posterior = Posterior(replace(sample, choice=choice))
    warn_of(posterior, stacklevel=4)
    return posterior
