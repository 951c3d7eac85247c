"""Running a compiled function over any number of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .programs import compiled
from .threads import checkpoint, float64, in_threads

BATCH = 128


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Results:
    """Side by side in one table, since each array that a program returns costs as much as a small product."""

    table: Any
    tree: Any = field(metadata={"static": True})
    types: tuple[tuple[tuple[int, ...], np.dtype], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, values: Any) -> "Results":
        """One row, in JAX."""
        leaves, tree = jax.tree.flatten(values)
        row = jnp.hstack([np.zeros(0), *(jnp.ravel(leaf) for leaf in leaves)])
        return cls(row, tree, tuple((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves))

    def first(self, count: int) -> Any:
        """So many rows of each, in NumPy."""
        table, leaves, start = np.asarray(self.table)[:count], [], 0
        for shape, dtype in self.types:
            stop = start + math.prod(shape)
            leaves.append(table[:, start:stop].astype(dtype).reshape(count, *shape))
            start = stop
        return self.tree.unflatten(leaves)


def map_rows(function: Callable[..., Any], context: Any, *arrays: Any, light: bool = False) -> Any:
    """Stack `function(context, *row)` over the rows, as NumPy. Any number of rows shares one compilation.

    Each of `arrays` may also be a dict or a tuple of arrays. No result may be complex. `light` is as for `compiled`.
    """
    return in_batches(partial(_light_batch if light else _batch, function, context), arrays)


@float64
def in_batches(program: Callable[[int, Any], Results], arrays: Any) -> Any:
    """`program` takes a number of rows, and the `arrays` cut to those rows and padded to a BATCH."""
    count = len(jax.tree.leaves(arrays)[0])

    def run(start: int) -> Any:
        checkpoint()
        size = min(BATCH, count - start)
        return program(size, jax.tree.map(lambda a: padded(a[start : start + size]), arrays)).first(size)

    if count <= BATCH:
        return run(0)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *in_threads(run, range(0, count, BATCH)))


def padded(rows: np.ndarray) -> np.ndarray:
    table = np.zeros((BATCH, *rows.shape[1:]), rows.dtype)
    table[: len(rows)] = rows
    return table


def take_rows(tables: Any, rows: Any) -> Any:
    return jax.tree.map(lambda table: table[rows], tables)


def _mapped(function: Callable[..., Any], context: Any, count: Any, arrays: Any) -> Results:
    one = jax.jit(lambda row: Results.of(function(context, *row)))  # traced once for the shapes and the loop
    empty = one.eval_shape(take_rows(arrays, 0))

    def fill(row: Any, table: jax.Array) -> jax.Array:
        return table.at[row].set(one(take_rows(arrays, row)).table)

    return replace(empty, table=jax.lax.fori_loop(0, count, fill, jnp.zeros((BATCH, empty.table.size))))


_batch, _light_batch = compiled(_mapped, static=1), compiled(_mapped, static=1, light=True)
