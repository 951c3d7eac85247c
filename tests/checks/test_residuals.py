import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO, armax_record, record_of
from scipy import signal
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.ar_model import AutoReg

import bayes_sysid as bs
from bayes_sysid.data import excitation
from bayes_sysid.data.excitation import excitation_warning
from bayes_sysid.lti.autoregression import whitening_filter
from bayes_sysid.lti.colour import are_coloured

pytestmark = pytest.mark.quick

NOTHING = bs.Model(0, 0, 0, 0)  # its errors are the outputs themselves


def coloured(rng, pole, rows=400):
    return signal.lfilter([1], [1, -pole], rng.standard_normal(rows))


def test_correlations_and_whiteness_match_other_implementations():
    rng = np.random.default_rng(0)
    y, u = coloured(rng, 0.02, 5020), coloured(rng, 0.5, 5020)
    checks = bs.check_residuals(NOTHING, bs.Data(y, u), lags=10)
    e, u = ((x[20:] - x[20:].mean()) / x[20:].std() for x in (y, u))
    assert_allclose(checks.cross_correlation[:, 0, 0], np.correlate(e, u, "full")[4999:5010] / 5000)
    assert_allclose(checks.autocorrelation[:, 0], np.correlate(e, e, "full")[4999:5010] / 5000)
    assert_allclose(checks.whiteness_p, acorr_ljungbox(e, [10])["lb_pvalue"], atol=2e-3)


@pytest.mark.parametrize("noise_pole", [0.0, 0.9])
def test_false_alarms_stay_at_their_level_with_a_coloured_input(noise_pole):
    rng = np.random.default_rng(1)
    runs = [
        bs.check_residuals(NOTHING, bs.Data(coloured(rng, noise_pole), coloured(rng, 0.97)))
        for _ in range(300)
    ]
    names = ["input_p", "feedthrough_p"] + ["whiteness_p"] * (noise_pole == 0)
    for name in names:  # 10% of 300, within 3.5 standard errors
        assert 0.04 < np.mean([getattr(run, name) < 0.1 for run in runs]) < 0.16, name
    assert np.mean([not run.uncorrelated for run in runs]) < 0.03
    assert np.mean([np.abs(run.cross_correlation) > run.cross_correlation_band for run in runs]) < 0.03


def test_each_fault_gets_its_own_verdict():
    data, true = armax_record(2000), ARMAX_MODEL
    checks = bs.check_residuals(true, data)
    assert checks.white and checks.uncorrelated

    checks = bs.check_residuals(bs.Model(true.A, true.B, true.C, 0), data)
    assert not checks.white and checks.uncorrelated and "noise model" in str(checks)

    checks = bs.check_residuals(bs.Model(true.A, 0.8 * true.B, true.C, 0, true.K), data)
    assert not checks.uncorrelated and not checks.missing_feedthrough

    checks = bs.check_residuals(true, bs.Data(data.y + 0.1 * data.u, data.u))
    assert not checks.uncorrelated and checks.missing_feedthrough and "feedthrough=True" in str(checks)


def test_a_coloured_input_does_not_turn_a_missed_lag_into_feedthrough():
    rng = np.random.default_rng(2)
    u = coloured(rng, 0.95, 2000)
    checks = bs.check_residuals(NOTHING, bs.Data(0.1 * np.append(0, u[:-1]) + coloured(rng, 0, 2000), u))
    assert checks.cross_correlation[0] > checks.cross_correlation_band
    assert not checks.uncorrelated and not checks.missing_feedthrough


def test_whitening_does_not_hide_a_missed_response_to_a_sinusoid():
    u = np.sin(0.3 * np.arange(600))
    assert not bs.check_residuals(NOTHING, bs.Data(np.roll(u, 1), u)).uncorrelated


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_the_fit_and_the_residual_checks_agree_on_colour(missing):
    rng, verdicts = np.random.default_rng(3), []
    for pole in np.linspace(0, 0.5, 12):
        y = np.where(rng.random(400) < missing, np.nan, coloured(rng, pole))
        verdicts.append(are_coloured([y[20:, None]]))
        record = bs.Data(y, coloured(rng, 0), gaps="keep")
        assert verdicts[-1] != bs.check_residuals(NOTHING, record).white
    assert not verdicts[0] and verdicts[-1]


