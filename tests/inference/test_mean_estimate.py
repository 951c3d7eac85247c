"""The MEP is a mean."""

import numpy as np
import pytest
from plants import armax_record
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.lti.system import markov

pytestmark = pytest.mark.filterwarnings("ignore::bayes_sysid.ConvergenceWarning")


@pytest.mark.slow
def test_under_a_bounded_prior_it_is_the_mean_of_the_matrices():
    u, e = np.random.default_rng(0).uniform(-1, 1, (2, 2000))
    data = bs.Data(signal.lfilter([0, 0.5], [1, -0.5], u) + 0.17 * e, u)
    structure = bs.StateSpace(1, max_pole=0.6, prior=bs.UniformPrior(1))
    post = bs.fit(structure, data, inverse_temperature=2000**0.5)
    mean = [
        np.mean(matrices, axis=0) for matrices in zip(*(m.predictor for m in post.models(10**4)), strict=True)
    ]
    expected = markov(post.mep().predictor._make(mean), 10)
    np.testing.assert_allclose(markov(post.mep().predictor, 10), expected, atol=1e-10)

    def risk(model):
        return np.mean((data.y - model.predict(data, initial_state=0)) ** 2)

    assert risk(post.mep()) < np.quantile([risk(model) for model in post.models()], 0.25)


def test_in_a_wide_posterior_it_has_the_draws_mean_response():
    """With so few rows a response is far from linear in the sampler's coordinates."""
    post = bs.fit(bs.StateSpace(2), armax_record()[:25], stable=False)
    data, models = post.records[0], [model for model in post.models(1000) if model.stable]
    steps = np.array([model.step(30)[1:] for model in models])
    apart = (post.mep().step(30)[1:] - steps.mean(axis=0)) / steps.std(axis=0)
    assert len(data) == 25 and np.sqrt(np.mean(apart**2)) < 0.15
