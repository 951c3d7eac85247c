import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from plants import NOISE, TWO_BY_TWO, A, B, C, armax_record, lag_record, record_of
from scipy import signal, stats

import bayes_sysid as bs
from bayes_sysid.checks.bands import summarize

pytestmark = pytest.mark.quick


def with_models(monkeypatch, *models):
    monkeypatch.setattr(bs.Posterior, "models", lambda self, count=200: list(models))


@pytest.mark.parametrize("level", [0.1, 0.9, 0.999])
def test_limits_are_quantiles_of_the_mixture(level):
    rng = np.random.default_rng(0)
    means, deviations = rng.standard_cauchy((50, 40)) ** 3, np.exp(3 * rng.standard_normal((50, 40)))
    _, lower, upper = summarize(means, deviations, level, centre="mean")
    assert_allclose(stats.norm.cdf(lower, means, deviations).mean(axis=0), (1 - level) / 2, rtol=2e-4)
    assert_allclose(stats.norm.sf(upper, means, deviations).mean(axis=0), (1 - level) / 2, rtol=2e-4)


def test_one_known_model_gives_the_textbook_band(ss_posterior, monkeypatch):
    with_models(monkeypatch, bs.Model(0.8, 0.5, 1, 0, 0.8, noise_cov=0.04))
    data, z = armax_record(100), stats.norm.ppf(0.95)
    widths = z * 0.2 * np.sqrt(np.cumsum(0.64 ** np.arange(100)))
    for band, expected in (
        (bs.predict(ss_posterior, data), widths[0]),
        (bs.predict(ss_posterior, data, horizon=3), np.minimum(widths, widths[2])),
        (bs.simulate(ss_posterior, data), widths),
        (bs.forecast(ss_posterior, data, np.zeros(100)), widths),
    ):
        assert_allclose((band.upper - band.mean)[:, 0], expected, rtol=1e-3)
    assert_allclose(
        band.mean[:, 0], (0.8 * data.y[-1] + 0.5 * data.u[-1]) * 0.8 ** np.arange(100), atol=1e-12
    )


@pytest.mark.slow
def test_bands_hold_their_share_of_new_rows(ss_posterior, mimo_posterior):
    for posterior, data in (
        (ss_posterior, armax_record(2000, 5)),
        (mimo_posterior, record_of(TWO_BY_TWO, 2000, 5)),
    ):
        for band in (
            bs.predict(posterior, data),
            bs.predict(posterior, data, 4),
            bs.simulate(posterior, data),
        ):
            inside = (band.lower <= data.y) & (data.y <= band.upper)
            assert_allclose(band.coverage, inside[20:].mean(axis=0))
            assert_allclose(band.coverage, 0.9, atol=0.04)  # mostly the error of the fitted noise level
    assert list(band.to_frame())[:3] == ["y0 mean", "y0 lower", "y0 upper"]


def test_the_band_widens_where_the_parameters_matter(fir_posterior):
    data = lag_record(100, seed=3)
    usual, driven = (bs.predict(fir_posterior, bs.Data(data.y, size * data.u)) for size in (1, 30))
    assert np.mean((driven.upper - driven.lower)[30:]) > 3 * np.mean((usual.upper - usual.lower)[30:])


def test_forecasts_differ_by_the_step_response(ss_posterior):
    history = armax_record(100, seed=2)
    low, high = (bs.forecast(ss_posterior, history, np.full(8, value)) for value in (0.0, 1.0))
    assert_allclose(low.mean[0], high.mean[0])
    assert_allclose((high.mean - low.mean)[:, 0], signal.lfilter(B, A, np.ones(8)), atol=0.15)
    ahead = bs.forecast(ss_posterior, history[:97], history.u[97:])
    assert_allclose(ahead.mean[-1], bs.predict(ss_posterior, history, 3).mean[-1])
    last = NOISE * np.linalg.norm(signal.lfilter(C, A, np.eye(8)[0])) * stats.norm.ppf(0.95)
    assert_allclose(low.upper[-1] - low.mean[-1], last, rtol=0.15)


