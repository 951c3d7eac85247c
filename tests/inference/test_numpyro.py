"""The NumPyro model in the user's own hands, and their samples back in ours."""

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import flat
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS, Predictive, init_to_value
from numpyro.infer.util import log_density
from plants import TWO_BY_TWO, armax_record, record_of
from pooled_gain import LAG, RECORDS
from scipy import signal, stats

import bayes_sysid as bs
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.sampling.diagnostics import mixing


@pytest.fixture(scope="module")
def mcmc(ss_posterior):
    model = bs.numpyro_model(bs.StateSpace(2), armax_record())
    start = take_rows(ss_posterior._sample.problem.sites(ss_posterior._sample.estimates), 0)
    with jax.enable_x64(True):
        kernel = NUTS(
            model, dense_mass=True, init_strategy=init_to_value(values=start), max_tree_depth=(6, 10)
        )
        run = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
        run.run(jax.random.key(0))
    return run


@pytest.mark.slow
def test_plain_numpyro_samples_the_same_posterior(ss_posterior, mcmc):
    samples = {key: np.asarray(values) for key, values in mcmc.get_samples().items() if key != "prediction"}
    assert {"dc_gain", "poles", "coefficients"} < samples.keys()
    for key in samples:
        theirs, ours = samples[key].reshape(1000, -1), flat(ss_posterior, key).reshape(2000, -1)
        if key.endswith("_scale"):  # the error below is that of a Gaussian, and a scale's tail is far heavier
            theirs, ours = np.log(theirs), np.log(ours)
        error = np.sqrt(1 / mixing(theirs.T[:, None])[1] + 1 / ss_posterior.diagnostics.ess)
        assert (np.abs(theirs.mean(axis=0) - ours.mean(axis=0)) < 4.5 * error * ours.std(axis=0)).all(), key
        assert (np.abs(np.log(theirs.std(axis=0) / ours.std(axis=0))) < 4.5 * error).all(), key


def test_the_numpyro_model_serves_predictive_in_float32():
    drawn = Predictive(bs.numpyro_model(bs.StateSpace(2), record_of(TWO_BY_TWO, 50)), num_samples=200)(
        jax.random.key(0), observe=False
    )
    standard = np.asarray((drawn["y"] - drawn["prediction"]) / drawn["noise_std"][:, None])
    assert standard.shape == (200, 50, 2) and standard.std() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_arviz_sees_one_likelihood_with_a_term_for_each_row(mcmc):
    with jax.enable_x64(True):
        likelihood = az.from_numpyro(mcmc, log_likelihood=True)["log_likelihood"]
    assert list(likelihood.data_vars) == ["y"] and likelihood["y"].shape == (1, 1000, 600)


@pytest.mark.filterwarnings("ignore::bayes_sysid.ConvergenceWarning")
@pytest.mark.slow
def test_an_mcmc_run_becomes_a_posterior(ss_posterior, mcmc, tmp_path):
    post = bs.from_numpyro(mcmc, bs.StateSpace(2), armax_record())
    assert_array_equal(flat(post, "coefficients"), mcmc.get_samples()["coefficients"])
    assert_allclose(flat(post, "impulse_response"), mcmc.get_samples()["impulse_response"], atol=1e-10)
    assert_allclose(post.map().impulse(9), ss_posterior.map().impulse(9), atol=1e-6)
    assert_allclose(post.mep().impulse(9), ss_posterior.mep().impulse(9), atol=0.005)
    assert bs.evidence(post).log_evidence == pytest.approx(bs.evidence(ss_posterior).log_evidence, abs=0.2)

    certificate = bs.certify(post)
    assert certificate.bound == pytest.approx(bs.certify(ss_posterior).bound, rel=0.02)
    assert "fitted to your samples" in certificate.statement and "converged" not in " ".join(
        certificate.assumed
    )
    bs.save(post, tmp_path / "fit.nc")
    assert bs.certify(bs.load(tmp_path / "fit.nc")).to_dict() == certificate.to_dict()
    again = bs.from_numpyro(post.idata, bs.StateSpace(2), armax_record())
    assert_array_equal(again.draw().A, post.draw().A)
    for own in post.diagnostics, again.diagnostics:
        assert own.source == "chains" and own.divergences == mcmc.get_extra_fields()["diverging"].sum()


