"""The result of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data.record import Data
from ..data.scaling import Scaling
from ..errors import require_count
from ..lti.model import Model
from ..structures.base import Structure
from .diagnostics import Diagnostics
from .draws import Draws, models
from .idata import to_arviz
from .mixture import Mixture
from .problem import Problem
from .target import Target

SELECTION = "the choice of structure"  # the name of the price that `select` adds


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from a Gibbs posterior, with their diagnostics and the three estimates. Made by `fit` or `load`."""

    diagnostics: Diagnostics
    _problem: Problem
    _draws: Draws  # (chains, draws, ...)
    _stats: Mapping[str, np.ndarray]
    _estimates: Draws  # the MAP and the MEP
    _mixture: Mixture  # resembles the posterior of x
    _prices: Mapping[str, float] = field(default_factory=dict)  # nats owed for choices made on the record

    @property
    def structure(self) -> Structure:
        return self._problem.design.structure.source

    @property
    def records(self) -> tuple[Data, ...]:
        return self._problem.records

    @property
    def scaling(self) -> Scaling:
        """The `center` and `scale` of (y, u), to which the default priors and the coordinates refer."""
        return self._problem.scaling

    @property
    def tilt_weight(self) -> float:
        """The factor by which the record raised the prior's cost of slow poles: usually 1."""
        return self._problem.tilt_weight

    @property
    def loss(self) -> str:
        return self._problem.loss

    @property
    def inverse_temperature(self) -> float | None:
        return self._problem.inverse_temperature

    @cached_property
    def idata(self) -> Any:
        """The draws in the installed ArviZ's own container."""
        return to_arviz(self._problem, self._draws, self._stats)

    def map(self) -> Model:
        """The mode, with any hyperparameters at their own most probable values."""
        return models(self._problem, self._point("map"))[0]

    def mep(self) -> Model:
        """The posterior mean: the mean poles, and the mean of the linear coefficients given those."""
        return models(self._problem, self._point("mep"))[0]

    def draw(self, seed: int = 0) -> Model:
        """One draw, picked at random."""
        return models(self._problem, self._point("draw", seed))[0]

    def models(self, count: int = 200) -> list[Model]:
        """Up to `count` draws, evenly spaced over the chains."""
        return models(self._problem, self._draws.flat().spread_out(require_count("count", count, 1)))

    def _point(self, estimate: str, seed: int = 0) -> Draws:
        if estimate != "draw":
            return self._estimates.take([("map", "mep").index(estimate)])
        flat = self._draws.flat()
        return flat.take(np.random.default_rng(require_count("seed", seed)).integers(len(flat.x), size=1))

    @cached_property
    def _target(self) -> Target:
        return self._problem.target(self.diagnostics.evaluator)

    def __getstate__(self) -> dict[str, Any]:
        """What can be rebuilt stays behind when a posterior is sent to another process."""
        return {name: value for name, value in vars(self).items() if name not in ("_target", "idata")}

    def __repr__(self) -> str:
        chains, draws = self._draws.x.shape[:2]
        state = "converged" if self.diagnostics.converged else "NOT converged"
        return f"Posterior({self.structure}, {self._problem.rows} rows, {chains} x {draws} draws, {state})"


def require_posterior(value: Any) -> None:
    if not isinstance(value, Posterior):
        raise ValueError(
            f"Expected the posterior that `bs.fit` or `bs.load` returns, not {type(value).__name__}."
        )
