"""A structure that the user wrote (`Structure`), made to answer all that the package asks of one."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import init_to_median

from ...core.coefficient_prior import CoefficientPrior
from ...core.protocols import Dims, Params, name_of
from ...core.structure import BaseStructure, Delay, PriorTerms
from ...errors import require_number
from ...lti.system import System
from ...runtime.traced import Traced
from ..filters.structure import Filter
from ..matrices import predictor_system
from ..named_priors import RESERVED

INITIAL_STD = 1000.0


class OwnStructure(BaseStructure):
    """It works in the data's units. Its prior and its predictor are kept as they were at the call."""

    delay: Delay = 0
    uses_dt = True

    def __init__(self, user: Any, dims: Dims, sites: dict[str, dist.Distribution]) -> None:
        self.user, self.dims, self.sites = user, dims, sites
        self.initial_std = require_number("initial_std", getattr(user, "initial_std", INITIAL_STD))
        self.examples = {name: np.zeros(prior.shape()) for name, prior in sites.items()}
        self.terms = Traced(partial(_terms, user, dims), self.examples)
        self.programs: tuple[Traced, ...] = ()

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        return dict(self.sites)

    def prior_terms(self, params: Params) -> PriorTerms:
        return self.terms(self.own(params))

    def prior_given(self, name: str, earlier: Params) -> dist.Distribution | None:
        return _distribution(_run(self.user, self.dims, earlier)[1][name]) if name in self.sites else None

    @property
    def quantities(self) -> dict[str, tuple[int, ...]]:
        return {name: value.shape for name, value in self.terms.result.quantities.items()}

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return CoefficientPrior(jnp.zeros(0))

    @property
    def physical(self) -> bool:
        return True

    @property
    def source(self) -> Any:
        return self.user

    def own(self, params: Params) -> Params:
        return {name: params[name] for name in self.sites}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (self.terms, self.programs) == (other.terms, other.programs)

    def __hash__(self) -> int:
        return hash(self.programs)

    def __repr__(self) -> str:
        return name_of(self.user)


class OwnLinear(OwnStructure, Filter):
    max_pole = None
    feedthrough = True

    def __init__(self, user: Any, dims: Dims, sites: dict[str, dist.Distribution]) -> None:
        super().__init__(user, dims, sites)
        self.programs = (Traced(partial(_system, user, dims), self.examples),)

    def free(self, dims: Dims) -> np.ndarray:
        return np.zeros((self.programs[0].result.A.shape[0] + dims.ny, dims.nz), dtype=bool)

    def template(self, params: Params, dims: Dims) -> System:
        return self.programs[0](self.own(params))


def typical_sites(user: Any, dims: Dims) -> tuple[dict[str, dist.Distribution], Any]:
    """Each site's prior when those before it are at their medians, and the predictor there."""
    with (
        handlers.block(),
        handlers.trace() as trace,
        handlers.substitute(substitute_fn=init_to_median),
        handlers.seed(rng_seed=0),
    ):
        returned = user.prior(dims)
    latent = {
        name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]
    }
    sites, other = {name: _distribution(site) for name, site in latent.items()}, _run(user, dims, {})[1]
    if not sites:
        raise ValueError(f"`prior` of {name_of(user)} has no parameter. Call numpyro.sample for each.")
    for name in trace.keys() & {*RESERVED, "noise_df"}:
        raise ValueError(f"The site name {name!r} is reserved. Choose another.")
    for name, prior in sites.items():
        if prior.is_discrete or latent[name]["scale"] is not None:
            raise ValueError(
                f"The site {name!r} must have a continuous distribution, without `handlers.scale`."
            )
        if not all(
            map(np.array_equal, *map(jax.tree.leaves, (prior.support, _distribution(other[name]).support)))
        ):
            raise ValueError(
                f"The support of {name!r} depends on another site. Sample a share between 0 and 1, and scale it."
            )
    values = {name: site["value"] for name, site in latent.items()}
    return sites, user.predictor(values if returned is None else returned, dims)


def predictor_at(user: Any, dims: Dims, params: Params) -> Any:
    returned = _run(user, dims, params)[0]
    return user.predictor(params if returned is None else returned, dims)


def _run(user: Any, dims: Dims, params: Params) -> tuple[Any, dict[str, Any]]:
    """What the prior returns at these values, and its trace. Sites without a value are drawn."""
    with (
        handlers.block(),
        handlers.trace() as trace,
        handlers.seed(rng_seed=0),
        handlers.substitute(data=params),
    ):
        return user.prior(dims), trace


def _distribution(site: dict[str, Any]) -> dist.Distribution:
    shape = site["kwargs"]["sample_shape"]
    return site["fn"].expand_by(shape) if shape else site["fn"]


def _terms(user: Any, dims: Dims, params: Params) -> PriorTerms:
    trace = _run(user, dims, params)[1]
    logs = {
        name: site["fn"].log_prob(site["value"]).sum()
        for name, site in trace.items()
        if site["type"] == "sample"
    }
    quantities = {
        name: jnp.asarray(site["value"], float)
        for name, site in trace.items()
        if site["type"] == "deterministic"
    }
    factor = sum((value for name, value in logs.items() if name not in params), jnp.zeros(()))
    return PriorTerms({name: logs[name] for name in params}, factor, quantities)


def _system(user: Any, dims: Dims, params: Params) -> System:
    return predictor_system(predictor_at(user, dims, params), dims, "`predictor`")[0]