@pytest.mark.slow
def test_samples_of_another_density_get_a_bound_that_covers_them(ss_posterior, tmp_path):
    """They are independent, as a guide's are, so R-hat passes. Our density at them would give a KL far too low."""
    sites = ss_posterior._sample.problem.sites(ss_posterior._sample.draws)
    sites["coefficients"] = sites["coefficients"] + 0.03 * np.random.default_rng(0).normal(size=(2000, 7))
    with (
        pytest.warns(bs.ConvergenceWarning, match="without a sampler's statistics"),
        pytest.warns(bs.SysIdWarning, match="nats below the model's mode"),
    ):
        post = bs.from_numpyro(sites, bs.StateSpace(2), armax_record())
    fresh = armax_record(5000, seed=3)
    certificate, errors = bs.certify(post), [(fresh.y - m.predict(fresh)) ** 2 for m in post.models(200)]
    risk = np.minimum(errors, certificate.details["clip"]).mean()
    assert post.diagnostics.r_hat < 1.01 and 1.2 * 0.09 < risk < certificate.bound < 1.6 * risk

    bs.save(post, tmp_path / "fit.nc")
    for own in post, bs.load(tmp_path / "fit.nc"):
        assert not own.diagnostics.converged and own.diagnostics.divergences is None
        assert "convergence NOT checked" in repr(own) and "sample_stats" not in own.idata
        assert "converged" not in f"{own!r} {own.diagnostics} {own._repr_html_()}".lower()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise_scale": -np.ones((2000, 1))}, "outside its prior"),
        ({"coefficients": np.ones((2000, 8))}, r"one draw has \(7,\)"),
        ({"coefficients": np.full((2000, 7), np.nan)}, "NaN"),
        (None, "no site 'pole_coordinates'"),
    ],
)
def test_samples_that_do_not_fit_are_refused(ss_posterior, change, message):
    sites = ss_posterior._sample.problem.sites(ss_posterior._sample.draws)
    with pytest.raises(ValueError, match=message):
        bs.from_numpyro(sites | change if change else {}, bs.StateSpace(2), armax_record())


def test_models_compose_into_a_hierarchy():
    def pooled():
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0))
        models = [bs.numpyro_model(LAG, RECORDS[i], prefix=f"{i}/", initial_state="zero") for i in (0, 1)]
        gains = [model(priors={"gain": dist.Normal(mean, 0.3)})["dc_gain"] for model in models]
        numpyro.factor("alike", -((gains[0] - gains[1]) ** 2).sum())

    point, expected = {"mean": 1.8}, stats.norm(0, 5).logpdf(1.8) - 0.4**2
    for i, (pole, gain, noise) in enumerate([(0.7, 2.1, 0.5), (0.85, 1.7, 0.7)]):
        point |= {f"{i}/pole": pole, f"{i}/gain": gain, f"{i}/noise_scale": np.array([noise])}
        errors = RECORDS[i].y - signal.lfilter([0, (1 - pole) * gain], [1, -pole], RECORDS[i].u, axis=0)
        expected += stats.norm(0, noise).logpdf(errors).sum() + stats.lognorm(3, scale=0.1).logpdf(noise)
        expected += stats.beta(8, 2).logpdf(pole) + stats.norm(1.8, 0.3).logpdf(gain)
    with jax.enable_x64(True):
        assert jax.jit(lambda values: log_density(pooled, (), {}, values)[0])(point) == pytest.approx(
            expected
        )
