"""Checking `priors=` against the sites and the derived quantities of a model."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import biject_to

from .coordinates import typical
from .derived import derived_shapes
from .design import Design
from .observations import NOISE_SITES, Observation
from .prior import COEFFICIENT_SITES


def shaped_priors(priors: Any, design: Design, observation: Observation) -> dict[str, dist.Distribution]:
    """Each distribution, spread over its quantity's shape. Their numbers may be traced."""
    if not isinstance(priors, Mapping):
        raise ValueError(
            f'`priors` must be a dict such as {{"dc_gain": dist.Normal(2, 0.1)}}, not {priors!r}.'
        )
    shapes = {name: prior.shape() for name, prior in design.prior.sites.items()}
    if design.count:
        shapes["coefficients"] = (design.count,)
        if design.structure.correlated and design.sizes[0]:
            shapes["unit_coefficients"] = (design.count,)
    shapes |= {name: shape for name, shape in derived_shapes(design).items() if -1 not in shape}
    if observation.inverse_temperature is not None or observation.loss.variance(design.dims.ny) is None:
        del shapes["noise_std"]  # it is measured on the errors

    if set(COEFFICIENT_SITES) <= priors.keys():
        raise ValueError('Give a prior to one of "coefficients" and "unit_coefficients", not to both.')
    shaped = {}
    for name, prior in priors.items():
        if name not in shapes:
            raise ValueError(
                f"`priors` has {name!r}, but this model takes priors only for {', '.join(map(repr, shapes))}."
            )
        if not isinstance(prior, dist.Distribution) or prior.is_discrete:
            raise ValueError(
                f"The prior of {name!r} must be a continuous NumPyro distribution, not {prior!r}."
            )
        shaped[name] = _spread(name, prior, shapes[name])
    return shaped


def require_usable(given: Mapping[str, dist.Distribution], design: Design) -> None:
    """What `fit` needs of them beyond their shapes."""
    for name, prior in given.items():
        try:
            middle, spread = typical(prior)
        except NotImplementedError:
            middle = spread = np.asarray(np.nan)
        if not (np.isfinite(middle) & (spread > 0)).all():
            raise ValueError(f"The prior of {name!r} must be proper, with finite numbers and some spread.")
        if name in COEFFICIENT_SITES and not covers(prior, dist.Normal(np.zeros(prior.shape()))):
            raise ValueError(
                f"The prior of {name!r} must allow every real number. For bounds, give the structure "
                "prior=bs.UniformPrior(...) or bs.TruncatedGaussianPrior(...)."
            )
        free = design.structure.physical and not design.structure.bounded and name not in NOISE_SITES
        if name in design.prior.sites and not free and not covers(design.prior.sites[name], prior):
            raise ValueError(
                f"The prior of {name!r} reaches outside that site's support, {design.prior.sites[name].support}. "
                "Use one that stays inside, such as a truncated distribution."
            )


def covers(wide: dist.Distribution, narrow: dist.Distribution) -> bool:
    """Whether the support of `wide` holds the far ends of that of `narrow`."""
    onto = biject_to(narrow.support)
    ends = [onto(np.full(onto.inverse_shape(narrow.shape()), side)) for side in (-30.0, 30.0)]
    return all(np.all(wide.support(end)) for end in ends)


def _spread(name: str, prior: dist.Distribution, shape: tuple[int, ...]) -> dist.Distribution:
    batch = shape[: len(shape) - len(prior.event_shape)]
    try:
        if type(prior) in (
            dist.Normal,
            dist.LogNormal,
        ):  # these have a faster path, which `expand` would hide
            xp = jnp if any(isinstance(v, jax.core.Tracer) for v in (prior.loc, prior.scale)) else np
            return type(prior)(
                *(xp.broadcast_to(xp.asarray(v, float), shape) for v in (prior.loc, prior.scale))
            )
        if isinstance(prior, dist.MaskedDistribution):
            return _spread(name, prior.base_dist, shape).mask(np.broadcast_to(prior._mask, batch))
        if (spread := prior.expand(batch)).shape() == shape:
            return spread
    except ValueError:
        pass
    raise ValueError(
        f"The prior of {name!r} has shape {prior.shape()}, which does not broadcast to its shape {shape}."
    )
