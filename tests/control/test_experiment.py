import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal

import bayes_sysid as bs
from bayes_sysid.control.experiment.learning import Doubt, Learning
from bayes_sysid.control.experiment.signals import within_rate


@pytest.fixture(scope="module")
def learning():
    """Three taps with a known covariance, under noise with a pole at 0.6."""
    rng = np.random.default_rng(0)
    taps = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3))
    steps = np.pad(taps, ((0, 0), (0, 37))).cumsum(axis=1)[..., None, None]
    return Learning(
        Doubt.of(steps, 10), bs.Model(0.6, 0, 1, 0, 0.6, noise_cov=4.0).noise_model, 40, 1.0
    ), np.cov(taps.T)


def test_the_forecast_is_that_of_bayesian_regression(learning):
    (learning, prior), u = learning, np.random.default_rng(1).normal(size=40)
    table = signal.lfilter(
        [0.5, -0.3], [1], np.column_stack([linalg.toeplitz(u, np.zeros(3)), np.ones(40)]), axis=0
    )
    after = np.linalg.inv(linalg.block_diag(np.linalg.inv(prior), 0) + table.T @ table)[:3, :3]
    sums = np.tril(np.ones((3, 3)))
    expected = np.sqrt(np.diag(sums @ after @ sums.T))
    assert_allclose(learning.deviations(u[:, None], 3).ravel(), expected, rtol=1e-6)


def test_the_descent_follows_the_costs_slope(learning):
    learning, u = learning[0], np.random.default_rng(1).normal(size=(40, 1))
    slopes = np.array(
        [learning.trial(u - h[:, None]).cost - learning.trial(u + h[:, None]).cost for h in 1e-5 * np.eye(40)]
    )
    assert_allclose(
        learning.downhill(learning.trial(u))[:, 0], slopes / np.sqrt(np.mean(slopes**2)), atol=1e-4
    )


def test_a_rate_limit_holds_and_spares_what_keeps_to_it():
    rates, calm = np.array([0.1, np.inf]), np.sin(np.arange(100) / 20)[:, None] * np.ones(2)
    assert_allclose(within_rate(calm, rates), calm, atol=1e-12)
    wild = np.random.default_rng(0).choice([-1.0, 1.0], (20, 2)).repeat(5, axis=0)
    limited = within_rate(wild, rates)
    assert (
        np.abs(np.diff(limited[:, 0], prepend=0)).max() <= 0.1 + 1e-12
        and (limited[1:, 1] == wild[1:, 1]).all()
    )


@pytest.mark.slow
def test_a_plan_keeps_its_limits_and_the_band_narrows_as_forecast(rig, rig_posterior):
    plan = bs.design_experiment(rig_posterior, 1000, 2.0, rate_limit=0.5, centre=30.0)
    assert plan.u.shape == (1000, 1) and plan.u[0] == 30 and np.abs(plan.u - 30).max() == pytest.approx(2)
    assert np.abs(np.diff(plan.u, axis=0)).max() <= 0.5 + 1e-9
    assert_allclose(plan.response[:, 0], rig.path.response(plan.u[:, 0] - 30), atol=0.2)

    new = rig.test(plan.u[:, 0] - 30, np.random.default_rng(1))
    post = bs.fit(rig.structure, [*rig_posterior.records, new], sampler="laplace")
    width = np.ptp(
        np.quantile([draw.step(len(plan.step)) for draw in post.models()], [0.05, 0.95], axis=0), axis=0
    )
    assert np.linalg.norm(plan.expected_width) == pytest.approx(np.linalg.norm(width), rel=0.3)
    assert np.linalg.norm(width) < 0.3 * np.linalg.norm(plan.width)

    gentle = bs.design_experiment(rig_posterior, 4000, 2.0, output_limit=1.0, centre=30.0)
    assert 0.8 < np.abs(rig.path.response(gentle.u[:, 0] - 30)).max() < 1.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")
def test_inputs_that_moved_together_are_moved_apart():
    common, apart, noise = np.random.default_rng(0).normal(size=(3, 300))
    u = np.column_stack([common, common + 0.02 * apart])
    data = bs.Data(signal.lfilter([0, 0.3], [1, -0.7], u @ [1.0, -0.5]) + 0.02 * noise, u)
    plan = bs.design_experiment(bs.fit(bs.ARX(1, 1), data), 100, 1.0)
    assert np.corrcoef(plan.u.T)[0, 1] < -0.5


@pytest.mark.parametrize("kind", ["binary", "multisine"])
def test_standard_signals_move_apart_and_cover_the_plants_band(kind):
    plan = bs.design_experiment(
        rows=1270, amplitude=[1, 3], settling_time=25, dt=0.5, kind=kind, inputs=["a", "b"]
    )
    assert_allclose(np.abs(plan.u).max(axis=0), [1, 3], rtol=0.05)
    assert abs(np.corrcoef(plan.u.T)[0, 1]) < 0.1 and list(plan.to_frame()) == ["a", "b"]
    power = np.abs(np.fft.rfft(plan.u[:, 0])) ** 2
    cycles = np.arange(len(power)) / 1270 * 50  # in each settling time
    assert power[cycles < 1].sum() > 0.25 * power.sum() and power[cycles > 10].sum() < 0.1 * power.sum()
