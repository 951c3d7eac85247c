"""A user's function, fixed as it is now."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from .programs import TRACING


class Traced:
    """`function` on arguments shaped like `examples`, with the values that its global variables have now.

    Equal traces are equal objects, so they share compiled code. `result` has the shapes of what it returns.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self.function, self.examples = function, examples
        self.program: ClosedJaxpr | None
        self.program, self.result, self.digest = self._trace()

    def __call__(self, *arguments: Any) -> Any:
        if not jax.enable_x64.value:  # the user's own NumPyro run, in single precision
            return self.function(*arguments)
        if self.program is None:  # a trace cannot be pickled, so another process makes its own
            program, _, digest = self._trace()
            if digest != self.digest:
                raise ValueError(
                    "Your function now computes something else than when it was fitted, perhaps because a global "
                    "variable differs between processes. Pass such values with functools.partial."
                )
            self.program = program
        values = jaxpr_as_fun(self.program)(*(jnp.asarray(a, float) for a in jax.tree.leaves(arguments)))
        return jax.tree.unflatten(jax.tree.structure(self.result), values)

    def _trace(self) -> tuple[ClosedJaxpr, Any, str]:
        with jax.enable_x64(True), TRACING:  # a new function each time, so that JAX traces it anew
            program, result = jax.make_jaxpr(lambda *a: self.function(*a), return_shape=True)(*self.examples)
            program = ClosedJaxpr(program.jaxpr, [np.array(c, copy=True) for c in program.consts])
            text = jax.jit(jaxpr_as_fun(program)).lower(*jax.tree.leaves(self.examples)).as_text()
        digest = hashlib.sha256(b"".join([text.encode(), *(c.tobytes() for c in program.consts)]))
        return program, result, digest.hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "program": None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)
