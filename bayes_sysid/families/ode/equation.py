"""A differential equation as a fit keeps it, with so many Runge-Kutta steps for each row (docs/nonlinear.md).

The steps are fixed because that is much faster. On two tanks and 1,000 rows, a gradient took over 25 times as long with
the adaptive Tsit5 of Diffrax 0.7.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax

from ...core.coordinates import Coordinates
from ...core.given import Choice, Picks
from ...core.protocols import Dims, Params
from ...core.structure import Delay, Reads
from ...data.record import Data
from ...runtime.programs import compiled
from ...runtime.traced import Traced
from ..recurrent.model import PredictorModel, Template
from ..recurrent.planned import Planned

STEPS = Choice("the steps of the integration", "form", {2**k: 0.5 ** (k + 1) for k in range(7)})
MOST_STEPS = max(STEPS.weights)
STIFF = 10.0  # a mode's rate, for each row
# The limit on the norm of the integration's whitened errors, which bounds an estimate's shift in deviations.
TOLERANCE = 0.3
CHECKED_ROWS = 5000  # of each record


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Equation(Planned):
    dims: Dims
    derivative: Traced
    output: Traced
    has_feedthrough: bool  # whether `output` reads the inputs
    initial: tuple[float, ...]
    initial_std: float = field()
    blueprint: Any = field(compare=False)
    delay: Delay = 0
    steps: int = 1

    start_rows = 50  # its states have no scale by which a prior could help

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        return dict(self.blueprint.priors)

    def template(self, params: Params, dims: Dims) -> Template:
        own = {name: params[name] for name in self.blueprint.priors}
        return Template(own, own)

    def states(self, dims: Dims) -> int:
        return len(self.initial)

    def delays(self, constants: Params) -> np.ndarray:
        return np.broadcast_to(self.delay, (1, self.dims.nu)).astype(int)

    def start(self, constants: Params, initial: Any, u: Any) -> jax.Array:
        return jnp.array(self.initial) + initial

    def step(self, constants: Params, state: Any, y: Any, u: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        h = self.dims.dt / self.steps

        def rate(x: jax.Array) -> jax.Array:
            return self.derivative(x, u[0], constants)

        def advance(x: jax.Array, _: None) -> tuple[jax.Array, None]:
            first = rate(x)
            second = rate(x + h / 2 * first)
            third = rate(x + h / 2 * second)
            return x + h / 6 * (first + 2 * second + 2 * third + rate(x + h * third)), None

        following = lax.scan(advance, state, length=self.steps, unroll=self.steps == 1)[0]
        return following, self.output(state, u[0], constants)

    def reads(self, template: Any, dims: Dims) -> Reads:
        return Reads(self.has_feedthrough & (self.delays({})[0] == 0), False, True)

    # How many steps it takes

    def first_form(self, records: Sequence[Data]) -> Picks:
        """Enough to keep the integration stable in the middle of the prior."""
        coordinates = Coordinates(self.blueprint.priors)
        middle = jax.jit(lambda x: coordinates.unpack(x)[0])(np.zeros(coordinates.size))
        return STEPS.pick(_enough(self._fastest_rate(middle, np.array([self.initial]), records[0].u[:1]) / 2))

    def formed(self, form: Any, rows: int) -> Equation:
        return replace(self, steps=form)

    def better_form(self, model: PredictorModel, records: Sequence[Data]) -> Picks:
        """The error falls with the fourth power of the step."""
        if self.steps == MOST_STEPS or (error := self._error(model, records)) <= TOLERANCE:
            return {}
        return STEPS.pick(_enough(self.steps * np.clip((error / TOLERANCE) ** 0.25, 2, 8)))

    def caution(self, model: PredictorModel, records: Sequence[Data]) -> str | None:
        first, said = records[0][:CHECKED_ROWS], []
        if (rate := self._fastest_rate(model.params, model.states(first), first.u)) > STIFF:
            said.append(
                f"The equation is stiff: its fastest time constant is {self.dims.dt / rate:.2g}, and a row lasts "
                f"{self.dims.dt:g}. That makes the fit slow, and the record can say little of so fast a state. Put "
                "its steady value in its place."
            )
        if (error := self._error(model, records)) > TOLERANCE:
            said.append(
                f"The integration is not accurate with {self.steps} steps for each row: its error could move an "
                f"estimate by {error:.2g} of its deviations. A stiff equation does this, and so does one with jumps."
            )
        return " ".join(said) or None

    def _error(self, model: PredictorModel, records: Sequence[Data]) -> float:
        """The norm of what twice the steps change in the simulation, in deviations of the noise."""
        finer, squares = replace(self, steps=2 * self.steps), 0.0
        for record in filter(len, records):
            change = model.change_under(finer, record[:CHECKED_ROWS])
            squares += np.sum(change**2 / np.diag(model.noise_cov)) * len(record) / len(change)
        return math.sqrt(squares) if np.isfinite(squares) else math.inf

    def _fastest_rate(self, params: Params, states: np.ndarray, u: np.ndarray) -> float:
        """For each row, of the fastest mode about those states. A twentieth of them may have a faster one."""
        slopes = np.nan_to_num(np.asarray(_slopes(self, params, states, u)), posinf=0.0, neginf=0.0)
        return float(np.quantile(np.abs(np.linalg.eigvals(slopes)).max(axis=1), 0.95)) * self.dims.dt


def _enough(steps: float) -> int:
    return next((count for count in STEPS.weights if count >= steps), MOST_STEPS)


@compiled
def _slopes(equation: Equation, params: Params, states: Any, u: Any) -> jax.Array:
    return jax.vmap(jax.jacfwd(equation.derivative), (0, 0, None))(states, u, params)