def test_the_whitening_filter_matches_statsmodels():
    errors = signal.lfilter([2], [1, -1.2, 0.5], np.random.default_rng(0).standard_normal(5000))
    fitted = AutoReg(errors, 2, trend="n", hold_back=25).fit()
    assert_allclose(whitening_filter(errors), np.r_[1, -fitted.params] / np.sqrt(fitted.sigma2))


def test_several_records_and_channels():
    records = [record_of(TWO_BY_TWO, rows, seed) for seed, rows in enumerate([300, 10, 500])]
    checks = bs.check_residuals(TWO_BY_TWO, records)
    assert checks.white and checks.uncorrelated and checks.rows == 280 + 480
    assert_allclose(bs.check_residuals(TWO_BY_TWO, records[::-1]).input_p, checks.input_p)
    wrong = bs.Model(TWO_BY_TWO.A, TWO_BY_TWO.B, TWO_BY_TWO.C, [[0, 0], [0.3, 0]], TWO_BY_TWO.K)
    assert "lag 0 for 'u0' to 'y1' " in " ".join(bs.check_residuals(wrong, records).findings)


def test_a_posterior_is_checked_on_its_own_record(ss_posterior):
    plain = json.loads(json.dumps(bs.check_residuals(ss_posterior).to_dict(), allow_nan=False))
    assert plain["white"] is True and plain["uncorrelated"] is True and plain["rows"] == 580


def test_degenerate_records_give_no_nan():
    u = np.random.default_rng(0).standard_normal(200)
    exact = bs.check_residuals(bs.Model(0.8, 0.5, 1, 0), bs.Data(signal.lfilter([0, 0.5], [1, -0.8], u), u))
    assert exact.white and exact.uncorrelated
    assert bs.check_residuals(NOTHING, bs.Data(u, np.ones(200))).input_p == 1
    assert bs.check_residuals(bs.Model(0, np.zeros((1, 0)), 0, 0), bs.Data(1e200 * u)).white


def test_bad_arguments():
    with pytest.raises(ValueError, match="Give the `data`"):
        bs.check_residuals(NOTHING)
    with pytest.raises(bs.DataError, match="need 40 rows"):
        bs.check_residuals(NOTHING, armax_record(30))
    with pytest.raises(bs.DataError, match="at most 40"):
        bs.check_residuals(NOTHING, armax_record(100), lags=60)


def warning_for(*inputs, lags=20):
    return excitation_warning([bs.Data(u[:, 0] if u.ndim > 1 else u, u) for u in inputs], lags)


def test_excitation_order_of_textbook_inputs():
    t, white = np.arange(511.0), np.random.default_rng(0).standard_normal(511)
    assert "only order 2" in warning_for(5 * np.sin(0.3 * t) + 100)
    assert "only order 2" in warning_for(np.sin(0.3 * t), lags=2)
    assert "only order 4" in warning_for(np.sin(0.3 * t) + np.sin(t), lags=5)
    assert warning_for(np.sin(0.3 * t) + np.sin(t), lags=4) is None
    assert warning_for(np.sin(0.3 * t), np.sin(t), lags=4) is None
    assert warning_for(1e-9 * white) is None
    assert warning_for(signal.max_len_seq(9)[0].astype(float)) is None
    assert "together" in warning_for(np.column_stack([white[1:], white[:-1]]))
    assert excitation_warning(bs.Data(white), 20) is None


def test_window_covariance_matches_the_plain_one(monkeypatch):
    monkeypatch.setattr(excitation, "CHUNK_ROWS", 64)
    u = np.sin(np.outer(np.arange(300), [0.3, 1.1]))
    z = (u - u.mean(axis=0)) / u.std(axis=0)
    windows = np.hstack([z[k : 296 + k] for k in range(5)])
    found = excitation._window_covariance((bs.Data(u, u),), 5)
    assert_allclose(found, np.cov(windows.T, bias=True), atol=1e-12)
