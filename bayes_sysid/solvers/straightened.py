"""A solver's density in coordinates z that straighten its thin curved ridges (docs/theory/sampling.md).

z is x but for two blocks, which are measured from one point, the centre. The poles follow the structure's `PoleChart`.
The noise's coupling becomes the entries below the diagonal of W / W0, where W whitens the noise and W0 did so at the
centre. The log-likelihood is quadratic in those, however closely the outputs' errors follow each other.

No change of basis alters the measure dA dC / det(P)^(ny/2), where P is the observability Gramian. The Jacobian is the
ratio of its densities, for the poles p:

- In the echelon form it is det(P)^(-ny/2) prod (1 - p_i m_k), with m for the eigenvalues of the rows of M that meet A.
- In the pole coordinates a, with the rows j = 0 ... n - 1, it is the product of (1 - p_i p_k) over i <= k, of all cosh
  a, and of (1 + |sinh a_j|^2)^(-(n + ny - j)/2) over the rows.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..core.coordinates import Site
from ..core.even_poles import EvenPoles
from ..core.observations import NOISE_COUPLING, NOISE_SCALE
from ..core.structure import PoleChart
from ..lti.predictors import filled
from ..runtime.batches import map_rows
from ..sampling.density import LogDensity, where_finite
from .scan import Solver


def can_straighten_poles(solver: Solver) -> bool:
    chart = solver.design.structure.pole_chart
    return chart is not None and _has(solver, chart.site, dist.Normal, EvenPoles)


def can_straighten_noise(solver: Solver) -> bool:
    return _has(solver, NOISE_COUPLING, dist.Normal) and _has(solver, NOISE_SCALE, dist.LogNormal)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Straightened(LogDensity):
    """It has the same integral as the solver's. A block that is None stays as it is in x."""

    solver: Solver
    echelon: Any
    whitener: Any

    @classmethod
    def about(cls, solver: Solver, x: np.ndarray, poles: bool = True) -> Self:
        """Poles that are too near the unit circle to be converted stay as they are."""
        plain = cls(solver, None, _whitener(solver, x) if can_straighten_noise(solver) else None)
        centred = plain.centred_at(x) if poles and can_straighten_poles(solver) else None
        return centred or plain

    def centred_at(self, x: np.ndarray) -> Self | None:
        """With the echelon form about x, if there is one. The noise's coordinates stay."""
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            weights = np.eye(self.solver.design.dims.ny) if self.whitener is None else self.whitener
            found = replace(self, echelon=self.chart.about(self.poles(x), weights))
            if np.allclose(found.bent(found.straight(x)[None])[0], x, rtol=0, atol=1e-7):
                return found
        return None

    @property
    def chart(self) -> PoleChart:
        assert self.solver.design.structure.pole_chart
        return self.solver.design.structure.pole_chart

    @property
    def sites(self) -> dict[str, Site]:
        return self.solver.design.prior.coordinates.sites

    @property
    def size(self) -> int:
        return self.solver.size

    @property
    def has_edge(self) -> bool:
        """A path that runs into unstable poles has taken too long a step, and counts as divergent."""
        return self.solver.has_edge

    def potential(self, z: jax.Array) -> jax.Array:
        x, log_jacobian = self._bent(z)
        return self.solver.potential(x) - log_jacobian

    def potentials(self, z: np.ndarray) -> np.ndarray:
        x, log_jacobian = self.mapped(z)
        return self.solver.potentials(np.nan_to_num(x)) - log_jacobian

    def gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._gradients(z, 1.0)

    def gradients_without_jacobian(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the solver's own potential, whose modes are those of x."""
        return self._gradients(z, 0.0)

    def _gradients(self, z: np.ndarray, volume: float) -> tuple[np.ndarray, np.ndarray]:
        """By the chain rule, so that the solver's program is not compiled again. `volume` weighs the Jacobian."""
        x, log_jacobian = self.mapped(z)
        values, slopes = self.solver.gradients(np.nan_to_num(x))
        return where_finite(values - volume * log_jacobian, self._with_slopes(z, slopes, -volume)[2])

    def bent(self, z: np.ndarray) -> np.ndarray:
        """The x of each row."""
        return self.mapped(z)[0]

    def derivative(self, z: np.ndarray) -> np.ndarray:
        """dx / dz at one point."""
        return self._with_slopes(np.tile(z, (len(z), 1)), np.eye(len(z)), 0.0)[2]

    def straight(self, x: np.ndarray) -> np.ndarray:
        """The z of one point, or of each row."""
        z = x.copy()
        if self.echelon:
            z[..., self.sites[self.chart.site].place] = self.echelon.offsets(self.poles(x)).reshape(
                *x.shape[:-1], -1
            )
        if self.whitener is not None:
            relative = _whitener(self.solver, x) @ np.linalg.inv(self.whitener)
            z[..., self.sites[NOISE_COUPLING].place] = relative[
                ..., np.tri(len(self.whitener), k=-1, dtype=bool)
            ]
        return z

    def poles(self, x: np.ndarray) -> np.ndarray:
        return _value(self.sites[self.chart.site], x)

    def mapped(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x and ln |det dx / dz| for each row."""
        return self._with_slopes(z, np.zeros(z.shape), 0.0)[:2]

    def _with_slopes(self, z: np.ndarray, slopes: np.ndarray, volume: float) -> Any:
        """The same two, and the gradient of slopes @ x + volume x that logarithm."""
        context = self.solver.design.prior, self.echelon, self.whitener
        return map_rows(_pulled_back, context, np.column_stack([z, slopes, np.full(len(z), volume)]))

    def _bent(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _bent((self.solver.design.prior, self.echelon, self.whitener), z)


def _pulled_back(context: Any, row: jax.Array) -> Any:
    z, pulls = jnp.split(row, [len(row) // 2])
    found, back = jax.vjp(lambda z: _bent(context, z), z)
    return *found, jax.lax.cond(pulls.any(), lambda: back((pulls[:-1], pulls[-1]))[0], lambda: 0 * z)


def _bent(context: Any, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    (prior, echelon, whitener), x, log_jacobian = context, z, jnp.zeros(())
    sites, values = prior.coordinates.sites, {}
    if echelon:
        offsets = z[sites[echelon.site].place].reshape(sites[echelon.site].loc.shape[::-1])
        values[echelon.site], log_jacobian = echelon.pole_coordinates(offsets)
    if whitener is not None:
        log_sizes, lower = _value(sites[NOISE_SCALE], z), np.tri(len(whitener), k=-1, dtype=bool)
        relative = filled(
            z[sites[NOISE_COUPLING].place], lower, jnp.diag(jnp.exp(-log_sizes) / jnp.diag(whitener))
        )
        values[NOISE_COUPLING] = (relative @ whitener * jnp.exp(log_sizes)[None])[lower]
        log_jacobian += lower.sum(axis=0) @ (log_sizes + jnp.log(jnp.diag(whitener)))
    for name, value in values.items():
        site = sites[name]
        x = x.at[site.place].set(((value - site.loc) / site.scale).ravel())
        log_jacobian -= np.log(site.scale).sum()
    return x, log_jacobian


def _has(solver: Solver, name: str, *families: type) -> bool:
    return type(solver.design.prior.sites.get(name)) in families


def _value(site: Site, x: Any) -> Any:
    """Of a normal site, or the logarithm of a log-normal one."""
    return site.loc + site.scale * x[..., site.place].reshape(*x.shape[:-1], *site.loc.shape)


def _whitener(solver: Solver, x: np.ndarray) -> np.ndarray:
    sites, ny = solver.design.prior.coordinates.sites, solver.design.dims.ny
    lower = np.tile(np.eye(ny), (*x.shape[:-1], 1, 1))
    lower[..., np.tri(ny, k=-1, dtype=bool)] = _value(sites[NOISE_COUPLING], x)
    return lower / np.exp(_value(sites[NOISE_SCALE], x))[..., None, :]
