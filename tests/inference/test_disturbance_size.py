"""A disturbance may not explain what the inputs can."""

import jax
import numpy as np
import pytest
from plant_tests import Path
from scipy import linalg, signal

import bayes_sysid as bs
from bayes_sysid.core.disturbance import Disturbance
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
from bayes_sysid.inference.faults import what_the_fit_did

ROWS = 600


@pytest.mark.parametrize("kind", ["slow", "drift", "coloured"])
def test_a_disturbance_starts_with_its_stationary_covariance(kind):
    disturbance, rng = Disturbance(kind, ny=2), np.random.default_rng(0)
    with jax.enable_x64(True):
        params = {name: rng.uniform(0.2, 2.5, prior.shape()) for name, prior in disturbance.priors().items()}
        A, K, C, _ = map(np.asarray, disturbance.predictor(params))
        found = linalg.block_diag(*disturbance.stationary_covariance(params))
    np.testing.assert_allclose(found, linalg.solve_discrete_lyapunov(A + K @ C, K @ K.T), rtol=1e-7)


def step_test(noise, before=1):
    """One step into three lags, of which the model will have one."""
    u, path = (np.arange(ROWS) >= before) * 50.0, Path(0.7, 3.0, (110.0, 18.0, 3.0))
    return bs.Data(20 + path.response(u) + noise * np.random.default_rng(0).normal(size=ROWS), u)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "before"), [(0.15, 1), (0.01, 1), (0.0, 1), (0.0, 30)])
def test_a_lone_step_is_put_down_to_the_input_however_little_the_noise(noise, before):
    found = explore(build_problem(bs.ProcessModel(1), step_test(noise, before)), np.random.default_rng(0))
    assert found.model.dc_gain().item() == pytest.approx(0.7, rel=0.05)
    if noise < 0.1:
        assert "size was limited" in what_the_fit_did(found.problem)[0]


@pytest.mark.slow
def test_a_large_disturbance_that_is_real_gets_no_limit():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.choice([-1.0, 1.0], ROWS // 15), 15)
    y = Path(0.7, 3.0, (8.0,)).response(u - u[0]) + 0.1 * rng.normal(size=ROWS).cumsum()
    found = explore(build_problem(bs.ProcessModel(1), bs.Data(y, u)), rng)
    assert found.problem.learned.disturbance_limit is None
    assert found.model.dc_gain().item() == pytest.approx(0.7, rel=0.15)


def smooth_record():
    """A band-limited input into three resonances, with next to no noise."""
    rng, poles = np.random.default_rng(0), np.array([0.9, 0.8, 0.85]) * np.exp([0.1j, 0.25j, 0.4j])
    u = signal.sosfilt(signal.butter(8, 0.12, output="sos"), rng.normal(size=ROWS + 200))
    y = signal.lfilter([0, 1], np.poly([*poles, *poles.conj()]).real, u)[200:]
    return bs.Data(y + 1e-6 * y.std() * rng.normal(size=ROWS), u[200:])


def fast_and_slow_record():
    """A fast lag beside a slow one. One-step errors prefer the first, and a simulation the second."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=ROWS)
    y = signal.lfilter([0, 1], [1, -0.2], u) + signal.lfilter([0, 0.3], [1, -0.985], u)
    return bs.Data(y + 0.01 * rng.normal(size=ROWS), u)


@pytest.mark.slow
@pytest.mark.parametrize("record", [smooth_record(), fast_and_slow_record()], ids=["smooth", "two speeds"])
def test_errors_that_come_from_the_form_leave_the_best_simulation(record):
    found = explore(build_problem(bs.StateSpace(1, "output"), record), np.random.default_rng(0))
    y, rows = record.y[:, 0], np.arange(ROWS)

    def least_error(pole):
        columns = np.transpose([signal.lfilter([0, 1], [1, -pole], record.u[:, 0]), pole**rows, rows * 0 + 1])
        return np.std(y - columns @ np.linalg.lstsq(columns, y)[0])

    assert found.problem.calibrates and "bands were calibrated" in what_the_fit_did(found.problem)[0]
    best = min(map(least_error, np.linspace(0.05, 0.995, 200)))
    assert least_error(found.model.poles()[0].real) < 1.02 * best
