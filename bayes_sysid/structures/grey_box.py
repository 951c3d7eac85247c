"""Models whose matrices the user computes from physical parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..errors import require_choice, require_number, set_fields
from ..lti.system import System
from ..model.protocols import Dims, Params
from ..model.structure import CoefficientPrior
from ..runtime.traced import Traced
from .filter import Filter
from .matrices import predictor_system

RESERVED = ("noise_scale", "noise_coupling", "noise_std", "impulse_response", "coefficients", "offset",
            "initial_state", "prediction", "loss", "y", "u", "chain", "draw", "lag", "input", "output", "record",
            "state")  # fmt: skip


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GreyBox(Filter):
    """A linear model with a known form and unknown physical parameters, in the data's own units.

    `parameters` maps each name to its NumPyro prior. `matrices(**parameters)` returns (A, B, C, D), built with
    `jax.numpy`, or (A, B, C, D, K) for the innovation form. With `continuous`, dx/dt = Ax + Bu + Ke is sampled
    at the record's `dt` with u and e held between samples. Each initial state has the prior N(0, initial_std^2).

    A fit keeps `matrices` as it was at the call, along with any global variables that it reads.
    """

    parameters: Mapping[str, dist.Distribution]
    matrices: Callable[..., Any]
    continuous: bool
    initial_std: float

    delay = 0
    max_pole = None
    feedthrough = True
    uses_dt = True

    def __init__(
        self,
        parameters: Mapping[str, dist.Distribution],
        matrices: Callable[..., Any],
        *,
        continuous: bool = False,
        initial_std: float = 1000.0,
    ) -> None:
        if not isinstance(parameters, Mapping) or not parameters or not callable(matrices):
            raise ValueError("GreyBox takes a dict from names to NumPyro priors, and a function of them.")
        for name, prior in parameters.items():
            if not isinstance(name, str) or not name.isidentifier() or name in RESERVED:
                raise ValueError(f"The parameter name {name!r} is reserved or no identifier. Change it.")
            if not isinstance(prior, dist.Distribution) or prior.is_discrete:
                raise ValueError(f"The prior of {name!r} must be a continuous NumPyro distribution.")
        require_choice("continuous", continuous, (False, True))
        set_fields(self, parameters=dict(parameters), matrices=matrices, continuous=continuous)
        set_fields(self, initial_std=require_number("initial_std", initial_std))

    def __repr__(self) -> str:
        return f"GreyBox({', '.join(self.parameters)})"

    @property
    def physical(self) -> bool:
        return True

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        return dict(self.parameters)

    def snapshot(self, dims: Dims) -> GreyBox:
        return _Snapshot(self, dims)

    def free(self, dims: Dims) -> np.ndarray:
        return self.snapshot(dims).free(dims)

    def template(self, params: Params, dims: Dims) -> System:
        returned = self.matrices(**{name: params[name] for name in self.parameters})
        if not isinstance(returned, tuple | list) or len(returned) not in (4, 5):
            raise ValueError("`matrices` must return (A, B, C, D) or (A, B, C, D, K).")
        return predictor_system(returned, dims, "`matrices`", self.continuous)

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return CoefficientPrior(jnp.zeros(0))


class _Snapshot(GreyBox):
    """A grey box whose function has been traced."""

    _source: GreyBox
    _template: Traced

    def __init__(self, box: GreyBox, dims: Dims) -> None:
        super().__init__(box.parameters, box.matrices, continuous=box.continuous, initial_std=box.initial_std)
        examples = {name: np.zeros(prior.shape()) for name, prior in self.parameters.items()}
        try:
            set_fields(self, _source=box, _template=Traced(partial(box.template, dims=dims), examples))
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"`matrices` failed: {str(error).splitlines()[0]} It is called with the keywords "
                f"{list(self.parameters)}, and must use jax.numpy and no Python `if` on their values."
            ) from None

    @property
    def source(self) -> GreyBox:
        return self._source

    def __repr__(self) -> str:
        return repr(self._source)

    def snapshot(self, dims: Dims) -> GreyBox:
        return self

    def free(self, dims: Dims) -> np.ndarray:
        return np.zeros((self._template.result.A.shape[0] + dims.ny, dims.nz), dtype=bool)

    def template(self, params: Params, dims: Dims) -> System:
        return self._template({name: params[name] for name in self.parameters})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Snapshot) and self._template == other._template

    def __hash__(self) -> int:
        return hash(self._template)
