"""Compiling functions, and running one over any number of rows."""

import gc
import threading
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import jax
import numpy as np

from .threads import checkpoint, float64, in_threads

T = TypeVar("T")
BATCH = 128

# Each applies to our own functions alone, and changes speed only. The first two keep a chain's small operations
# on one core, where handing them between XLA's threads would take the cores from the other chains. The third
# keeps matrix products from YNNPACK, whose calls cost more than small products do and gain nothing on large ones.
# The last picks the older code generator where JAX still has it, which compiles twice as fast.
COMPILER_OPTIONS: dict[str, bool | str] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 10, 3) else {}),
}
TRACING = threading.RLock()  # threads that trace in turn share the traces of inner functions
MOST_MAPPED = 0.8  # a share of the allowed memory mappings
FEWEST_PROGRAMS = 20  # that are always kept, so that one fit never forgets its own over and over


def compiled(function: Callable[..., T], static: int = 0) -> Callable[..., T]:
    """`jax.jit`, with the first `static` arguments static."""

    @cache
    def jitted() -> Any:
        @wraps(function)
        def in_turn(*args: Any) -> T:
            with TRACING:
                _programs.make_room()
                return function(*args)

        _programs.caches.add(jitted)
        return jax.jit(in_turn, static_argnums=range(static), compiler_options=known_options())

    @wraps(function)
    def run(*args: Any) -> T:
        return jitted()(*args)

    return run


class _Programs:
    """Each program takes hundreds of memory mappings, and XLA ends the process when Linux allows no more."""

    def __init__(self) -> None:
        self.caches: WeakSet[Any] = WeakSet()
        self.count = 0

    def make_room(self) -> None:
        """For one more, by forgetting all of ours if need be. Those in use live until their calls return."""
        self.count += 1
        if self.count > FEWEST_PROGRAMS and share_of_mappings() > MOST_MAPPED:
            for jitted in list(self.caches):
                jitted.cache_clear()
            self.count = 0
            gc.collect()


_programs = _Programs()


def share_of_mappings() -> float:
    """Of those that Linux allows this process. Elsewhere it is 0."""
    try:
        used, allowed = (
            Path(name).read_bytes() for name in ("/proc/self/maps", "/proc/sys/vm/max_map_count")
        )
    except OSError:
        return 0.0
    return used.count(b"\n") / int(allowed)


@cache
def known_options() -> dict[str, bool | str]:
    """None of them, if this JAX has dropped one. That costs only speed."""
    try:
        jax.jit(lambda x: x, compiler_options=COMPILER_OPTIONS).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return COMPILER_OPTIONS


@float64
def map_rows(function: Callable[..., Any], context: Any, *arrays: Any) -> Any:
    """Stack `function(context, *row)` over the rows, as NumPy. Any number of rows shares one compilation.

    Each of `arrays` may also be a dict or a tuple of arrays.
    """
    count = len(jax.tree.leaves(arrays)[0])

    def run(start: int) -> Any:
        checkpoint()
        size = min(BATCH, count - start)
        rows = jax.tree.map(lambda a: padded(a[start : start + size]), arrays)
        tables = _batch(function, context, size, rows)
        return jax.tree.map(lambda table: np.asarray(table)[:size], tables)

    if count <= BATCH:
        return run(0)
    starts = range(0, count, BATCH)
    pieces = [run(0), *in_threads(run, starts[1:])]  # the first call compiles, and must do so only once
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def padded(rows: np.ndarray) -> np.ndarray:
    table = np.zeros((BATCH, *rows.shape[1:]), rows.dtype)
    table[: len(rows)] = rows
    return table


@partial(compiled, static=1)
def _batch(function: Callable[..., Any], context: Any, count: Any, arrays: Any) -> Any:
    one = jax.jit(function)  # traced once for both the shapes and the loop
    shapes = one.eval_shape(context, *take_rows(arrays, 0))

    def fill(row: Any, out: Any) -> Any:
        values = one(context, *take_rows(arrays, row))
        return jax.tree.map(lambda table, value: table.at[row].set(value), out, values)

    empty = jax.tree.map(lambda s: jax.numpy.zeros((BATCH, *s.shape), s.dtype), shapes)
    return jax.lax.fori_loop(0, count, fill, empty)


def take_rows(tables: Any, rows: Any) -> Any:
    return jax.tree.map(lambda table: table[rows], tables)
