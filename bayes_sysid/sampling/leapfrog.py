"""A leapfrog step that splits itself where the density is too steep for it (docs/theory/sampling.md).

The step is halved until it keeps the energy within `TOLERANCE`. It stands only if the way back would be split alike,
which keeps the chain reversible. This is the within-orbit adaptation of Bou-Rabee, Carpenter, Kleppe and Liu (2025).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

TOLERANCE = 2.0  # nats
MOST_HALVINGS = 6
DIVERGENT = 1000.0  # nats, as in NumPyro


class Phase(NamedTuple):
    x: Any
    momentum: Any
    gradient: Any
    energy: Any  # infinite where it cannot be computed
    notes: Any = None  # whatever else `leapfrog` finds there


class Step(NamedTuple):
    end: Phase
    gradients: Any  # that it took
    halvings: Any
    blocked: Any  # whether the path must stop before `end`, though the step did not diverge


def split_step(leapfrog: Callable[[Any, Phase], Phase], size: Any, start: Phase, has_edge: bool) -> Step:
    """If the density `has_edge`, an infinite energy marks it, and shorter steps would meet it too.

    A step of no `size` only evaluates the density.
    """

    def attempt(search: tuple[Any, Step]) -> tuple[Any, Step]:
        """One loop tries both ways, so that `leapfrog` is compiled once. `halvings` is -1 on the way out."""
        halvings, found = search
        back = found.halvings >= 0
        origin = choose(back, found.end, start)
        used, end = _in_parts(leapfrog, jnp.where(back, -size, size), 1 << halvings, origin)
        outside = has_edge & jnp.isinf(end.energy)
        settled = (jnp.abs(end.energy - origin.energy) < TOLERANCE) | outside | (size == 0)
        arrived = ~back & (settled | (halvings == MOST_HALVINGS))
        found = Step(
            choose(back, found.end, end),
            found.gradients + used,
            jnp.where(arrived, halvings, found.halvings),
            jnp.where(back, settled, outside),
        )
        return jnp.where(arrived, 0, halvings + 1), found

    def unfinished(search: tuple[Any, Step]) -> Any:
        halvings, found = search
        diverged = ~(found.end.energy - start.energy < DIVERGENT)
        return (found.halvings < 0) | (halvings < found.halvings) & ~found.blocked & ~diverged

    return jax.lax.while_loop(unfinished, attempt, (0, Step(start, 0, -1, False)))[1]


def _in_parts(
    leapfrog: Callable[[Any, Phase], Phase], size: Any, parts: Any, start: Phase
) -> tuple[Any, Phase]:
    """The number of parts that were taken, which is less if the energy became infinite, and the end."""
    return jax.lax.while_loop(
        lambda now: (now[0] == 0) | (now[0] < parts) & jnp.isfinite(now[1].energy),
        lambda now: (now[0] + 1, leapfrog(size / parts, now[1])),
        (0, start),
    )


def choose(condition: Any, one: Phase, other: Phase) -> Phase:
    return jax.tree.map(partial(jnp.where, condition), one, other)
