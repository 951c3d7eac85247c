"""Compiling the sampler's functions."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import jax

T = TypeVar("T")

# Each applies to our own functions alone, and changes speed only. The first two keep a chain's small operations
# on one core, where handing them between XLA's threads would take the cores from the other chains. The third
# picks the older code generator where JAX still has it, which compiles them twice as fast.
COMPILER_OPTIONS = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 10, 3) else {}),
}
_tracing = threading.RLock()  # threads that trace in turn share the traces of inner functions


def compiled(function: Callable[..., T], static: int = 0) -> Callable[..., T]:
    """`jax.jit`, with the first `static` arguments static."""

    @wraps(function)
    def in_turn(*args: Any) -> T:
        with _tracing:
            return function(*args)

    @cache
    def jitted() -> Any:
        return jax.jit(in_turn, static_argnums=range(static), compiler_options=known_options())

    @wraps(function)
    def run(*args: Any) -> T:
        return jitted()(*args)

    return run


@cache
def known_options() -> dict[str, bool]:
    """None of them, if this JAX has dropped one. That costs only speed."""
    try:
        jax.jit(lambda x: x, compiler_options=COMPILER_OPTIONS).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return COMPILER_OPTIONS
