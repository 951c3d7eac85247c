"""Models whose matrices the user computes from physical parameters."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.coefficient_prior import CoefficientPrior
from ...core.observations import GivenCovariance
from ...core.protocols import Dims, Params
from ...core.structure import Delay, PriorTerms, checked_delay
from ...errors import require_choice, require_number, set_fields
from ...lti.system import System
from ...runtime.traced import Traced
from ..filters.structure import Filter
from ..matrices import predictor_system
from ..named_priors import require_names, require_priors


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GreyBox(Filter):
    """A linear model with a known form and unknown physical parameters, in the data's own units.

    A fit keeps `matrices` as it was at the call, along with any global variables that it reads.

    Parameters
    ----------
    parameters
        A dict from each parameter's name to its NumPyro prior.
    matrices
        A function of the parameters, by name, written with `jax.numpy`. For n states it returns A (n, n), B (n, nu), C
        (ny, n) and D (ny, nu). A fifth result is the K (n, ny) of the innovation form. A fifth and a sixth are the
        covariances Q and R of the process noise and the measurement noise, as matrices or as vectors of variances, and
        the model is then filtered by Kalman.
    continuous
        Whether the matrices are those of dx/dt = Ax + Bu + Ke. That is sampled at the record's `dt`, with u and e held
        between samples. Q is then per unit of time.
    initial_std
        The deviation of each initial state's Gaussian prior, about zero.
    derived
        A dict from further names to functions, each of which takes the parameters that it needs by name.
    delay
        Samples of dead time on every input, or a list with one for each.

    Notes
    -----
    Nothing is scaled, so choose units in which the channels' sizes lie between 1e-6 and 1e12. R must be positive, and a
    model with Q and R has no `noise_scale` of its own. A fit goes row by row, so its time grows with the record's
    length.
    """

    parameters: Mapping[str, dist.Distribution]
    matrices: Callable[..., Any]
    continuous: bool
    initial_std: float
    derived: Mapping[str, Callable[..., Any]]
    delay: Delay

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
        derived: Mapping[str, Callable[..., Any]] | None = None,
        delay: Delay = 0,
    ) -> None:
        if not isinstance(parameters, Mapping) or not parameters or not callable(matrices):
            raise ValueError("GreyBox takes a dict from names to NumPyro priors, and a function of them.")
        derived = {} if derived is None else derived
        if (
            not isinstance(derived, Mapping)
            or not all(map(callable, derived.values()))
            or derived.keys() & parameters.keys()
        ):
            raise ValueError(
                '`derived` must map new names to functions, such as {"ratio": lambda a, b: a / b}.'
            )
        require_priors(parameters)
        require_names(derived)
        require_choice("continuous", continuous, (False, True))
        set_fields(
            self, parameters=dict(parameters), matrices=matrices, continuous=continuous, derived=dict(derived)
        )
        set_fields(self, initial_std=require_number("initial_std", initial_std), delay=checked_delay(delay))

    def __repr__(self) -> str:
        return f"GreyBox({', '.join(self.parameters)}{f', delay={self.delay}' if self.delay else ''})"

    @property
    def physical(self) -> bool:
        return True

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        return dict(self.parameters)

    def snapshot(self, dims: Dims) -> GreyBox:
        return _Snapshot(self, dims)

    def with_delay(self, delay: Delay) -> GreyBox:
        box = copy.copy(self)
        set_fields(box, delay=delay)
        return box

    def free(self, dims: Dims) -> np.ndarray:
        return self.snapshot(dims).free(dims)

    def template(self, params: Params, dims: Dims) -> System:
        return self._filter(params, dims)[0]

    def _filter(self, params: Params, dims: Dims) -> tuple[System, Any]:
        returned = self.matrices(**{name: params[name] for name in self.parameters})
        if not isinstance(returned, tuple | list) or len(returned) not in (4, 5, 6):
            raise ValueError("`matrices` must return (A, B, C, D), (A, B, C, D, K) or (A, B, C, D, Q, R).")
        return predictor_system(returned, dims, "`matrices`", self.continuous)

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return CoefficientPrior(jnp.zeros(0))

    @property
    def words(self) -> str:
        return "a grey box"


class _Snapshot(GreyBox):
    """A grey box whose function has been traced."""

    _source: GreyBox
    _template: Traced
    _derived: Traced | None

    def __init__(self, box: GreyBox, dims: Dims) -> None:
        super().__init__(
            box.parameters,
            box.matrices,
            continuous=box.continuous,
            initial_std=box.initial_std,
            derived=box.derived,
            delay=box.delay,
        )
        examples = {name: np.zeros(prior.shape()) for name, prior in self.parameters.items()}
        try:
            set_fields(self, _source=box, _template=Traced(partial(box._filter, dims=dims), examples))
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"`matrices` failed: {str(error).splitlines()[0]} It is called with the keywords "
                f"{list(self.parameters)}, and must use jax.numpy and no Python `if` on their values."
            ) from None
        try:
            set_fields(
                self, _derived=Traced(partial(_evaluated, self.derived), examples) if self.derived else None
            )
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"A function in `derived` failed: {str(error).splitlines()[0]} Its arguments must be among "
                f"{list(self.parameters)}, and it must use jax.numpy."
            ) from None

    @property
    def innovations(self) -> GivenCovariance | None:
        return None if self._template.result[1] is None else GivenCovariance(self._template)

    @property
    def quantities(self) -> dict[str, tuple[int, ...]]:
        return {name: self._derived.result[name].shape for name in self.derived} if self._derived else {}

    def prior_terms(self, params: Params) -> PriorTerms:
        own = {name: params[name] for name in self.parameters}
        return PriorTerms({}, 0.0, self._derived(own) if self._derived else {})

    @property
    def source(self) -> GreyBox:
        return self._source

    def __repr__(self) -> str:
        return repr(self._source)

    def snapshot(self, dims: Dims) -> GreyBox:
        return self

    def free(self, dims: Dims) -> np.ndarray:
        return np.zeros((self._template.result[0].A.shape[0] + dims.ny, dims.nz), dtype=bool)

    def template(self, params: Params, dims: Dims) -> System:
        return self._template({name: params[name] for name in self.parameters})[0]

    def __eq__(self, other: object) -> bool:
        shared = ("_template", "_derived", "delay")
        return isinstance(other, _Snapshot) and all(getattr(self, n) == getattr(other, n) for n in shared)

    def __hash__(self) -> int:
        return hash(self._template)


def _evaluated(functions: Mapping[str, Callable[..., Any]], params: Params) -> Params:
    found = {}
    for name, function in functions.items():
        wanted = inspect.signature(function).parameters
        takes_all = any(argument.kind is argument.VAR_KEYWORD for argument in wanted.values())
        found[name] = jnp.asarray(
            function(**{k: v for k, v in params.items() if takes_all or k in wanted}), float
        )
    return found
