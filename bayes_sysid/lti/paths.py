"""The path from one input to one output as a system of its own, with its dead time apart and no spare states."""

from typing import NamedTuple

import numpy as np

from .delays import Delayed, realised
from .kalman import fed_states
from .system import System, markov

NOTHING = System(*np.zeros((4, 1, 1)))


class Path(NamedTuple):
    """`system` gets the input so many rows late."""

    system: System
    delay: int


def path_of(plant: Delayed, i: int, j: int) -> Path:
    """Without feedthrough, the system answers one row after its input, as any sampled plant does."""
    (A, B, C, D), columns = plant.system, np.flatnonzero(plant.sources == j)
    whole = pruned(System(A, B[:, columns], C[[i]], D[[i]][:, columns]))
    used = whole.B.any(axis=0) | whole.D.any(axis=0)
    if not used.any():
        return Path(NOTHING, 0)
    rows = plant.rows[used, j]
    A, B, C, D = realised(
        Delayed(whole._replace(B=whole.B[:, used], D=whole.D[:, used]), rows[:, None] - rows.min())
    )
    waited = max(int(np.argmax(markov(System(A, B, C, D), len(A) + 1) != 0)) - 1, 0)
    system = pruned(System(A, np.linalg.matrix_power(A, waited) @ B, C, D))
    if not len(system.A):  # a plain gain gets a state that does nothing
        system = NOTHING._replace(D=D)
    return Path(system, int(rows.min()) + waited)


def pruned(system: System) -> System:
    """Without the states that no chain of nonzero entries links to both an input and an output."""
    A, B, C, D = system
    kept = np.intersect1d(fed_states(A, B), fed_states(A.T, C.T))
    return System(A[np.ix_(kept, kept)], B[kept], C[:, kept], D)
