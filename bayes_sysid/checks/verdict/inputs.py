"""What the inputs' own moves leave open, however well a model fits."""

from collections.abc import Sequence

import numpy as np

from ...data.excitation import TOGETHER, shared_variance
from ...data.record import Data
from .result import Check

MOST_ROWS = 10**5  # of each record


def that_move_together(records: Sequence[Data]) -> list[Check]:
    u = np.concatenate([record.u[:: 1 + len(record) // MOST_ROWS] for record in records])
    shared = shared_variance(u) if u.shape[1] > 1 else np.zeros(0)
    names = [repr(records[0].input_names[j]) for j in np.flatnonzero(shared > TOGETHER)]
    if len(names) < 2:
        return []
    text = (
        f"The inputs {' and '.join(names)} move together: the others explain {min(shared.max(), 0.999):.1%} of the "
        "variance of one. The record shows their joint effect, but hardly each one's own. Move them apart in a "
        "further test."
    )
    return [Check("inputs", "care", text)]


def that_step_once(records: Sequence[Data]) -> list[Check]:
    moves = sum(np.count_nonzero(np.diff(record.u, axis=0), axis=0) for record in records)
    if not (names := [repr(records[0].input_names[j]) for j in np.flatnonzero(moves == 1)]):
        return []
    text = (
        f"The input {' and the input '.join(names)} moved only once. So nothing tells the response from a change of "
        "the load at that time, and nothing can show backlash. To be sure of the gain, step back again."
    )
    return [Check("inputs", "care", text)]
