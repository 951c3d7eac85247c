"""One chain that follows a mixture: it jumps between the components, and moves in each one's metric.

An iteration makes a Metropolis jump to one of several independent draws from the mixture. It may then pick a
component k with probability r_k(x), its share of the mixture at x, and take a NUTS step on posterior(x) r_k(x),
whitened by that component. Both moves leave the posterior invariant whatever the mixture is.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..runtime.batches import BATCH
from ..runtime.waiting import time_is_up
from .density import LogDensity
from .importance import log_weights_of
from .jumps import chosen_tries
from .mixture import Mixture
from .nuts import Step, nuts_step
from .trace import Plan, Trace


class State(NamedTuple):
    x: np.ndarray
    potential: float
    log_steps: np.ndarray  # one step size for each component


def run_chain(
    density: LogDensity,
    mixture: Mixture,
    state: State,
    rng: np.random.Generator,
    plan: Plan,
    report: Callable[[int], Any],
) -> tuple[State, Trace]:
    """The trace is cut short if time runs out."""
    (x, potential, _), log_steps, full = state, state.log_steps.copy(), jax.device_put(mixture.padded())
    weight, jumps = -potential - mixture.log_density(x), _jumps(density, mixture, rng, plan, report)
    points, rows, no_step = [], [], Step()
    for move, gain in zip(plan.moves, plan.gains, strict=True):
        if time_is_up():
            break
        limit, *landing = next(jumps)
        if jumped := weight < limit:
            x, potential, weight = landing
        step = no_step
        if move:
            k = int(np.argmax(mixture.component_scores(x) + rng.gumbel(size=len(mixture.means))))
            x, potential, step = nuts_step(density, full, k, x, np.exp(log_steps[k]), rng)
            log_steps[k] += gain * (step.acceptance - plan.acceptance)
            weight = -potential - mixture.log_density(x)
        points.append(x)
        rows.append((potential, *step, jumped))
    table = np.array(rows, float).reshape(len(rows), len(Trace._fields) - 1)
    return State(x, potential, log_steps), Trace(np.reshape(points, (len(rows), len(x))), *table.T)


def _jumps(
    density: LogDensity, mixture: Mixture, rng: np.random.Generator, plan: Plan, report: Callable[[int], Any]
) -> Iterator[tuple[Any, ...]]:
    """For each iteration: the weight below which it lands, and its landing's x, potential and weight."""
    most = max(2 * BATCH // plan.tries, 1)
    for done in range(0, len(plan.moves), most):
        count = min(most, len(plan.moves) - done)
        x = mixture.sample(rng, count * plan.tries)
        weights, potentials = log_weights_of(density, mixture, x)
        chosen, limits = chosen_tries(weights, plan.tries, rng)
        report(count)
        yield from zip(
            limits.tolist(), x[chosen], potentials[chosen].tolist(), weights[chosen].tolist(), strict=True
        )
