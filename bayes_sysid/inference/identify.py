"""From records to a posterior, with no choice left to the user (docs/identify.md)."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.given import DISTURBANCE, KIND, START
from ..core.problem import Problem
from ..data.excitation import lone_step_row
from ..data.feedback import Feedback, detect_feedback
from ..data.record import Data, as_records
from ..errors import DataError, require_choice, require_count, require_flag, require_number
from ..least_squares.candidate import Candidate
from ..least_squares.rows import Rows, liveliest_places, sizes_of
from ..lti.model import Model
from ..runtime.threads import float64, own_stream, progress_bar
from ..runtime.waiting import limited, time_is_up
from ..search.candidates import PLAINEST
from ..search.explanation import explained, names_of
from ..search.members import Ranking, rank
from .arguments import EARLY, build_problem
from .calls import call_with
from .cautions import warn_of
from .designs import repicked
from .faults import with_faults_set_aside, with_repairs
from .fit import SAMPLERS, run_sampler
from .nonlinear import Winners, nonlinear_sample, nonlinear_winners
from .pool import Member
from .pooling import Share, draw_counts, pooled
from .posterior import Posterior
from .sample import Sample

FEWEST_ROWS, MOST_NONLINEAR = 30, 200_000
# The search tries every disturbance and start on every structure, so none is more likely beforehand than another.
ANY_DISTURBANCE = replace(
    DISTURBANCE, weights=dict.fromkeys(DISTURBANCE.weights, 1 / len(DISTURBANCE.weights))
)
ANY_START = replace(START, option="", weights=dict.fromkeys(("estimate", "held", "rest"), 1 / 3))
CUT_SHORT = "The time limit cut the search short, so a better structure may have been missed."
FELL_BACK = "The leader is too large or too hard for NUTS within its budget, so its draws are Gaussian and approximate."
STRAYED = "The leader's posterior strayed from the fit that earned its weight"
TOO_SURE = "The leader's posterior cannot allow for a misfit in what sets the inputs apart"
REPLACED = "{}, so the pool keeps Gaussian draws about its least-squares fit. Only `map` and `idata` show the former."
WORSE = 1.5  # the factor by which its errors in simulation must then have grown


@float64
def identify(
    data: Data | Sequence[Data],
    *,
    nonlinear: bool = False,
    robust: bool | None = None,
    sampler: str | None = None,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    time_limit: float | None = None,
) -> Posterior:
    """Weigh many structures for a record, and pool their calibrated posteriors.

    Process and state-space models are compared, with dead times, feedthrough, integrators and a disturbance.

    Parameters
    ----------
    data
        A record, or a list of experiments on one plant.
    nonlinear
        Whether to weigh blocks around the linear model and nonlinear state-space models as well. The answer stays
        linear unless they simulate held-out rows clearly better.
    robust
        Whether to set sensor faults aside. By default they are, if the record has any.
    sampler, chains, draws, seed, progress, time_limit
        As in `fit`. The search may take half of a `time_limit`.

    Returns
    -------
    Posterior
        Its `pool` lists the structures that share its draws, and its `choice` says why the first of them leads.

    Notes
    -----
    Each path of a process model may get up to three lags, an oscillating pair, a zero or an integrator, or be left out.
    That is tried for up to 9 paths. A state-space model's order rises for as long as that pays, up to 12 for one output
    and 8 for more, and to 4 after only a few steps. Each input may have a delay of up to 1,000 rows.

    A record needs 30 rows. The search reads at most 8,000 rows of the four longest records, and the leader's fit then
    uses all. A nonlinear search takes up to 200,000 values of the outputs, and tries networks up to order 8. It never
    tries blocks on both sides, or different ones on different inputs.

    The pool has 500 draws. Unstable plants and time series have no mean response, so their `mep()` is the leader's. A
    certificate of "posterior" or "map" on the fitted rows is the leader's too, and pays for it among all structures
    that could have led.
    """
    records, began = as_records(data), time.monotonic()
    nonlinear = require_flag("nonlinear", nonlinear)
    require_choice("robust", robust, (None, False, True))
    require_choice("progress", progress, (None, False, True))
    require_choice("sampler", sampler, SAMPLERS)
    require_count("chains", chains, 1, 256)
    require_count("seed", seed)
    time_limit = None if time_limit is None else require_number("time_limit", time_limit)
    if (longest := max(map(len, records))) < FEWEST_ROWS:
        raise DataError(
            f"Choosing a structure takes at least {FEWEST_ROWS} rows in one record, and there are {longest}. Use a "
            "longer record, or name a small structure yourself."
        )
    if nonlinear and sum(record.y.size for record in records) > MOST_NONLINEAR:
        raise DataError(
            f"With `nonlinear`, the outputs may have at most {MOST_NONLINEAR:,} values. Use a shorter stretch in which "
            "the inputs visit all their levels."
        )
    plain = with_faults_set_aside(build_problem(PLAINEST, records, robust=robust))
    places = liveliest_places(plain.cleaned, plain.scaling)
    searched = [plain.cleaned[index][rows] for index, rows in places]
    with (
        limited(time_limit and time_limit / 2),
        progress_bar(progress, desc="weighing models", bar_format="{desc}"),
    ):
        feedback = detect_feedback(searched)
        ranking = rank(_rows_of(searched), feedback, records[0]._channels)
        winners = nonlinear_winners(plain, ranking, places, seed) if nonlinear else None
        notes = [CUT_SHORT] if time_is_up() else []

    def sample_of(problem: Problem) -> Sample:
        left = time_limit and max(began + time_limit - time.monotonic(), time_limit / 100)
        return run_sampler(problem, chains, draws, seed, progress, left, sampler, brief=True)

    if isinstance(winners, Winners):
        sample = nonlinear_sample(winners, sample_of, notes, seed)
    else:
        problem = _problem_of(ranking.weighed[0].candidate, plain)
        if winners:
            problem = repicked(problem, KIND.pick("linear"))
            notes.append(winners)
        sample = _linear_sample(partial(sample_of, problem), plain, ranking, searched, feedback, notes, seed)
    if sampler is None and sample.diagnostics.source == "laplace":
        sample = _with_limit(sample, FELL_BACK)
    posterior = Posterior(sample)
    warn_of(posterior, stacklevel=4)
    return posterior


def _with_limit(sample: Sample, limit: str) -> Sample:
    assert sample.choice
    return replace(sample, choice=replace(sample.choice, limits=(*sample.choice.limits, limit)))


def _linear_sample(
    sample_leader: Callable[[], Sample],
    plain: Problem,
    ranking: Ranking,
    searched: list[Data],
    feedback: Feedback,
    notes: list[str],
    seed: int,
) -> Sample:
    first = plain.records[0]
    every = [own.candidate for own in ranking.weighed]
    names = names_of(every, first.output_names, first.input_names)
    options = {"robust": plain.given.robust, "inverse_temperature": "calibrated"}
    calls = [call_with(candidate.structure, candidate.options | options) for candidate in every]
    members = list(map(Member, names, (own.weight for own in ranking.members), calls))

    sample, doubt = _pooled_sample(sample_leader, members, ranking, searched, seed)

    if doubt:
        notes.append(REPLACED.format(doubt))
    if unsearched := sum(map(len, plain.records)) - (used := sum(map(len, searched))):
        notes.append(f"The search used {used} rows, and left {unsearched} more to the leader's fit.")
    choice = explained(ranking, names, calls, feedback, first.input_names, notes)
    return replace(sample, choice=choice)


def _pooled_sample(
    sample_leader: Callable[[], Sample],
    members: list[Member],
    ranking: Ranking,
    records: list[Data],
    seed: int,
) -> tuple[Sample, str | None]:
    """With the reason why the leader's own draws were replaced, if they were."""
    weighed, rng = ranking.members, own_stream(seed, "pool")
    counts = draw_counts([own.weight for own in weighed], [own.model for own in weighed])

    @float64
    def shares(places: Sequence[int]) -> list[Share]:
        channels = records[0]._channels
        return [
            Share(members[k], weighed[k].model, weighed[k].draws(counts[k], channels, rng)) for k in places
        ]

    with ThreadPoolExecutor(1) as meanwhile:  # while the leader compiles
        followers = meanwhile.submit(shares, range(1, len(members)))
        sample = sample_leader()
    leader = Share(members[0], sample.model("mep"), [])
    doubt = None
    if weighed[0].candidate.rows.together.any():
        doubt = TOO_SURE
    elif _has_strayed(leader.centre, weighed[0].model, records):
        doubt = STRAYED
    if doubt:
        (leader,) = shares([0])
    return pooled(sample, [leader, *followers.result()], ranking.errors), doubt


