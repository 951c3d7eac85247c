"""Responses against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import bayes_sysid as bs
from bayes_sysid.lti.system import System, respond

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("rows", [1, 2, 17, 1003])
def test_block_response_matches_scipy(rows):
    rng = np.random.default_rng(3)
    system = System(
        0.95 * stats.ortho_group.rvs(3, random_state=rng),
        *[rng.normal(size=shape) for shape in [(3, 2), (2, 3), (2, 2)]],
    )
    w, start = rng.normal(size=(rows + 1, 2)), rng.normal(size=3)
    _, y, x = signal.dlsim((*system, 1), w, x0=start)
    got, last = respond(system, w[:rows], start)
    assert_allclose(got, y[:rows], atol=1e-10)
    assert_allclose(last, x[rows], atol=1e-10)


@pytest.mark.parametrize("na", [0, 2, 60])
def test_long_models_match_their_polynomials(na):
    """These are large enough for the sparse routes."""
    rng = np.random.default_rng(5)
    a, b = np.r_[1, rng.normal(size=na) / (na + 3)], np.r_[0, rng.normal(size=90)]
    K = -np.pad(a[1:], (0, 90 - na))
    model = bs.Model(np.eye(90, k=1) + np.outer(K, np.eye(90)[0]), b[1:] / 7, 7 * np.eye(90)[0], 0, K / 7)
    u, e = rng.normal(size=(2, 700))
    data = bs.Data((signal.lfilter(b, a, u) + signal.lfilter([1], a, e))[200:], u[200:])
    assert_allclose(model.predict(data)[90:, 0], (data.y[:, 0] - e[200:])[90:], atol=1e-10)
    assert_allclose(model.predict(data)[:90], data.y[:90], atol=1e-10)  # these rows give the initial state
    assert_allclose(model.simulate(data, initial_state=0)[:, 0], signal.lfilter(b, a, u[200:]), atol=1e-10)
    assert_allclose(model.impulse(200).ravel(), signal.lfilter(b, a, np.eye(200)[0]), atol=1e-10)
    angles, expected = signal.freqz(b, a, 50)
    assert_allclose(model.frequency_response(angles).ravel(), expected, atol=1e-9)
