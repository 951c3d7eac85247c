"""What the search climbs, with its gradient. One compiled program serves every goal."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....control.margins import loop_dynamics
from ....lti.delays import Delayed
from ....lti.predictors import delayed_plant, plant_of
from ....lti.series import lyapunov
from ....lti.system import System
from .slices import Member, Slices

SQUARINGS = 14  # enough for 10^4 lags
ANGLES = np.geomspace(1e-5, np.pi, 160)


class Measure(IntEnum):
    ROOM = 0
    IMPULSE = 1
    STEP = 2
    GAIN = 3
    GROWTH = 4
    PLANT_DISTANCE = 5
    PREDICTOR_DISTANCE = 6
    PARAMETER_DISTANCE = 7
    PARAMETER = 8
    DC_GAIN = 9
    LOOP_GROWTH = 10
    SENSITIVITY = 11


# The branch of `climb` that serves each measure. The last two are the only ones for an anchor with a controller.
BRANCHES = np.array([0, 1, 1, 2, 3, 4, 5, 6, 7, 2, 0, 1])


class Goal(NamedTuple):
    """Maximise asinh((measure - middle) / spread) + barrier ln(room). A negative `spread` minimises the measure.

    `at` is a parameter's place, or a lag or an angle of the path from input `source` to `output`. With a
    `twist`, a gain is replaced by the response's component at that angle from the anchor's phase.
    """

    measure: Any
    output: Any
    source: Any
    at: Any
    middle: Any
    spread: Any
    barrier: Any
    twist: Any = 0.0


class Controller(NamedTuple):
    """With its `response` at the `angles` over which a sensitivity peaks."""

    system: System
    angles: Any
    response: Any


class Anchor(NamedTuple):
    """The model from which distances are measured, and the controller of a loop."""

    predictor: Delayed
    parameters: Any
    controller: Controller | None = None


def climb(
    context: tuple[Slices, Anchor], point: jax.Array, numbers: jax.Array
) -> tuple[jax.Array, jax.Array, Member]:
    """The goal's value and gradient, and the member. `numbers` holds a `Goal`; if all are 0, only the member counts."""
    (slices, anchor), goal = context, Goal(*numbers)

    def model(point: jax.Array) -> tuple[Any, tuple[Member, Any]]:
        member = slices.member(point)
        described = slices.described(
            member.parameters, member.template, member.own, slices.scale, slices.units
        )
        return (described[0].system, described[1], member.room), (member, described[0].rows)

    found, pull_back, beside = jax.vjp(model, point, has_aux=True)
    member, rows = beside

    def scaled(measure: Any) -> Any:
        def value(parts: Any) -> jax.Array:
            wall = goal.barrier * jnp.log(jnp.where(goal.barrier > 0, parts[2], 1.0))
            return (
                jnp.arcsinh((measure(Delayed(parts[0], rows), *parts[1:]) - goal.middle) / goal.spread) + wall
            )

        return jax.value_and_grad(value)

    def path(predictor: Delayed) -> Delayed:
        (A, B, C, D), delays = delayed_plant(predictor)
        i, j = goal.output.astype(int), goal.source.astype(int)
        B, D = B.reshape(len(B), *delays.shape)[..., j], D[i].reshape(delays.shape)[:, j]
        return Delayed(System(A, B, C[i][None], D[None]), delays[:, j, None])

    distance = _distance_by_frequency if slices.lagged else _h2_distance
    branches = [
        lambda predictor, parameters, room: room,
        lambda predictor, *_: _response(path(predictor), goal.at.astype(int), goal.measure == Measure.STEP),
        lambda predictor, *_: _gain(path(predictor), path(anchor.predictor), goal),
        lambda predictor, *_: _growth(plant_of(predictor.system).A),
        lambda predictor, *_: distance(delayed_plant(predictor), delayed_plant(anchor.predictor)),
        lambda predictor, *_: distance(predictor, anchor.predictor),
        lambda predictor, parameters, room: jnp.linalg.norm(parameters - anchor.parameters),
        lambda predictor, parameters, room: parameters[goal.at.astype(int)],
    ]
    if not slices.design.dims.nu:
        branches[1:3] = branches[:1] * 2
    if loop := anchor.controller:
        branches = [
            lambda predictor, *_: _growth(loop_dynamics(plant_of(predictor.system), loop.system)),
            lambda predictor, *_: _peak_sensitivity(delayed_plant(predictor), loop),
        ]
        branches[0] = branches[slices.lagged]  # without states for the delays, the loop has no state matrix
    index = jnp.asarray(BRANCHES)[goal.measure.astype(int)]
    value, slope = jax.lax.switch(index, list(map(scaled, branches)), found)
    gradient = jax.lax.cond(goal.spread != 0, lambda: pull_back(slope)[0], lambda: jnp.zeros_like(point))
    good = jnp.isfinite(value + gradient.sum())
    return jnp.where(good, value, -jnp.inf), jnp.where(good, gradient, 0.0), member


