"""What a posterior holds. Certificates, checks and storage see a posterior through this alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.coordinates import log_normal
from ..core.draws import Draws
from ..core.offers import ManyModes
from ..core.problem import Problem
from ..core.protocols import Params
from ..errors import require_count
from ..lti.stack import Stack
from ..runtime.threads import own_stream
from ..sampling.diagnostics import Diagnostics
from ..sampling.mixture import Mixture
from ..sampling.normalizer import Normalizer, estimate_normalizer
from ..search.choice import Choice
from ..search.nonlinear.blend import Blend, Fits
from ..solvers.choice import build_solver
from ..solvers.scan import Solver
from .pool import DRAWS, Pool
from .straightening import for_integration

KEPT_COUNTS, MOST_KEPT = 4, 500  # of the lists of models that are kept, and of the models in each


@dataclass(eq=False, repr=False)
class Sample:
    """Named draws, and the problem whose posterior they follow, with the prior that they were drawn under."""

    problem: Problem
    chains: Draws  # (chains, draws, ...)
    estimates: Draws  # the MAP and the MEP
    statistics: Mapping[str, np.ndarray]
    diagnostics: Diagnostics
    proposal: Mixture  # resembles the posterior of the solver's x
    prices: Mapping[str, float]  # nats owed for the sampler's choices, beside the problem's own
    imported: bool = False  # whether the draws came from the user's own inference
    built_solver: Solver | None = None
    choice: Choice | None = None  # why `identify` chose the structure
    pool: Pool | None = None  # whose leader this is
    _kept: dict[int, list[Any]] = field(default_factory=dict, init=False)

    @property
    def draws(self) -> Draws:
        return self.chains.flat()

    @property
    def follows_posterior(self) -> bool:
        """Whether a certificate may take the posterior's density for that of the draws."""
        if self.imported or isinstance(
            self.problem.design.structure, ManyModes
        ):  # chains visit only a few of those
            return False
        return self.diagnostics.converged and not self.diagnostics.is_approximate

    @property
    def shape(self) -> tuple[int, ...]:
        return self.chains.coefficients.shape[:2]

    @property
    def solver(self) -> Solver:
        evaluator, collapse = self.diagnostics.evaluator, not self.imported
        self.built_solver = self.built_solver or build_solver(self.problem, evaluator, collapse)
        return self.built_solver

    def point(self, estimate: str, seed: int = 0) -> Draws:
        """The "map", the "mep" or one "draw"."""
        if estimate != "draw":
            return self.estimates.take([("map", "mep").index(estimate)])
        rng = np.random.default_rng(require_count("seed", seed))
        return self.draws.take(rng.integers(len(self.draws), size=1))

    @property
    def is_pooled(self) -> bool:
        """Whether the posterior has other draws than these."""
        return bool(self.pool and any(self.pool.stacks))

    @property
    def is_blended(self) -> bool:
        """Whether no single mode stands for the posterior."""
        return self.is_pooled or bool(self.pool and self.pool.mean)

    def models(self, count: int) -> list[Any]:
        """Up to `count` draws of the whole pool, the leader's first. A report asks for the same few many times."""
        if count > MOST_KEPT:
            return self._models(count)
        if (found := self._kept.get(count)) is None:
            found = self._models(count)
            self._kept = dict([*self._kept.items(), (count, found)][-KEPT_COUNTS:])
        return list(found)

    def _models(self, count: int) -> list[Any]:
        if not (self.pool and self.is_pooled):
            return self.problem.models(self.draws.spread_out(count))
        found = []
        for stack, size in zip(self.pool.stacks, self.pool.counts(count), strict=True):
            if isinstance(stack, Fits):
                found += self._of_fits(stack.take(np.arange(size) * stack.size // size)) if size else []
            elif stack:
                found += [self._unstacked(stack, index % stack.size) for index in range(size)]
            else:
                found += self.problem.models(self.draws.take(np.arange(size) * len(self.draws) // size))
        return found

    def model(self, estimate: str, seed: int = 0) -> Any:
        """The leader's "map", or the whole pool's "mep" or one "draw"."""
        return self.outsider(estimate, seed) or self.problem.models(self.point(estimate, seed))[0]

    def outsider(self, estimate: str, seed: int = 0) -> Any:
        """That model, if it is not the leader's `point`."""
        if self.pool and estimate == "mep":
            return self.pool.mean and self._unstacked(self.pool.mean, 0)
        if not (self.pool and self.is_pooled and estimate == "draw"):
            return None
        rng = own_stream(require_count("seed", seed), "member")
        index = rng.choice(len(self.pool.members), p=[member.weight for member in self.pool.members])
        stack = self.pool.stacks[index]
        return self._unstacked(stack, int(rng.integers(stack.size))) if stack else None

    def forms(self) -> list[Any]:
        """The MAP, and one model of each other form that counts in the pool."""
        stacks = (
            [self.pool.mean, *(s for s in self.pool.stacks if s and s.size > DRAWS / 10)] if self.pool else []
        )
        return [self.model("map"), *(self._unstacked(stack, 0) for stack in stacks if stack)]

    def _of_fits(self, fits: Fits) -> list[Any]:
        assert self.pool and isinstance(self.pool.mean, Blend)
        return fits.models(self.problem, self.pool.mean.noise, self.pool.mean.noise_cov)

    def _unstacked(self, stack: Stack | Fits | Blend, index: int) -> Any:
        problem = self.problem
        if isinstance(stack, Blend):
            return stack.model(problem)
        if isinstance(stack, Fits):
            return self._of_fits(stack.take([index]))[0]
        model = stack.model(
            index, problem.records[0]._channels, problem.scaling.scale[problem.design.dims.ny :]
        )
        problem.mark(model)
        return model

    def centres(self) -> Params:
        """The parameters in the middle of each part of the posterior."""
        return self.solver.points(self.proposal.means).params

    def log_densities(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """ln of the posterior, before it is divided by `normalizer`, and of the prior."""
        return self.solver.log_densities(draws)

    def normalizer(self, rng: np.random.Generator, method: str = "auto", samples: int = 1000) -> Normalizer:
        x = self.solver.coordinates(self.draws)
        return estimate_normalizer(*for_integration(self.solver, self.proposal, x), rng, method, samples)

    def stand_ins(self, rng: np.random.Generator, count: int) -> tuple[Draws, np.ndarray]:
        """Fresh draws from a density fitted to the posterior, and its logarithm at each, which is exact."""
        solver, density = self.solver, self.proposal._replace(df=np.asarray(200.0))  # with light tails
        x, noise = density.sample(rng, count), rng.standard_normal((count, self.problem.design.count))
        point = solver.points(x, noise=noise)
        conditional = log_normal(noise) if solver.integrates else 0.0
        return solver.draws(point), density.log_density(x) + conditional + point.log_det - point.log_jacobian

    def __getstate__(self) -> dict[str, Any]:
        """What can be rebuilt stays behind when a posterior is sent to another process."""
        return {**self.__dict__, "built_solver": None, "_kept": {}}
