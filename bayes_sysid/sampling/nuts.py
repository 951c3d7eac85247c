"""One chain of NUTS that follows a mixture: it jumps between the components, and moves in each one's metric.

An iteration makes a Metropolis jump to one of several independent draws from the mixture. It may then pick a
component k with probability r_k(x), its share of the mixture at x, and take a NUTS step on posterior(x) r_k(x),
whitened by that component. Both moves leave the posterior invariant whatever the mixture is.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree
from scipy.special import logsumexp

from ..runtime.programs import BATCH, compiled, padded
from ..runtime.threads import checkpoint
from ..runtime.waiting import has_deadline, time_is_up
from .density import LogDensity, potential_and_gradient
from .mixture import Mixture

MAX_DEPTH = 7


class State(NamedTuple):
    x: Any
    potential: Any
    gradient: Any
    log_steps: Any  # one step size for each component


class Plan(NamedTuple):
    """For each iteration: whether it takes a NUTS step, and how hard it steers the step size to `acceptance`.

    Each jump has a choice of `tries` landings.
    """

    moves: np.ndarray
    gains: np.ndarray
    acceptance: float
    tries: int = 1


class Inputs(NamedTuple):
    """Drawn beforehand for every iteration, so that the chain does not depend on how it is cut into calls."""

    jump: Any
    jump_slack: Any
    rivals: Any  # ln of the summed weights of the tries that `jump` was chosen over
    gumbel: Any
    momentum: Any
    key: Any
    depth: Any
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
    density: LogDensity,
    mixture: Mixture,
    state: State,
    rng: np.random.Generator,
    plan: Plan,
    report: Callable[[int], Any],
) -> tuple[State, Trace]:
    """The trace is cut short if time runs out."""
    count, full = len(plan.moves), jax.device_put(mixture.padded())
    inputs = Inputs(
        mixture.sample(rng, count),
        rng.exponential(size=count),
        np.full(count, -np.inf),
        rng.gumbel(size=(count, len(full.means))),
        rng.standard_normal((count, len(state.x))),
        rng.integers(2**32, size=(count, 2), dtype=np.uint32),
        MAX_DEPTH * plan.moves.astype(int),
        plan.gains * plan.moves,
    )
    seeds = rng.integers(2**63, size=count if plan.tries > 1 else 0)
    pieces, done, size = [np.zeros((0, len(state.x) + len(Trace._fields) - 1))], 0, 1 if has_deadline() else 8
    while done < count and not time_is_up():
        checkpoint()
        size, began = min(size, count - done), time.perf_counter()
        if not plan.moves.all():  # NUTS steps go one at a time, and the jumps between them need no gradient
            size = 1 if plan.moves[done] else int(np.argmax([*plan.moves[done : done + size], True]))
        part = Inputs(*[values[done : done + size] for values in inputs])
        # The jumps do not depend on the chain, so their potentials are found outside the compiled sampler.
        if plan.tries > 1:
            part = _with_more_tries(density, mixture, part, seeds[done : done + size], plan.tries)
        if plan.moves[done]:
            landings = density.gradients(part.jump)
        else:
            potentials = density.potentials(part.jump)
            landings = np.where(np.isfinite(potentials), potentials, np.inf), np.full_like(part.jump, np.nan)
        state, (part, landings) = jax.tree.map(np.asarray, state), jax.tree.map(padded, (part, landings))
        state, table = _advance(density, full, state, part, landings, size, plan.acceptance)
        moves_next = not plan.moves.all() and plan.moves[(done + size) % count]
        if moves_next and np.isnan(np.asarray(state.gradient)).any():
            gradient = density.gradients(np.asarray(state.x)[None])[1][0]
            state = state._replace(gradient=gradient)
        pieces.append(np.asarray(table)[:size])
        report(size)
        done += size  # calls of about half a second keep Ctrl-C and the progress bar alive
        size = int(np.clip(0.5 * size / (time.perf_counter() - began), 1 if plan.moves.all() else 16, BATCH))
    rows = np.concatenate(pieces)
    return jax.tree.map(np.asarray, state), Trace(rows[:, : len(state.x)], *rows[:, len(state.x) :].T)


def _with_more_tries(density: LogDensity, mixture: Mixture, part: Inputs, seeds: Any, tries: int) -> Inputs:
    """Liu's multiple-try jump: the landing is chosen by importance weight, whatever the chain's state."""
    generators, rows = [*map(np.random.default_rng, seeds)], np.arange(len(seeds))
    x = np.concatenate([mixture.sample(rng, tries) for rng in generators])
    weights = -density.potentials(x) - logsumexp(mixture.component_scores(x), axis=-1)
    weights = np.where(np.isfinite(weights), weights, -np.inf).reshape(-1, tries)
    chosen = np.argmax(weights + np.array([rng.gumbel(size=tries) for rng in generators]), axis=1)
    weights[rows, chosen] = -np.inf
    return part._replace(jump=x[rows * tries + chosen], rivals=np.logaddexp.reduce(weights, axis=1))


def compile_chain(density: LogDensity) -> None:
    """Compile without sampling, which can go on while the search runs."""
    rows, size = np.zeros(BATCH), density.size
    mixture = jax.device_put(Mixture.of([1.0], [np.zeros(size)], [np.eye(size)]).padded())
    table, slots = np.zeros((BATCH, size)), len(mixture.means)
    keys = np.zeros((BATCH, 2), np.uint32)
    inputs = Inputs(table, rows, rows, np.zeros((BATCH, slots)), table, keys, rows.astype(int), rows)
    state = State(table[0], np.zeros(()), table[0], np.zeros(slots))
    _advance(density, mixture, state, inputs, (rows, table), 0, 0.8)


@compiled
def _advance(
    density: LogDensity,
    mixture: Mixture,
    state: State,
    inputs: Inputs,
    landings: Any,
    count: Any,
    acceptance: Any,
) -> tuple[State, jax.Array]:
    densities = jax.vmap(lambda x: _shares(mixture, x)[0])(inputs.jump)

    def iterate(index: Any, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, now = carry[0], Inputs(*[values[index] for values in inputs])
        landed = State(now.jump, landings[0][index], landings[1][index], state.log_steps)
        weights = -jnp.stack(
            [state.potential + _shares(mixture, state.x)[0], landed.potential + densities[index]]
        )
        back, forth = jnp.logaddexp(weights, now.rivals)
        jumped = back - forth < now.jump_slack
        state = jax.tree.map(lambda new, old: jnp.where(jumped, new, old), landed, state)
        state, row = _step(density, mixture, state, now, acceptance)
        return state, carry[1].at[index].set(jnp.hstack([*row[:-1], jumped]))

    table = jnp.zeros((BATCH, len(state.x) + len(Trace._fields) - 1))
    return jax.lax.fori_loop(0, count, iterate, (state, table))


def _shares(mixture: Mixture, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """ln of the mixture's density at x up to a constant, and for each component -ln r_k(x) and its gradient."""
    standard = (mixture.inverses * (x[None] - mixture.means)[:, None, :]).sum(axis=2)
    power, squared = mixture.df + len(x), (standard**2).sum(axis=1)
    scores = mixture.log_weights - mixture.log_dets - power / 2 * jnp.log1p(squared / mixture.df)
    pull = power / (mixture.df + squared)[:, None] * standard
    slopes = -(mixture.inverses * pull[:, :, None]).sum(axis=1)
    total = scores.max() + jnp.log(jnp.exp(scores - scores.max()).sum())
    return total, total - scores, (jnp.exp(scores - total)[:, None] * slopes).sum(axis=0)[None] - slopes


