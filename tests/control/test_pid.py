import control
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_sysid as bs
from bayes_sysid.control.pid import pid_from


def as_written(pid):
    s = control.tf("s")
    return pid.gain * (1 + 1 / (pid.integral_time * s) + pid.derivative_time * s / (1 + pid.filter_time * s))


def test_a_pid_beats_the_pi_and_suits_the_true_plant(rig, rig_posterior, pid):
    assert pid.integral_gain / bs.tune_pi(rig_posterior, draws=200).integral_gain > 1.5
    assert 1.4 < rig.peak(pid) <= 1.6 and pid.probability >= 0.975
    assert 0 < pid.filter_time <= pid.derivative_time <= pid.integral_time / 4 + 1e-9
    assert f"integral time {pid.integral_time:.4g} s" in str(pid)
    assert f"Ki {pid.gain / pid.integral_time:.4g} % per °C per s" in str(pid)


def test_the_settings_mean_what_the_formula_says(rig_posterior, pid):
    frequencies = 1j * np.geomspace(1e-3, 10, 9)
    assert_allclose(pid.to_control()(frequencies), as_written(pid)(frequencies))
    loops = [bs.closed_loop(rig_posterior, own, draws=200) for own in (pid, as_written(pid))]
    assert_allclose(loops[0].peak_sensitivity, loops[1].peak_sensitivity, rtol=1e-6)
    assert_allclose(pid.peak_sensitivity, loops[0].peak_sensitivity, rtol=2e-3)


def test_the_noise_at_the_valve_is_limited(rig_posterior, pid):
    quiet, model = bs.tune_pid(rig_posterior, max_noise=pid.noise / 3, draws=60), rig_posterior.map()
    passed = control.feedback(control.c2d(as_written(quiet), 1, "tustin"), model.to_control())
    taps = control.impulse_response(passed, 2000).outputs
    assert np.linalg.norm(taps) * np.sqrt(model.noise_cov.item()) == pytest.approx(quiet.noise, rel=0.05)
    assert quiet.noise <= pid.noise / 3 and "which is the limit" in str(quiet)
    assert abs(quiet.integral_gain) < abs(pid.integral_gain)


@pytest.mark.slow
def test_two_loops_are_tuned_together(mimo_posterior):
    both = bs.tune_pid(mimo_posterior, 1.5, 0.8, draws=10)
    peaks = bs.closed_loop(mimo_posterior, both, draws=10).peak_sensitivity
    assert both.gain.shape == (2,) and np.mean(peaks <= 1.505) >= 0.8 and np.all(both.noise <= both.max_noise)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "one object"),
        ({"gain": 1, "Ti": 5}, "'Ti' means nothing"),
        ({"gain": 1, "derivative_time": 5}, "needs a filter_time"),
        ({"gain": 1, "integral_gain": 0.1}, "does not follow"),
        ({"gain": "high"}, "real numbers"),
        ({"gain": 1, "loops": "heat"}, "Name the output"),
    ],
)
def test_unusable_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        pid_from(settings, bs.Data(np.arange(5), np.arange(5)))
