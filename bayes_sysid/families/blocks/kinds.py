"""The nonlinear blocks. Each acts on one channel, in the data's units (docs/nonlinear.md)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpy.polynomial import chebyshev

from ...core.protocols import Params
from ...core.words import by_entry
from ...runtime.traced import Traced
from ..recurrent.ranges import Range

DEGREE = 8  # of a smooth curve
SHARES = np.linspace(0, 1, 5)  # of its range, at which its values are reported


@dataclass(frozen=True)
class Block:
    """This one passes its channel on as it is. `span` is that channel's range."""

    span: Range
    is_output: bool

    has_play = False  # whether its position trails its argument, by up to half of its "width"
    has_own_names = False  # whether the user named its parameters

    def priors(self) -> dict[str, dist.Distribution]:
        return {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.priors())

    def guesses(self) -> list[Params]:
        """Starts for the search."""
        return [{}]

    def constants(self, params: Params) -> Params:
        """What `value` takes."""
        return params

    def value(self, constants: Params, v: Any) -> Any:
        """For an array of arguments, and without any play."""
        return v

    def quantities(self, constants: Params) -> Params:
        return {}

    def labelled(self, draws: Params) -> dict[str, np.ndarray]:
        """What a reader is shown, from the draws of its parameters and quantities."""
        return by_entry(draws)


class Saturation(Block):
    def priors(self) -> dict[str, dist.Distribution]:
        (low, high), half = self.span, self.span.half
        return {"low": dist.Normal(low, 2 * half / 3), "high": dist.Normal(high, 2 * half / 3)}

    def guesses(self) -> list[Params]:
        """A limit outside the record's range has no slope to follow, so each starts inside."""
        return [{"low": self.span.at(share), "high": self.span.at(1 - share)} for share in (0.15, 0.35)]

    def value(self, constants: Params, v: Any) -> Any:
        return jnp.minimum(jnp.maximum(v, constants["low"]), constants["high"])


class DeadZone(Block):
    """If `low` lies above `high`, the slope between them is 2. The posterior thus has no edge at a width of zero."""

    def priors(self) -> dict[str, dist.Distribution]:
        span = self.span
        return {"low": dist.Normal(span.at(0.4), span.half), "high": dist.Normal(span.at(0.6), span.half)}

    def guesses(self) -> list[Params]:
        middles = (0.5, 0.15, 0.85, 0.3, 0.7)
        return [{"low": self.span.at(share - 0.1), "high": self.span.at(share + 0.1)} for share in middles]

    def value(self, constants: Params, v: Any) -> Any:
        low, high = constants["low"], constants["high"]
        level = (low + high) / 2 if self.is_output else 0.0
        return level + jnp.minimum(v - low, 0.0) + jnp.maximum(v - high, 0.0)


class Backlash(Block):
    has_play = True

    def priors(self) -> dict[str, dist.Distribution]:
        return {"width": dist.LogNormal(math.log(0.06 * self.span.half), 1.5)}

    def guesses(self) -> list[Params]:
        return [{"width": share * self.span.half} for share in (0.06, 0.4)]


class Curve(Block):
    """A straight line plus a polynomial. Two values pass unchanged, which fixes the scale that it shares with the gain.

    For an input those are the ends of its range, beyond which it goes on straight. An output's may never be reached,
    so they are its quarter points, and the polynomial is one in a bounded function of the argument.
    """

    def priors(self) -> dict[str, dist.Distribution]:
        """Of Chebyshev's polynomials, up to the `DEGREE`."""
        if self.is_output:
            return {"shape": dist.Normal(np.zeros(DEGREE), 1.5 * 0.5 ** np.arange(DEGREE))}
        return {"shape": dist.Normal(np.zeros(DEGREE - 1), 0.3 * 0.55 ** np.arange(DEGREE - 1))}

    def constants(self, params: Params) -> Params:
        degrees = np.eye(DEGREE + 1)[-len(params["shape"]) :]
        powers = [np.pad(row := chebyshev.cheb2poly(unit), (0, DEGREE + 1 - len(row))) for unit in degrees]
        polynomial, anchor = params["shape"] @ np.array(powers)[:, ::-1], 0.5 if self.is_output else 1.0
        below, above = jnp.polyval(polynomial, self._bent(jnp.array([-anchor, anchor])))
        return {
            "polynomial": polynomial.at[-1].add(-(below + above) / 2),
            "ends": jnp.polyval(jnp.polyder(polynomial), jnp.array([-1.0, 1.0])),
            "slope": 1 - (above - below) / (2 * anchor),
        }

    def value(self, constants: Params, v: Any) -> Any:
        s = (v - self.span.middle) / self.span.half
        t = self._bent(s)
        inner = jnp.where(jnp.abs(t) <= 1, t, jnp.sign(t))
        beyond = (t - inner) * jnp.where(t < 0, *constants["ends"])
        curved = jnp.polyval(constants["polynomial"], inner, unroll=DEGREE + 1) + beyond
        return self.span.middle + self.span.half * (constants["slope"] * s + curved)

    def _bent(self, s: Any) -> Any:
        return jnp.tanh(0.8 * s) if self.is_output else s

    def quantities(self, constants: Params) -> Params:
        return {"curve": self.value(constants, jnp.array([*map(self.span.at, SHARES)]))}

    def labelled(self, draws: Params) -> dict[str, np.ndarray]:
        digits = 12 - math.ceil(math.log10(self.span.half))  # so that a pinned 0 prints as 0
        values = draws["curve"].round(digits) + 0.0
        return {f"curve({self.span.at(s):.6g})": own for s, own in zip(SHARES, values.T, strict=True)}


@dataclass(frozen=True)
class OwnBlock(Block):
    """The user's function, as it was at the call."""

    program: Traced
    parameters: Mapping[str, dist.Distribution] = field(compare=False)

    has_own_names = True

    @staticmethod
    def traced(function: Callable[..., Any], priors: Mapping[str, dist.Distribution]) -> Traced:
        examples = {name: np.zeros(prior.shape()) for name, prior in priors.items()}
        try:
            program = Traced(_Called(function), np.zeros(()), examples)
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"A block's function failed: {str(error).splitlines()[0]} It is called with one number and the "
                f"keywords {list(priors)}, and must use jax.numpy and no Python `if` on their values."
            ) from None
        if program.result.shape:
            raise ValueError(
                f"A block's function must return one number, not the shape {program.result.shape}."
            )
        return program

    def priors(self) -> dict[str, dist.Distribution]:
        return dict(self.parameters)

    def value(self, constants: Params, v: Any) -> Any:
        return jnp.vectorize(lambda one: self.program(one, constants))(v)


@dataclass(frozen=True)
class _Called:
    function: Callable[..., Any]

    def __call__(self, v: Any, params: Params) -> Any:
        return jnp.asarray(self.function(v, **params), float)


KINDS = {"curve": Curve, "saturation": Saturation, "dead_zone": DeadZone, "backlash": Backlash}
