"""A structure of the user's own whose predictor is any recursion (`Predictor`)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr

from ...core.protocols import Dims, Params
from ...core.structure import Reads
from ...runtime.traced import Traced
from ..recurrent.model import Template
from ..recurrent.structure import Recurrent
from .structure import OwnStructure, predictor_at


@jax.tree_util.register_static
class OwnRecurrent(OwnStructure, Recurrent):
    """Its constants are the parameters. Each record's start is measured from the state at rest."""

    def __init__(self, user: Any, dims: Dims, sites: dict[str, dist.Distribution]) -> None:
        super().__init__(user, dims, sites)
        rest = Traced(partial(_rest, user, dims), self.examples)
        row = np.zeros(rest.result.shape), np.zeros(dims.ny), np.zeros(dims.nu), np.zeros(dims.ny)
        step = Traced(partial(_step, user, dims), self.examples, *row)
        self.programs, self._reads = (rest, step), _reads_of(step, dims)

    def template(self, params: Params, dims: Dims) -> Template:
        return Template(self.own(params), self.own(params))

    def states(self, dims: Dims) -> int:
        return self.programs[0].result.shape[0]

    def start(self, constants: Params, initial: Any, u: Any) -> jax.Array:
        return self.programs[0](constants) + initial

    def step(self, constants: Params, state: Any, y: Any, u: Any, free: Any) -> tuple[jax.Array, jax.Array]:
        return self.programs[1](constants, state, y, u[0], free)

    def reads(self, template: Any, dims: Dims) -> Reads:
        return self._reads


def _reads_of(step: Traced, dims: Dims) -> Reads:
    """From the operations that lead to each result, so it errs only towards reading more.

    A prediction that reads one of the row's inputs counts as reading them all.
    """
    assert step.program
    *_, state_needs_y, _, _ = dce_jaxpr(step.program.jaxpr, [True, False])[1]
    *_, prediction_needs_u, _ = dce_jaxpr(step.program.jaxpr, [False, True])[1]
    has_state = step.result[0].size > 0
    return Reads(np.full(dims.nu, prediction_needs_u), state_needs_y and has_state, has_state)


def _rest(user: Any, dims: Dims, params: Params) -> jax.Array:
    return _flat(predictor_at(user, dims, params).state)[0]


def _flat(state: Any) -> tuple[jax.Array, Callable[[jax.Array], Any]]:
    return ravel_pytree(jax.tree.map(lambda part: jnp.asarray(part, float), state))


def _step(
    user: Any, dims: Dims, params: Params, state: jax.Array, y: jax.Array, u: jax.Array, free: Any
) -> tuple[jax.Array, jax.Array]:
    """`predict` is never shown its own row's outputs, on which every certificate rests."""
    predictor = predictor_at(user, dims, params)
    named = _flat(predictor.state)[1](state)
    prediction = jnp.ravel(jnp.asarray(predictor.predict(named, u), float))
    if prediction.shape != (dims.ny,):
        raise ValueError(
            f"`predict` returned {prediction.size} values, but the record has {dims.ny} outputs."
        )
    following = _flat(predictor.update(named, jnp.where(free, prediction + y, y), u))[0]
    if following.shape != state.shape:
        raise ValueError(f"`update` returned {following.size} values, but `state` has {state.size}.")
    return following.astype(state.dtype), prediction
