"""Points of the posterior, and the quantities that do not depend on their coordinates."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from ..losses import noise_variance
from ..lti.system import spectral_radius
from ..structures.base import Filter, Regression
from ..structures.realization import impulse_responses, model_of
from ..structures.stability import plant_dynamics
from .problem import Problem
from .runtime import map_rows
from .target import Point, Target

IMPULSE_LAGS = 30


class Draws(NamedTuple):
    """Sampled coordinates, coefficients and scaled noise covariance, with the same leading axes.

    At a given temperature there is no noise parameter, and the covariance is that of the draw's own errors.
    """

    x: np.ndarray
    coefficients: np.ndarray
    noise_cov: np.ndarray

    def flat(self) -> Draws:
        return Draws(*[part.reshape(part.shape[0] * part.shape[1], *part.shape[2:]) for part in self])

    def take(self, index: Any) -> Draws:
        return Draws(*[part[index] for part in self])

    def spread_out(self, count: int) -> Draws:
        """At most `count` evenly spaced draws of a flat set."""
        total = len(self.x)
        return self.take(np.arange(min(count, total)) * total // min(count, total))


def points(target: Target, x: np.ndarray, *, noise: Any = None, coefficients: Any = None) -> Point:
    """`Target.point` for each row of x."""
    zeros = np.zeros((len(x), target.design.count))
    given = [zeros if array is None else array for array in (noise, coefficients)]
    if not target.size and noise is None and coefficients is None:  # nothing varies from row to row
        one = map_rows(Target.point, target, x[:1], zeros[:1], zeros[:1])
        return Point(*[np.repeat(part, len(x), axis=0) for part in one])
    return map_rows(Target.point, target, x, *given)


def complete(problem: Problem, target: Target, x: np.ndarray, coefficients: np.ndarray) -> Draws:
    if not problem.infer_noise:
        return Draws(x, coefficients, map_rows(Target.error_covariance, target, x, coefficients))
    root = np.linalg.inv(problem.unpack(x).whitener)
    return Draws(x, coefficients, root @ root.mT * noise_variance(problem.loss, root.shape[-1]))


def models(problem: Problem, draws: Draws) -> list[Any]:
    design, templates, channels = (
        problem.design,
        problem.unpack(draws.x).template,
        problem.records[0]._channels,
    )
    build = model_of if design.structure.linear else design.structure.model  # type: ignore[attr-defined]
    found: list[Any] = []
    for i, (_, coefficients, noise_cov) in enumerate(zip(*draws, strict=True)):
        template = jax.tree.map(lambda table, i=i: table[i], templates)
        found.append(model := build(design, problem.scaling, template, coefficients, noise_cov, channels))
        if design.structure.linear and np.array_equal(model.A, found[0].A):
            vars(model)["A"] = found[0].A  # an FIR model's is large, read-only and the same for every draw
    return found


def impulse_lags(problem: Problem) -> np.ndarray:
    """The lags at which the impulse response is reported, starting with the first that can differ from zero."""
    structure, dims = problem.design.structure, problem.design.dims
    if not dims.nu or not structure.linear:
        return np.zeros(0, dtype=int)
    if isinstance(structure, Filter):
        direct = getattr(structure, "feedthrough", True)
        return structure.delay + (not direct) + np.arange(IMPULSE_LAGS)
    assert isinstance(structure, Regression)
    channels, lags = structure.taps(dims).T
    driven = np.unique(lags[channels >= dims.ny])
    feedback = len(driven) and channels.min() < dims.ny
    return driven[0] + np.arange(max(IMPULSE_LAGS, len(driven))) if feedback else driven


def quantities(problem: Problem, draws: Draws) -> dict[str, np.ndarray]:
    """The impulse response and noise level in the user's units, and every parameter, for flat draws."""
    design, (params, template, _) = problem.design, problem.unpack(draws.x)
    sy, su = np.split(problem.scaling.scale, [design.dims.ny])
    found = {}
    if len(lags := impulse_lags(problem)):
        response = impulse_responses(design, template, design.split(draws.coefficients).own, lags[-1] + 1)
        found["impulse_response"] = response[:, lags] * sy[:, None] / su
    found["noise_std"] = np.sqrt(np.maximum(np.diagonal(draws.noise_cov, axis1=-2, axis2=-1), 0.0)) * sy
    return found | params


def unstable(problem: Problem, draws: Draws) -> np.ndarray:
    """Whether each draw's plant has a pole on or outside the unit circle."""
    design = problem.design
    if not design.structure.linear:
        return np.array([not model.stable for model in models(problem, draws)])
    own, shares = design.split(draws.coefficients).own, []
    for rows in np.array_split(np.arange(len(own)), 1 + len(own) // 500):
        shares.append(
            spectral_radius(plant_dynamics(design, problem.unpack(draws.x[rows]).template, own[rows])) >= 1
        )
    return np.concatenate(shares)
