"""A nonlinear state-space model as a fit keeps it (docs/nonlinear.md). Its signals run from -1 to 1 over their ranges.

    v = directions (x, u),   w = weights features(v),   target = B u + w[:order]
    next x = target + A (x - target),   y = bias + C x + D u + w[order:]

So B and the weights say where the state would settle, whatever the sampling time. A is stable and the features are
bounded, and so bounded inputs give bounded outputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax

from ...core.given import Picks
from ...core.offers import Guess, Labelled, ManyModes
from ...core.protocols import Dims, Params
from ...core.structure import Coefficients, Reads, Units
from ...data.record import Data
from ...data.scaling import Scaling
from ...errors import DataError
from ...lti.system import System
from ..recurrent.model import Template
from ..recurrent.planned import Planned
from ..recurrent.ranges import Range, picked_ranges
from ..recurrent.states import times
from ..recurrent.structure import Rows
from .model import NetworkModel
from .sensitivities import free_run
from .starts import Starts

MAX_POLE = 0.9995
REACH = 3.0  # of a signal, beyond which its square and its cube level off. A signal starts with the size 0.5
POWERS = 2  # the features of a signal that are no tanh unit
SQUARINGS = 18
MAX_SLOPES = 25 * 10**6  # of the outputs' values by the parameters. Each million takes about 0.1 GB
SCALE = "network_scale"  # (2, 2): of the weights on the states and on the outputs, for the powers and for the units


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Network(Planned, ManyModes, Labelled):
    dims: Dims
    blueprint: Any
    ranges: tuple[Range, ...] = ()  # of the outputs and then the inputs

    initial_std = 2.0
    start_rows = 50
    may_stop_at_a_limit = True
    hyperparameters = (SCALE,)
    site_axes = {
        "B": ["state", "input"],
        "C": ["output", "state"],
        "D": ["output", "input"],
        "bias": ["output"],
    }

    @property
    def delay(self) -> Any:  # type: ignore[override]
        return self.blueprint.delay

    def states(self, dims: Dims) -> int:
        return self.blueprint.order

    # What it takes from the record

    def first_form(self, records: Sequence[Data]) -> Picks:
        if sum(map(len, records)) > (most := MAX_SLOPES // (self.dims.ny * self.parameter_count)):
            raise DataError(
                f"{self.blueprint} is limited to {most:,} rows. Fit a shorter stretch, or a smaller model."
            )
        return picked_ranges(records)

    def formed(self, form: Any, rows: int) -> Network:
        return replace(self, ranges=tuple(Range(*ends) for ends in form))

    @property
    def scaling(self) -> Scaling:
        """Of (y, u)."""
        return Scaling(*np.array([(own.middle, own.half) for own in self.ranges]).T)

    @property
    def usual_inputs(self) -> np.ndarray:
        return self.scaling.center[self.dims.ny :]

    def guesses(
        self, records: Sequence[Data], count: int, rng: np.random.Generator, smaller: Sequence[Guess] = ()
    ) -> list[Guess]:
        return Starts(self, records, rng).scattered(count, smaller)

    # The prior

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        form, ny, nu = self.blueprint, dims.ny, dims.nu
        n, units = form.order, (form.signals, form.units)
        shapes_and_sizes = {
            "A": ((n, n), 1.0),
            "B": ((n, nu), 3.0),
            "C": ((ny, n), 3.0),
            **({"D": ((ny, nu), 3.0)} if form.feedthrough else {}),
            "bias": ((ny,), 3.0),
            "directions": ((form.signals, n + nu), 1.0),
            "slopes": (units, 3.0),
            "shifts": (units, 3.0),
            "unit_weights": ((n + ny, form.signals, POWERS + form.units), 1.0),
        }
        sites = {name: dist.Normal(np.zeros(shape), size) for name, (shape, size) in shapes_and_sizes.items()}
        return sites | {SCALE: dist.LogNormal(np.full((2, 2), math.log(0.1)), 2.0)}

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(prior.shape()) for prior in self.priors(self.dims).values())

    @property
    def shrunk(self) -> tuple[str, str, np.ndarray]:
        form = self.blueprint
        on_outputs, of_units = (
            np.arange(form.order + self.dims.ny) >= form.order,
            np.arange(POWERS + form.units),
        )
        return (
            "unit_weights",
            SCALE,
            (2 * on_outputs[:, None] + (of_units >= POWERS))[:, None].repeat(form.signals, 1),
        )

    def labelled(self, draws: Params, record: Data) -> dict[str, np.ndarray]:
        """No parameter means anything alone."""
        return {}

    # The predictor

    def template(self, params: Params, dims: Dims) -> Template:
        named = {name: params[name] for name in self.priors(dims) if name not in ("unit_weights", SCALE)}
        named["A"] = params["A"] / jnp.maximum(1.0, radius_bound(params["A"]) / MAX_POLE)
        named["weights"] = params["unit_weights"] * params[SCALE].ravel()[self.shrunk[2]]
        return Template(named, named)

    def delays(self, constants: Params) -> np.ndarray:
        return np.broadcast_to(self.delay, (1, self.dims.nu)).astype(int)

    def reads(self, template: Any, dims: Dims) -> Reads:
        return Reads(self.blueprint.feedthrough & (self.delays({})[0] == 0), False, True)

    def start(self, constants: Params, initial: Any, u: Any) -> jax.Array:
        return jnp.asarray(initial)

    def step(self, constants: Params, state: Any, y: Any, u: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        centre, scale, n, ny = self.scaling.center, self.scaling.scale, len(state), self.dims.ny
        u, weights = (u[0] - centre[ny:]) / scale[ny:], constants["weights"].reshape(n + ny, -1)
        features = features_of(constants, jnp.concatenate([state, u]))
        target = times(constants["B"], u) + times(weights[:n], features)
        seen = constants["bias"] + times(constants["C"], state)
        if self.blueprint.feedthrough:
            seen += times(constants["D"], u)
        else:
            features = features_of(constants, jnp.concatenate([state, 0 * u]))
        seen += times(weights[n:], features)
        return target + times(constants["A"], state - target), centre[:ny] + scale[:ny] * seen

    def predictions(self, constants: Params, rows: Rows) -> jax.Array:
        def step(constants: Params, state: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self.step(constants, state, None, u, None)

        return free_run(step, constants, rows.start, (rows.u, rows.age == 0))

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> NetworkModel:
        return NetworkModel(
            template.named, parts.offset, noise_cov, template.constants, self, units.channels, noise
        )


def features_of(constants: Params, z: jax.Array) -> jax.Array:
    v = times(constants["directions"], z)[:, None]
    bounded = v * lax.rsqrt(jnp.sqrt(1 + (v / REACH) ** 4))
    units = jnp.tanh(constants["slopes"] * v + constants["shifts"])
    return jnp.concatenate([bounded**2, bounded**3, units], axis=1).ravel()


def radius_bound(A: jax.Array) -> jax.Array:
    """||A^k||^(1/k) for a large k, which is never below the spectral radius and hardly above it."""

    def square(turn: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        power, log_bound = found
        size = jnp.sqrt((power**2).sum() + 1e-200)
        return (power / size) @ (power / size), log_bound + jnp.log(size) / 2.0**turn

    return jnp.exp(lax.fori_loop(0, SQUARINGS, square, (A, jnp.zeros((), A.dtype)))[1])
