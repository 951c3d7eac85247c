"""One chain of NUTS that follows a mixture: it jumps between the components, and moves in each one's metric.

An iteration makes a Metropolis jump to an independent draw from the mixture. It then picks a component k with
probability r_k(x), its share of the mixture at x, and takes a NUTS step on posterior(x) r_k(x), whitened by
that component. Both moves leave the posterior invariant whatever the mixture is.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from .mixture import Mixture
from .runtime import checkpoint
from .target import Target

BUFFER = 128  # iterations for each compiled call
MAX_DEPTH = 8


class State(NamedTuple):
    x: Any
    potential: Any
    gradient: Any
    log_steps: Any  # one step size for each component


class Randomness(NamedTuple):
    """Drawn beforehand for every iteration, so that the chain does not depend on how it is cut into calls."""

    jump: Any
    jump_slack: Any
    gumbel: Any
    momentum: Any
    key: Any
    gain: Any


class Trace(NamedTuple):
    x: Any
    potential: Any
    energy: Any
    acceptance: Any
    diverging: Any
    steps: Any
    depth: Any
    step_size: Any
    jumped: Any


def run_chain(
    target: Target,
    mixture: Mixture,
    state: State,
    rng: np.random.Generator,
    gains: np.ndarray,
    acceptance: float,
    report: Callable[[int], Any],
) -> tuple[State, Trace]:
    """One iteration for each gain. A positive gain steers the step size towards the `acceptance` rate."""
    count, padded = len(gains), mixture.padded()
    randomness = Randomness(
        mixture.sample(rng, count + BUFFER),
        rng.exponential(size=count + BUFFER),
        rng.gumbel(size=(count + BUFFER, len(padded.means))),
        rng.standard_normal((count + BUFFER, len(state.x))),
        rng.integers(2**32, size=(count + BUFFER, 2), dtype=np.uint32),
        np.pad(gains, (0, BUFFER)),
    )
    pieces, done, size = [], 0, min(8, count)
    while not pieces or done < count:
        checkpoint()
        size, began = min(size, count - done), time.perf_counter()
        part = Randomness(*[values[done : done + BUFFER] for values in randomness])
        state, trace = _advance(target, padded, state, part, np.asarray(size), np.asarray(acceptance))
        pieces.append([np.asarray(values)[:size] for values in trace])
        report(size)
        done += size  # calls of about half a second keep Ctrl-C and the progress bar alive
        size = int(np.clip(0.5 * size / (time.perf_counter() - began), 1, BUFFER))
    return jax.tree.map(np.asarray, state), Trace(*map(np.concatenate, zip(*pieces, strict=True)))


@jax.jit
def _advance(
    target: Target, mixture: Mixture, state: State, randomness: Randomness, count: Any, acceptance: Any
) -> tuple[State, Trace]:
    potential = jax.jit(target.potential)

    def iterate(index: Any, carry: tuple[State, Trace]) -> tuple[State, Trace]:
        now = Randomness(*[values[index] for values in randomness])
        state, jumped = _jump(potential, mixture, carry[0], now)
        state, row = _step(potential, mixture, state, now, acceptance)
        row = row._replace(jumped=jumped)
        return state, Trace(
            *[table.at[index].set(1.0 * value) for table, value in zip(carry[1], row, strict=True)]
        )

    empty = Trace(jnp.zeros((BUFFER, len(state.x))), *[jnp.zeros(BUFFER)] * (len(Trace._fields) - 1))
    return jax.lax.fori_loop(0, count, iterate, (state, empty))


def _jump(potential: Any, mixture: Mixture, state: State, now: Randomness) -> tuple[State, Any]:
    value, gradient = jax.value_and_grad(potential)(now.jump)
    here, there = (logsumexp(mixture.component_scores(x)) for x in (state.x, now.jump))
    accepted = (value + there - state.potential - here < now.jump_slack) & jnp.isfinite(gradient).all()
    landed = State(now.jump, value, gradient, state.log_steps)
    return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), landed, state), accepted


def _step(
    potential: Any, mixture: Mixture, state: State, now: Randomness, acceptance: Any
) -> tuple[State, Trace]:
    k = jnp.argmax(mixture.component_scores(state.x) + now.gumbel)
    factor, unit, step_size = mixture.factors[k], jnp.ones(len(state.x)), jnp.exp(state.log_steps[k])

    @jax.jit
    def confinement(x: jax.Array) -> jax.Array:
        scores = mixture.component_scores(x)
        return logsumexp(scores) - scores[k]

    def local(z: jax.Array) -> jax.Array:
        x = state.x + factor @ z
        return potential(x) + confinement(x)

    extra, extra_gradient = jax.value_and_grad(confinement)(state.x)
    start = IntegratorState(
        0 * unit, now.momentum, state.potential + extra, (state.gradient + extra_gradient) @ factor
    )
    leapfrog = velocity_verlet(local, euclidean_kinetic_energy)[1]
    key = jax.random.wrap_key_data(now.key, impl="threefry2x32")
    tree = build_tree(
        leapfrog, euclidean_kinetic_energy, start, unit, step_size, key, max_tree_depth=MAX_DEPTH
    )

    x, rate = state.x + factor @ tree.z_proposal, tree.sum_accept_probs / tree.num_proposals
    extra, extra_gradient = jax.value_and_grad(confinement)(x)
    state = State(
        x,
        tree.z_proposal_pe - extra,
        tree.z_proposal_grad @ mixture.inverses[k] - extra_gradient,
        state.log_steps.at[k].add(now.gain * (rate - acceptance)),
    )
    energy = tree.z_proposal_energy - extra
    return state, Trace(
        x, state.potential, energy, rate, tree.diverging, tree.num_proposals, tree.depth, step_size, 0
    )
