"""Each solver is held to the NumPyro model, point by point, in value and in gradient.

A solver maps a vector z to the model's sites, and claims a density for z. The model's own density, times the
Jacobian of that map, must be the same. Every derivative on the model's side is found by differences.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from own_structures import Laguerre, SaturatedLag
from plants import TWO_BY_TWO, lag_record, record_of, with_holes
from scipy import stats

import bayes_sysid as bs
from bayes_sysid.core.draws import Draws
from bayes_sysid.core.joint import joint_model
from bayes_sysid.core.offers import LAG_SUMS, RECURSION, SCAN
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.sampling.density import objective
from bayes_sysid.solvers.choice import KALMAN, build_solver

WIDE = record_of(TWO_BY_TWO, 70)
WIDE = [
    bs.Data(WIDE.y * [3, 0.1] + [10, -2], WIDE.u * [0.2, 7] + [1, 50])[rows]
    for rows in (slice(40), slice(40, 70))
]
NARROW = lag_record(50, noise=0.5)
BOX = bs.GreyBox({"a": dist.Beta(2.0, 2.0), "b": dist.Gamma(2.0, 1.0)}, lambda a, b: (a, b, 1.0, 0, 0.2))
NOISY_BOX = bs.GreyBox(BOX.parameters, lambda a, b: (a, 1.0, 1.0, 0, b, 0.3))
LOG_COSH = {"loss": lambda e: jnp.logaddexp(e, -e)}
CASES = {
    "a floor under the noise": (bs.StateSpace(1), WIDE, {}, LAG_SUMS),
    "widened": (bs.StateSpace(1), WIDE, {}, LAG_SUMS),
    "widened, gaps": (bs.StateSpace(1, "output"), with_holes(NARROW, 0.4), {"disturbance": "slow"}, KALMAN),
    "widened, gaps in ARX": (bs.ARX(1, 1), with_holes(NARROW, 0.4), {}, LAG_SUMS),
    "Student noise": (
        bs.ARX(1, 1),
        WIDE,
        {"loss": "student", "priors": {"noise_df": dist.Uniform(1, 9)}},
        LAG_SUMS,
    ),
    "own loss, own prior": (
        bs.FIR(2),
        NARROW,
        {**LOG_COSH, "priors": {"coefficients": dist.Laplace()}},
        LAG_SUMS,
    ),
    "Gaussian prior, unit site": (
        bs.FIR(2, prior=bs.GaussianPrior([0.3, 0.5], [[1, 0.4], [0.4, 2]])),
        NARROW,
        {"priors": {"unit_coefficients": dist.StudentT(3.0), "noise_std": dist.Gamma(2.0)}},
        LAG_SUMS,
    ),
    "known DC gain": (bs.StateSpace(1), NARROW, {"priors": {"dc_gain": dist.LogNormal(1.0, 0.1)}}, LAG_SUMS),
    "own linear structure": (Laguerre(2), NARROW, {}, RECURSION),
    "own nonlinear structure": (SaturatedLag(), [NARROW[:20], NARROW[20:]], {"offset": True}, SCAN),
    "network with a disturbance": (
        bs.NonlinearStateSpace(1, signals=1, units=1),
        [NARROW[:20], NARROW[20:]],
        {"disturbance": "slow"},
        SCAN,
    ),
    "state space": (bs.StateSpace(2, delay=1), WIDE, {}, LAG_SUMS),
    "output error, l1 loss": (
        bs.StateSpace(1, "output"),
        NARROW,
        {"loss": "l1", "inverse_temperature": 30.0},
        LAG_SUMS,
    ),
    "ARMAX, by the rows": (bs.ARMAX(1, 1, 1), NARROW, {}, RECURSION),
    "Box-Jenkins, Gibbs": (bs.BoxJenkins(1, 1, 1, 1), NARROW, {"inverse_temperature": 30.0}, LAG_SUMS),
    "FIR, Huber noise": (bs.FIR(3, "dc"), WIDE, {"loss": "huber"}, LAG_SUMS),
    "stable ARX, by the rows": (bs.ARX(1, 1), NARROW, {"stable": True}, RECURSION),
    "bounded ARX, norm noise": (
        bs.ARX(1, 1, prior=bs.TruncatedGaussianPrior(1, 2)),
        NARROW,
        {"loss": "norm"},
        LAG_SUMS,
    ),
    "kernel regression": (bs.KernelRegression(nb=1, length_scale=1.0, rank=4), NARROW, {}, LAG_SUMS),
    "gaps, ARX, Student noise": (
        bs.ARX(2, 1),
        [with_holes(r, 0.4) for r in WIDE],
        {"loss": "student"},
        LAG_SUMS,
    ),
    "gaps, FIR, Gibbs": (bs.FIR(2), with_holes(NARROW, 0.4), {"inverse_temperature": 30.0}, LAG_SUMS),
    "gaps, drift, Gibbs": (
        bs.StateSpace(1, "output"),
        with_holes(NARROW, 0.4),
        {"disturbance": "drift", "inverse_temperature": 30.0},
        KALMAN,
    ),
    "coloured output error, with a limit": (
        bs.StateSpace(1, "output", feedthrough=True),
        WIDE,
        {"disturbance": "coloured"},
        LAG_SUMS,
    ),
    "ARX with drift": (bs.ARX(2, 3), WIDE, {"disturbance": "drift"}, LAG_SUMS),
    "stochastic grey box with drift": (NOISY_BOX, NARROW, {"disturbance": "drift"}, RECURSION),
    "process model": (
        bs.ProcessModel(
            [[1, None], [2, 0]], zero=[[True, False], [False, False]], integrator=[[False] * 2, [False, True]]
        ),
        WIDE,
        {"priors": {"gain": dist.Normal(1.0, 3.0)}},
        LAG_SUMS,
    ),
    "output error from rest": (
        bs.StateSpace(1, "output", delay=[2, 0]),
        WIDE,
        {"initial_state": "rest", "disturbance": "drift"},
        LAG_SUMS,
    ),
    "own recursion with gaps and drift": (
        SaturatedLag(),
        with_holes(NARROW, 0.3),
        {"disturbance": "drift"},
        SCAN,
    ),
    "differential equation": (
        bs.ODE(
            BOX.parameters, lambda x, u, a, b: b * u - a * jnp.tanh(x), lambda x, u, **_: x, initial_std=2
        ),
        NARROW,
        {},
        SCAN,
    ),
    "grey box": (BOX, NARROW, {}, RECURSION),
    "state space, scan": (bs.StateSpace(1), NARROW, {}, SCAN),
    "FIR, scan, Gibbs": (
        bs.FIR(3),
        WIDE,
        {"loss": "huber", "inverse_temperature": 9.0, "huber_threshold": 0.3},
        SCAN,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_solver_gives_the_models_density(case):
    structure, data, options, evaluator = CASES[case]
    problem = build_problem(structure, data, **options).taught(tilt_weight=3.0)
    problem = problem.taught(noise_floor=np.array([0.05, 0.02])) if "floor" in case else problem
    problem = problem.taught(disturbance_limit=np.array([0.9, 3.0])) if "limit" in case else problem
    problem = problem.taught(widening=2.5) if "widened" in case else problem
    solver, model, rng = build_solver(problem, evaluator), joint_model(problem), np.random.default_rng(0)
    size = problem.coordinates.size + problem.design.count

    @jax.jit
    def of_the_model(sites):
        return log_density(model, (), {}, sites)[0]

    def expected(z):
        near = z + 1e-5 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        point = solver.points(near[:, : solver.size], noise=near[:, problem.coordinates.size :])
        sites = problem.sites(Draws(point.params, point.drawn, None))
        table = np.hstack([values.reshape(len(near), -1) for values in sites.values()])
        jacobian = (table[1 : size + 1] - table[size + 1 :]) / 2e-5
        integrated_out = stats.norm.logpdf(z[solver.size :]).sum()
        return float(of_the_model(take_rows(sites, 0))) + np.linalg.slogdet(jacobian)[1] - integrated_out

    with jax.enable_x64(True):
        for z, step in 0.3 * rng.standard_normal((3, 2, size)):
            potential, gradient = objective(solver)(z[: solver.size])
            assert -potential - problem.log_units == pytest.approx(expected(z), rel=1e-9, abs=1e-6)
            slope = (expected(z + 1e-4 * step) - expected(z - 1e-4 * step)) / 2e-4
            assert -gradient @ step[: solver.size] == pytest.approx(slope, rel=1e-5, abs=1e-3)
