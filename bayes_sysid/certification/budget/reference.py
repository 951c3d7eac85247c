"""The reference prior, which is learned from the lead-in.

`lead_in_problem` builds the lead-in's problem from the user's options, the paid picks and one paid scaling. It is
not shown the fit's problem, so nothing else that the scored rows taught can reach the reference.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ...core.draws import Draws
from ...core.given import Given, Learned, Picks
from ...core.observations import NOISE_SITES
from ...core.offers import ManyModes
from ...core.problem import Problem
from ...core.protocols import Params
from ...data.record import Data
from ...data.scaling import Scaling
from ...errors import DataError, NotApplicableError
from ...inference.designs import Layout, design_of
from ...inference.exploration import explore
from ...sampling.importance import adapted
from ...sampling.mixture import Mixture, student_constant
from ...sampling.modes import mixture_of
from ...solvers.scan import Solver


class Reference(NamedTuple):
    """A wide version of the lead-in's own posterior. `error_size` is each output's, at its `best` mode."""

    lead_in: Problem
    solver: Solver
    mixture: Mixture
    best: Draws
    error_size: np.ndarray

    def log_density(self, params: Params, coefficients: np.ndarray) -> np.ndarray:
        """At parameters and coefficients, both in the lead-in's scaling.

        The noise is kept apart from the other parameters, so that a change in its level is not charged to all.
        Given the parameters, the coefficients follow the lead-in's conditional mean and covariance: that bends
        with the posterior's ridge. Each factor keeps some weight on the broad prior, for a misleading lead-in.
        """
        x = self.lead_in.coordinates.pack(params, (len(coefficients),))
        point = self.solver.points(x, coefficients=coefficients)
        noise = self.lead_in.coordinates.mask(NOISE_SITES)
        total = -point.log_jacobian
        for block in (np.flatnonzero(noise), np.flatnonzero(~noise)):
            if len(block):
                near = self.mixture.marginal(block, 4.0).log_density(x[:, block])
                total += _mix([0.9, 0.1], [near, _student(x[:, block], 10.0)])
        if coefficients.size:
            bent = [_student(point.standardized, df) + point.log_det for df in (30.0, 2.0)]
            total += _mix([0.6, 0.35, 0.05], [*bent, point.log_coefficient_prior])
        return total


def lead_in_problem(
    given: Given,
    picks: Picks,
    layout: Layout,
    records: tuple[Data, ...],
    scaling: Scaling,
    whole: tuple[int, float],
) -> Problem:
    """`whole` has the fit's numbers of rows and of measured values, so that each row has the same temperature."""
    settled = given.without_advice().settled(picks)
    return Problem(settled, {}, design_of(settled, layout), records, Learned(scaling), *whole)


def learn_reference(lead_in: Problem, rng: np.random.Generator) -> Reference:
    try:
        found = explore(lead_in, rng)
    except DataError as error:
        raise NotApplicableError(f"No model could be fitted to the lead-in. {error}") from None
    solver, mixture = found.solver, mixture_of(found.modes)
    # A short lead-in's posterior is not the Gaussian at its mode, so look around a little, unless that is dear.
    if solver.size and not isinstance(lead_in.design.structure, ManyModes):
        mixture = adapted(solver, mixture, rng).mixture

    lead_in = found.problem.taught(tilt_weight=1.0)  # with the faults that it found in itself
    squares, counts = (
        sum(np.nansum(block**2, axis=0) for block in found.errors()),
        np.maximum(lead_in.counts, 1),
    )
    fitted = (lead_in.design.count + lead_in.coordinates.size) / lead_in.design.dims.ny
    size = np.sqrt(squares / np.maximum(counts - fitted, counts / 2))
    size = np.where(size > 1e-10, size, 1e-10) * lead_in.output_scale
    return Reference(lead_in, solver, mixture, found.best, size)


def _student(z: np.ndarray, df: float) -> np.ndarray:
    size = z.shape[1]
    return student_constant(df, size) - (df + size) / 2 * np.log1p((z**2).sum(axis=1) / df)


def _mix(weights: list[float], log_densities: list[np.ndarray]) -> np.ndarray:
    """A component that fails numerically is given density zero, which can only raise the KL."""
    table = np.array(log_densities)
    return logsumexp(np.where(np.isfinite(table), table, -np.inf) + np.log(weights)[:, None], axis=0)
