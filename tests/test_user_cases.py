"""Inputs on which identification packages have let their users down. The base plant is `plants.lag_record`."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import lag_record
from scipy import signal

import bayes_sysid as bs

FIRST_ORDER = bs.StateSpace(1)


def assert_is_the_base_plant(model, tolerance=0.02):
    assert_allclose([model.poles()[0].real, model.step(200)[-1, 0, 0]], [0.8, 2.5], rtol=tolerance)


def test_the_callers_arrays_are_left_alone():
    data = lag_record()
    y, u = data.y + 10, data.u.copy()
    first = bs.fit(FIRST_ORDER, bs.Data(y, u))
    assert_array_equal(np.hstack([y, u]), np.hstack([data.y + 10, data.u]))
    y.flags.writeable = u.flags.writeable = False
    assert_array_equal(bs.fit(FIRST_ORDER, bs.Data(y, u)).draw().A, first.draw().A)


def test_prediction_and_simulation_fits_are_told_apart():
    u, e = np.random.default_rng(0).normal(size=(2, 5000))
    train, test = bs.Data(
        signal.lfilter([0, 0.1], [1, -0.99], u) + signal.lfilter([0.1], [1, -0.99], e), u
    ).split(0.6)
    post = bs.fit(FIRST_ORDER, train)
    scores, y = bs.compare(post, test), test.y[20:]
    assert scores.one_step["map"] > scores.persistence > 75 > 55 > scores.simulation["map"]
    assert scores.one_step["map"] == pytest.approx(100 * (1 - np.std(0.1 * e[3020:]) / y.std()), abs=0.1)
    assert "one-step fit" in str(scores) and "simulation fit" in str(scores)
    assert "one-step prediction only" in " ".join(bs.certify(post).notes)


def test_a_record_that_does_not_start_at_rest():
    data = lag_record(100, state=20.0)
    post = bs.fit(FIRST_ORDER, data)
    assert post.diagnostics.converged
    assert_is_the_base_plant(post.map(), 0.04)
    fitted, fresh = (bs.Data(d.y + 300, d.u + 50) for d in (lag_record(), lag_record(seed=1, state=-8.0)))
    model = bs.fit(FIRST_ORDER, fitted).map()
    assert_is_the_base_plant(model)
    assert np.abs(model.simulate(fresh) - fresh.y).max() < 0.25
    changed = bs.Data(np.where(np.arange(500)[:, None] < model.initial_rows, fresh.y, 0.0), fresh.u)
    assert_array_equal(model.simulate(changed), model.simulate(fresh))


@pytest.mark.slow
def test_several_experiments_in_any_order():
    records = [
        lag_record(rows, seed, state) for seed, (rows, state) in enumerate([(40, 10), (75, -10), (120, 0)])
    ]
    post, backwards = (bs.fit(FIRST_ORDER, listed) for listed in (records, records[::-1]))
    assert_is_the_base_plant(post.map(), 0.03)
    assert_allclose(post.map().impulse(9), backwards.map().impulse(9), atol=1e-6)
    certificate = bs.certify(post)
    assert certificate.rows == 188 and 0.05**2 < certificate.bound < 5 * 0.05**2
    assert bs.confidence_set(post).contains(bs.Model(0.8, 0.5, 1, 0))


def test_missing_samples_are_refused_or_split_but_never_closed_up():
    data = lag_record()
    y, u = data.y.copy(), data.u.copy()
    y[100:105], u[307] = np.nan, np.nan
    with pytest.raises(bs.DataError, match="row 100, channel 0"):
        bs.Data(y, u)
    post = bs.fit(FIRST_ORDER, bs.split_at_gaps(y, u))
    assert [len(record) for record in post.records] == [100, 202, 192]
    assert_is_the_base_plant(post.map())


def test_one_sinusoid_pins_down_one_frequency():
    u = 5 * np.sin(0.3 * np.arange(700))
    y = signal.lfilter([0, 0.5], [1, -0.8], u) + 0.05 * np.random.default_rng(0).normal(size=700)
    with pytest.warns(bs.SysIdWarning, match="excit"):
        post = bs.fit(bs.FIR(20), bs.Data(y[200:], u[200:]))
    there, elsewhere = (
        np.abs([model.frequency_response([0.3, 1.5]) for model in post.models()]).std(axis=0).ravel()
    )
    assert there < 0.002 and elsewhere > 50 * there
    with pytest.warns(bs.SysIdWarning, match="unbounded"):
        assert bs.confidence_set(post).parameter_error() == (np.inf, True)


def test_an_unstable_plant_in_closed_loop():
    r, w = np.random.default_rng(0).normal(size=(2, 1000))
    y = signal.lfilter([0, 1], [1, -0.5], r + 0.3 * w)
    data = bs.Data(y, r - 0.6 * y)
    post = bs.fit(FIRST_ORDER, data)
    assert post.map().poles()[0] == pytest.approx(1.1, abs=0.03) and post.diagnostics.unstable_share == 1
    with pytest.warns(bs.SysIdWarning, match="diverges"):
        post.map().simulate(data)
    assert "diverges" in str(bs.compare(post, data)) and not bs.certify(post).vacuous
    with pytest.raises(bs.NotApplicableError, match="open loop"):
        bs.certify(post, "spectral", disturbance=post.map())


def test_a_delay_is_not_shifted():
    u = lag_record().u[:, 0]
    y = signal.lfilter([0, 0, 1, -2, 3], 1, u) + 1e-3 * np.random.default_rng(5).normal(size=500)
    model, pulse = bs.fit(bs.FIR(20), bs.Data(y, u)).map(), np.eye(6)[0]
    simulated = model.simulate(bs.Data(pulse, pulse + model.u_offset), initial_state=0) - model.y_offset
    for response in (model.impulse(6), simulated, signal.dlsim(model.to_scipy(), pulse)[1]):
        assert_allclose(response.ravel(), [0, 0, 1, -2, 3, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("noise", "evaluator"), [(0.0, "recursion"), (1e-6, "recursion"), (0.01, "lag sums")]
)
@pytest.mark.slow
def test_feedthrough_tiny_gain_and_little_or_no_noise(noise, evaluator):
    u, e = np.random.default_rng(0).normal(size=(2, 500))
    y = signal.lfilter([0.002, -0.002], [1, -0.01], u)
    post = bs.fit(bs.StateSpace(1, "output", feedthrough=True), bs.Data(y + noise * y.std() * e, u, dt=1e-5))
    assert_allclose(post.map().impulse(3).ravel(), [0.002, -0.00198, -1.98e-5], atol=6e-4 * max(noise, 1e-8))
    assert post.diagnostics.evaluator == evaluator and post.diagnostics.converged
    assert np.sqrt(post.map().noise_cov[0, 0]) / y.std() == pytest.approx(noise, rel=0.15, abs=2e-8)
    assert np.isfinite(bs.certify(post).bound)


def test_missing_feedthrough_is_flagged():
    data = lag_record()
    assert not bs.check_residuals(bs.fit(FIRST_ORDER, bs.Data(data.y + 0.1 * data.u, data.u))).uncorrelated


@pytest.mark.slow
def test_too_high_an_order_gives_a_sound_result():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.ConvergenceWarning)
        post = bs.fit(bs.StateSpace(4), lag_record(), chains=2, draws=200)
    truth = bs.Model(0.8, 0.5, 1, 0).impulse(30)
    assert np.isfinite(post.diagnostics.r_hat)
    for model in (post.map(), post.mep(), post.draw()):
        assert_allclose(model.impulse(30), truth, atol=0.02)
        assert np.linalg.norm(np.linalg.matrix_power(model.predictor.A, 5), 2) <= 0.999**5


@pytest.mark.slow
def test_the_noise_of_a_gibbs_posterior_is_not_its_temperature():
    post = bs.fit(
        bs.StateSpace(1, "output"), lag_record(), inverse_temperature=0.3, offset=False, initial_state="zero"
    )
    data, model = post.records[0], post.draw()
    assert "log_likelihood" not in post.idata and post.idata["observed_data"]["y"].shape == (500, 1)
    assert model.noise_cov[0, 0] == pytest.approx(
        np.mean((data.y - model.predict(data, initial_state=0)) ** 2)
    )
