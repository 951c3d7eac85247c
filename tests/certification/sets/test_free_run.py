import numpy as np
import pytest
from plants import ARMAX_MODEL, TAPS, A, B, armax_record
from scipy import integrate, signal

import bayes_sysid as bs
from bayes_sysid.certification.sets.free_run import free_run_limit
from bayes_sysid.lti.wiring import static

WHOLE = np.array([[0, np.pi]])


def test_the_limit_is_reached_by_a_plant_on_the_discs_edge():
    """The centre is 0.5 / (z - 0.8) and the model 0.8 of it, so their difference has a tail after the input ends."""
    u, centre, model = (
        np.random.default_rng(0).normal(size=(30, 1)),
        bs.Model(0.8, 0.5, 1, 0),
        bs.Model(0.8, 0.4, 1, 0),
    )
    apart = np.linalg.norm(signal.lfilter([0, 0.1], [1, -0.8], np.r_[u[:, 0], np.zeros(300)]))
    limit = free_run_limit(model.plant, centre.plant, WHOLE, np.full((1, 1, 1), 0.3), u)
    assert limit == pytest.approx(apart + 0.3 * np.linalg.norm(u), rel=1e-6)

    twice = np.hstack([u, u])  # each of three outputs errs by 0.3 u on each of two paths
    zero = bs.Model(0, np.zeros((1, 2)), np.zeros((3, 1)), 0).plant
    limit = free_run_limit(zero, static(np.zeros((3, 2))), WHOLE, np.full((1, 3, 2), 0.3), twice)
    assert limit == pytest.approx(np.sqrt(3) * 0.6 * np.linalg.norm(u), rel=1e-6)


def test_uneven_radii_are_weighed_by_the_inputs_spectrum():
    u, zero = np.cos(0.3 * np.arange(40)), bs.Model(0, 0, 0, 0).plant
    ends, radii = np.array([[0, 0.31], [0.31, np.pi]]), np.array([2.0, 0.5])
    energies = [
        integrate.quad(lambda w: abs(signal.freqz(u, 1, [w])[1][0]) ** 2, *own, limit=200)[0] for own in ends
    ]
    exact = np.sqrt(radii**2 @ energies / np.pi)
    assert exact <= free_run_limit(zero, zero, ends, radii[:, None, None], u[:, None]) < 1.002 * exact


@pytest.mark.slow
def test_a_set_limits_the_true_error_of_any_model():
    post = bs.fit(bs.StateSpace(2), armax_record(4000))
    region, u = bs.confidence_set(post, memory=bs.FadingMemory(4.0, 0.6)), np.repeat([1.0, -1.0, 0.5], 20)
    truth = signal.lfilter(B, A, padded := np.r_[u, np.zeros(200)])
    for model in (post.map(), ARMAX_MODEL, bs.Model(0.8, 1.0, 1, 0)):
        error = np.linalg.norm(truth - signal.dlsim(model.to_scipy(), padded)[1][:, 0])
        assert error <= region.simulation_error(model, u).value < error + np.linalg.norm(truth)
    assert region.simulation_error(bs.Model(1.1, 1, 1, 0), u).value == np.inf
    with pytest.raises(bs.NotApplicableError, match="`memory`"):
        bs.confidence_set(post).simulation_error("map", u)


def test_so_does_that_of_an_fir_model():
    u, e = np.random.default_rng(0).normal(size=(2, 500))
    post = bs.fit(bs.FIR(5), bs.Data(signal.lfilter(TAPS, 1, u) + 0.1 * e, u), disturbance="white")
    error = np.linalg.norm(np.convolve(post.map().impulse(5).ravel() - TAPS, u))
    assert (
        error
        <= bs.confidence_set(post).simulation_error("map", u).value
        < 0.2 * np.linalg.norm(np.convolve(TAPS, u))
    )