def _response(path: Delayed, lag: jax.Array, summed: jax.Array) -> jax.Array:
    """Each copy of the input is one more state, which lasts for a step and for one sample of an impulse."""
    (A, B, C, D), lags = path.system, (lag - path.lags)[None]
    n, copies = B.shape
    matrix = jnp.block([[A, B], [jnp.zeros((copies, n)), summed * jnp.eye(copies)]])

    def double(carry: Any, bit: jax.Array) -> tuple[Any, None]:
        power, state = carry
        state = jnp.where((lags >> bit) & 1, power @ state, state)
        return (jax.lax.cond(lag >> bit > 1, lambda m: m @ m, lambda m: m, power), state), None

    start = jnp.eye(n + copies)[:, n:] * (lags >= 0)
    (_, state), _ = jax.lax.scan(double, (matrix, start), jnp.arange(SQUARINGS))
    return (jnp.hstack([C, D]) @ state).sum()


def _transfer(delayed: Delayed, angle: jax.Array) -> jax.Array:
    A, B, C, D = delayed.system
    own = C @ jnp.linalg.solve(jnp.exp(1j * angle) * jnp.eye(len(A)) - A, B + 0j) + D
    return own * jnp.exp(-1j * angle * delayed.lags)[None] @ delayed.gather


def _gain(path: Delayed, anchor: Delayed, goal: Goal) -> jax.Array:
    own, other = (_transfer(one, goal.at)[0, 0] for one in (path, anchor))
    turned = own * jnp.exp(-1j * (jnp.angle(other) + goal.twist))
    return jnp.where(
        goal.measure == Measure.DC_GAIN, own.real, jnp.where(goal.twist == 0, jnp.abs(own), turned.real)
    )


def _peak_sensitivity(plant: Delayed, controller: Controller) -> jax.Array:
    def inverse(angle: jax.Array, response: jax.Array) -> jax.Array:
        loop = _transfer(plant, angle) @ response
        return jnp.linalg.svd(jnp.eye(len(loop)) + loop, compute_uv=False)[-1]

    worst = jnp.argmin(jax.lax.stop_gradient(jax.vmap(inverse)(controller.angles, controller.response)))
    return 1 / inverse(controller.angles[worst], controller.response[worst])


def _growth(A: jax.Array) -> jax.Array:
    """A smooth stand-in for the spectral radius: |A^k|^(1/k), at a large k."""

    def square(power: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
        size = jnp.sqrt((power**2).sum() + 1e-200)
        return (power / size) @ (power / size), weight * jnp.log(size)

    return jnp.exp(jax.lax.scan(square, A, 0.5 ** jnp.arange(SQUARINGS - 2.0))[1].sum())


def _distance_by_frequency(one: Delayed, other: Delayed) -> jax.Array:
    """A rough H2 distance, which is enough to climb."""
    apart = jax.vmap(lambda angle: _transfer(one, angle) - _transfer(other, angle))(ANGLES)
    return jnp.sqrt((apart * apart.conj()).real.sum(axis=(1, 2)) @ np.gradient(ANGLES) / np.pi)


def _h2_distance(first: Delayed, second: Delayed) -> jax.Array:
    """Of two systems without delays."""
    one, other = first.system, second.system
    A, B = jax.scipy.linalg.block_diag(one.A, other.A), jnp.vstack([one.B, other.B])
    C = jnp.hstack([one.C, -other.C])
    return jnp.sqrt(jnp.trace(B.T @ lyapunov(A, C.T @ C) @ B) + ((one.D - other.D) ** 2).sum())
