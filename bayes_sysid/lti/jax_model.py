"""A fitted model as a JAX pytree, for the user's own `jit`, `grad` and `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .guarded_mean import guarded_mean

MAX_ENTRIES = 5 * 10**7  # of a stack


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JaxModel:
    """A model that works under `jit`, `grad` and `vmap`, in your precision and in the data's units.

    `model.to_jax()` makes one. `post.to_jax(count)` stacks many draws along the first axis of every array, so map over
    it: `jax.vmap(lambda draw: draw.simulate(u))(stack)`.

    Attributes
    ----------
    params
        A dict of its numbers. A linear model has "A", "B", "C", "D", "K", "u_offset" and "y_offset".
    state
        The state at rest, from which a run starts. For a linear model it is the operating point.
    step
        `step(params, state, y, u, free)` gives the next state and one row's prediction. It ignores `y` where `free`.
    ny, nu
        The numbers of outputs and of inputs.
    """

    params: dict[str, Any]
    state: Any
    step: Callable[..., tuple[Any, Any]] = field(metadata={"static": True})
    ny: int = field(metadata={"static": True})
    nu: int = field(metadata={"static": True})

    def simulate(self, u: Any, initial_state: Any = None) -> jax.Array:
        """The free run (N, ny) that `u` (N, nu) drives. A single input may be a vector."""
        u = _signal("u", u, self.nu)
        return self.predict(jnp.full((len(u), self.ny), jnp.nan), u, initial_state)

    def predict(self, y: Any, u: Any = None, initial_state: Any = None) -> jax.Array:
        """Predictions (N, ny), each from the earlier outputs. Its own stands in for an output that is NaN."""
        if jnp.ndim(self.state) > 1:
            raise ValueError(
                "This is a stack of draws. Map over it: jax.vmap(lambda draw: draw.simulate(u))(stack)."
            )
        y = _signal("y", y, self.ny)
        u = _signal("u", jnp.zeros((len(y), 0)) if u is None else u, self.nu)
        if len(u) != len(y):
            raise ValueError(f"`y` has {len(y)} rows and `u` has {len(u)}. Give the same rows of both.")
        params, state = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), (self.params, self.state))
        if initial_state is not None:
            state = jnp.broadcast_to(jnp.asarray(initial_state, float), state.shape)
        rows = jnp.where(jnp.isnan(y), 0.0, y), u, jnp.isnan(y)
        return jax.lax.scan(lambda x, row: self.step(params, x, *row), state, rows)[1]


def linear_step(params: dict[str, Any], state: Any, y: Any, u: Any, free: Any) -> tuple[Any, Any]:
    moves = u - params["u_offset"]
    prediction = params["C"] @ state + params["D"] @ moves + params["y_offset"]
    errors = jnp.where(free, 0.0, y - prediction)
    return params["A"] @ state + params["B"] @ moves + params["K"] @ errors, prediction


def require_room_for(count: int, order: int) -> None:
    if count * order**2 > MAX_ENTRIES:
        raise ValueError(
            f"A draw has {order} states, delays included, so at most {MAX_ENTRIES // order**2} can be stacked. Ask for "
            "fewer, or resample the record."
        )


def stacked(models: Sequence[JaxModel]) -> JaxModel:
    """Linear models of different orders get further states that do nothing.

    If nonlinear ones differ in form, each draw holds a model of every form, and gives all the weight to its own.
    """
    forms = list(dict.fromkeys(model.step for model in models))
    if len(forms) > 1:
        firsts = [next(model for model in models if model.step == form) for form in forms]
        stacks = [stacked([own if own.step == first.step else first for own in models]) for first in firsts]
        return mixed(stacks, np.array([[own.step == form for form in forms] for own in models], float))

    def table(*leaves: np.ndarray) -> np.ndarray:
        found = np.zeros((len(leaves), *np.max([np.shape(leaf) for leaf in leaves], axis=0).astype(int)))
        for index, leaf in enumerate(leaves):
            found[index : index + 1][:, *[slice(size) for size in np.shape(leaf)]] = leaf
        return found

    params, state = jax.tree.map(table, *((model.params, model.state) for model in models))
    return replace(models[0], params=params, state=state)


def mixed(models: Sequence[JaxModel], weights: Any, shared: int = 0) -> JaxModel:
    """Their guarded mean. They have so many first states in common, which only their errors move."""
    states = [models[0].state[..., :shared], *(model.state[..., shared:] for model in models)]
    ends = np.cumsum([state.shape[-1] for state in states[:-1]]).tolist()
    params = {"weights": np.asarray(weights), "members": [model.params for model in models]}
    step = _MixedStep(tuple(model.step for model in models), tuple(ends))
    return replace(models[0], params=params, state=np.concatenate(states, axis=-1), step=step)


@dataclass(frozen=True)
class _MixedStep:
    steps: tuple[Callable[..., tuple[Any, Any]], ...]
    ends: tuple[int, ...]

    def __call__(self, params: dict[str, Any], state: Any, y: Any, u: Any, free: Any) -> tuple[Any, Any]:
        shared, *states = jnp.split(state, self.ends)
        members = zip(self.steps, params["members"], states, strict=True)
        following, predictions = zip(
            *(step(own, jnp.concatenate([shared, x]), y, u, free) for step, own, x in members), strict=True
        )
        mean = guarded_mean(jnp.stack(predictions), params["weights"])
        first = jnp.concatenate([shared, states[0]])
        shown = y + predictions[0] - mean  # so that the first member has the mean's errors
        common = self.steps[0](params["members"][0], first, shown, u, free)[0][: len(shared)]
        return jnp.concatenate([common, *(x[len(shared) :] for x in following)]), mean


def _signal(name: str, values: Any, channels: int) -> jax.Array:
    signal = jnp.asarray(values, float)
    signal = signal[:, None] if signal.ndim == 1 and channels == 1 else signal
    if signal.ndim != 2 or signal.shape[1] != channels:
        raise ValueError(f"`{name}` has shape {signal.shape}. Give (rows, {channels}), with time as axis 0.")
    return signal
