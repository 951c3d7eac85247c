"""What a structure is told of a record, and what it gives back."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from ..errors import require_count, require_number, set_fields

Params = dict[str, Any]


@dataclass(frozen=True)
class Dims:
    """What a structure of your own is told of the record.

    Parameters
    ----------
    ny, nu
        The numbers of outputs and of inputs.
    dt
        The sampling time, in the record's unit.
    """

    ny: int
    nu: int
    dt: float = 1.0

    def __post_init__(self) -> None:
        set_fields(self, ny=require_count("ny", self.ny, 1), nu=require_count("nu", self.nu))
        set_fields(self, dt=require_number("dt", self.dt))

    @property
    def nz(self) -> int:
        """The number of outputs and inputs together."""
        return self.ny + self.nu


class Predictor(NamedTuple):
    """Any one-step predictor, written with `jax.numpy` in the data's units.

    Parameters
    ----------
    state
        The state at rest: an array, or a tuple or dict of arrays.
    predict
        `predict(state, u)` gives a row's outputs (ny,) from its inputs (nu,).
    update
        `update(state, y, u)` is then shown the row's measured outputs, and returns the next state.
    """

    state: Any
    predict: Callable[[Any, Any], Any]
    update: Callable[[Any, Any, Any], Any]


class LinearPredictor(NamedTuple):
    """The predictor of `x+ = Ax + Bu + Ke`, `y = Cx + Du + e`, which a structure of your own may return.

    Parameters
    ----------
    A, B, C, D, K
        For n states, (n, n), (n, nu), (ny, n), (ny, nu) and (n, ny), in the data's units. A 0 fills a whole matrix.
    """

    A: Any
    B: Any
    C: Any
    D: Any = 0
    K: Any = 0


@runtime_checkable
class Structure(Protocol):
    """What a structure of your own needs: a prior, and a map from its parameters to a predictor.

    Your code sees the data's own units, no offset is added unless the fit has `offset=True`, and nothing but your prior
    keeps the predictor stable. Sites must be continuous. One site's distribution may depend on another's value, but its
    support may not. `numpyro.deterministic` and `numpyro.factor` work as usual.

    A `LinearPredictor` gets all that a `GreyBox` does. A `Predictor` gets scores, bands, the verdict, ArviZ,
    linearisations and the sequential certificate. If its `update` computes anything from y, the filter across gaps is
    labelled approximate, and bands beyond one step come from simulated paths.

    Three members are optional. `initial_std` is the deviation of each record's initial state about the one at rest,
    which is 1,000 by default. The string `words` names the structure in reports, and `check_record(record)` may raise
    to refuse the first record.
    """

    def prior(self, dims: Dims) -> Params:
        """Call `numpyro.sample` for each parameter, and return whatever `predictor` needs."""

    def predictor(self, params: Params, dims: Dims) -> Predictor | LinearPredictor:
        """`params` is what `prior` returned."""


class RowTable(Protocol):
    """All records' rows, laid out for a structure's predictor to run over in JAX."""

    def errors(self, template: Any, vector: jax.Array) -> jax.Array:
        """The scaled one-step errors (rows, ny), for `Design.full_vector`."""


def name_of(structure: Any) -> str:
    """Its `repr`, unless that is only an address."""
    return f"{type(structure).__name__}()" if type(structure).__repr__ is object.__repr__ else repr(structure)


def as_call(structure: Any) -> str:
    """The structure as a call, without the options that are off."""
    if not dataclasses.is_dataclass(structure) or not structure.__dataclass_params__.repr:  # type: ignore[union-attr]
        return name_of(structure)
    values = [(field, getattr(structure, field.name)) for field in dataclasses.fields(structure)]
    shown = [
        f"{field.name}={value!r}"
        for field, value in values
        if field.repr and repr(value) != repr(field.default)
    ]
    return f"{type(structure).__name__}({', '.join(shown)})"
