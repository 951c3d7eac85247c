"""Small versions of the long statistical studies in examples/benchmarks."""

import calibration
import certificates
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")


@pytest.mark.slow
def test_ranks_are_uniform_and_a_wrong_temperature_shows():
    right = np.array([calibration.ranks("FIR", seed) for seed in range(100)])
    wrong = np.array([calibration.ranks("FIR", seed, copies=3) for seed in range(50)])
    assert calibration.p_values(right, bins=5).min() * right.shape[1] > 0.01
    assert calibration.p_values(wrong, bins=5).min() * wrong.shape[1] < 0.01


@pytest.mark.parametrize(
    "setting", ["closed loop", "PRBS input", "heavy tails", "nonlinear plant", "wrong order, state space"]
)
@pytest.mark.slow
def test_statements_hold_on_simulated_records(setting):
    ratios = np.array([list(certificates.trial(setting, seed).values()) for seed in range(2)])
    assert ratios.min() >= 1 and np.median(ratios) < 4
