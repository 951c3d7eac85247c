"""One step of the No-U-Turn sampler, in its multinomial form (Hoffman and Gelman 2014, Betancourt 2017).

The path comes from the density's one compiled program, and its tree is judged in NumPy. NumPyro's tree would have to
be compiled for each model, which takes seconds.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.batches import BATCH
from ..runtime.threads import checkpoint
from .density import LogDensity
from .evaluation import path_from, turns
from .leapfrog import DIVERGENT
from .mixture import Mixture

MAX_DEPTH = BATCH.bit_length() - 1
DOUBLINGS = 2 ** np.arange(MAX_DEPTH)  # the steps that each adds, and the row at which they begin


class Step(NamedTuple):
    """What a step of NUTS reports. An iteration without one has the defaults."""

    acceptance: float = np.nan
    diverging: float = 0.0
    steps: float = 0.0  # gradients
    depth: float = np.nan
    step_size: float = np.nan


def nuts_step(
    density: LogDensity, mixture: Mixture, k: int, x: np.ndarray, size: float, rng: np.random.Generator
) -> tuple[np.ndarray, float, Step]:
    """The next point, and its potential. `mixture` and k are as for `path_from`."""
    checkpoint()
    steps = np.where(rng.random(MAX_DEPTH) < 0.5, size, -size).repeat(DOUBLINGS)
    path, gradients, is_split, is_blocked = path_from(
        density, mixture, k, x, rng.standard_normal(len(x)), steps
    )
    if np.isinf(path.energy[0]):  # a jump has landed where the gradient fails
        return x, path.potential[0], Step(0.0, 1.0, 1.0, 0.0, size)
    count = np.count_nonzero(gradients)
    weights, was_blocked = path.energy[0] - path.energy[:count], is_blocked[count - 1]
    has_diverged = not was_blocked and weights[-1] <= -DIVERGENT
    usable = _rows_before_a_turn(path.momentum[: count - (was_blocked or has_diverged)])

    # A later doubling is preferred, as far as that leaves the density invariant.
    starts = DOUBLINGS[usable > DOUBLINGS]
    added = np.logaddexp.reduceat(weights[:usable], np.append(0, starts))
    wins = np.logaddexp.accumulate(added)[:-1] - added[1:] < rng.exponential(size=len(starts))
    first = int(starts[wins].max(initial=0))
    chosen = first and first + np.argmax(weights[first : 2 * first] + rng.gumbel(size=first))

    # For the step size, a split step counts as a rejected one. One that met the density's edge does not count.
    tried = min(count - was_blocked, 2 * usable)
    accepted = np.exp(np.minimum(weights[1:tried], 0.0)).sum() - is_split[:tried].sum()
    diverging = float(has_diverged and count <= 2 * usable)
    step = Step(
        max(accepted, 0.0) / max(tried - 1, 1), diverging, gradients.sum(), int(count - 1).bit_length(), size
    )
    return path.x[chosen], path.potential[chosen], step


def _rows_before_a_turn(momenta: np.ndarray) -> int:
    """Those of the whole doublings before the first in which any balanced part has turned back."""
    count = 1 << len(momenta).bit_length() - 1
    length = 2
    while length < count:
        parts = momenta[length:count].reshape(-1, length, momenta.shape[1])
        if len(turned := np.flatnonzero(turns(parts[:, 0], parts[:, -1], parts.sum(axis=1)))):
            count = 1 << int(length * (turned[0] + 1)).bit_length() - 1
        length *= 2
    return count
