"""One draw of a nonlinear state-space model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

from ...runtime.programs import compiled
from ..recurrent.model import PredictorModel, padded_rows

TRIED = 64  # of the visited states, from the best of which the search for a start begins
SLACK = 0.02  # by which a start may differ from those in any direction. A state has about the size 0.5


@dataclass(frozen=True, eq=False, repr=False)
class NetworkModel(PredictorModel):
    """Its `params` are the matrices and the network's weights, for signals that run from -1 to 1 over their ranges."""

    @property
    def stable(self) -> bool:
        """Bounded inputs give bounded outputs."""
        return True

    def _start_prior(
        self, y: np.ndarray, u: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """A record starts like the states that the fitted inputs lead to. Elsewhere the network has learned nothing."""
        if self.fitted_inputs is None:
            return super()._start_prior(y, u)
        inputs, n = self.fitted_inputs, self._unknowns
        free = np.full((len(inputs), self.ny), np.nan)
        visited = self._along(free, inputs, self._split(self._whole_rest)[1])[0][len(inputs) // 20 :]
        mean, cov = visited.mean(axis=0), np.atleast_2d(np.cov(visited.T, ddof=0)) + SLACK**2 * np.eye(n)
        whitener = np.linalg.inv(np.linalg.cholesky(cov))

        tried = visited[np.arange(TRIED) * len(visited) // TRIED]
        copies = self._copies(u, np.r_[tried[0], np.tile(u[0], self._longest_delay)])
        runs = np.asarray(_runs(self._structure, self._constants, tried, padded_rows(copies)))[:, : len(y)]
        misfits = np.nansum((y - runs - self.y_offset) ** 2 / np.diag(self.noise_cov), axis=(1, 2))
        return tried[misfits.argmin()], lambda initial: whitener @ (initial - mean)


@compiled
def _runs(structure: Any, constants: Any, starts: jax.Array, copies: jax.Array) -> jax.Array:
    def run(start: jax.Array) -> jax.Array:
        return lax.scan(lambda x, u: structure.step(constants, x, None, u, None), start, copies)[1]

    return jax.vmap(run)(starts)
