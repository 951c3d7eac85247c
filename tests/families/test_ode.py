"""Differential equations, against SciPy's integrator and closed forms, and from a messy log to a certificate."""

import pickle
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, signal

import bayes_sysid as bs
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.families.ode.equation import STEPS
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.designs import repicked

TRUTH = {"inflow": 0.05, "between": 0.06, "outflow": 0.04}
PRIORS = {name: dist.LogNormal(np.log(0.03), 1.0) for name in TRUTH}


def two_tanks(x, u, inflow, between, outflow, xp=jnp):
    upper, lower = xp.sqrt(xp.maximum(x, 1e-9))
    return [inflow * u[0] - between * upper, between * upper - outflow * lower]


TANKS = bs.ODE(PRIORS, two_tanks, lambda x, u, **_: x, states=2)


def integrated(u, x, dt):
    states = []
    for row in u:
        states.append(x)
        rate = lambda _, x, row=row: two_tanks(x, row, **TRUTH, xp=np)  # noqa: E731
        x = integrate.solve_ivp(rate, (0, dt), x, rtol=1e-11, atol=1e-12).y[:, -1]
    return np.array(states)


def pumping(rows):
    return np.repeat(np.random.default_rng(0).uniform(0.5, 3, (rows // 20, 1)), 20, axis=0)


def test_the_error_against_scipy_falls_with_the_fourth_power_of_the_step():
    u = pumping(40)
    truth, late = integrated(np.r_[u[:3], u[:-3]], [3.0, 2.0], 8.0), replace(TANKS, delay=3)
    first, errors = build_problem(late, bs.Data(truth, u, dt=8.0), disturbance="white", robust=False), []
    draws = draw_from_prior(first, np.random.default_rng(0), 1)
    draws.params.update({name: np.array([value]) for name, value in TRUTH.items()})
    draws.coefficients[:] = [2.0, 1.0]  # from the guess, which is 1
    for steps in (1, 2):
        problem = repicked(first, STEPS.pick(steps))
        errors.append(np.abs(next(problem.residuals(draws))).max())
    assert errors[0] < 1e-4 and 13 < errors[0] / errors[1] < 20

    # At rest each tank's outflow is the inflow, so its level is (inflow u / outflow)^2.
    point, ratios = problem.models(draws)[0].linearised(2.0), 0.05 / np.array([0.06, 0.04])
    assert_allclose(point.y_offset, (2 * ratios) ** 2, rtol=1e-6)
    assert_allclose(point.dc_gain()[:, 0], 4 * ratios**2, rtol=1e-6)
    assert np.flatnonzero(np.abs(point.step(6)[:, 0, 0]) > 1e-12)[0] == 4


def shows_the_pump(x, u, **_):
    return x + u


@pytest.mark.quick
def test_an_equation_knows_what_it_reads_after_a_pickle():
    dims = bs.Dims(2, 1)
    for delay, expected in ((0, True), (1, False)):
        equation = replace(TANKS, output=shows_the_pump, delay=delay).structure_for(dims)
        assert pickle.loads(pickle.dumps(equation)).reads(None, dims).present_inputs.tolist() == [expected]


@pytest.mark.quick
@pytest.mark.parametrize(
    "changes, named",
    [
        ({"priors": {}}, "`priors` must be"),
        ({"priors": {"u": dist.Normal()}}, "'u' is reserved"),
        (
            {"derivative": lambda x, u, rate: [rate, rate]},
            "`derivative` returned 2 values, but `states` is 1",
        ),
        ({"output": lambda x, u: x}, r"`output` failed.*keywords \['rate'\]"),
        ({"derivative": lambda x, u, rate: np.sqrt(x)}, "must use jax.numpy"),
        ({"initial": [1, 2]}, "`initial` has shape"),
    ],
)
def test_wrong_arguments_are_named(changes, named):
    good = {
        "priors": {"rate": dist.Normal()},
        "derivative": lambda x, u, rate: -x,
        "output": lambda x, u, rate: x,
    }
    with pytest.raises(ValueError, match=named):
        bs.fit(bs.ODE(**good | changes), bs.Data(np.arange(30.0)))


@pytest.mark.slow
def test_a_stiff_equation_gets_the_steps_that_it_needs_and_a_warning():
    """The fast rate is known, and 20 for each row. One step of Runge and Kutta's would explode."""
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=30), 5)
    y = signal.lsim(([20 * 0.4], np.poly([-20, -0.4])), u, np.arange(150.0), interp=False)[1]
    lags = bs.ODE(
        {"rate": dist.LogNormal()},
        lambda x, u, rate: [20 * (u[0] - x[0]), rate * (x[0] - x[1])],
        lambda x, u, rate: x[1],
        2,
        initial=0,
        initial_std=1,
    )
    with pytest.warns(bs.SysIdWarning, match="stiff: its fastest time constant is 0.05, .*place.$"):
        post = bs.fit(lags, bs.Data(y + 0.01 * rng.normal(size=150), u), sampler="laplace")
    assert post.summary().loc["rate", "median"] == pytest.approx(0.4, rel=0.02)


@pytest.mark.slow
def test_a_fast_oscillation_that_the_prior_does_not_expect_gets_more_steps():
    """With one step for each row, the fitted frequency would be many deviations off."""
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=50), 4)
    y = signal.lsim(([1.5**2], [1, 0.9, 1.5**2]), u, np.arange(200.0), interp=False)[1]
    priors = {"frequency": dist.LogNormal(0, 0.5), "friction": dist.LogNormal(0, 0.5)}

    def spring(x, u, frequency, friction):
        return [x[1], frequency**2 * (u[0] - x[0]) - friction * x[1]]

    structure = bs.ODE(priors, spring, lambda x, u, **_: x[0], 2)
    post = bs.fit(structure, bs.Data(y + 0.005 * rng.normal(size=200), u), sampler="laplace")
    for name, truth in {"frequency": 1.5, "friction": 0.9}.items():
        median, lower, upper = post.summary().loc[name]
        assert abs(median - truth) < upper - lower < 0.01
    assert bs.certify(post).prices["the steps of the integration"] >= np.log(8)


@pytest.mark.slow
def test_two_messy_records_work_from_fit_to_certificate(tmp_path):
    u, rng = pumping(400), np.random.default_rng(1)
    y = integrated(u, [3.0, 2.0], 4.0) + 0.02 * rng.normal(size=(400, 2))
    y[50:60, 0], y[300, 1] = np.nan, 40.0
    data = bs.Data(y, u, dt=4.0, gaps="keep")
    post = bs.fit(TANKS, [data[:150], data[150:320]])
    assert post.diagnostics.converged and post.outliers[1].tolist() == [150]
    for name, truth in TRUTH.items():
        median, lower, upper = post.summary().loc[name]
        assert abs(median - truth) < upper - lower < 0.03 * truth
    assert bs.assess(post, data[320:]).level == "good"
    assert_allclose((y[320:] - post.map().simulate(data[320:])).std(axis=0), 0.02, rtol=0.2)

    certificate = bs.certify(post, horizon=2)
    assert 2 * 0.02**2 < certificate.bound < certificate.baselines["mean"]
    bs.save(post, path := tmp_path / "fit.nc")
    with pytest.raises(bs.DataError, match="give it again"):
        bs.load(path)
    assert_array_equal(bs.load(path, structure=TANKS).mep().predict(data), post.mep().predict(data))
