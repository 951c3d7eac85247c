"""NumPyro's own NUTS, as a choice and as the last resort."""

import warnings

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from plants import armax_record

import bayes_sysid as bs


@pytest.mark.slow
def test_it_gives_the_same_posterior_with_its_own_statistics(ss_posterior):
    options = {"target_accept_prob": 0.95, "dense_mass": True, "num_warmup": 300, "max_tree_depth": 6}
    post = bs.fit(bs.StateSpace(2), armax_record(), sampler="nuts", sampler_options=options)
    ours, theirs = (own.idata["posterior"]["impulse_response"].values for own in (ss_posterior, post))
    spread = ours.std(axis=(0, 1))
    assert post.diagnostics.converged and post.diagnostics.transitions == 2000
    assert (np.abs(theirs.mean(axis=(0, 1)) - ours.mean(axis=(0, 1))) < 0.15 * spread).all()
    np.testing.assert_allclose(theirs.std(axis=(0, 1)), spread, rtol=0.12)

    stats = {name: values.values for name, values in post.idata["sample_stats"].data_vars.items()}
    assert "jumped" not in stats and 0.92 < stats["acceptance_rate"].mean() < 1
    assert (stats["n_steps"] < 2 ** stats["tree_depth"]).all() and stats["tree_depth"].max() <= 6
    kinetic = stats["energy"] + stats["lp"]  # half a chi-squared, with a degree for each coordinate
    assert kinetic.mean() == pytest.approx(post._sample.solver.size / 2, rel=0.1)
    assert az.summary(post.idata, var_names=["noise_std"]).shape[0] == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler_options": {"num_warmup": 10}}, 'Add sampler="nuts"'),
        ({"sampler": "nuts", "sampler_options": {"warmup": 10}}, "num_warmup"),
        ({"sampler": "nuts", "sampler_options": {"target_accept_prob": 95}}, "target_accept_prob"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        bs.fit(bs.StateSpace(2), armax_record(), **options)


@pytest.mark.slow
def test_a_time_limit_is_kept_and_admitted():
    with pytest.warns(bs.ConvergenceWarning, match="time_limit"):
        options = {"sampler": "nuts", "sampler_options": {"num_warmup": 10**6}}
        post = bs.fit(bs.StateSpace(2), armax_record(), time_limit=0.5, **options)
    assert post.diagnostics.timed_out


class Funnel:
    """Neal's, beside one gain that the record determines. The 90% interval of `v` is 4.9 to either side."""

    def prior(self, dims):
        v = numpyro.sample("v", dist.Normal(0.0, 3.0))
        numpyro.sample("x", dist.Normal(jnp.zeros(9), jnp.exp(v / 2)))
        return numpyro.sample("gain", dist.Normal(0.0, 1.0))

    def predictor(self, gain, dims):
        return bs.LinearPredictor(A=0.0, B=gain, C=1.0)


@pytest.mark.slow
def test_the_default_falls_back_to_it_on_a_funnel():
    u, e = np.random.default_rng(0).standard_normal((2, 60))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.ConvergenceWarning)  # no NUTS explores the whole neck
        post = bs.fit(Funnel(), bs.Data(np.r_[0, u[:-1]] + 0.3 * e, u))
    low, high = np.quantile(post.idata["posterior"]["v"].values, [0.05, 0.95])
    assert "energy" in post.idata["sample_stats"] and -6.5 < low < -2 and 3.5 < high < 6.5
