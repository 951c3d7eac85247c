"""A confidence set as a union of ellipsoids, in JAX.

Fix the parameters that enter nonlinearly: the poles, or a grey box's own. With several outputs and unknown
noise, fix the shape of the noise's covariance too. The whitened errors are then linear in the coefficients, so
that slice of the set is an ellipsoid, or empty. The offset and the initial states are minimised over.

A point is the slice's coordinates, followed by a direction v with one entry more than there are coefficients.
v / |v| without its last entry is a place in the unit ball, and so in the ellipsoid.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....core.coordinates import Coordinates
from ....core.design import Design
from ....core.disturbance import plant_and_noise
from ....core.offers import Readable
from ....core.tables import padded_length
from ....lti.delays import Delayed
from ....lti.predictors import in_units
from ....runtime.threads import float64
from ....solvers.choice import quadratic_sums
from ....solvers.gaussian import triangular_inverse
from ..level_set import LevelSet

POLE_REACH = 3.5  # in pole coordinates, where tanh is 0.998


class Member(NamedTuple):
    """One point, in the fit's scaling. It is in the set if `room`, in nats, is positive."""

    room: Any
    template: Any
    own: Any
    axes: Any  # of the slice's ellipsoid: the coefficients move by axes @ (a place in the unit ball)
    parameters: Any  # those that enter nonlinearly, end to end
    pivot: Any  # the least share of a coefficient's regressor that the other regressors leave unexplained


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Slices:
    """`design` has no shared delay, and no bounded prior. `free` marks the levels to minimise over."""

    design: Design = field(metadata={"static": True})
    declared: bool = field(metadata={"static": True})
    quadratic: Any
    free: Any
    whitener: Any
    rows: Any
    threshold: Any
    scale: Any
    units: Any  # in which each coefficient counts towards a parameter error

    @property
    def parameters(self) -> Coordinates:
        return nonlinear_parameters(self.design)

    @property
    def size(self) -> int:
        """The number of a slice's coordinates."""
        ny = self.design.dims.ny
        return self.parameters.size + (0 if self.declared else ny * (ny + 1) // 2 - 1)

    @property
    def named(self) -> bool:
        """Whether its parameters are physical ones, and no pole coordinates."""
        return self.design.structure.physical or bool(self.design.readings)

    @property
    def lagged(self) -> bool:
        """Whether the members still have delays."""
        return bool(self.design.readings or np.any(self.design.structure.delay))

    @property
    def reach(self) -> np.ndarray:
        """How far starts are scattered: three prior deviations, or as far as poles near the unit circle."""
        sites = self.parameters.sites.values()
        if self.named:
            return np.full(self.parameters.size, 3.0)
        return np.concatenate([np.zeros(0), *(POLE_REACH / site.scale.ravel() for site in sites)])

    def described(
        self, parameters: Any, template: Any, own: Any, scale: Any, units: Any
    ) -> tuple[Delayed, Any]:
        """The predictor in the data's units, and all its parameters end to end. In NumPy or JAX, batched or not."""
        structure, dims, xp, batch = (
            self.design.linear,
            self.design.dims,
            own.__array_namespace__(),
            own.shape[:-1],
        )
        system, rows = self.design.delayed_predictor(template, own)
        predictor = in_units(Delayed(system, xp.broadcast_to(rows, (*batch, *rows.shape[-2:]))), scale)
        plant = plant_and_noise(template)[0]
        named = []
        if isinstance(structure, Readable):
            named = [structure.reading(name, plant, own, dims, scale) for name in structure.readings(dims)]
        parts = named or [parameters, own * units]
        return predictor, xp.concat(
            [part.reshape(*batch, math.prod(part.shape[len(batch) :])) for part in parts], axis=-1
        )

    def member(self, point: jax.Array) -> Member:
        count = self.design.sizes[0]
        params = self.parameters.unpack(point)[0]
        template = self.design.template(params)
        whitener = self._whitener(point[self.parameters.size : self.size])
        root, sizes = self._root(template, whitener)
        room, radius = self._room(root[-1, -1] ** 2, whitener)

        block, direction = slice(len(root) - 1 - count, -1), point[self.size :]
        inverse = triangular_inverse(root[block, block]) if count else jnp.zeros((0, 0))
        own = inverse @ (radius * direction[:-1] / jnp.linalg.norm(direction) - root[block, -1])
        flat = jnp.concatenate([jnp.zeros(0), *(value.ravel() for value in params.values())])
        pivot = jnp.min(jnp.diag(root)[block] / sizes[block], initial=1.0)
        return Member(room, template, own, radius * inverse, flat, pivot)

    def _whitener(self, shape: jax.Array) -> jax.Array:
        if not len(shape):
            return self.whitener
        ny = self.design.dims.ny
        lower = jnp.diag(jnp.exp(jnp.pad(shape[: ny - 1], (1, 0))))
        return lower.at[np.tril_indices(ny, -1)].set(shape[ny - 1 :]) @ self.whitener

    def _root(self, template: Any, whitener: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The triangular factor of the columns (levels, coefficients, errors at zero), and their lengths."""
        count, fixed = self.design.sizes[0], self.design.fixed_vector(template)
        chosen = np.roll(self.design.positions, -count)
        used = jnp.pad(self.free, (0, count + 1), constant_values=1)
        spared = np.append(np.ones(len(chosen)), 0)
        if hasattr(self.quadratic, "gram"):
            whole = self.quadratic.gram(template, whitener)
            pull = whole @ fixed
            cross = pull[chosen, None]
            gram = jnp.block([[whole[chosen][:, chosen], cross], [cross.T, fixed @ pull]])
            gram = used[:, None] * gram * used[None, :]
            squares = jax.lax.stop_gradient(jnp.diag(gram)) + 1e-200
            return jnp.linalg.cholesky(gram + jnp.diag(1e-15 * spared * squares)).T, jnp.sqrt(squares)
        whole = self.quadratic.root(template, whitener)
        columns = jnp.column_stack([whole[:, chosen], whole @ fixed]) * used[None, :]
        sizes = jnp.linalg.norm(jax.lax.stop_gradient(columns), axis=0) + 1e-100
        root = jnp.linalg.qr(jnp.vstack([columns, jnp.diag(1e-13 * sizes)]), mode="r")
        return jnp.sign(jnp.diag(root))[:, None] * root, sizes

    def _room(self, least: jax.Array, whitener: jax.Array) -> tuple[jax.Array, jax.Array]:
        """From the least sum of whitened squares: the nats to spare, and the root of the squares to spare."""
        if self.declared:
            room = self.threshold - least / 2
            spare = 2 * room
        else:  # the negative log-likelihood at the best multiple of this whitener
            count = self.rows * self.design.dims.ny
            level = count / 2 * (jnp.log(least / count) + math.log(2 * math.pi * math.e))
            room = self.threshold - level + self.rows * jnp.log(jnp.diag(whitener)).sum()
            spare = least * jnp.expm1(2 * room / count)
        return room, jnp.sqrt(jnp.maximum(spare, 1e-200))


@lru_cache(maxsize=256)
def nonlinear_parameters(design: Design) -> Coordinates:
    structure = design.structure
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        priors = design.default_priors()
        return Coordinates({name: p for name, p in priors.items() if name not in structure.hyperparameters})


@float64
def slices_of(region: LevelSet, evaluator: str, noise_cov: np.ndarray, units: np.ndarray) -> Slices:
    """`noise_cov` is a guess of the scaled errors' covariance, from which its shape is measured.

    The state at the first scored row is left free, even in a fit that starts from rest. That can only enlarge
    the set, by about one nat for every two states.
    """
    problem, design, signals = region.problem, region.problem.design, region.scored_signals
    cut = [0 < len(part) < len(whole) for part, whole in zip(signals, problem.signals, strict=True)]
    states = np.repeat(np.logical_or(cut, not design.from_zero), design.states)
    loose = replace(design, structure=design.linear.unrestricted(), from_zero=False, steady=False)
    arrays = {
        "quadratic": quadratic_sums(evaluator, loose, signals, padded_length(sum(map(len, signals)))),
        "free": np.concatenate([np.ones(design.sizes[1]), states]),
        "whitener": np.linalg.cholesky(region.weight(noise_cov)[::-1, ::-1]).T[::-1, ::-1],
        "rows": np.asarray(float(region.rows)),
        "threshold": np.asarray(region.threshold),
        "scale": problem.scaling.scale,
        "units": units,
    }
    return Slices(loose.undelayed(), region.noise_std is not None, **jax.device_put(arrays))
