"""A process model's parameters in the user's units, as tables over the outputs and the inputs."""

from functools import reduce
from typing import Any

import numpy as np

from ...core.structure import Units
from ...lti.continuous import ContinuousModel
from .paths import MAX_LAGS, Paths
from .sampled import INTEGRATION, Times


def existing(paths: Paths) -> dict[str, np.ndarray]:
    """For each parameter that some path has, which of its entries exist. The others read as zero."""
    lags = paths.table(np.arange(paths.real_lags.max())[:, None] < paths.real_lags)
    found = {"gain": paths.table(np.ones(len(paths), bool)), "time_constant": np.moveaxis(lags, 0, -1)}
    found |= dict.fromkeys(("natural_frequency", "damping"), paths.table(paths.underdamped))
    found |= {"zero": paths.table(paths.zero), "dead_time": paths.table(paths.dead_time)}
    return {name: present for name, present in found.items() if present.any()}


def reading(name: str, paths: Paths, times: Times, own: Any, dt: float, scale: Any) -> Any:
    """In NumPy or JAX, with any batch axes."""
    xp, (gain, zero, _) = own.__array_namespace__(), paths.split(own)
    if name == "time_constant":
        return xp.moveaxis(paths.table(times.lags[..., : paths.real_lags.max()].mT), -3, -1) * dt
    if name == "gain":
        unit = scale[paths.output] / scale[paths.shape[0] + paths.source]
        unit = unit / np.where(paths.integrator, INTEGRATION * dt, 1.0)
        return paths.table(gain * xp.broadcast_to(unit, gain.shape))
    if name == "zero":
        return paths.table(zero / gain * times.span * dt)
    others = {
        "dead_time": times.dead_time * dt,
        "natural_frequency": times.frequency / dt,
        "damping": times.damping,
    }
    return paths.table(others[name])


def transfer_functions(paths: Paths, times: Times, own: np.ndarray, units: Units) -> ContinuousModel:
    """Of one draw."""
    dt = units.dims.dt
    gain, zero, dead_time = (
        reading(n, paths, times, own, dt, units.scaling.scale) for n in ("gain", "zero", "dead_time")
    )
    denominators = np.tile(np.eye(MAX_LAGS + 2)[-1], (*paths.shape, 1))
    for p, place in enumerate(zip(paths.output, paths.source, strict=True)):
        factors: list[Any] = [[lag * dt, 1.0] for lag in times.lags[p, : paths.real_lags[p]]]
        if paths.underdamped[p]:
            period = dt / times.frequency[p]
            factors.append([period**2, 2 * times.damping[p] * period, 1.0])
        if paths.integrator[p]:
            factors.append([1.0, 0.0])
        product = reduce(np.convolve, factors)
        denominators[place][-len(product) :] = product
    numerators = np.stack([gain * zero, gain], axis=-1)
    return ContinuousModel(numerators, denominators, dead_time, units.channels.outputs, units.channels.inputs)
