"""What the search climbs, with its gradient. One compiled program serves every goal."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....control.margins import loop_dynamics
from ....lti.predictors import plant_of
from ....lti.series import lyapunov
from ....lti.system import System
from .slices import Member, Slices

SQUARINGS = 14  # enough for 10^4 lags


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

    predictor: System
    parameters: Any
    controller: Controller | None = None


def climb(
    context: tuple[Slices, Anchor], point: jax.Array, numbers: jax.Array
) -> tuple[jax.Array, jax.Array, Member]:
    """The goal's value and gradient, and the member. `numbers` holds a `Goal`; if all are 0, only the member counts."""
    (slices, anchor), goal = context, Goal(*numbers)

    def model(point: jax.Array) -> tuple[Any, Member]:
        member = slices.member(point)
        predictor = slices.predictor(member.template, member.own, slices.scale)
        parameters = jnp.concatenate([member.parameters, member.own * slices.units])
        return (predictor, parameters, member.room), member

    found, pull_back, member = jax.vjp(model, point, has_aux=True)

    def scaled(measure: Any) -> Any:
        def value(parts: Any) -> jax.Array:
            wall = goal.barrier * jnp.log(jnp.where(goal.barrier > 0, parts[2], 1.0))
            return jnp.arcsinh((measure(*parts) - goal.middle) / goal.spread) + wall

        return jax.value_and_grad(value)

    def path(predictor: System) -> System:
        A, B, C, D = plant_of(predictor)
        i, j = goal.output.astype(int), goal.source.astype(int)
        return System(A, B[:, j], C[i], D[i, j])

    branches = [
        lambda predictor, parameters, room: room,
        lambda predictor, *_: _response(path(predictor), goal.at.astype(int), goal.measure == Measure.STEP),
        lambda predictor, *_: _gain(path(predictor), path(anchor.predictor), goal),
        lambda predictor, *_: _growth(plant_of(predictor).A),
        lambda predictor, *_: _h2_distance(plant_of(predictor), plant_of(anchor.predictor)),
        lambda predictor, *_: _h2_distance(predictor, anchor.predictor),
        lambda predictor, parameters, room: jnp.linalg.norm(parameters - anchor.parameters),
        lambda predictor, parameters, room: parameters[goal.at.astype(int)],
    ]
    if not slices.design.dims.nu:
        branches[1:3] = branches[:1] * 2
    if loop := anchor.controller:
        branches = [
            lambda predictor, *_: _growth(loop_dynamics(plant_of(predictor), loop.system)),
            lambda predictor, *_: _peak_sensitivity(plant_of(predictor), loop),
        ]
    index = jnp.asarray(BRANCHES)[goal.measure.astype(int)]
    value, slope = jax.lax.switch(index, list(map(scaled, branches)), found)
    gradient = jax.lax.cond(goal.spread != 0, lambda: pull_back(slope)[0], lambda: jnp.zeros_like(point))
    good = jnp.isfinite(value + gradient.sum())
    return jnp.where(good, value, -jnp.inf), jnp.where(good, gradient, 0.0), member


def _response(path: System, lag: jax.Array, summed: jax.Array) -> jax.Array:
    """The input is one more state, which lasts for a step and for one sample of an impulse."""
    A, b, c, d = path
    matrix = jnp.block([[A, b[:, None]], [jnp.zeros((1, len(A))), summed.astype(float)]])

    def double(carry: Any, bit: jax.Array) -> tuple[Any, None]:
        power, state = carry
        state = jnp.where((lag >> bit) & 1, power @ state, state)
        return (jax.lax.cond(lag >> bit > 1, lambda m: m @ m, lambda m: m, power), state), None

    (_, state), _ = jax.lax.scan(double, (matrix, jnp.eye(len(matrix))[-1]), jnp.arange(SQUARINGS))
    return c @ state[:-1] + d * state[-1]


def _gain(path: System, anchor: System, goal: Goal) -> jax.Array:
    z = jnp.exp(1j * goal.at)
    own, other = (c @ jnp.linalg.solve(z * jnp.eye(len(A)) - A, b + 0j) + d for A, b, c, d in (path, anchor))
    turned = own * jnp.exp(-1j * (jnp.angle(other) + goal.twist))
    return jnp.where(
        goal.measure == Measure.DC_GAIN, own.real, jnp.where(goal.twist == 0, jnp.abs(own), turned.real)
    )


def _peak_sensitivity(plant: System, controller: Controller) -> jax.Array:
    A, B, C, D = plant

    def inverse(angle: jax.Array, response: jax.Array) -> jax.Array:
        gain = C @ jnp.linalg.solve(jnp.exp(1j * angle) * jnp.eye(len(A)) - A, B + 0j) + D
        return jnp.linalg.svd(jnp.eye(len(C)) + gain @ response, compute_uv=False)[-1]

    worst = jnp.argmin(jax.lax.stop_gradient(jax.vmap(inverse)(controller.angles, controller.response)))
    return 1 / inverse(controller.angles[worst], controller.response[worst])


def _growth(A: jax.Array) -> jax.Array:
    """A smooth stand-in for the spectral radius: |A^k|^(1/k), at a large k."""

    def square(power: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
        size = jnp.sqrt((power**2).sum() + 1e-200)
        return (power / size) @ (power / size), weight * jnp.log(size)

    return jnp.exp(jax.lax.scan(square, A, 0.5 ** jnp.arange(SQUARINGS - 2.0))[1].sum())


def _h2_distance(one: System, other: System) -> jax.Array:
    A, B = jax.scipy.linalg.block_diag(one.A, other.A), jnp.vstack([one.B, other.B])
    C = jnp.hstack([one.C, -other.C])
    return jnp.sqrt(jnp.trace(B.T @ lyapunov(A, C.T @ C) @ B) + ((one.D - other.D) ** 2).sum())
