"""The vector x that the sampler moves: every parameter unconstrained, and about standard under its prior."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import biject_to

from ..runtime.threads import float64
from .even_poles import EvenPoles
from .protocols import Params


class Site(NamedTuple):
    prior: dist.Distribution
    place: slice
    loc: np.ndarray
    scale: np.ndarray

    @property
    def gaussian(self) -> bool:
        """Whether x is exactly standard normal, which saves tracing and compiling NumPyro's transforms."""
        return type(self.prior) in (dist.Normal, dist.LogNormal)


class Coordinates:
    def __init__(self, priors: Mapping[str, dist.Distribution]) -> None:
        self.sites: dict[str, Site] = {}
        self.size = 0
        for name, prior in priors.items():
            with jax.enable_x64(True), jax.ensure_compile_time_eval():
                loc, scale = _middle_and_spread(prior)
            self.sites[name] = Site(prior, slice(self.size, self.size + loc.size), loc, scale)
            self.size += loc.size

    def unpack(self, x: jax.Array) -> tuple[Params, Any, Any]:
        """The parameters, their log prior density, and ln |det d parameters / dx|."""
        params, log_prior, log_jacobian = {}, 0.0, 0.0
        for name, site in self.sites.items():
            free = site.loc + site.scale * x[site.place].reshape(site.loc.shape)
            stretch = np.log(site.scale).sum()
            if site.gaussian:
                positive = isinstance(site.prior, dist.LogNormal)
                params[name], stretch = (jnp.exp(free), stretch + free.sum()) if positive else (free, stretch)
                log_prior += log_normal(x[site.place]) - stretch
            else:
                transform = biject_to(site.prior.support)
                params[name] = transform(free)
                stretch += transform.log_abs_det_jacobian(free, params[name]).sum()
                log_prior += site.prior.log_prob(params[name]).sum()
            log_jacobian += stretch
        return params, log_prior, log_jacobian

    @float64
    def pack(self, params: Params, batch: tuple[int, ...] = ()) -> np.ndarray:
        """The inverse of `unpack`, in NumPy. A parameter that is left out is put mid-prior."""
        x = np.zeros((*batch, self.size))
        for name, value in params.items():
            site = self.sites[name]
            if site.gaussian:
                free = np.log(value) if isinstance(site.prior, dist.LogNormal) else value
            else:
                free = np.asarray(biject_to(site.prior.support).inv(value))
            x[..., site.place] = ((free - site.loc) / site.scale).reshape(*batch, site.loc.size)
        return np.clip(x, -1e100, 1e100)  # the edge of a bounded prior is at infinity

    def mask(self, names: tuple[str, ...]) -> np.ndarray:
        chosen = np.zeros(self.size, dtype=bool)
        for name in set(names) & set(self.sites):
            chosen[self.sites[name].place] = True
        return chosen


def log_normal(z: Any) -> Any:
    """The standard normal log density, over the last axis."""
    return -((z**2).sum(axis=-1) + z.shape[-1] * math.log(2 * math.pi)) / 2


def _middle_and_spread(prior: dist.Distribution) -> tuple[np.ndarray, np.ndarray]:
    if type(prior) in (dist.Normal, dist.LogNormal):
        loc, scale = (np.broadcast_to(np.asarray(v, float), prior.shape()) for v in (prior.loc, prior.scale))
        return loc, scale
    if type(prior) is EvenPoles:
        return np.zeros(prior.shape()), prior.spread
    if type(prior) is dist.Uniform:
        return np.zeros(prior.shape()), np.full(prior.shape(), 1.7)
    return _quantiles(lambda: biject_to(prior.support).inv(prior.sample(jax.random.key(0), (400,))))


def typical(prior: dist.Distribution) -> tuple[np.ndarray, np.ndarray]:
    """The middle and the spread of the values themselves. An entry that is masked out has no spread to speak of."""
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        if type(prior) is dist.Normal:
            return _middle_and_spread(prior)
        middle, spread = _quantiles(lambda: prior.sample(jax.random.key(0), (400,)))
    return middle, np.where(getattr(prior, "_mask", True), spread, np.inf)


def _quantiles(draw: Callable[[], Any]) -> tuple[np.ndarray, np.ndarray]:
    low, middle, high = np.quantile(np.asarray(jax.jit(draw)(), float), [0.16, 0.5, 0.84], axis=0)
    return np.asarray(middle), np.asarray(high - low) / 2
