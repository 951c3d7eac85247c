"""A differential equation as a user names it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.interpreters.partial_eval import dce_jaxpr

from ...core.protocols import Dims, Params
from ...core.structure import Blueprint, Delay, checked_delay, require_delays
from ...errors import require_count, require_number, set_fields
from ...lti.arrays import as_array
from ...runtime.traced import Traced
from ..named_priors import require_priors
from .equation import Equation

MAX_STATES = 50


@dataclass(frozen=True, eq=False, repr=False)
class ODE(Blueprint):
    """dx/dt = derivative(x, u), y = output(x, u) + e, with unknown physical parameters and in the data's own units.

    The inputs are held between rows, and time is in the record's unit. A fit keeps the functions as they were at the
    call, along with any global variables that they read.

    Parameters
    ----------
    priors
        A dict from each parameter's name to its NumPyro prior.
    derivative
        `derivative(x, u, **parameters)` gives the rates of the states x (states,), for the inputs u (nu,). Write it
        with `jax.numpy`.
    output
        `output(x, u, **parameters)` gives the outputs (ny,).
    states
        The length of x.
    initial
        A guess of x at a record's first row, as one number or as one for each state. The equation must be finite there.
    initial_std
        The deviation of each initial state's Gaussian prior, about that guess.
    delay
        Samples of dead time on every input, or a list with one for each.

    Notes
    -----
    The classical Runge-Kutta rule takes 1 to 64 equal steps for each row. `fit` takes more if twice as many could move
    an estimate by 0.3 of its deviation. It warns if 64 are too few, or if a time constant is under a tenth of a row.
    With `initial_state="zero"` each fitted record starts exactly at `initial`. On a new record, a model estimates its
    state from the first 50 rows, and `model.states(data)` gives all states along the free run.
    """

    priors: Mapping[str, dist.Distribution]
    derivative: Callable[..., Any]
    output: Callable[..., Any]
    states: int = 1
    _: KW_ONLY
    initial: Any = 1.0
    initial_std: float = 1000.0
    delay: Delay = 0

    words = "a differential equation"

    def __post_init__(self) -> None:
        if not (isinstance(self.priors, Mapping) and self.priors):
            raise ValueError("`priors` must be a dict from the parameters' names to NumPyro distributions.")
        require_priors(self.priors)
        for name in ("derivative", "output"):
            if not callable(getattr(self, name)):
                raise ValueError(
                    f"`{name}` must be a function of the states x, the inputs u and the parameters."
                )
        states = require_count("states", self.states, 1, MAX_STATES)
        guess = as_array("initial", self.initial)
        initial = as_array("initial", np.full(states, guess.item()) if guess.size == 1 else guess, (states,))
        set_fields(self, priors=dict(self.priors), states=states, initial=tuple(initial.tolist()))
        set_fields(
            self, initial_std=require_number("initial_std", self.initial_std), delay=checked_delay(self.delay)
        )

    def structure_for(self, dims: Dims) -> Equation:
        derivative = self._traced("derivative", self.states, dims)
        output = self._traced("output", dims.ny, dims)
        assert output.program  # which a pickle drops, so it is read now
        _, reads_inputs, *_ = dce_jaxpr(output.program.jaxpr, [True])[1]
        start = self.initial, self.initial_std
        equation = Equation(dims, derivative, output, reads_inputs, *start, self, self.delay)
        require_delays(equation, dims)
        return equation

    def _traced(self, name: str, size: int, dims: Dims) -> Traced:
        examples = {key: np.zeros(prior.shape()) for key, prior in self.priors.items()}
        try:
            program = Traced(_Flat(getattr(self, name)), np.zeros(self.states), np.zeros(dims.nu), examples)
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"`{name}` failed: {str(error).splitlines()[0]} It is called with x, u and the keywords "
                f"{list(self.priors)}, and must use jax.numpy and no Python `if` on their values."
            ) from None
        if program.result.size != size:
            what = "`states` is" if name == "derivative" else "the number of outputs is"
            raise ValueError(f"`{name}` returned {program.result.size} values, but {what} {size}.")
        return program

    def __repr__(self) -> str:
        delay = f", delay={self.delay}" if self.delay else ""
        return f"ODE({', '.join(self.priors)}, states={self.states}{delay})"


@dataclass(frozen=True)
class _Flat:
    """The user's function may return a number, a list or an array."""

    function: Callable[..., Any]

    def __call__(self, x: Any, u: Any, params: Params) -> Any:
        found = self.function(x, u, **params)
        parts = found if isinstance(found, list | tuple) else [found]
        return jnp.concatenate([jnp.ravel(jnp.asarray(part, float)) for part in parts])
