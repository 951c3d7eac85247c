"""The calibrated temperature, and `identify` from a record to a certificate."""

import math

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose
from scipy import linalg, signal

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import lead_in_of
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.model.given import SELECTION

ROWS = 620


def changing_record(change):
    u, e = np.random.default_rng(0).standard_normal((2, ROWS))
    return bs.Data(
        signal.lfilter([0, 0.4], [1, -0.6], u * np.linspace(1 - change, 1 + change, ROWS)) + 0.1 * e, u
    )


def gains(post):
    return np.array([model.dc_gain().item() for model in post.models(2000)])


@pytest.fixture(scope="module")
def bayes_and_calibrated():
    return [
        bs.fit(bs.FIR(20, "ridge"), changing_record(0.12), inverse_temperature=t)
        for t in (None, "calibrated")
    ]


def test_the_variance_grows_to_the_jackknifes(bayes_and_calibrated):
    bayes, calibrated = bayes_and_calibrated
    data, lags = bayes.records[0], slice(0, 12)
    table, y = np.c_[linalg.toeplitz(data.u[:, 0], np.zeros(20)), np.ones(ROWS)][20:], data.y[20:, 0]
    blocks = np.arange(len(y)) * 4 // len(y)
    steps = [np.linalg.lstsq(table[blocks != k], y[blocks != k])[0].cumsum()[lags] for k in range(4)]
    variance = np.var([model.step(20)[lags, 0, 0] for model in bayes.models(2000)], axis=0)
    ratio = np.mean(3 * np.var(steps, axis=0) / variance)
    assert (bayes.widening, calibrated.inverse_temperature) == (1.0, "calibrated") and calibrated.widening > 3
    assert gains(calibrated).var() / gains(bayes).var() == pytest.approx(ratio, rel=0.2)


def test_each_unknown_keeps_three_values():
    post = bs.fit(
        bs.FIR(20, "ridge"), changing_record(0.4), inverse_temperature="calibrated", disturbance="white"
    )
    assert post.widening == pytest.approx(
        601 / (3 * 23)
    )  # 20 taps, an offset, the prior's scale and the noise
    assert "more between stretches of the record than calibration can" in " ".join(bs.assess(post).reasons)


def test_it_is_never_narrower_than_bayes():
    widenings = [
        bs.fit(
            bs.FIR(20, "ridge"), changing_record(0)[start:], inverse_temperature="calibrated", draws=400
        ).widening
        for start in range(0, 100, 20)
    ]
    assert min(widenings) == 1.0 and max(widenings) < 2.5


def test_a_lead_in_learns_nothing_from_the_calibration(bayes_and_calibrated):
    lead_in = lead_in_of(sample_of(bayes_and_calibrated[1]).problem, 0.2)[0]
    assert (lead_in.learned.widening, lead_in.learned.hints) == (1.0, ())


def test_a_calibrated_posterior_is_certified_on_its_own_density(bayes_and_calibrated):
    bayes, calibrated = map(bs.certify, bayes_and_calibrated)
    assert calibrated.guarantee and bayes.empirical < calibrated.empirical < calibrated.bound


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inverse_temperature": "auto"}, "calibrated"),
        ({"inverse_temperature": "calibrated", "loss": "l1"}, "quadratic"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit(bs.FIR(20), changing_record(0), **options)


@pytest.mark.quick
def test_too_few_rows_are_refused():
    with pytest.raises(bs.DataError, match="at least 30 rows"):
        bs.identify(changing_record(0)[:20])


def test_the_choice_is_explained_paid_for_and_saved(tmp_path):
    data = bs.read(ROOT / "examples/heater.csv", inputs="power", outputs="temperature", time="time")[:600]
    post = bs.identify(data)
    assert post.diagnostics.converged and post.inverse_temperature == "calibrated"
    assert_allclose(post.map().dc_gain(), 0.6, rtol=0.03)
    assert "Runners-up" in repr(post) and "Runners-up" in post._repr_html_()
    prices = sample_of(post).problem.prices
    assert bs.certify(post).prices.items() >= prices.items() and prices[SELECTION] >= math.log(2)
    switches = {
        "the class of the structure": 2,
        "the kind of disturbance": 3,
        "the kind of start": 2,
        "the handling of spikes": 1 / 0.9,
    }
    assert {name: math.exp(prices[name]) for name in prices.keys() - {SELECTION}} == pytest.approx(switches)
    bs.save(post, tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    assert (loaded.choice, loaded.widening) == (post.choice, post.widening)
    assert bs.certify(loaded).bound == pytest.approx(bs.certify(post).bound)
    again = eval(post.choice.call)
    assert_allclose(again.map().step(100), post.map().step(100), atol=1e-3)
