"""Putting a search's result into words."""

from collections.abc import Sequence

import numpy as np

from ..data.feedback import Feedback
from ..families.process.form import SPAN
from ..least_squares.candidate import FOLLOWED, Candidate
from ..lti.settling import settled_after
from .candidates import MOST_PATHS
from .choice import Choice, Rival
from .members import Ranking

NOISES = {
    "white": "under white noise",
    "slow": "under a slow disturbance",
    "coloured": "under a coloured disturbance",
}


def names_of(candidates: Sequence[Candidate], outputs: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Each says what sets it apart from the first, and no two are the same."""
    leader, names = candidates[0], []
    for candidate in candidates:
        name = candidate.name_beside(leader, outputs, inputs)
        if not candidate.models_noise or candidate.coloured and candidate.disturbance != leader.disturbance:
            name += f", {NOISES[candidate.disturbance]}"
        names.append(name)
    return distinct_names(names)


def distinct_names(names: Sequence[str]) -> list[str]:
    """A name that repeats gets a number."""
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if n == 1 else f"{name} (fit {n})" for name, n in zip(names, counts, strict=True)]


def explained(
    ranking: Ranking,
    names: list[str],
    calls: list[str],
    feedback: Feedback,
    inputs: Sequence[str],
    notes: list[str],
) -> Choice:
    """`notes` are further limits."""
    every, leader = [own.candidate for own in ranking.weighed], ranking.weighed[0]
    basis = (
        "their evidence"
        if ranking.errors is None or ranking.in_a_loop
        else "their evidence and by how they simulate held-out rows"
    )
    reasons = [f"It has {leader.weight:.0%} of the weight among {len(every)} candidates, by {basis}."]
    if leader.candidate.coloured:
        reasons.append("It has a disturbance, which allows for coloured noise.")
    if feedback.found.any():
        fed = ", ".join(repr(name) for name, found in zip(inputs, feedback.found, strict=True) if found)
        reasons.append(
            f"There seems to be feedback to {fed}, so only models that hold in a loop were compared."
        )
    elif ranking.in_a_loop:
        reasons.append("Only an unstable plant predicts the record well, so it must come from a loop.")
    rivals = tuple(
        Rival(name, call, float(rival.score - every[0].score), _difference(rival, every[0]))
        for name, call, rival in zip(names[1:FOLLOWED], calls[1:], every[1:], strict=False)
    )
    return Choice(names[0], calls[0], tuple(reasons), rivals, (*_limits(every[0]), *notes))


@np.errstate(all="ignore")
def _difference(rival: Candidate, leader: Candidate) -> float:
    if not len(leader.rows.u):
        return 0.0
    own = leader.steps(leader.rows.size)
    own = own[: settled_after(own)]
    other = rival.steps(len(own))
    return float(np.nan_to_num(np.linalg.norm(other - own) / max(map(np.linalg.norm, (own, other))), nan=1.0))


def _limits(leader: Candidate) -> list[str]:
    rows, limits = leader.rows, leader.limits
    if leader.longest_delay > rows.size / 2 - SPAN:
        limits.append(
            "A dead time is near half of the record's length, where the search ends. Only a longer record could show "
            "a longer one."
        )
    if len(rows.y) * len(rows.u) > MOST_PATHS:
        limits.append(
            f"Process models were not tried, since there are more than {MOST_PATHS} paths. To have them, identify "
            "one output at a time."
        )
    return limits