def _rows_of(records: list[Data]) -> Rows:
    """A plant is taken as steady before a lone step."""
    steps = [lone_step_row(record) for record in records]
    is_early = [
        row is not None and row <= EARLY * len(record) for row, record in zip(steps, records, strict=True)
    ]
    return Rows.of(records, steady=None not in steps, baseline=all(is_early))


def _problem_of(leader: Candidate, plain: Problem) -> Problem:
    """The search's findings enter as picks, so that each brings its price."""
    start = "rest" if leader.starts_at_rest else "held" if leader.rows.steady else "estimate"
    problem = build_problem(
        leader.structure,
        plain.records,
        inverse_temperature="calibrated",
        robust=plain.given.robust,
        disturbance="white",
        initial_state="rest" if start == "rest" else "estimate",
    )
    problem = replace(problem, given=replace(problem.given, steady=start == "held"))
    picks = {**leader.picks, **ANY_DISTURBANCE.pick(leader.disturbance), **ANY_START.pick(start)}
    problem = with_repairs(repicked(problem, picks), plain.learned.repairs or ())
    return problem.taught(hints=(leader.hint(plain.records[0].dt),), hints_suffice=True)


@np.errstate(all="ignore")
def _has_strayed(sampled: Model, weighed: Model, records: list[Data]) -> bool:
    """Whether the leader's posterior simulates the record clearly worse than the fit that earned its weight.

    The search has no prior on the poles. Where one-step errors hardly fix a slow pole, the posterior's prior moves it.
    """
    if not weighed.nu or weighed.diverges:
        return False
    after, before = (
        np.nanstd(np.vstack([model.plant_errors(record) for record in records]), axis=0)
        for model in (sampled, weighed)
    )
    return not (after < WORSE * before + 1e-3 * sizes_of(records)[: weighed.ny]).all()
