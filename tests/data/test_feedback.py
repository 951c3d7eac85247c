"""Feedback in a record: when it is found, and which fits and sets it is held against."""

import numpy as np
import pytest
from loops import CLOSED, OPEN, closed_loop_record
from plants import ARMAX_MODEL, TAPS, loop_record

import bayes_sysid as bs
from bayes_sysid.data.feedback import detect_feedback

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")
TRUTH = bs.Model(np.eye(4, k=1), TAPS[1:], np.eye(4)[0], 0)


def count_found(make):
    return sum(detect_feedback([make(np.random.default_rng(seed), 600)]).found[0] for seed in range(10))


@pytest.mark.parametrize(
    "name", [name for name in CLOSED if name not in ("thermostat", "quiet PI, white noise")]
)
def test_a_loop_is_found(name):
    assert count_found(CLOSED[name]) >= 9


@pytest.mark.parametrize("name", [name for name in OPEN if name != "input logged with noise"])
def test_an_open_loop_is_not_taken_for_one(name):
    assert count_found(OPEN[name]) <= 1


def test_only_the_input_in_the_loop_is_named():
    rng, looped = np.random.default_rng(0), loop_record(0, 0, 2000)
    other = np.convolve(rng.normal(size=2004), np.ones(5), "valid")[:, None]
    data = bs.Data(np.hstack([looped.y, other + rng.normal(size=(2000, 1))]), np.hstack([other, looped.u]))
    assert detect_feedback([data]).at_once.tolist() == [False, True]


@pytest.mark.slow
def test_a_set_warns_of_a_same_sample_controller_only_if_it_reads_that_sample():
    data = loop_record(0, 0)
    with pytest.warns(bs.SysIdWarning, match="feedback within the sample"):
        post = bs.fit(bs.FIR(5), data)
    with pytest.warns(bs.SysIdWarning, match="need not hold the plant"):
        assert not bs.confidence_set(post).contains(TRUTH)

    post = bs.fit(bs.FIR(4, delay=1), data)
    region, checks = bs.confidence_set(post), bs.check_residuals(post)
    assert region.contains(TRUTH) and "no controller acts within the sample" in " ".join(region.assumed)
    assert (
        checks.uncorrelated and checks.fed_back == ("u0",) and abs(checks.cross_correlation[0].item()) > 0.2
    )
    assert bs.confidence_set(bs.fit(bs.FIR(5), loop_record(0, 1))).contains(TRUTH)


def test_the_inverse_of_the_controller_is_not_passed_off_as_the_plant():
    data = CLOSED["quiet P"](np.random.default_rng(0), 1000)
    with pytest.warns(bs.SysIdWarning, match="inverse of the controller"):
        post = bs.fit(bs.FIR(20), data[:600])
    assert post.map().dc_gain().item() == pytest.approx(-1 / 1.5, abs=0.03)
    verdict = bs.assess(post, data)
    assert verdict.level == "bad" and "feedback" in verdict.reasons[0]
    with pytest.warns(bs.SysIdWarning, match="inverse of the controller"):
        bs.select([bs.FIR(20)], data)


@pytest.mark.slow
def test_a_loop_with_coloured_noise_is_held_against_a_model_without_a_noise_model():
    data = closed_loop_record(
        ([0, 0.2], [1, -0.8]), [1, -0.8], ([0, 1.0], [1]), 0.3, 0.3, np.random.default_rng(0), 1000
    )
    with pytest.warns(bs.SysIdWarning, match="no noise model"):
        biased = bs.fit(bs.FIR(20), data, disturbance="white")
    assert biased.map().dc_gain().item() < 0.5
    post = bs.fit(bs.StateSpace(1), data)
    assert post.map().dc_gain().item() == pytest.approx(1, abs=0.3)
    with pytest.warns(bs.SysIdWarning, match="designed input means open loop"):
        assert not bs.certify(post, "spectral", disturbance=ARMAX_MODEL).guarantee
