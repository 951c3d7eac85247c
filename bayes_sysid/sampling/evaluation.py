"""The one program that is compiled for a density. It gives values, gradients, or a path of leapfrog steps.

Compiling is most of a small fit, and each further program would compile the density again.
"""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.batches import BATCH, Results, in_batches
from ..runtime.programs import compiled
from .leapfrog import DIVERGENT, Phase, choose, split_step
from .mixture import Mixture

VALUES, GRADIENTS, PATH = range(3)
LARGEST_SHARED = 200  # coordinates. With more, a mixture that only stands in would take much memory


class Found(NamedTuple):
    """At one point. Only a path has a `momentum` and an `energy`."""

    x: Any
    potential: Any
    gradient: Any
    momentum: Any
    energy: Any
    details: Any


class Leaves(NamedTuple):
    """A row for each step of a path. The rows after its end have taken no `gradients`."""

    found: Found
    gradients: Any
    is_split: Any
    is_blocked: Any


def evaluate(density: Any, rows: np.ndarray, task: int) -> Found:
    """Each row has x and then any extras. The gradient is found only if that is the `task`."""
    size = density.size
    table = np.zeros((len(rows), size + density.extras))
    table[:, : rows.shape[1]] = rows
    mixture = _stand_in(size, jax.default_device.value) if 0 < size <= LARGEST_SHARED else None

    def batch(count: int, part: np.ndarray) -> Results:
        orders = np.zeros(3 + BATCH + size)
        orders[:2] = count, task
        return _run(density, mixture, part, orders)

    return in_batches(batch, table).found


def path_from(
    density: Any, mixture: Mixture, k: int, x: np.ndarray, momentum: np.ndarray, steps: np.ndarray
) -> Leaves:
    """The point x, and then BATCH - 1 signed `steps`, each of which extends the path at the end that its sign names.

    The path follows the density times component k's share of the `padded` mixture, in coordinates which that component
    whitens. It stops once it is blocked or diverges, or has turned back when its length is a power of two.
    """
    table = np.zeros((BATCH, len(x) + density.extras))
    table[0, : len(x)] = x
    return _run(density, mixture, table, np.concatenate([[BATCH, PATH, k, 0], steps, momentum])).first(BATCH)


def turns(first: Any, last: Any, total: Any) -> Any:
    """From the momenta at a path's ends, and the sum of all. In NumPy or JAX, along the last axis."""
    across = total - (first + last) / 2
    return ((first * across).sum(axis=-1) <= 0) | ((last * across).sum(axis=-1) <= 0)


@lru_cache(16)
def _stand_in(size: int, device: Any) -> Mixture:
    return jax.device_put(Mixture.of([1.0], [np.zeros(size)], [np.eye(size)]).padded(), device)


@compiled
def _run(density: Any, mixture: Mixture | None, table: jax.Array, orders: jax.Array) -> Results:
    """`orders` are one array, since each costs as much to hand over as a small product."""
    (count, task, k), steps, momentum = orders[:3].astype(int), orders[3 : 3 + BATCH], orders[3 + BATCH :]
    leapfrog, size = jax.jit(partial(_leapfrog, density, mixture, k, task)), density.size
    start = Phase(table[0, :size], momentum, jnp.zeros(size), jnp.zeros(()))
    notes = leapfrog.eval_shape(table[0, size:], steps[0], start).notes
    start = start._replace(notes=replace(notes, table=jnp.zeros(notes.table.shape)))

    def extend(loop: Any) -> Any:
        row, _, (behind, ahead), total, first_energy, leaves = loop
        step, origin = steps[row], choose(steps[row] < 0, behind, ahead)
        origin = origin._replace(x=jnp.where(step == 0, table[row, :size], origin.x), notes=start.notes)
        end, gradients, halvings, is_blocked = split_step(
            lambda size, point: leapfrog(table[row, density.size :], size, point._replace(notes=None)),
            step,
            origin,
            density.has_edge,
        )
        leaves = leaves.at[row].set(jnp.hstack([end.notes.table, gradients, halvings > 0, is_blocked]))

        end = end._replace(notes=None)
        behind, ahead = choose(step <= 0, end, behind), choose(step >= 0, end, ahead)
        total, first_energy = total + end.momentum, jnp.where(row == 0, end.energy, first_energy)
        has_turned = (row > 0) & (row & (row + 1) == 0) & turns(behind.momentum, ahead.momentum, total)
        goes_on = (task != PATH) | ~(is_blocked | has_turned) & (end.energy - first_energy < DIVERGENT)
        return row + 1, goes_on, (behind, ahead), total, first_energy, leaves

    empty, ends = jnp.zeros((BATCH, notes.table.size + 3)), 2 * (start._replace(notes=None),)
    loop = 0, True, ends, jnp.zeros(size), start.energy, empty
    leaves = jax.lax.while_loop(lambda loop: (loop[0] < count) & loop[1], extend, loop)[-1]
    tree = jax.tree.structure(Leaves(notes.tree.unflatten([0] * len(notes.types)), 0, 0, 0))
    return Results(leaves, tree, (*notes.types, ((), np.dtype(int)), *2 * [((), np.dtype(bool))]))


def _leapfrog(
    density: Any, mixture: Mixture | None, k: Any, task: Any, extras: jax.Array, size: Any, start: Phase
) -> Phase:
    x, momentum = start.x, start.momentum - size / 2 * start.gradient
    if mixture:
        x = jnp.where(size == 0, x, x + size * (mixture.factors[k] * momentum[None]).sum(axis=1))
    potential, gradient, details = _evaluated(density, x, extras, task != VALUES)

    def whitened() -> tuple[jax.Array, jax.Array]:
        assert mixture
        cost, slope = _share(mixture, k, x)
        return cost, ((gradient + slope)[:, None] * mixture.factors[k]).sum(axis=0)

    def plain() -> tuple[jax.Array, jax.Array]:
        return jnp.zeros(()), jnp.zeros_like(x)

    cost, pull = jax.lax.cond(task == PATH, whitened, plain) if mixture else plain()
    momentum -= size / 2 * pull
    energy = potential + cost + (momentum**2).sum() / 2
    energy = jnp.where(jnp.isfinite(energy), energy, jnp.inf)
    return Phase(
        x, momentum, pull, energy, Results.of(Found(x, potential, gradient, momentum, energy, details))
    )


def _evaluated(density: Any, x: jax.Array, extras: jax.Array, differentiate: Any) -> tuple[Any, Any, Any]:
    if not len(x):
        potential, details = density.detailed(x, extras)
        return potential, x, details
    potential, back, details = jax.vjp(lambda x: density.detailed(x, extras), x, has_aux=True)
    return potential, jax.lax.cond(differentiate, lambda: back(1.0)[0], lambda: jnp.zeros_like(x)), details


def _share(mixture: Mixture, k: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """-ln of component k's share of the mixture at x, and its gradient."""
    standard = (mixture.inverses * (x[None] - mixture.means)[:, None, :]).sum(axis=2)
    power, squared = mixture.df + len(x), (standard**2).sum(axis=1)
    scores = mixture.log_weights - mixture.log_dets - power / 2 * jnp.log1p(squared / mixture.df)
    total = scores.max() + jnp.log(jnp.exp(scores - scores.max()).sum())
    pulls = ((jnp.arange(len(scores)) == k) - jnp.exp(scores - total)) * power / (mixture.df + squared)
    return total - scores[k], (mixture.inverses * (pulls[:, None] * standard)[:, :, None]).sum(axis=(0, 1))
