"""The part of `identify` that weighs nonlinear structures against the linear pool (docs/nonlinear.md)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.offers import ManyModes
from ..core.problem import Problem
from ..least_squares.candidate import FOLLOWED
from ..runtime.threads import own_stream
from ..search.choice import Choice, Rival
from ..search.explanation import distinct_names
from ..search.members import Ranking
from ..search.nonlinear.blend import Blend, Fits
from ..search.nonlinear.candidates import Curved, nonlinear_candidates
from ..search.nonlinear.errors import surprise
from ..search.nonlinear.starts import missed_by
from ..search.nonlinear.weights import gain_over, is_clearly_better, outweighs_a_loop, weighed
from .arguments import build_problem
from .calls import call_with
from .designs import repicked
from .faults import with_repairs, without_clipping
from .many_modes import hinted, plain_part, searched_places
from .pool import DRAWS, Member, Pool, shares_of
from .sample import Sample

Places = Sequence[tuple[int, slice]]
STAYS_LINEAR = "No nonlinear candidate simulates held-out rows clearly better, so the answer is linear."
IN_A_LOOP = "The record seems to be of a loop, where only a far better nonlinear model counts, and none is."
NO_INPUT = "No nonlinear model was tried, since those need an input."


class Winners(NamedTuple):
    """The nonlinear candidates that share the pool, heaviest first, with the `gain` of their mean over the linear."""

    plain: Problem
    members: list[tuple[Curved, float]]
    every: list[Curved]
    gain: float


def nonlinear_winners(plain: Problem, ranking: Ranking, places: Places, seed: int) -> Winners | str:
    """Or a sentence on why there are none. The linear `ranking` was made on those `places` of the `plain` problem."""
    if ranking.in_shape is None:
        return NO_INPUT
    plain = plain.taught(repairs=without_clipping(plain.learned.repairs or ()))
    own_places, rng = searched_places(plain), own_stream(seed, "nonlinear starts")
    every = nonlinear_candidates(
        lambda structure: plain_part(_problem_of(structure, plain), own_places),
        [own.candidate for own in ranking.weighed],
        rng,
    )
    linear, spread = _spread(plain, places, ranking.in_shape), partial(_spread, plain, own_places)
    if not (better := [own for own in every if is_clearly_better(own, linear, spread(own.held.in_shape))]):
        return STAYS_LINEAR
    members = weighed(better)
    gain = gain_over(linear, spread(sum(weight * own.held.in_shape for own, weight in members)))
    if ranking.in_a_loop and not outweighs_a_loop(gain, members[0][0], rng):
        return IN_A_LOOP
    return Winners(plain, members, every, gain)


def _spread(problem: Problem, places: Places, values: Any) -> np.ndarray:
    """Those of the places' rows, end to end, among all the rows. The others are NaN."""
    firsts = np.cumsum([0, *map(len, problem.records)])
    table = np.full((firsts[-1], problem.design.dims.ny), np.nan)
    table[np.concatenate([np.arange(*firsts[k : k + 2])[rows] for k, rows in places])] = values
    return table


def _problem_of(structure: Any, plain: Problem) -> Problem:
    problem = build_problem(
        structure, plain.records, inverse_temperature="calibrated", robust=plain.given.robust
    )
    return with_repairs(problem, plain.learned.repairs or ())


def nonlinear_sample(
    winners: Winners, sample_of: Callable[[Problem], Sample], notes: list[str], seed: int
) -> Sample:
    """Only the leader is fitted in full. The others' draws come from Gaussians about their least-squares fits."""
    (candidates, weights), rng = zip(*winners.members, strict=True), own_stream(seed, "pool")
    leader, followers = candidates[0], candidates[1:]
    errors = missed_by([own.held for own in candidates], weights)
    problem = repicked(_problem_of(leader.structure, winners.plain), leader.picks)
    if isinstance(problem.design.structure, ManyModes):
        problem = hinted(problem, searched_places(problem), leader.guesses, leader.fits[0].widening, errors)
    else:
        problem = problem.taught(hints=(leader.guesses[0].params,), hints_suffice=True)
    sample = sample_of(problem)

    mean = sample.pool.mean if sample.pool else None
    if followers:
        own = mean.centres[0] if isinstance(mean, Blend) else Fits.of(sample.problem, sample.point("mep"))
        centres = [own, *(follower.centres for follower in followers)]
        mean = Blend.of(sample.problem, centres, weights, sample.estimates.noise_cov[0])
    counts = shares_of(weights, DRAWS)[1:]
    stacks = (
        sample.pool.stacks[0] if sample.pool else None,
        *(own.draws(count, rng) for own, count in zip(followers, counts, strict=True)),
    )
    others = sorted(
        (own for own in winners.every if all(own is not c for c in candidates)), key=lambda c: c.size
    )
    ranked = [*candidates, *others]
    names = distinct_names([own.structure.words for own in ranked])
    options = {"robust": problem.given.robust, "inverse_temperature": "calibrated"}
    calls = [call_with(own.structure, options) for own in ranked]
    pool = Pool(tuple(map(Member, names, weights, calls)), stacks, mean, errors)

    reasons = (
        f"It has {weights[0]:.0%} of the weight among {len(ranked)} nonlinear candidates, by how they simulate "
        "held-out rows.",
        f"The plant is not linear: on those rows the errors are {winners.gain:.0%} smaller than the linear models'.",
    )
    behind = [surprise(own.held.in_shape) - surprise(leader.held.in_shape) for own in ranked[:FOLLOWED]]
    rivals = tuple(Rival(*rival, 0.0) for rival in zip(names, calls, behind, strict=False))[1:]
    return replace(sample, pool=pool, choice=Choice(names[0], calls[0], reasons, rivals, tuple(notes)))
