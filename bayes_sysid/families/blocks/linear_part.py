"""The linear part between the blocks. It works on signals that run from -1 to 1 over their ranges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.linear import LinearStructure
from ...core.protocols import Dims, Params
from ...core.structure import Units
from ...lti.continuous import ContinuousModel
from ...lti.predictors import delayed_plant
from ..process.prior import times_of
from ..process.readings import reading, transfer_functions
from ..process.sampled import Times
from ..process.structure import ProcessModel
from ..state_space.structure import StateSpace

COEFFICIENTS = "linear_coefficients"
# Their prior deviation. An input that moves fast needs a large gain to cover the output's range.
LARGE_GAIN = 10.0


@dataclass(frozen=True)
class LinearPart:
    structure: ProcessModel | StateSpace
    dims: Dims

    def for_rows(self, rows: int) -> LinearPart:
        """For records of up to so many. The chain has its own start and level."""
        if isinstance(self.structure, StateSpace):
            return self
        return LinearPart(self.structure.for_fit(self.dims, rows, "rest", False), self.dims)

    @property
    def states(self) -> int:
        if isinstance(self.structure, StateSpace):
            return self.structure.order
        paths = self.structure.paths(self.dims)
        return int(paths.lags.sum()) + len(paths.levels)

    @property
    def copies(self) -> int:
        """Of the inputs. A process model reads each twice for each output, since a dead time has a fraction."""
        return 1 if isinstance(self.structure, StateSpace) else 2 * self.dims.ny

    @property
    def is_late(self) -> bool:
        """Whether it may read inputs from before a record."""
        if isinstance(self.structure, StateSpace):
            return bool(np.any(self.structure.delay))
        return bool(self.structure.paths(self.dims).dead_time.any())

    @property
    def integrated(self) -> np.ndarray:
        """Which inputs (nu,) feed an integrator."""
        if isinstance(self.structure, StateSpace):
            return np.zeros(self.dims.nu, bool)
        paths = self.structure.paths(self.dims)
        return np.isin(np.arange(self.dims.nu), paths.source[paths.integrator])

    @property
    def present_inputs(self) -> np.ndarray:
        if isinstance(self.structure, StateSpace):
            return np.full(self.dims.nu, self.structure.feedthrough) & np.equal(self.structure.delay, 0)
        return self.structure.reads(None, self.dims).present_inputs

    @property
    def entries(self) -> dict[str, np.ndarray]:
        """The names of what `readings` gives, each with a mask of the entries that exist."""
        if isinstance(self.structure, StateSpace):
            return {"gain": np.ones((self.dims.ny, self.dims.nu), bool)}
        return self.structure.readings(self.dims)

    def priors(self) -> dict[str, dist.Distribution]:
        linear = self.structure
        sites = {n: prior for n, prior in linear.priors(self.dims).items() if n not in linear.hyperparameters}
        return sites | {COEFFICIENTS: dist.Normal(np.zeros(linear.size(self.dims)), LARGE_GAIN)}

    def guesses(self, signals: Sequence[np.ndarray]) -> list[Params]:
        """As though there were no blocks."""
        delays = np.r_[np.zeros(self.dims.ny, int), np.broadcast_to(self.structure.delay, self.dims.nu)]
        late = [np.take_along_axis(z, (np.arange(len(z))[:, None] - delays).clip(0), 0) for z in signals]
        return self.structure.starts(late, self.dims) or [{}]

    def constants(self, params: Params) -> Params:
        """Its matrices and delays, and the state that is `steady` @ inputs + `freedom` x the unknowns of a start.

        An integrator has no steady state. Its unknown is scaled to move the output as much as any other does.
        """
        linear: LinearStructure = self.structure
        template, n = linear.template(params, self.dims), self.states
        predictor = linear.delayed_predictor(template, params[COEFFICIENTS], self.dims)
        (A, B, C, D), delays = delayed_plant(predictor)
        holds = np.zeros(n, bool) if not self.integrated.any() else jnp.diag(A) == 1
        steady = jnp.linalg.solve(jnp.eye(n) - A * ~holds[:, None], B * ~holds[:, None])
        seen = C.sum(axis=0)
        freedom = jnp.where(holds, seen / (seen**2 + 1e-6), 1.0)
        return {"A": A, "B": B, "C": C, "D": D, "delays": delays, "steady": steady, "freedom": freedom}

    def times(self, params: Params) -> Times | None:
        """Those of a process model."""
        if isinstance(self.structure, StateSpace):
            return None
        return times_of(params, self.structure.paths(self.dims), self.dims.dt)

    def readings(self, params: Params, scale: np.ndarray) -> Params:
        """In the data's units, for channels whose ranges are twice their `scale`."""
        linear, dims, own = self.structure, self.dims, params[COEFFICIENTS]
        if isinstance(linear, StateSpace):
            gains = linear.steady_gains(linear.template(params, dims), own, dims)[:, dims.ny :]
            return {"gain": gains * np.outer(scale[: dims.ny], 1 / scale[dims.ny :])}
        paths = linear.paths(dims)
        times = times_of(params, paths, dims.dt)
        return {name: reading(name, paths, times, own, dims.dt, scale) for name in self.entries}

    def in_continuous_time(self, times: Any, params: Params, units: Units) -> ContinuousModel | None:
        if isinstance(self.structure, StateSpace):
            return None
        return transfer_functions(self.structure.paths(self.dims), times, params[COEFFICIENTS], units)
