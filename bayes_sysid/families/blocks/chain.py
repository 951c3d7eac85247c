"""A Hammerstein-Wiener model as a fit keeps it: the input blocks, the linear part and the output blocks in a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.given import Picks
from ...core.offers import Formed, Guessing, Labelled
from ...core.protocols import Dims, Params
from ...core.structure import Coefficients, PriorTerms, Reads, Units
from ...core.words import reading_name
from ...data.record import Data
from ...data.scaling import Scaling
from ...lti.system import System
from ...runtime.threads import float64
from ..process.structure import ProcessModel
from ..recurrent.model import Template
from ..recurrent.structure import Recurrent
from .linear_part import LinearPart
from .model import BlockModel
from .ranges import picked_ranges
from .side import Side


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Chain(Recurrent, Formed, Guessing, Labelled):
    """y = outputs(bias + linear(inputs(u) - balance)). The `balance` is what the blocks make of the middle inputs.

    Its state is the linear part's, and then the positions of any backlash on each copy of the inputs and on the
    outputs. A record starts near the state that is steady under its first inputs.
    """

    dims: Dims
    inputs: Side
    linear: LinearPart
    outputs: Side
    blueprint: Any = field(compare=False)

    is_curved = True
    searches_a_grid = True
    initial_std = 2.0
    site_axes = {name: axes for name, axes in ProcessModel.site_axes.items() if "input" in axes}

    # What it takes from the record

    def first_form(self, records: Sequence[Data]) -> Picks:
        return picked_ranges(records)

    def formed(self, form: Any, rows: int) -> Chain:
        inputs, outputs = self.inputs.over(form[self.dims.ny :]), self.outputs.over(form[: self.dims.ny])
        return replace(self, inputs=inputs, linear=self.linear.for_rows(rows), outputs=outputs)

    @property
    def scaling(self) -> Scaling:
        """Of (y, u), for the linear part."""
        outputs, inputs = self.outputs, self.inputs
        return Scaling(np.r_[outputs.middles, inputs.middles], np.r_[outputs.halves, inputs.halves])

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        scaled = [(z - self.scaling.center) / self.scaling.scale for z in signals]
        parts = self.linear.guesses(scaled), self.inputs.guesses(), self.outputs.guesses()
        count = max(len(parts[0]), len(parts[1]) * len(parts[2]))
        linear, inputs, outputs = parts
        return [
            linear[k % len(linear)] | inputs[k % len(inputs)] | outputs[k // len(inputs) % len(outputs)]
            for k in range(count)
        ]

    # The prior

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        levels = {"bias": dist.Normal(self.outputs.middles, 4 * self.outputs.halves)}
        if (integrated := self.linear.integrated).any():
            levels["imbalance"] = dist.Normal(np.zeros(integrated.sum()), 2 * self.inputs.halves[integrated])
        return self.inputs.priors() | self.linear.priors() | self.outputs.priors() | levels

    @cached_property
    def _sites(self) -> tuple[str, ...]:
        return tuple(self.priors(self.dims))

    def prior_terms(self, params: Params) -> PriorTerms:
        found = self.linear.readings(params, self.scaling.scale)
        for side in (self.inputs, self.outputs):
            found |= side.quantities(side.constants(params))
        return PriorTerms({}, 0.0, {name: value for name, value in found.items() if name not in self._sites})

    @cached_property
    @float64
    def quantities(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        examples = {name: np.zeros(prior.shape()) for name, prior in self.priors(self.dims).items()}
        found = jax.eval_shape(self.prior_terms, examples).quantities
        return {name: value.shape for name, value in found.items()}

    def labelled(self, draws: Params, record: Data) -> dict[str, np.ndarray]:
        paths = [
            (index[:2], reading_name(name, index, present, record), draws[name][(slice(None), *index)])
            for name, present in self.linear.entries.items()
            for index in map(tuple, np.argwhere(present))
        ]
        return {
            **self.inputs.labelled(draws, record.input_names),
            **{label: values for _, label, values in sorted(paths, key=lambda path: path[0])},
            **self.outputs.labelled(draws, record.output_names),
        }

    # The predictor

    def template(self, params: Params, dims: Dims) -> Template:
        inputs = self.inputs.constants(params)
        balance = self.inputs.values(inputs, jnp.asarray(self.inputs.middles))
        if "imbalance" in params:
            balance = balance.at[np.flatnonzero(self.linear.integrated)].add(params["imbalance"])
        constants = {"inputs": inputs, "outputs": self.outputs.constants(params), "balance": balance}
        constants |= {"bias": params["bias"], **self.linear.constants(params)}
        named = {name: params[name] for name in self._sites} | self.prior_terms(params).quantities
        return Template(named, constants, self.linear.times(params))

    def states(self, dims: Dims) -> int:
        return self.linear.states + len(self.inputs.playing) + len(self.outputs.playing)

    @property
    def running_states(self) -> int:
        return self.states(self.dims) + (self.linear.copies - 1) * len(self.inputs.playing)

    @property
    def usual_inputs(self) -> np.ndarray:
        return self.inputs.middles

    def delays(self, constants: Params) -> Any:
        return constants["delays"]

    def reads(self, template: Any, dims: Dims) -> Reads:
        return Reads(self.linear.present_inputs, False, True)

    def start(self, constants: Params, initial: Any, u: Any) -> jax.Array:
        x, before, after = jnp.split(initial, np.cumsum([self.linear.states, len(self.inputs.playing)]))
        before = self.inputs.first_positions(constants["inputs"], u, before)
        before, u = (jnp.tile(row, (self.linear.copies, 1)) for row in (before, u))
        v = self._scaled(constants, self.inputs.moved(constants["inputs"], u, before)[0])
        x = constants["steady"] @ v + constants["freedom"] * x
        after = self.outputs.first_positions(constants["outputs"], self._seen(constants, x, v), after)
        return jnp.concatenate([x, before.ravel(), after])

    def step(self, constants: Params, state: Any, y: Any, u: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        shape = self.linear.copies, len(self.inputs.playing)
        x, before, after = jnp.split(state, np.cumsum([self.linear.states, shape[0] * shape[1]]))
        moved, before = self.inputs.moved(constants["inputs"], u, before.reshape(shape))
        v = self._scaled(constants, moved)
        prediction, after = self.outputs.moved(constants["outputs"], self._seen(constants, x, v), after)
        x = _times(constants["A"], x) + _times(constants["B"], v)
        return jnp.concatenate([x, before.ravel(), after]), prediction

    def _scaled(self, constants: Params, moved: jax.Array) -> jax.Array:
        """What drives the linear part, from the input blocks' results (copies, nu)."""
        return ((moved - constants["balance"][None]) / self.inputs.halves[None]).ravel()

    def _seen(self, constants: Params, x: jax.Array, v: jax.Array) -> jax.Array:
        """What the linear part hands to the output blocks."""
        return constants["bias"] + self.outputs.halves * (
            _times(constants["C"], x) + _times(constants["D"], v)
        )

    def at_rest(self, constants: Params, u: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The steady outputs, and the slopes of the output and the input blocks there. Any play is left out."""
        v = self._scaled(
            constants, jnp.tile(self.inputs.values(constants["inputs"], u), (self.linear.copies, 1))
        )
        seen, own = self._seen(constants, constants["steady"] @ v, v), constants["outputs"]
        return (
            self.outputs.values(own, seen),
            self.outputs.slopes(own, seen),
            self.inputs.slopes(constants["inputs"], u),
        )

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> BlockModel:
        named, constants, times = template
        return BlockModel(named, parts.offset, noise_cov, constants, self, units.channels, noise, times)

    # Words

    @property
    def source(self) -> Any:
        return self.blueprint

    @property
    def words(self) -> str:
        return self.blueprint.words

    def __repr__(self) -> str:
        return repr(self.blueprint)


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Their product, in a form that XLA fuses into a row's other arithmetic."""
    return (matrix * vector[None]).sum(axis=1)
