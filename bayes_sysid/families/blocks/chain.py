"""A Hammerstein-Wiener model as a fit keeps it: the input blocks, the linear part and the output blocks in a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.given import Picks
from ...core.offers import Guessing, Labelled
from ...core.protocols import Dims, Params
from ...core.structure import Coefficients, PriorTerms, Reads, Units
from ...core.words import by_path
from ...data.record import Data
from ...data.scaling import Scaling
from ...lti.system import System
from ...runtime.threads import float64
from ..process.structure import ProcessModel
from ..recurrent.model import Template
from ..recurrent.planned import Planned
from ..recurrent.ranges import picked_ranges
from ..recurrent.states import linear_states, times
from ..recurrent.structure import Rows
from .kinds import Saturation
from .linear_part import LinearPart
from .model import BlockModel
from .side import Side


class State(NamedTuple):
    """A chain's state is these parts, end to end."""

    x: Any  # the linear part's
    before: Any  # (copies, inputs with backlash): their positions
    after: Any  # those on the outputs
    earlier: Any  # by how much each scaled input differed before the record. Empty if there is no delay
    age: Any  # the rows since its start, as a vector of one number

    def flat(self) -> jax.Array:
        return jnp.concatenate([jnp.ravel(part) for part in self])


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Chain(Planned, Guessing, Labelled):
    """y = outputs(bias + linear(inputs(u) - balance)). The `balance` is what the blocks make of the middle inputs.

    A record starts near the state that is steady under its first inputs. What the input blocks gave before it is
    unknown too, and is taken as constant.
    """

    dims: Dims
    inputs: Side
    linear: LinearPart
    outputs: Side
    blueprint: Any = field(compare=False)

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

    @property
    def searches_a_grid(self) -> bool:  # type: ignore[override]
        """Nothing is known of the user's own block, so the search then needs random starts as well."""
        return not any(block.has_own_names for block in (*self.inputs.blocks, *self.outputs.blocks))

    @property
    def may_stop_at_a_limit(self) -> bool:  # type: ignore[override]
        return all(isinstance(block, Saturation) for block in self.outputs.blocks)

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
        return {
            **self.inputs.labelled(draws, record.input_names),
            **by_path(draws, self.linear.entries, record),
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

    @property
    def _sizes(self) -> list[int]:
        """Of the unknowns of a start, in the order of a `State`."""
        earlier = self.dims.nu * self.linear.is_late
        return [self.linear.states, len(self.inputs.playing), len(self.outputs.playing), earlier]

    def states(self, dims: Dims) -> int:
        return sum(self._sizes)

    @property
    def running_states(self) -> int:
        return self.states(self.dims) + (self.linear.copies - 1) * len(self.inputs.playing) + 1

    @property
    def usual_inputs(self) -> np.ndarray:
        return self.inputs.middles

    def delays(self, constants: Params) -> Any:
        return constants["delays"]

    def reads(self, template: Any, dims: Dims) -> Reads:
        return Reads(self.linear.present_inputs, False, True)

    def start(self, constants: Params, initial: Any, u: Any) -> jax.Array:
        x, before, after, earlier = jnp.split(initial, np.cumsum(self._sizes[:-1]))
        before = self.inputs.first_positions(constants["inputs"], u, before)
        before, u = (jnp.tile(row, (self.linear.copies, 1)) for row in (before, u))
        v = self._scaled(constants, self.inputs.moved(constants["inputs"], u, before)[0])
        x = constants["steady"] @ v + constants["freedom"] * x
        after = self.outputs.first_positions(constants["outputs"], self._seen(constants, x, v), after)
        return State(x, before, after, earlier, jnp.zeros(1)).flat()

    def step(self, constants: Params, state: Any, y: Any, u: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        x, before, after, earlier, age = self._parts(state)
        moved, before = self.inputs.moved(constants["inputs"], u, before)
        v = self._drive(constants, moved, earlier, age[0])
        prediction, after = self.outputs.moved(constants["outputs"], self._seen(constants, x, v), after)
        x = times(constants["A"], x) + times(constants["B"], v)
        return State(x, before, after, earlier, age + 1).flat(), prediction

    def predictions(self, constants: Params, rows: Rows) -> jax.Array:
        """The same, with each of the three parts run over all rows before the next."""
        first = jax.vmap(self._parts)(rows.start)
        moved = self.inputs.all_moved(constants["inputs"], rows.u, rows.age, first.before)
        v = jax.vmap(self._drive, (None, 0, 0, 0))(constants, moved, first.earlier, rows.age)
        pushes = jnp.where(rows.age[:, None] == 0, first.x, jnp.roll(v, 1, axis=0) @ constants["B"].T)
        x = linear_states(constants["A"], pushes, rows.age)
        seen = jax.vmap(self._seen, (None, 0, 0))(constants, x, v)
        return self.outputs.all_moved(constants["outputs"], seen, rows.age, first.after)

    def _parts(self, state: jax.Array) -> State:
        (states, playing, *others), copies = self._sizes, self.linear.copies
        x, before, *rest = jnp.split(state, np.cumsum([states, copies * playing, *others]))
        return State(x, before.reshape(copies, playing), *rest)

    def _scaled(self, constants: Params, moved: jax.Array) -> jax.Array:
        """As the linear part takes them, from the input blocks' results (copies, nu)."""
        return ((moved - constants["balance"][None]) / self.inputs.halves[None]).ravel()

    def _drive(self, constants: Params, moved: jax.Array, earlier: jax.Array, age: jax.Array) -> jax.Array:
        """The same at one row, whose late copies may still come from before the record."""
        v = self._scaled(constants, moved)
        return v + (earlier[None] * (age < constants["delays"])).ravel() if self.linear.is_late else v

    def _seen(self, constants: Params, x: jax.Array, v: jax.Array) -> jax.Array:
        """What the linear part hands to the output blocks."""
        return constants["bias"] + self.outputs.halves * (times(constants["C"], x) + times(constants["D"], v))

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
