"""Compiling the sampler's functions, and keeping the results on the disk for a process that asks for it.

JAX's own cache finds compiled code by the traced program, so a new process still traces everything, which takes
as long as a small fit. The store here finds it by the arguments' types and a fingerprint of all that shapes it.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, cached_property, wraps
from importlib import metadata
from os import environ
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import serialize_executable

from ..atomic import write_files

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
_stores: list[Store] = []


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
        return _stores[-1].program(jitted(), args, static)(*args[static:]) if _stores else jitted()(*args)

    return run


@cache
def known_options() -> dict[str, bool]:
    """None of them, if this JAX has dropped one. That costs only speed."""
    try:
        jax.jit(lambda x: x, compiler_options=COMPILER_OPTIONS).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return COMPILER_OPTIONS


@contextlib.contextmanager
def stored_in(folder: Path) -> Iterator[None]:
    """Keep compiled programs in `folder`. They are run when read, so only their owner may write there.

    JAX's own cache must have been off since the process began: what it loads comes out broken when stored.
    """
    _stores.append(Store(folder))
    try:
        yield
    finally:
        _stores.pop()


class Store:
    """A file that is missing, damaged or cannot be written costs only the time to compile again."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.programs, self.locks = folder, dict[Any, Any](), dict[Any, Any]()

    def program(self, jitted: Any, args: tuple[Any, ...], static: int) -> Any:
        leaves, tree = jax.tree.flatten(args[static:])
        types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
        key = jitted, args[:static], tree, types
        with self.locks.setdefault(key, threading.Lock()):
            if key not in self.programs:
                names = [function.__qualname__ for function in (jitted, *args[:static])]
                self.programs[key] = self._fetch(
                    (names, tree, str(types)), lambda: jitted.lower(*args).compile()
                )
        return self.programs[key]

    def _fetch(self, signature: Any, build: Callable[[], Any]) -> Any:
        try:
            path = self.folder / hashlib.sha256(pickle.dumps((self._fingerprint, signature))).hexdigest()
        except (pickle.PicklingError, AttributeError, TypeError):  # such as a grey box's local function
            return build()
        with contextlib.suppress(Exception):
            content = path.read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return serialize_executable.deserialize_and_load(*pickle.loads(content[32:]))
        program = build()
        with contextlib.suppress(Exception):
            content = pickle.dumps(serialize_executable.serialize(program))
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_files({path: hashlib.sha256(content).digest() + content})
        return program

    @cached_property
    def _fingerprint(self) -> str:
        """The package's source, the libraries and their settings, and the processor."""
        # Lowering a factorisation also links LAPACK, which a program that is only loaded would find missing.
        jax.jit(jax.lax.linalg.cholesky, static_argnames="symmetrize_input").lower(
            np.eye(2), symmetrize_input=False
        )
        source = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
        versions = [sys.version, *map(metadata.version, ("jax", "jaxlib", "numpyro", "numpy"))]
        settings = sorted(item for item in environ.items() if item[0].startswith(("JAX_", "XLA_")))
        machine = [platform.platform(), _processor(), [device.device_kind for device in jax.devices()]]
        return hashlib.sha256(b"".join([*source, repr((versions, settings, machine)).encode()])).hexdigest()


def _processor() -> str:
    """Its instruction sets where the system lists them, and otherwise this machine's name."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.node()
