"""The models that share a posterior with its leader (docs/identify.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..lti.stack import Stack
from ..search.nonlinear.blend import Blend, Fits

DRAWS = 500  # of the whole pool, of which each member has its share


class Member(NamedTuple):
    """One structure in a posterior's pool.

    Attributes
    ----------
    name
        The structure in words.
    weight
        Its share of the draws. The weights sum to 1.
    call
        The call of `bs.fit` that fits it alone.
    """

    name: str
    weight: float
    call: str


@dataclass(frozen=True, eq=False)
class Pool:
    """The first of the `members` is the leader, and `stacks` has each one's draws. None stands for the sample's own.

    `mean` is None if the leader's MEP stands for the pool. `errors` has the size of each output's errors in simulating
    held-out rows, in the data's units. In a nonlinear pool it is the part that the scatter of the fits leaves.
    """

    members: tuple[Member, ...]
    stacks: tuple[Stack | Fits | None, ...]
    mean: Stack | Blend | None
    errors: np.ndarray | None

    def counts(self, total: int) -> list[int]:
        """Of each member's draws among so many."""
        return shares_of([member.weight for member in self.members], min(total, DRAWS))


def shares_of(weights: Sequence[float], total: int) -> list[int]:
    """Whole numbers in about those proportions. The first is at least 1."""
    return np.diff(np.ceil(np.cumsum([0, *weights]) * total - 1e-6)).astype(int).tolist()
