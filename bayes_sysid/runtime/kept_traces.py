"""Traces that the command keeps between runs, through JAX's export. JAX's own cache keeps only the compiled code."""

import contextlib
import hashlib
import io
import pickle
import time
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import numpyro
import scipy

from ..atomic import write_files

# A trace that runs any other code is not kept, since that code could change unseen.
VERSIONED = ("bayes_sysid", "builtins", "copyreg", "jax", "jaxlib", "numpy", "numpyro")

folder: Path | None = None  # only the command sets it. It must be private, since what it holds is run


def kept(program: Callable[..., Any], call: Any) -> Callable[..., Any]:
    """The same function of arrays, from its trace on the disk if it may have one."""
    if folder is None or _has_a_distribution(call.tree) or not (name := _name_of(call)):
        return program
    path = folder / f"{name}-cache"  # so named, it counts towards the limit on JAX's cache
    with contextlib.suppress(OSError):  # JAX's record of the last use, by which it drops the oldest
        (folder / f"{name}-atime").write_bytes(time.time_ns().to_bytes(8, "little"))
    try:
        serialized, tree = pickle.loads(path.read_bytes())
        exported = jax.export.deserialize(serialized)
    except Exception:  # it is absent or damaged
        try:
            serialized, tree = _traced(program, call.types)
        except ValueError:  # JAX exports no call into a library whose interface it may change
            return program
        exported = jax.export.deserialize(serialized)
        with contextlib.suppress(OSError):
            write_files({path: pickle.dumps((serialized, tree))})
    return wraps(program)(lambda *leaves: tree.unflatten(exported.call(*leaves)))


def _has_a_distribution(tree: Any) -> bool:
    """NumPyro's order of its leaves changes from one process to the next."""
    node = tree.node_data()
    is_one = node is not None and issubclass(node[0], numpyro.distributions.Distribution)
    return is_one or any(map(_has_a_distribution, tree.children()))


def _traced(program: Callable[..., Any], types: Any) -> tuple[bytearray, Any]:
    """The export, which returns a flat list, and the tree of that list."""
    trees = []

    def flat(*leaves: Any) -> list[Any]:
        values, tree = jax.tree.flatten(program(*leaves))
        trees.append(tree)
        return values

    examples = [jax.ShapeDtypeStruct(own.shape, own.dtype, weak_type=own.weak_type) for own in types]
    return jax.export.export(jax.jit(flat))(*examples).serialize(), trees[0]


def _name_of(call: Any) -> str | None:
    describer = _Describer(description := io.BytesIO())
    describer.fast = True  # equal values give equal bytes, whether or not they are one object
    try:
        describer.dump((call._replace(types=repr(call.types)), jax.default_backend()))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    return "trace-" + hashlib.sha256(_versions() + description.getvalue()).hexdigest()


class _Describer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        if value.__module__.partition(".")[0] not in VERSIONED or "<" in value.__qualname__:
            raise pickle.PicklingError
        if isinstance(value, type):
            return NotImplemented
        return str, (f"{value.__module__}.{value.__qualname__}",)


@cache
def _versions() -> bytes:
    """Of the libraries, and the package's whole source."""
    digest = hashlib.sha256(" ".join(library.__version__ for library in (jax, np, numpyro, scipy)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
