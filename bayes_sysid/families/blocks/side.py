"""The blocks on all inputs, or on all outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.protocols import Params
from ..recurrent.ranges import Range
from ..recurrent.states import states_along
from .kinds import Block


@dataclass(frozen=True)
class Side:
    """Signals have the channels along their last axis. `constants` are lists, with a dict for each block."""

    name: str  # "input" or "output"
    blocks: tuple[Block, ...]

    def over(self, ranges: Sequence[Sequence[float]]) -> Side:
        pairs = zip(self.blocks, ranges, strict=True)
        return replace(self, blocks=tuple(replace(block, span=Range(*own)) for block, own in pairs))

    @property
    def middles(self) -> np.ndarray:
        return np.array([block.span.middle for block in self.blocks])

    @property
    def halves(self) -> np.ndarray:
        return np.array([block.span.half for block in self.blocks])

    @property
    def playing(self) -> np.ndarray:
        """The channels that have backlash."""
        return np.flatnonzero([block.has_play for block in self.blocks])

    def _prefixed(self) -> Iterator[tuple[str, Block]]:
        """Each block with what goes in front of its names, such as "input_", or "input_1_" for one of several."""
        for index, block in enumerate(self.blocks):
            place = f"{index}_" if len(self.blocks) > 1 else ""
            yield "" if block.has_own_names else f"{self.name}_{place}", block

    def priors(self) -> dict[str, dist.Distribution]:
        return {prefix + name: p for prefix, block in self._prefixed() for name, p in block.priors().items()}

    def guesses(self) -> list[Params]:
        """Each of every block's, but not all their combinations."""
        each = [(prefix, block.guesses()) for prefix, block in self._prefixed()]
        return [
            {prefix + name: value for prefix, own in each for name, value in own[k % len(own)].items()}
            for k in range(max(len(own) for _, own in each))
        ]

    def constants(self, params: Params) -> list[Params]:
        return [
            block.constants({name: params[prefix + name] for name in block.names})
            for prefix, block in self._prefixed()
        ]

    def quantities(self, constants: list[Params]) -> Params:
        pairs = zip(self._prefixed(), constants, strict=True)
        return {prefix + n: v for (prefix, block), own in pairs for n, v in block.quantities(own).items()}

    def labelled(self, draws: Params, channels: Sequence[str]) -> dict[str, np.ndarray]:
        found = {}
        for (prefix, block), channel in zip(self._prefixed(), channels, strict=True):
            names = [name for name in (*block.names, "curve") if prefix + name in draws]
            for label, values in block.labelled({name: draws[prefix + name] for name in names}).items():
                found[f"{self.name}_{label}[{channel}]" if prefix else label] = values
        return found

    def values(self, constants: list[Params], v: Any) -> jax.Array:
        """Without any play."""
        pairs = enumerate(zip(self.blocks, constants, strict=True))
        return jnp.stack([block.value(own, v[..., k]) for k, (block, own) in pairs], axis=-1)

    def slopes(self, constants: list[Params], v: jax.Array) -> jax.Array:
        return jax.jvp(lambda at: self.values(constants, at), (v,), (jnp.ones_like(v),))[1]

    def plays(self, constants: list[Params]) -> jax.Array:
        """By how much each of the `playing` channels can trail its argument."""
        return jnp.array([constants[k]["width"] / 2 for k in self.playing])

    def moved(self, constants: list[Params], v: Any, positions: Any) -> tuple[jax.Array, jax.Array]:
        """The blocks' results, and the new positions of those that have play."""
        if not len(self.playing):
            return self.values(constants, v), positions
        driven, plays = v[..., self.playing], jnp.broadcast_to(self.plays(constants), positions.shape)
        positions = jnp.minimum(jnp.maximum(positions, driven - plays), driven + plays)
        return self.values(constants, v).at[..., self.playing].set(positions), positions

    def all_moved(self, constants: list[Params], v: jax.Array, age: jax.Array, first: jax.Array) -> jax.Array:
        """The results for rows of `v`. Where a row's `age` is 0, the positions are its `first`."""

        def move(constants: list[Params], positions: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            v, age, first = row
            return self.moved(constants, v, jnp.where(age == 0, first, positions.reshape(first.shape)))

        if not len(self.playing):
            return self.values(constants, v)
        rows = v, age, first
        positions = states_along(
            lambda *arguments: move(*arguments)[1].ravel(), constants, first[0].ravel(), rows
        )
        return jax.vmap(move, (None, 0, 0))(constants, positions, rows)[0]

    def first_positions(self, constants: list[Params], v: Any, unknown: Any) -> jax.Array:
        """Anywhere within the play, and midway where `unknown` is zero."""
        return v[self.playing] + self.plays(constants) * jnp.tanh(unknown)
