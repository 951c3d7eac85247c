"""`priors=`, `GaussianPrior` and `tilt_weight=`, against closed forms and reweighting."""

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import flat
from numpy.testing import assert_allclose, assert_array_equal
from plants import armax_record, lag_record
from scipy import linalg, signal, stats

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.paper.setting import setting_of
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import tilt_awaits_search
from bayes_sysid.inference.posterior import sample_of

DATA = lag_record(60, noise=0.5)
DATA = bs.Data(7 * DATA.y, 0.3 * DATA.u)
AT_REST = {"inverse_temperature": 2.0, "offset": False, "initial_state": "zero"}
MEAN, COV = np.array([1.0, 9.0, 8.0, 5.0]), 6 * 0.7 ** np.maximum(*np.indices((4, 4)))
FIR = bs.FIR(4, prior=bs.GaussianPrior(MEAN, COV))


def closed_form(rows=(), targets=()):
    """Remark D.5, with further whitened observations rows @ taps = targets."""
    X = np.vstack([linalg.toeplitz(DATA.u[:, 0], np.zeros(4)) / np.sqrt(60 / 4), *rows])
    y = np.r_[DATA.y[:, 0] / np.sqrt(60 / 4), targets]
    covariance = linalg.inv(linalg.inv(COV) + X.T @ X)
    return covariance @ (linalg.solve(COV, MEAN) + X.T @ y), covariance, X, y


def assert_gaussian(post, mean, covariance):
    taps = flat(post, "impulse_response")[:, :, 0, 0]
    standard = linalg.solve(linalg.cholesky(covariance, lower=True), (taps - mean).T)
    assert_allclose(post.map().impulse(4).ravel(), mean, rtol=1e-5)
    assert_allclose(standard.mean(axis=1), 0, atol=4 / np.sqrt(post.diagnostics.ess))
    assert_allclose(np.cov(standard), np.eye(4), atol=6 / np.sqrt(post.diagnostics.ess))


def test_a_gaussian_prior_gives_remark_d5(tmp_path):
    post, (mean, covariance, X, y) = bs.fit(FIR, DATA, **AT_REST), closed_form()
    assert_gaussian(post, mean, covariance)
    log_z = stats.multivariate_normal(X @ MEAN, X @ COV @ X.T + np.eye(60)).logpdf(y) + 30 * np.log(2 * np.pi)
    assert bs.evidence(post).log_evidence == pytest.approx(log_z, abs=1e-8)
    bs.save(post, tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").structure == FIR


def test_a_known_dc_gain_is_one_more_observation(tmp_path):
    post = bs.fit(FIR, DATA, priors={"dc_gain": dist.Normal(30.0, 0.01)}, **AT_REST)
    assert_gaussian(post, *closed_form([np.full(4, 100.0)], [3000.0])[:2])
    bs.save(post, tmp_path / "fit.nc")
    assert bs.evidence(bs.load(tmp_path / "fit.nc")) == bs.evidence(post)


@pytest.mark.parametrize("kind", ["derived", "site"])
@pytest.mark.slow
def test_a_prior_reweights_the_plain_posterior(ss_posterior, kind):
    """Its support cuts that posterior in the middle, so the search has to find its way in."""
    name = "dc_gain" if kind == "derived" else "noise_scale"
    plain = flat(ss_posterior, name).ravel()
    prior = stats.uniform(np.median(plain) + 0.3 * plain.std(), 3 * plain.std())
    post = bs.fit(bs.StateSpace(2), armax_record(), priors={name: dist.Uniform(*prior.support())})
    weights = prior.pdf(plain) / (1 if kind == "derived" else stats.lognorm(3, scale=0.1).pdf(plain))
    assert post.diagnostics.converged and prior.pdf(flat(post, name)).all()
    assert flat(post, name).mean() == pytest.approx(
        np.average(plain, weights=weights), abs=0.12 * plain.std()
    )

    # The reference prior ignores `priors`, so even one that was read off the record is paid for.
    budgets = [Budgets(sample_of(p), 0.2, 0).average for p in (ss_posterior, post)]
    assert_array_equal(*[budget.reference.log_density(*budgets[0].moved[:2]) for budget in budgets])
    assert 0.3 < budgets[1].kl - budgets[0].kl < 2.5  # about -ln of the share that is left, 0.38


def test_prior_draws_follow_a_derived_prior():
    priors = {"dc_gain": dist.Normal(30.0, 3.0)}
    drawn = bs.prior_predictive(FIR, DATA, draws=600, priors=priors)
    gains, precision = [model.dc_gain().item() for model in drawn.models], 1 / 9 + 1 / COV.sum()
    assert np.mean(gains) == pytest.approx((30 / 9 + MEAN.sum() / COV.sum()) / precision, abs=0.45)
    assert np.std(gains) == pytest.approx(precision**-0.5, rel=0.12)


def test_the_tilts_weight_can_be_fixed():
    u = np.repeat([0.0, 1.0, 0.0], 100)
    data = bs.Data(signal.lfilter([0, 0.1], [1, -0.9], u) + 0.01 * np.sin(np.arange(300.0) ** 2), u)
    weights = [
        build_problem(bs.StateSpace(2), data, tilt_weight=given).learned.tilt_weight for given in (None, 1, 0)
    ]
    assert weights == [8, 1, 0]
    assert not tilt_awaits_search(build_problem(bs.StateSpace(2, "output"), data, tilt_weight=1))
    replaced = build_problem(bs.StateSpace(2), data, priors={"pole_coordinates": dist.Normal()})
    assert not replaced.design.prior.pole_costs and replaced.learned.tilt_weight == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"gain": dist.Normal()}}, "only for 'pole_coordinates', .*'dc_gain'"),
        ({"priors": {"poles": dist.Normal()}}, "only for"),
        ({"priors": {"dc_gain": 2.0}}, "NumPyro distribution"),
        ({"priors": {"dc_gain": dist.Normal(np.zeros(3))}}, r"broadcast to its shape \(1, 1\)"),
        ({"priors": {"noise_scale": dist.Normal()}}, "outside that site's support"),
        ({"priors": {"coefficients": dist.HalfNormal()}}, "every real number"),
        ({"priors": {"dc_gain": dist.ImproperUniform(dist.constraints.real, (), ())}}, "proper"),
        ({"priors": {"noise_std": dist.HalfNormal()}, "inverse_temperature": 1.0}, "only for"),
        ({"tilt_weight": -1}, "tilt_weight"),
    ],
)
def test_a_prior_that_cannot_serve_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit(bs.StateSpace(2), DATA, **options)


def test_theorems_for_a_structures_own_prior_refuse_another():
    problem = build_problem(bs.FIR(2, prior=bs.UniformPrior(1.0)), DATA, priors={"dc_gain": dist.Normal()})
    with pytest.raises(bs.NotApplicableError, match="own prior"):
        setting_of(problem, None, None, None)
    with pytest.raises(ValueError, match="is for 4 taps"):
        bs.fit(bs.FIR(5, prior=FIR.prior), DATA)