def _step(
    density: LogDensity, mixture: Mixture, state: State, now: Inputs, acceptance: Any
) -> tuple[State, Trace]:
    _, costs, slopes = _shares(mixture, state.x)
    k = jnp.argmax(now.gumbel - costs)
    factor, step_size = mixture.factors[k], jnp.exp(state.log_steps[k])

    def leapfrog(step: jax.Array, _: Any, point: Any) -> IntegratorState:
        """The position is x itself. Momentum and gradient are in the component's whitened coordinates."""
        x, momentum, _, gradient = point
        momentum -= step / 2 * gradient
        x += step * factor @ momentum
        (value, gradient) = potential_and_gradient(density, x)
        (_, costs, slopes) = _shares(mixture, x)
        gradient = jnp.where(jnp.isfinite(value), (gradient + slopes[k]) @ factor, 0.0)
        return IntegratorState(x, momentum - step / 2 * gradient, value + costs[k], gradient)

    tree = build_tree(
        leapfrog,
        lambda _, momentum: (momentum**2).sum() / 2,
        IntegratorState(
            state.x, now.momentum, state.potential + costs[k], (state.gradient + slopes[k]) @ factor
        ),
        jnp.ones(len(state.x)),
        step_size,
        jax.random.wrap_key_data(now.key, impl="threefry2x32"),
        max_tree_depth=(now.depth, MAX_DEPTH),
    )
    x, diverging, inside = tree.z_proposal, tree.diverging, tree.num_proposals
    if density.has_edge:
        # A path that ends where the density is zero has met the posterior's edge. It missed nothing, and shorter
        # steps would meet the edge too. `leapfrog` marks such an end by a gradient of zero.
        at_edge = ~(tree.z_left_grad.any() & tree.z_right_grad.any())
        diverging, inside = diverging & ~at_edge, inside - (at_edge & (inside > 1))
    rate = jnp.where(now.depth > 0, tree.sum_accept_probs / inside, 1.0)
    _, costs, slopes = _shares(mixture, x)
    log_steps = state.log_steps + (jnp.arange(len(costs)) == k) * now.gain * (rate - acceptance)
    gradient = tree.z_proposal_grad @ mixture.inverses[k] - slopes[k]
    state = State(x, tree.z_proposal_pe - costs[k], gradient, log_steps)
    energy = tree.z_proposal_energy - costs[k]
    work = tree.num_proposals, tree.depth
    return state, Trace(x, state.potential, energy, rate, diverging, *work, step_size, 0)
