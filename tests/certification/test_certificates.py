"""The sequential and spectral certificates: their inequalities where these are tight, and what they may see."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import unconverged
from numpy.testing import assert_allclose, assert_array_equal
from plants import ARMAX_MODEL, TWO_BY_TWO, A, C, armax_record
from scipy import linalg, signal, stats

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets, lead_in_of
from bayes_sysid.certification.budget.choices import GRID_PRICES, paid_rescaling, power_price
from bayes_sysid.certification.sequential.bound import sequential_excess
from bayes_sysid.certification.sequential.from_losses import sequential_bound
from bayes_sysid.certification.spectral.bound import spectral_factor
from bayes_sysid.inference.posterior import sample_of

GENERATOR = bs.Generator.from_plant(ARMAX_MODEL)


@pytest.mark.parametrize("chance", [0.02, 0.11, 0.5])
def test_the_sequential_inequality_is_tight_for_a_two_point_loss(chance):
    """E exp f for one row, with the centre at the risk, is 1. Any smaller penalty breaks the lemma."""
    losses, odds, rate = np.array([0.0, 9.0]), np.array([1 - chance, chance]), 0.08

    def moment(centre, strength):
        excess = strength * sequential_excess(losses, rate=rate, centre=centre)
        return odds @ np.exp(rate * (9 * chance - losses - excess))

    assert moment(9 * chance, 1.0) == pytest.approx(1, abs=1e-12) and moment(9 * chance, 0.75) > 1 + 1e-4
    assert all(moment(centre, 1.0) <= 1 + 1e-12 for centre in np.linspace(0, 9, 19))


@pytest.mark.parametrize(("taps", "tight"), [([1.0], True), ([0, 0, 0, 1.0], True), ([1, 0.8, -0.3], False)])
def test_the_spectral_inequality_against_the_exact_moment(taps, tight):
    rows, lam, taps = 30, 12.0, np.array(taps)
    H = linalg.toeplitz(np.pad(taps, (0, rows - len(taps))), np.zeros(rows))
    peak, memory = np.abs(np.fft.fft(taps, 4096)).max() ** 2, np.arange(len(taps)) @ taps**2
    factor = spectral_factor(inverse_temperature=lam, peak=peak, rows=rows)

    def log_moment(factor, memory):
        return (
            lam * (taps @ taps - memory / rows) / factor
            - np.linalg.slogdet(np.eye(rows) + 2 * lam / rows * H @ H.T)[1] / 2
        )

    assert log_moment(factor, memory) <= 1e-12
    if tight:
        assert log_moment(1 + 0.75 * (factor - 1), memory) > 0.1
        assert memory == 0 or log_moment(factor, 0.75 * memory) > 0.1


def test_the_designed_input_inequality_is_tight_for_a_large_bias():
    rows, lam, bias = 10, 4.0, 30.0
    x, factor = 2 * lam / rows, spectral_factor(inverse_temperature=lam, peak=1.0, rows=rows, designed=True)
    log_mean = -rows / 2 * math.log1p(x) - lam * bias**2 / (
        1 + x
    )  # of exp(-lam * mean (bias + white noise)^2)
    assert (
        lam * (1 + bias**2) / factor + log_mean
        <= 0
        < lam * (1 + bias**2) / (1 + 0.75 * (factor - 1)) + log_mean
    )


def test_the_weights_of_each_choice_sum_to_at_most_one():
    assert 0.999 < sum(math.exp(-power_price(k)) for k in range(-2000, 2001)) <= 1
    assert np.exp(-GRID_PRICES).sum() == pytest.approx(1)
    scale, price = paid_rescaling(np.array([1.0, 2.0, 3.0]), np.array([3.9, 40.0, 0.7]), 4.0)
    assert_allclose([*scale, price], [1, 32, 0.75, -math.log(0.9 * 0.05 / 6 * 0.05 / 2)])


def with_scored_rows(data, other, gain=1.0):
    return bs.Data(np.vstack([data.y[:120], gain * other.y[120:]]), np.vstack([data.u[:120], other.u[120:]]))


def test_nothing_unpaid_for_moves_with_the_scored_rows(mimo_posterior):
    data = mimo_posterior.records[0]
    jitter = 0.03 * np.random.default_rng(7).normal(size=data.y.shape)
    post = bs.fit(
        bs.StateSpace(2), with_scored_rows(data, bs.Data(data.y + 0.02 + jitter, 1.05 * data.u), gain=1.05)
    )
    before, after = (Budgets(sample_of(p), 0.2, 0).average for p in (mimo_posterior, post))
    assert not np.allclose(post.scaling.scale, mimo_posterior.scaling.scale, rtol=0.01)
    assert_array_equal(
        *[
            np.r_[x.reference.lead_in.scaling.center, x.reference.lead_in.scaling.scale]
            for x in (before, after)
        ]
    )
    assert_array_equal(*[x.reference.log_density(*before.moved[:2]) for x in (before, after)])
    one, two = bs.certify(mimo_posterior), bs.certify(post)
    assert one.prices["the clip"] == two.prices["the clip"] and one.bound != two.bound
    assert (one.weights, one.details["clip"], one.details["centre"]) == (
        two.weights,
        two.details["clip"],
        two.details["centre"],
    )


@pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")
def test_what_does_move_moves_by_paid_powers(ss_posterior):
    post = bs.fit(
        bs.StateSpace(2), with_scored_rows(armax_record(), armax_record(seed=1), gain=30.0), robust=False
    )
    (old, old_price), (new, new_price) = (lead_in_of(p._sample.problem, 0.2) for p in (ss_posterior, post))
    assert_allclose(new.scaling.scale / old.scaling.scale, [16, 1])
    assert new_price - old_price == pytest.approx(power_price(2) - power_price(0))
    certificate = bs.certify(post)
    assert certificate.prices["the channels' scaling"] == new_price and certificate.prices["the clip"] > 5
    assert not certificate.vacuous


@pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")
def test_a_quiet_lead_in_is_coped_with():
    u, e = np.random.default_rng(0).normal(size=(2, 1000))
    u[:300] = 0.0
    y = signal.lfilter([0, 50, 25], A, u) + signal.lfilter(C, A, 0.3 * e)
    certificate = bs.certify(bs.fit(bs.StateSpace(2), bs.Data(y, 1000 * u)))
    assert 0.09 < certificate.bound < 2.5 * 0.09


@pytest.mark.newest
def test_the_reference_prior_is_a_density(ss_posterior):
    """Importance sampling from a wider density must find a total mass of 1."""
    reference, rng = Budgets(sample_of(ss_posterior), 0.2, 0).average.reference, np.random.default_rng(0)
    wide = reference.mixture._replace(df=np.asarray(2.0))
    x = wide.sample(rng, 6000)
    noise = stats.multivariate_t(np.zeros(7), df=3).rvs(6000, random_state=rng)
    point = reference.solver.points(x, noise=noise)
    log_q = (
        wide.log_density(x)
        + stats.multivariate_t(np.zeros(7), df=3).logpdf(noise)
        + point.log_det
        - point.log_jacobian
    )
    weights = np.nan_to_num(np.exp(reference.log_density(point.params, point.drawn) - log_q))
    assert 0.75 < weights.mean() < 1 + 3 * weights.std() / np.sqrt(6000)  # the broad parts are mostly missed


def test_the_kl_agrees_with_gaussians_fitted_to_the_draws(ss_posterior):
    budget = Budgets(sample_of(ss_posterior), 0.2, 0).average
    params, coefficients, _ = budget.moved
    x = budget.reference.lead_in.coordinates.pack(params, (200,))  # in which they are about Gaussian
    theta, stretch = np.hstack([x, coefficients]), budget.reference.solver.points(x).log_jacobian
    entropy = stats.multivariate_normal(theta.mean(axis=0), np.cov(theta.T)).entropy() + stretch.mean()
    assert budget.kl == pytest.approx(
        -entropy - budget.reference.log_density(*budget.moved[:2]).mean(), abs=1.0
    )


def test_the_sequential_bound_recomputed_from_the_models(ss_posterior):
    certificate, data = bs.certify(ss_posterior, confidence=0.9), ss_posterior.records[0]
    clip, rate, centre = (certificate.details[key] for key in ("clip", "rate", "centre"))
    predictions = np.array([model.predict(data)[120:, 0] for model in ss_posterior.models(200)])
    losses = np.minimum((data.y[120:, 0] - predictions) ** 2, clip)
    budget = certificate.kl + math.log(10) + sum(certificate.prices.values())
    expected = centre - np.log(1 + rate * (centre - losses)).mean() / rate + budget / (rate * 480)
    assert_allclose([certificate.empirical, certificate.bound], [losses.mean(), expected], rtol=1e-8)
    assert rate * (clip - centre) < 1 and sum(certificate.terms.values()) == pytest.approx(certificate.bound)

    single = np.minimum((data.y - ss_posterior.draw(3).predict(data))[120:] ** 2, clip).mean()
    assert bs.certify(ss_posterior, estimate="draw", seed=3).empirical == pytest.approx(single, rel=1e-3)


@pytest.mark.parametrize("estimate", ["posterior", "map", "mep", "draw"])
def test_the_spectral_bound_lies_just_above_the_true_error(ss_posterior, estimate):
    certificate = bs.certify(ss_posterior, "spectral", estimate, generator=GENERATOR)
    chosen = ss_posterior.models() if estimate == "posterior" else [getattr(ss_posterior, estimate)()]
    truth = np.mean([GENERATOR.true_error(model) for model in chosen])
    assert truth < certificate.bound < 1.8 * truth and certificate.guarantee and not certificate.vacuous


def test_the_spectral_constants_match_a_plain_spectrum(mimo_posterior):
    generator = bs.Generator.from_plant(TWO_BY_TWO)
    certificate = bs.certify(mimo_posterior, "spectral", "draw", generator=generator)
    taps = (
        bs.Model(*generator.error_system(mimo_posterior.draw())).impulse(300)
        * np.array(certificate.weights)[:, None]
    )
    peak = np.linalg.norm(np.fft.rfft(taps, 4096, axis=0), 2, axis=(1, 2)).max() ** 2
    assert peak <= certificate.details["peak"] < 1.01 * peak
    assert certificate.details["memory"] == pytest.approx(
        np.arange(300) @ (taps**2).sum(axis=(1, 2)), rel=0.01
    )


def test_sources_of_the_spectral_constants(ss_posterior):
    given = bs.certify(ss_posterior, "spectral", generator=GENERATOR)
    declared = bs.certify(
        ss_posterior, "spectral", error_peak=given.details["peak"], error_memory=given.details["memory"]
    )
    assert declared.bound == pytest.approx(given.bound)
    fitted = bs.certify(ss_posterior, "spectral", generator=bs.Generator.from_data(ss_posterior.records))
    assert not fitted.guarantee and "not a guarantee" in fitted.statement
    assert bs.certify(ss_posterior, "spectral", error_peak=1e308, error_memory=0).vacuous

    designed = bs.certify(ss_posterior, "spectral", "draw", disturbance=ARMAX_MODEL)
    model = ss_posterior.draw()
    gain = signal.freqz(np.convolve(C, np.poly(model.A)), np.convolve(A, np.poly(model.predictor.A)), 4096)[1]
    assert designed.details["peak"] == pytest.approx(0.09 * np.abs(gain).max() ** 2, rel=0.01)
    for options in (
        {},
        {"estimate": "map", "disturbance": ARMAX_MODEL},
        {"generator": bs.Generator.from_plant(ARMAX_MODEL, noise="uniform")},
    ):
        with pytest.raises(bs.NotApplicableError, match="sequential"):
            bs.certify(ss_posterior, "spectral", **options)


def test_unconverged_chains_fall_back_on_fresh_draws(ss_posterior):
    broken = unconverged(ss_posterior)
    budget, usual = Budgets(sample_of(broken), 0.2, 0).average, bs.certify(ss_posterior)
    assert (
        not np.isin(budget.draws.coefficients, ss_posterior._sample.draws.coefficients).any()
        and len(broken._sample.problem.models(budget.draws)) == 200
    )
    certificate = bs.certify(broken)
    assert certificate.kl == pytest.approx(usual.kl, abs=1) and certificate.prices["the kind of draws"] > 2.3
    assert not any("converged" in text for text in certificate.assumed)


def test_a_bound_never_falls_as_confidence_rises(fir_posterior):
    bounds = [bs.certify(fir_posterior, confidence=level).bound for level in (0.5, 0.95, 1 - 1e-9)]
    assert bounds == sorted(set(bounds))


def test_a_failed_computation_claims_nothing(ss_posterior):
    certificate = bs.certify(ss_posterior)
    for bound in (math.nan, -1.0, math.inf):
        failed = replace(certificate, bound=bound)
        assert failed.vacuous and "VACUOUS" in str(failed) and json.loads(failed.to_json())["bound"] is None


@pytest.mark.slow
def test_all_certificates_side_by_side(ss_posterior):
    overview = bs.certify_all(ss_posterior)
    assert overview.certificates["sequential"].bound == bs.certify(ss_posterior).bound
    assert not overview.certificates["spectral"].guarantee and overview.confidence_set.contains(ARMAX_MODEL)
    assert "prior" in overview.refused["mixing"] and "mixing does not apply" in str(overview)
    assert json.dumps(overview.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "best"},
        {"estimate": "mean"},
        {"confidence": 95},
        {"lead_in": 1},
        {"lead_in": 1e-4},
        {"generator": GENERATOR},
    ],
)
def test_bad_arguments_are_named(ss_posterior, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bs.certify(ss_posterior, **options)


def test_the_bound_from_losses_by_hand_and_on_coin_flips():
    losses = np.random.default_rng(0).exponential(size=(3, 400))
    certificate = sequential_bound(losses, 2.5, 4.0, 0.9)
    rate, centre = (certificate.details[key] for key in ("rate", "centre"))
    nats = 2.5 + math.log(10) + math.log(7) + certificate.prices["the rate"]
    expected = (
        centre - np.log(1 + rate * (centre - np.minimum(losses, 4))).mean() / rate + nats / (400 * rate)
    )
    assert certificate.bound == pytest.approx(expected) and rate * (4 - centre) < 1
    assert sequential_bound(losses, 1e4, 4.0).vacuous

    # The best of 500 coins, whose KL is ln 500. Too low a KL must show.
    flips = np.random.default_rng(1).random((100, 500, 100)) < 0.5
    best = [coins[coins.mean(axis=1).argmin()] for coins in flips]
    misses = [
        np.mean([sequential_bound(1.0 * b, kl, 1.0, 0.5).bound < 0.5 for b in best])
        for kl in (math.log(500), -3)
    ]
    assert misses[0] < 0.05 and misses[1] > 0.5
