"""A guarantee that relies on the records' start says so, and tests it."""

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import altered
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.certification import ridge_certificate, start
from bayes_sysid.core.draws import Draws
from bayes_sysid.inference.arguments import build_problem

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")
TAPS = 0.8 ** np.arange(6)
KNOWN_PRIOR = bs.FIR(6, scale=2.0, decay=0.7)  # at a given temperature its draws are exact, and so quick


def records(running, count=20, rows=40):
    """The last `running` are cut from a running plant, and the others start from zero."""
    rng, found = np.random.default_rng(0), []
    for index in range(count):
        u = rng.normal(size=100 + rows)
        u[:100] *= index < running
        found.append(bs.Data(signal.lfilter(TAPS, 1, u)[100:] + 0.1 * rng.normal(size=rows), u[100:]))
    return found[::-1]


def fitted(data):
    return bs.fit(KNOWN_PRIOR, data, inverse_temperature=40_000, initial_state="zero", offset=False)


@pytest.mark.parametrize("running", [20, 1])
def test_a_false_start_from_zero_is_refuted(running):
    post = fitted(records(running))
    with pytest.warns(bs.SysIdWarning) as caught:
        region = bs.confidence_set(post, noise_std=0.1)
    assert "zero start looks false" in str(caught[0].message) and not region.guarantee
    with pytest.warns(bs.SysIdWarning, match="zero start looks false"):
        assert not ridge_certificate(post, noise_bound=1.0, norm_bound=100.0).guarantee


def test_a_true_start_from_zero_is_listed_and_passes():
    post = fitted(records(0))
    for result in (
        bs.confidence_set(post, noise_std=0.1),
        ridge_certificate(post, noise_bound=1, norm_bound=9),
    ):
        assert result.guarantee and "starts from a zero state" in " ".join(result.assumed)
    assert "zero state" not in " ".join(bs.certify(post).assumed)  # that one holds for any start


def test_an_estimated_start_is_no_assumption(fir_posterior):
    assert "start" not in " ".join(bs.confidence_set(fir_posterior).assumed)


def test_a_start_that_has_died_out_in_the_lead_in_is_no_objection():
    post = fitted(records(1, count=1, rows=800))
    assert start.against_start(post._sample, 0) and not start.against_start(post._sample, 160)


@pytest.mark.parametrize("initial_state", ["zero", "rest"])
def test_a_filters_start_is_tested_by_its_free_response(fir_posterior, initial_state):
    """The true parameters stand in for the MAP, so nothing is fitted."""
    box = bs.GreyBox({"pole": dist.Uniform(0, 1)}, lambda pole: (pole, 1, 1, 0))
    rng, alarms = np.random.default_rng(0), []
    for state in (0.0, 0.3):
        u = np.r_[0, rng.normal(size=199)]
        y = (
            signal.lfilter([0, 1], [1, -0.98], u)
            + state * 0.98 ** np.arange(200)
            + 0.05 * rng.normal(size=200)
        )
        problem = build_problem(box, bs.Data(y, u), initial_state=initial_state)
        point = Draws(
            {"pole": np.array([0.98]), "noise_scale": np.array([[0.05]])},
            np.zeros((1, problem.design.count)),
            np.full((1, 1, 1), 0.05**2),
        )
        sample = altered(fir_posterior, problem=problem, estimates=point)._sample
        alarms.append(bool(start.against_start(sample, 40)))
    assert alarms == [False, True]
