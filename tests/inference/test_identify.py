"""The calibrated temperature, and `identify` from a record to a certificate."""

import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose
from scipy import linalg, signal

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import lead_in_of
from bayes_sysid.core.given import SELECTION
from bayes_sysid.inference import calibration
from bayes_sysid.inference.posterior import sample_of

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


@pytest.mark.slow
def test_modes_that_only_the_widening_makes_heavy_are_found(monkeypatch):
    """Two states can follow either of two resonances. At the Bayesian temperature the weaker one has no mass."""
    u, e = np.random.default_rng(0).standard_normal((2, ROWS))
    parts = [signal.lfilter([0, 1], [1, -1.8 * np.cos(angle), 0.81], u) for angle in (0.6, 2.3)]
    data = bs.Data(parts[0] / parts[0].std() + 0.9 * parts[1] / parts[1].std() + 0.1 * e, u)
    monkeypatch.setattr(calibration, "movement", lambda _: (20.0, 0.0))

    def share_of_the_weaker(temperature):
        structure = bs.StateSpace(2, "output")
        post = bs.fit(
            structure, data, inverse_temperature=temperature, disturbance="white", sampler="laplace"
        )
        return np.mean([np.trace(model.A) < 0 for model in post.models(400)])

    assert share_of_the_weaker(None) == 0 and 0.02 < share_of_the_weaker("calibrated") < 0.5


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


@pytest.fixture(scope="module")
def heater():
    return bs.read(ROOT / "examples/heater.csv", inputs="power", outputs="temperature", time="time")


@pytest.fixture(scope="module")
def pooled(heater):
    return bs.identify(heater[:600])


@pytest.mark.slow
def test_the_choice_is_explained_and_paid_for(pooled, heater):
    assert pooled.diagnostics.converged and pooled.inverse_temperature == "calibrated"
    assert_allclose(pooled.map().dc_gain(), 0.6, rtol=0.03)
    assert "The pool, by weight" in repr(pooled) and "The pool, by weight" in pooled._repr_html_()
    prices, found = sample_of(pooled).problem.prices, bs.certify(pooled)
    assert found.prices.items() >= prices.items() and prices[SELECTION] >= math.log(2)
    assert "leading member alone" in found.details["subject"]
    switches = {
        "the class of the structure": 2,
        "the kind of disturbance": 3,
        "the kind of start": 3,
        "the handling of spikes": 1 / 0.9,
    }
    assert {name: math.exp(prices[name]) for name in prices.keys() - {SELECTION}} == pytest.approx(switches)
    again = eval(pooled.pool[0].call, {"bs": bs, "data": heater[:600]})
    assert_allclose(again.map().step(100), pooled.map().step(100), atol=1e-3)
    assert [member.weight for member in again.pool] == [1] and pooled.choice.call == pooled.pool[0].call


def test_the_draws_and_the_mean_are_those_of_the_whole_pool(pooled, heater):
    weights, models = [member.weight for member in pooled.pool], pooled.models(500)
    assert len(weights) > 1 and sum(weights) == pytest.approx(1) and weights == sorted(weights, reverse=True)
    steps = np.array([model.step(200) for model in models])
    assert len(models) == 500 and np.abs(pooled.mep().step(200) - steps.mean(axis=0)).max() < 0.004
    gains = bs.dynamics(pooled).dc_gain
    assert_allclose(gains.ravel(), [model.dc_gain().item() for model in models])
    assert pooled.summary().filter(like="gain", axis=0)["median"].item() == pytest.approx(
        np.median(gains), rel=1e-3
    )
    assert bs.assess(pooled, heater).level == "good" and bs.tune_pi(pooled).probability >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("estimate", ["mep", "draw"])
def test_a_certified_estimate_is_the_one_that_the_posterior_returns(pooled, heater, estimate):
    seed = next(seed for seed in range(100) if sample_of(pooled).outsider("draw", seed))
    model = pooled.mep() if estimate == "mep" else pooled.draw(seed)
    named, given = (bs.certify(pooled, estimate=own, seed=seed) for own in (estimate, model))
    assert named.empirical == pytest.approx(given.empirical, rel=0.02 if estimate == "mep" else 1e-9)


def test_the_pool_is_saved_whole(pooled, heater, tmp_path):
    bs.save(pooled, tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    assert (loaded.choice, loaded.widening, loaded.pool) == (pooled.choice, pooled.widening, pooled.pool)
    assert bs.certify(loaded).bound == pytest.approx(bs.certify(pooled).bound)
    assert_allclose(bs.simulate(loaded, heater).upper, bs.simulate(pooled, heater).upper, rtol=1e-12)
    assert_allclose(loaded.mep().predict(heater), pooled.mep().predict(heater), rtol=1e-12)


def test_bands_allow_for_the_errors_on_held_out_blocks(pooled, heater):
    sample = sample_of(pooled)
    erring = bs.Posterior(replace(sample, pool=replace(sample.pool, errors=np.array([5.0]))))
    free, ahead = bs.simulate(erring, heater), bs.predict(erring, heater)
    assert_allclose((free.upper - free.lower)[300:], 2 * 1.645 * 5, rtol=0.02)
    assert_allclose(ahead.upper, bs.predict(pooled, heater).upper)
