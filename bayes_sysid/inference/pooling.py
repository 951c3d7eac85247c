"""From a leader's sample and the other members' draws to one posterior. `identify` and `select` both end here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..lti.model import Model
from ..lti.stack import Stack
from ..search.mean_model import mean_model
from .pool import DRAWS, Member, Pool, shares_of
from .sample import Sample

MOST_ENTRIES = 5 * 10**5  # of one member's state matrices


class Share(NamedTuple):
    """A member, whose `centre` has about the mean response of its `draws`. It has none if they are the sample's."""

    member: Member
    centre: Model
    draws: list[Model]


def draw_counts(weights: Sequence[float], centres: Sequence[Model]) -> list[int]:
    """How many draws each member needs. A large model gets fewer, which are then repeated."""
    pairs = zip(shares_of(weights, DRAWS), centres, strict=True)
    return [max(min(count, MOST_ENTRIES // centre.delayed.order**2), 1) for count, centre in pairs]


def pooled(sample: Sample, shares: Sequence[Share], errors: np.ndarray | None) -> Sample:
    """The first of the `shares` is the leader's."""
    members, centres, draws = zip(*shares, strict=True)
    mean = mean_model(centres, [member.weight for member in members], sample.problem.cleaned)
    if mean is None and draws[0]:
        mean = centres[0]
    stacks = tuple(Stack.of(own) if own else None for own in draws)
    return replace(sample, pool=Pool(members, stacks, Stack.of([mean]) if mean else None, errors))