def test_unstable_draws_are_reported_and_give_no_nan(ss_posterior, monkeypatch):
    good, bad = bs.Model(0.8, 0.5, 1, 0, noise_cov=0.01), bs.Model(-3, 0.5, 1, 0, -3, noise_cov=0.01)
    data = lag_record(1500)
    with_models(monkeypatch, *[good] * 24, bad)
    with pytest.warns(bs.SysIdWarning, match="4.0% of the draws are unstable"):
        band = bs.simulate(ss_posterior, data)
    assert_allclose(band.mean, good.simulate(data))
    assert (band.upper - band.lower).max() < 0.4
    with_models(monkeypatch, good, bad)
    with pytest.warns(bs.SysIdWarning):
        band = bs.simulate(ss_posterior, data)
    assert not np.isnan([band.mean, band.lower, band.upper]).any() and band.upper[-1] == np.inf


def test_bad_arguments(ss_posterior):
    data = armax_record(50)
    for arguments, message in (
        ({"steps": 8}, "Give `future_u`"),
        ({"future_u": np.zeros(5), "steps": 8}, r"shape \(8, 1\)"),
        ({"future_u": np.zeros((8, 2))}, r"shape \(8, 1\)"),
        ({"future_u": [0, np.nan]}, "row 1"),
        ({"future_u": [0], "level": 90}, "`level`"),
    ):
        with pytest.raises(ValueError, match=message):
            bs.forecast(ss_posterior, data, **arguments)
    with pytest.raises(bs.DataError, match="channels"):
        bs.predict(ss_posterior, record_of(TWO_BY_TWO))
    assert "dt = 0.5" in str(bs.predict(ss_posterior, bs.Data(data.y, data.u, 0.5)))


class Squaring:
    """y[t] = a y[t-1]^2 + u[t]."""

    def prior(self, dims):
        return numpyro.sample("a", dist.Uniform(0.0, 0.5))

    def predictor(self, a, dims):
        return bs.Predictor(np.zeros(1), lambda last, u: a * last**2 + u, lambda last, y, u: y)


def test_a_nonlinear_path_feeds_its_own_noise_back():
    history, u = lag_record(30), np.full((5, 1), 0.1)
    model = bs.prior_predictive(
        Squaring(), history, draws=1, priors={"noise_scale": dist.Uniform(0.05, 0.1)}
    ).models[0]
    means, y = model.noisy_path(history, u, np.random.default_rng(0))
    assert_allclose(means, model.params["a"] * np.vstack([history.y[-1:], y[:-1]]) ** 2 + u)
    assert 0 < np.abs(y - means).max() < 0.5


def test_prior_draws_follow_a_bounded_prior():
    data = lag_record(100)
    drawn = bs.prior_predictive(bs.FIR(3, prior=bs.UniformPrior(0.5)), data, draws=300)
    taps = np.array([model.impulse(4)[:, 0, 0] for model in drawn.models])
    assert stats.kstest(taps[taps != 0], stats.uniform(-0.5, 1).cdf).pvalue > 0.01
    noise = [
        (y[:, 0] - signal.lfilter(h, 1, data.u[:, 0])) / np.sqrt(model.noise_cov[0, 0])
        for y, h, model in zip(drawn.y, taps, drawn.models, strict=True)
    ]
    assert stats.kstest(np.ravel(noise), "norm").pvalue > 0.01


def test_prior_draws_follow_the_units_and_the_seed():
    data = armax_record()
    one, other = (
        bs.prior_predictive(bs.FIR(20, "tc"), bs.Data(size * data.y, data.u), draws=50, seed=1)
        for size in (1, 1000)
    )
    assert_allclose(other.y, 1000 * one.y, rtol=1e-6)
    taps = np.array([model.impulse(21)[:, 0, 0] for model in one.models])
    assert np.mean(taps[:, 1] * taps[:, 2] > 0) > 0.6  # the kernel ties neighbouring taps together
