"""One chain of NUTS that follows a mixture: it jumps between the components, and moves in each one's metric.

An iteration makes a Metropolis jump to one of several independent draws from the mixture. It may then pick a
component k with probability r_k(x), its share of the mixture at x, and take a NUTS step on posterior(x) r_k(x),
whitened by that component. Both moves leave the posterior invariant whatever the mixture is.
"""

import time
from collections.abc import Callable
from functools import partial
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
from .jumps import chosen_try, lands
from .leapfrog import Phase, split_step
from .mixture import MAX_COMPONENTS, Mixture

MAX_DEPTH = 7
NO_STEP = (np.nan, 0.0, 0.0, np.nan, np.nan)  # the `Trace` from `acceptance` to `step_size`, without NUTS


class State(NamedTuple):
    x: Any
    potential: Any
    gradient: Any  # NaN after a jump, until a step of NUTS needs it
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
    """An iteration without a step of NUTS has no `steps`, and NaN as its `acceptance`, `depth` and `step_size`."""

    x: Any
    potential: Any
    acceptance: Any
    diverging: Any
    steps: Any
    depth: Any
    step_size: Any
    jumped: Any

    def thinned(self, thin: int) -> "Trace":
        """Of arrays (chains, iterations, ...).

        A kept draw reports the steps and divergences since the one before, and the last step of NUTS among them.
        """

        def by_draw(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(values), -1, thin)

        last_step = thin - 1 - np.argmax(by_draw(self.steps)[..., ::-1] > 0, axis=-1, keepdims=True)

        def at_last_step(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(by_draw(values), last_step, axis=-1)[..., 0]

        return Trace(*[values[:, thin - 1 :: thin] for values in self])._replace(
            acceptance=at_last_step(self.acceptance),
            diverging=by_draw(self.diverging).sum(axis=-1),
            steps=by_draw(self.steps).sum(axis=-1),
            depth=at_last_step(self.depth),
            step_size=at_last_step(self.step_size),
        )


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
    inputs = _inputs(mixture, rng, plan)
    seeds = rng.integers(2**63, size=count if plan.tries > 1 else 0)
    pieces, done, size = [np.zeros((0, len(state.x) + len(Trace._fields) - 1))], 0, 1 if has_deadline() else 8
    while done < count and not time_is_up():
        checkpoint()
        size, began = min(size, count - done), time.perf_counter()
        part = Inputs(*[values[done : done + size] for values in inputs])
        # The jumps do not depend on the chain, so their potentials are found outside the compiled sampler.
        if plan.tries > 1:
            part, landings = _with_more_tries(density, mixture, part, seeds[done : done + size], plan.tries)
        else:
            landings = _potentials(density, part.jump)
        state, (part, landings) = jax.tree.map(np.asarray, state), jax.tree.map(padded, (part, landings))
        state, table = _advance(density, full, state, part, landings, size, plan.acceptance)
        pieces.append(np.asarray(table)[:size])
        report(size)
        done += size  # calls of about half a second keep Ctrl-C and the progress bar alive
        size = int(np.clip(0.5 * size / (time.perf_counter() - began), 1, BATCH))
    rows = np.concatenate(pieces)
    return jax.tree.map(np.asarray, state), Trace(rows[:, : len(state.x)], *rows[:, len(state.x) :].T)


def nuts_step(
    density: LogDensity,
    mixture: Mixture,
    state: State,
    rng: np.random.Generator,
    gain: float,
    acceptance: float,
) -> tuple[State, np.ndarray]:
    """One iteration without its jump, and the `Trace` from `acceptance` to `step_size`."""
    inputs = _inputs(mixture, rng, Plan(np.ones(1, bool), np.array([gain]), acceptance))
    inputs, nowhere = jax.tree.map(padded, (inputs, np.array([np.inf])))
    state, table = _advance(density, jax.device_put(mixture.padded()), state, inputs, nowhere, 1, acceptance)
    return jax.tree.map(np.asarray, state), np.array(np.asarray(table)[0, len(state.x) + 1 : -1])


def _inputs(mixture: Mixture, rng: np.random.Generator, plan: Plan) -> Inputs:
    count = len(plan.moves)
    return Inputs(
        mixture.sample(rng, count),
        rng.exponential(size=count),
        np.full(count, -np.inf),
        rng.gumbel(size=(count, MAX_COMPONENTS)),
        rng.standard_normal((count, mixture.means.shape[1])),
        rng.integers(2**32, size=(count, 2), dtype=np.uint32),
        MAX_DEPTH * plan.moves.astype(int),
        plan.gains * plan.moves,
    )


def _potentials(density: LogDensity, x: np.ndarray) -> np.ndarray:
    values = density.potentials(x)
    return np.where(np.isfinite(values), values, np.inf)


def _with_more_tries(
    density: LogDensity, mixture: Mixture, part: Inputs, seeds: Any, tries: int
) -> tuple[Inputs, np.ndarray]:
    """Each iteration's landing, which is chosen whatever the chain's state, and its potential."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    x = np.concatenate([mixture.sample(rng, tries) for rng in generators])
    potentials = _potentials(density, x)
    weights = (-potentials - logsumexp(mixture.component_scores(x), axis=-1)).reshape(-1, tries)
    chosen, rivals = chosen_try(weights, np.array([rng.gumbel(size=tries) for rng in generators]))
    landed = np.arange(len(seeds)) * tries + chosen
    return part._replace(jump=x[landed], rivals=rivals), potentials[landed]


def compile_chain(density: LogDensity) -> None:
    """Compile without sampling, which can go on while the search runs."""
    rows, size = np.zeros(BATCH), density.size
    mixture = jax.device_put(Mixture.of([1.0], [np.zeros(size)], [np.eye(size)]).padded())
    table, slots = np.zeros((BATCH, size)), len(mixture.means)
    keys = np.zeros((BATCH, 2), np.uint32)
    inputs = Inputs(table, rows, rows, np.zeros((BATCH, slots)), table, keys, rows.astype(int), rows)
    state = State(table[0], np.zeros(()), table[0], np.zeros(slots))
    _advance(density, mixture, state, inputs, rows, 0, 0.8)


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
    def iterate(index: Any, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, now = carry[0], Inputs(*[values[index] for values in inputs])
        landed = State(now.jump, landings[index], jnp.full_like(now.jump, jnp.nan), state.log_steps)
        totals, costs, _ = jax.vmap(partial(_shares, mixture))(jnp.stack([state.x, landed.x]))
        jumped = lands(-jnp.stack([state.potential, landed.potential]) - totals, now.rivals, now.jump_slack)
        state = jax.tree.map(lambda new, old: jnp.where(jumped, new, old), landed, state)

        k = jnp.argmax(now.gumbel - jnp.where(jumped, costs[1], costs[0]))
        # A landing's gradient comes from a first step of length zero, so that the density is compiled only once.
        state, row = jax.lax.fori_loop(
            jnp.where(jnp.isnan(state.gradient).any(), 0, 1),
            jnp.where(now.depth > 0, 2, 0),
            lambda real, last: _step(density, mixture, last[0], now, k, acceptance, real),
            (state, jnp.array(NO_STEP)),
        )
        return state, carry[1].at[index].set(jnp.hstack([state.x, state.potential, row, jumped]))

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
    density: LogDensity, mixture: Mixture, state: State, now: Inputs, k: Any, acceptance: Any, real: Any
) -> tuple[State, jax.Array]:
    """In component k's metric, with the `Trace` from `acceptance` to `step_size`. If `real` is 0, it has no length."""
    _, costs, slopes = _shares(mixture, state.x)
    factor, step_size = mixture.factors[k], real * jnp.exp(state.log_steps[k])
    first_gradient = jnp.where(real, (state.gradient + slopes[k]) @ factor, 0.0)

    def leapfrog(size: jax.Array, point: Phase) -> Phase:
        """The position is x itself. Momentum and gradient are in the component's whitened coordinates."""
        momentum = point.momentum - size / 2 * point.gradient
        x = point.x + size * factor @ momentum
        (value, gradient), (_, costs, slopes) = potential_and_gradient(density, x), _shares(mixture, x)
        gradient = (gradient + slopes[k]) @ factor
        return Phase(x, momentum - size / 2 * gradient, value + costs[k], gradient)

    def extend(size: jax.Array, _: Any, leaf: Any) -> IntegratorState:
        """NumPyro's position also carries the potential, and a tally of the steps on that side of the tree."""
        (x, potential, tally), momentum, _, gradient = leaf
        step = split_step(leapfrog, size, Phase(x, momentum, potential, gradient), density.has_edge)
        end, tally = step.end, tally + jnp.hstack([step.gradients, step.halvings > 0, step.blocked])
        potential = jnp.where(step.blocked, jnp.inf, end.potential)
        return IntegratorState((end.x, end.potential, tally), end.momentum, potential, end.gradient)

    potential = state.potential + costs[k]
    tree = build_tree(
        extend,
        lambda _, momentum: (momentum**2).sum() / 2,
        IntegratorState((state.x, potential, jnp.zeros(3)), now.momentum, potential, first_gradient),
        jnp.ones(len(state.x)),
        step_size,
        jax.random.wrap_key_data(now.key, impl="threefry2x32"),
        max_tree_depth=(jnp.where(real, now.depth, 1), MAX_DEPTH),
    )
    x, (gradients, split, blocked) = tree.z_proposal[0], tree.z_left[2] + tree.z_right[2]
    # For the step size, a split step counts as a rejected one. One that met the density's edge does not count.
    rate = jnp.maximum(tree.sum_accept_probs - split, 0) / jnp.maximum(tree.num_proposals - blocked, 1)
    _, costs, slopes = _shares(mixture, x)
    log_steps = state.log_steps + (jnp.arange(len(costs)) == k) * real * now.gain * (rate - acceptance)
    gradient = jnp.where(real, tree.z_proposal_grad, tree.z_left_grad + tree.z_right_grad)
    state = State(x, tree.z_proposal_pe - costs[k], gradient @ mixture.inverses[k] - slopes[k], log_steps)
    diverging = tree.diverging & (blocked == 0)
    return state, jnp.hstack([rate, diverging, gradients, tree.depth, step_size])
