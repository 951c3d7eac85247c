"""Quantities that follow from a model's sites, in the user's units. In NumPy or JAX, with any batch axes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from .design import Design
from .disturbance import plant_and_noise
from .draws import Draws
from .offers import Readable

OF_COEFFICIENTS = ("impulse_response", "dc_gain", "gain", "zero")


def derived_shapes(design: Design) -> dict[str, tuple[int, ...]]:
    """A name that the user's own structure has taken is theirs."""
    dims, linear = design.dims, design.linear if design.structure.is_linear else None
    shapes: dict[str, tuple[int, ...]] = {"noise_std": (dims.ny,)}
    if linear and dims.nu and len(lags := linear.impulse_lags(dims)):
        shapes |= {"impulse_response": (len(lags), dims.ny, dims.nu), "dc_gain": (dims.ny, dims.nu)}
    if design.structure.integrates:
        del shapes["dc_gain"]
    shapes |= {name: present.shape for name, present in design.readings.items()}
    if design.has_poles:
        shapes["poles"] = (-1, 2)
    shapes |= design.structure.quantities
    return {name: shape for name, shape in shapes.items() if name not in design.prior.sites}


class Derived(NamedTuple):
    design: Design
    scale: Any
    template: Any
    draws: Draws

    def __call__(self, name: str) -> Any:
        """The user's own quantities are for one draw, in JAX."""
        if name in self.design.structure.quantities:
            return self.design.structure.prior_terms(self.draws.params).quantities[name]
        if isinstance(self.design.structure, Readable) and name in self.design.readings:
            return self.design.structure.reading(name, self.plant, self.own, self.design.dims, self.scale)
        return getattr(self, name)()

    def known(self, name: str) -> Any:
        """The quantity as its prior sees it, which ignores an entry that does not exist."""
        present = self.design.readings.get(name, np.True_)
        return (
            self(name)
            if present.all()
            else jnp.where(present, self(name), self.design.prior.typical[name][0])
        )

    def noise_std(self) -> Any:
        xp = self.draws.noise_cov.__array_namespace__()
        deviations = xp.sqrt(xp.maximum(xp.linalg.diagonal(self.draws.noise_cov), 0.0))
        return deviations * xp.broadcast_to(self.scale[: self.design.dims.ny], deviations.shape)

    def impulse_response(self) -> Any:
        return self.in_units(self.design.linear.impulse_response(self.plant, self.own, self.design.dims))

    def step_response(self, lags: range) -> np.ndarray:
        return self.in_units(self.design.linear.step_response(self.plant, self.own, self.design.dims, lags))

    def dc_gain(self) -> Any:
        return self.in_units(self.own.__array_namespace__().linalg.solve(*self.steady_state()))

    def steady_state(self) -> tuple[Any, Any]:
        """F and G such that F y = G u at rest, for the scaled signals. Both are linear in the coefficients."""
        gains, ny = (
            self.design.linear.steady_gains(self.plant, self.own, self.design.dims),
            self.design.dims.ny,
        )
        return np.broadcast_to(np.eye(ny), gains[..., :ny].shape) - gains[..., :ny], gains[..., ny:]

    def poles(self) -> Any:
        """(..., pole, part): the real and imaginary parts, by falling magnitude. A delay's zeros are left out."""
        xp = self.own.__array_namespace__()
        poles = xp.linalg.eigvals(self.design.plant_dynamics(self.template, self.draws.coefficients))
        poles = xp.take_along_axis(poles, xp.lexsort((-poles.imag, -xp.abs(poles)), axis=-1), axis=-1)
        return xp.stack([poles.real, poles.imag], axis=-1)

    def in_units(self, response: Any) -> Any:
        ny, xp = self.design.dims.ny, response.__array_namespace__()
        return response * xp.broadcast_to(self.scale[:ny, None] / self.scale[None, ny:], response.shape)

    @property
    def plant(self) -> Any:
        """The structure's own template."""
        return plant_and_noise(self.template)[0]

    @property
    def own(self) -> Any:
        return self.design.split(self.draws.coefficients).own


def log_knowledge(knowledge: Mapping[str, dist.Distribution], derived: Derived) -> Any:
    """The log densities that the user gave to derived quantities. Outside its support a density is zero."""
    total: Any = 0.0
    for name, prior in knowledge.items():
        value = derived.known(name)
        inside = prior.support(value) | ~np.asarray(getattr(prior, "_mask", True))
        safe = jnp.where(
            inside.reshape(inside.shape + (1,) * (value.ndim - inside.ndim)),
            value,
            prior.support.feasible_like(value),
        )
        total += jnp.where(inside.all(), prior.log_prob(safe).sum(), -jnp.inf)
    return total
