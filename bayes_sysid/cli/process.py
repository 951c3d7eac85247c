"""Process-wide settings that make the command start faster. The library itself never changes any."""

import contextlib
import gc
import importlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    """Savings that are safe only when the process ends with the command."""
    gc.set_threshold(200_000)  # imports and tracing make many objects that live to the end
    try:
        yield
    finally:
        gc.freeze()


def import_meanwhile(*modules: str) -> None:
    """Import in the background what is needed later. Compiling and sampling leave the interpreter free."""

    def work() -> None:
        with contextlib.suppress(Exception):  # the import that needs the module reports it
            for name in modules:
                importlib.import_module(name)

    threading.Thread(target=work).start()


@contextlib.contextmanager
def compilation_cache(enabled: bool) -> Iterator[None]:
    """Keep compiled code on the disk between runs, and put JAX's settings back afterwards."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    given = jax.config.values["jax_compilation_cache_dir"]  # from JAX_COMPILATION_CACHE_DIR
    folder = (given or _own_folder()) if enabled else None
    wanted = {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0.0}
    before = {name: jax.config.values[name] for name in wanted}
    apply(wanted)
    try:
        yield
    finally:
        apply(before)


def _own_folder() -> str | None:
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "bayes-sysid"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since its content is run
    except (OSError, RuntimeError):
        return None
    return str(folder)
