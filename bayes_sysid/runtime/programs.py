"""Compiling functions. Each is traced and compiled once for each kind of arguments, whichever thread asks first.

Records of other lengths share a fit's programs. One that goes row by row shares them only between lengths within about
20%, and one with many channels or records within a factor of 2.
"""

import threading
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

import jax

from .kept_traces import kept

T = TypeVar("T")

# Each applies to our own functions alone, and changes speed only. The first three keep a chain's small operations
# on one core, where handing them between XLA's threads would take the cores from the other chains. The fourth
# keeps matrix products from YNNPACK, whose calls cost more than small products do and gain nothing on large ones.
# The rest shorten the compiling. The last picks the older code generator where JAX still has it.
COMPILER_OPTIONS: dict[str, bool | int | str] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_parallel_codegen_split_count": 4,
    "xla_llvm_disable_expensive_passes": True,
    **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 10, 3) else {}),
}
TRACING = threading.RLock()  # threads that trace in turn share the traces of inner functions
# A program with a posterior's density takes up to a thousand memory mappings, and XLA ends the process when Linux
# allows no more, at 65,530. So only the latest programs stay in memory.
MOST_PROGRAMS, MOST_LIGHT = 36, 200


class Call(NamedTuple):
    """All that a trace depends on."""

    function: Callable[..., Any]
    static: tuple[Any, ...]
    tree: Any
    types: tuple[Any, ...]
    is_double: bool


def compiled(function: Callable[..., T], static: int = 0, light: bool = False) -> Callable[..., T]:
    """`jax.jit`, with the first `static` arguments static.

    A `light` function is short and has no long loop, so its machine code is not worth optimising.
    """

    @wraps(function)
    def run(*args: Any) -> T:
        leaves, tree = jax.tree.flatten(args[static:])
        call = Call(function, args[:static], tree, tuple(map(jax.typeof, leaves)), jax.enable_x64.value)
        with _FINDING:
            program = (_light_program if light else _program)(call)
        return program(leaves)

    return run


class _Program:
    def __init__(self, call: Call, **options: Any) -> None:
        self.call, self.options, self.lock = call, options, threading.Lock()
        self.jitted: Any = None

    def __call__(self, leaves: list[Any]) -> Any:
        if self.jitted is None:
            with self.lock:
                if self.jitted is None:
                    options = known_options() and known_options() | self.options
                    jitted = jax.jit(kept(_on_leaves(self.call), self.call), compiler_options=options)
                    found, self.jitted = jitted(*leaves), jitted
                    return found
        return self.jitted(*leaves)


def _on_leaves(call: Call) -> Callable[..., Any]:
    def program(*leaves: Any) -> Any:
        with TRACING:
            return call.function(*call.static, *call.tree.unflatten(leaves))

    program.__name__ = getattr((*call.static, call.function)[0], "__name__", "program")  # for JAX's logs
    return program


_FINDING = threading.Lock()
_program = lru_cache(MOST_PROGRAMS)(_Program)


@lru_cache(MOST_LIGHT)
def _light_program(call: Call) -> _Program:
    return _Program(call, xla_backend_optimization_level=0)


@cache
def known_options() -> dict[str, bool | int | str]:
    """None of them, if this JAX has dropped one. That costs only speed."""
    try:
        jax.jit(lambda x: x, compiler_options=COMPILER_OPTIONS).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return COMPILER_OPTIONS
