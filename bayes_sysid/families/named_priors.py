"""Checks of the names and priors that a user gives to the parameters of a function."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpyro.distributions as dist

RESERVED = ("noise_scale", "noise_coupling", "noise_std", "impulse_response", "coefficients", "offset",
            "initial_state", "prediction", "loss", "y", "u", "chain", "draw", "lag", "input", "output", "record",
            "state")  # fmt: skip


def require_names(names: Iterable[Any]) -> None:
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or name in RESERVED:
            raise ValueError(f"The parameter name {name!r} is reserved or no identifier. Change it.")


def require_priors(priors: Mapping[Any, Any]) -> None:
    require_names(priors)
    for name, prior in priors.items():
        if not isinstance(prior, dist.Distribution) or prior.is_discrete:
            raise ValueError(f"The prior of {name!r} must be a continuous NumPyro distribution.")
