"""Confidence sets: their inequalities, their membership test, and their extremes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO, armax_record, lag_record
from scipy import linalg, optimize, signal, stats

import bayes_sysid as bs
from bayes_sysid.certification.boundary import Boundary
from bayes_sysid.certification.level_set import excess_risk_bound, set_threshold
from bayes_sysid.inference.draws import models

TAPS = 0.5 * 0.8 ** np.arange(19)


def fir_model(taps, level=0.0):
    return bs.Model(np.eye(19, k=1), taps[1:], np.eye(19)[0], taps[0], y_offset=level)


@pytest.fixture(scope="module")
def fir_case():
    u, e = np.random.default_rng(2).normal(size=(2, 500))
    u = signal.lfilter([1], [1, -0.5], u)
    data = bs.Data(signal.lfilter([0, *TAPS], 1, u) + 0.05 * e, u)
    rows = np.column_stack([linalg.toeplitz(u, np.zeros(20)), np.ones(500)])[19 + 96 :]
    return bs.fit(bs.FIR(20), data), rows, data.y[19 + 96 :, 0]


@pytest.mark.parametrize("shift", [0.3, 1.0])
def test_the_constants_are_the_largest_that_the_lemma_allows(shift):
    """One row with Gaussian noise, and a predictor that is off by `shift`. Both moments are exactly 1."""
    noise = stats.norm(scale=0.7)
    common = {"mean_loss": 0.0, "budget": 1.0, "noise_std": 0.7, "rows": 1}

    def gain(e):
        return e**2 - (e - shift) ** 2

    for cost, f in [
        (set_threshold(**common), gain),
        (excess_risk_bound(least_loss=0.0, **common), lambda e: shift**2 + 2 * gain(e)),
    ]:
        moments = [
            noise.expect(lambda e, c=c, f=f: math.exp(f(e) / c), lb=-12, ub=12) for c in (cost, 0.75 * cost)
        ]
        assert moments[0] == pytest.approx(1, abs=1e-7) and moments[1] > 1.005


@pytest.mark.parametrize("noise_std", [None, 0.05])
def test_fir_extremes_are_those_of_the_least_squares_ellipsoid(fir_case, noise_std):
    post, X, y = fir_case
    region = bs.confidence_set(post, noise_std=noise_std)
    centre, squares = np.linalg.lstsq(X, y)[:2]
    root = (
        region.radius.value
        * (noise_std or math.sqrt(squares[0] / len(y)))
        * linalg.cholesky(linalg.inv(X.T @ X), lower=True)
    )
    assert region.contains(fir_model(np.r_[0, TAPS])) and not region.warnings

    for band, weights in [(region.impulse_band(20), np.eye(20, 21)), (region.step_band(20), np.tri(20, 21))]:
        reach = np.linalg.norm(weights @ root, axis=1)
        assert_allclose(
            [band.lower.ravel(), band.upper.ravel()], weights @ centre + [-reach, reach], atol=1e-9
        )
        assert band.exact
    for stretch, inside in [(0.999, True), (1.001, False)]:
        theta = centre + stretch * root @ root[3] / np.linalg.norm(root[3])
        assert region.contains(fir_model(theta[:20], theta[20])) == inside

    own, start = post.map().impulse(20).ravel(), np.random.default_rng(0).normal(size=(8, 21))

    def closeness(z):
        return -np.linalg.norm((centre + root @ z / np.linalg.norm(z))[:20] - own) * 100

    farthest = -min(optimize.minimize(closeness, z).fun for z in start) / 100
    assert region.h2_error() == (pytest.approx(farthest, rel=1e-4), True)

    phasor, band = np.r_[np.exp(-0.5j * np.arange(20)), 0], region.gain_band([0.5])
    plane = np.linalg.svd([(phasor @ root).real, (phasor @ root).imag], full_matrices=False)[2]
    gains = [
        abs(phasor @ (centre + root @ ([np.cos(t), np.sin(t)] @ plane))) for t in np.linspace(0, 6.3, 400)
    ]
    assert band.lower.item() <= min(gains) and max(gains) <= band.upper.item() < max(gains) + 0.1 * np.ptp(
        gains
    )


def test_the_threshold_recomputed_from_the_models(fir_case):
    post, _, y = fir_case
    data, drawn = post.records[0], post.models(200)
    errors = np.array([y - model.predict(data)[-len(y) :, 0] for model in drawn])
    paid = sum(
        bs.certify(post).prices[name]
        for name in bs.certify(post).prices
        if name not in ("the clip", "the rate")
    )
    unknown, declared = bs.confidence_set(post), bs.confidence_set(post, noise_std=0.05)
    deviations = np.sqrt([model.noise_cov[0] for model in drawn])
    surprise = -stats.norm(0, deviations).logpdf(errors).sum(axis=1).mean() - len(y) * math.log(
        post.scaling.scale[0]
    )
    assert unknown._region.threshold == pytest.approx(surprise + unknown.kl + paid + math.log(20), abs=1e-4)
    mean_loss, budget = (errors**2).mean(), declared.kl + paid
    assert declared._region.threshold == pytest.approx(len(y) * mean_loss / 0.005 + budget - math.log(0.045))
    least = np.linalg.lstsq(fir_case[1], y)[1][0] / len(y)
    expected = 2 * (mean_loss - least) + 0.02 * (budget - math.log(0.005)) / len(y)
    assert declared.excess_risk == (pytest.approx(expected), True) and unknown.excess_risk is None


def test_the_search_nearly_reaches_the_exact_extremes(fir_case):
    region = bs.confidence_set(fir_case[0])
    found, bounded = Boundary(fir_case[0], region._region).extremes(lambda draws: region._impulse(draws, 20))
    values, band = region._impulse(found, 20), region.impulse_band(20)
    reached = np.ptp(values, axis=0) / (band.upper - band.lower)
    assert bounded and reached.min() > 0.99 and reached.max() <= 1


@pytest.mark.parametrize(("name", "truth"), [("ss_posterior", ARMAX_MODEL), ("mimo_posterior", TWO_BY_TWO)])
def test_a_state_space_set_holds_the_truth_and_not_much_more(request, name, truth):
    post = request.getfixturevalue(name)
    region, wrong = bs.confidence_set(post), bs.Model(truth.A, 1.15 * truth.B, truth.C, truth.D, truth.K)
    assert region.contains(truth) and region.contains(post.map()) and not region.contains(wrong)
    for band, response in [
        (region.impulse_band(12), truth.impulse(12)),
        (region.step_band(12), truth.step(12)),
        (region.gain_band([0.1, 1.0]), np.abs(truth.frequency_response([0.1, 1.0]))),
    ]:
        assert (band.lower <= response).all() and (response <= band.upper).all() and not band.exact
    error = np.linalg.norm(post.map().impulse(200) - truth.impulse(200))
    assert error < region.h2_error().value < 15 * error

    found, _ = region._boundary.extremes(lambda draws: region._impulse(draws, 2))
    assert all(region.contains(model) for model in models(post._problem, found))


def test_a_false_assumption_is_flagged(fir_posterior):
    with pytest.warns(bs.SysIdWarning, match="coloured"):
        bs.confidence_set(bs.fit(bs.FIR(20), armax_record()))
    with pytest.warns(bs.SysIdWarning, match="looks too small"):
        bs.confidence_set(fir_posterior, noise_std=0.01)


def test_a_given_temperature_needs_a_declared_noise():
    post = bs.fit(
        bs.FIR(6, scale=5.0, decay=0.7),
        lag_record(),
        inverse_temperature=40.0,
        offset=False,
        initial_state="zero",
    )
    with pytest.raises(bs.NotApplicableError, match="noise_std"):
        bs.confidence_set(post)


def test_a_record_too_short_for_the_residual_tests_gets_a_set_and_a_warning():
    post = bs.fit(bs.StateSpace(2), armax_record(30))
    with pytest.warns(bs.SysIdWarning, match="could not be checked"):
        region = bs.confidence_set(post)
    assert region.contains(ARMAX_MODEL)
