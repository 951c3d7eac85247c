"""What a certificate may call itself: a guarantee, an estimate, informative. And what the record can refute."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import unconverged
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, QUIET_PAIR, TWO_BY_TWO, lag_record
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.certification import assumption_tests
from bayes_sysid.certification.overview import Overview
from bayes_sysid.certification.sequential import unseen
from bayes_sysid.reporting import answers
from bayes_sysid.reporting.findings import gather
from bayes_sysid.runtime.threads import own_stream

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")


def test_declared_constants_are_in_the_datas_units_and_are_weighted_like_the_loss():
    generator = bs.Generator.from_plant(QUIET_PAIR)
    post = bs.fit(bs.ARX(1, 1), generator.simulate(500))
    declared = bs.certify(post, "spectral", error_peak=4e-4, error_memory=1e-4)
    known, largest = bs.certify(post, "spectral", generator=generator), max(declared.weights) ** 2
    assert_allclose([declared.details["peak"], declared.details["memory"]], [4e-4 * largest, 1e-4 * largest])
    assert declared.details["peak"] >= known.details["peak"] and declared.bound >= known.bound
    assert declared.guarantee and "0.0004" in declared.assumed[0]
    with pytest.warns(bs.SysIdWarning, match="error_peak=8e-05 looks too small"):
        refuted = bs.certify(post, "spectral", error_peak=8e-5, error_memory=1e-4)
    assert not refuted.guarantee and "at most" not in refuted.statement and "WARNING" in str(refuted)


@pytest.fixture(scope="module")
def drifting():
    """Three taps, and a disturbance of variance 0.25 whose spectrum peaks at 25."""
    u, e = np.random.default_rng(0).normal(size=(2, 800))
    return bs.fit(
        bs.FIR(20),
        bs.Data(signal.lfilter([1, 0.5, 0.2], 1, u) + signal.lfilter([0.1], [1, -0.98], e), u),
        disturbance="white",
    )


def test_the_residuals_are_tested_against_what_was_declared(drifting):
    assert bs.certify(
        drifting, "spectral", disturbance=bs.Model(0.98, 0, 1, 0, 0.98, noise_cov=0.01)
    ).guarantee
    assert bs.certify(drifting, "spectral", error_peak=30, error_memory=8).guarantee
    white = bs.Model(0, 0, 1, 0, noise_cov=0.3)
    for options, cause in (
        ({"disturbance": white}, "do not fit the declared `disturbance`"),
        ({"generator": bs.Generator.from_plant(white)}, "does not fit the given generator"),
        ({"error_peak": 0.5, "error_memory": 8}, "error_peak=0.5 looks too small"),
    ):
        with pytest.warns(bs.SysIdWarning, match=cause):
            assert not bs.certify(drifting, "spectral", **options).guarantee


def test_a_memory_that_the_correlations_rule_out_is_refuted():
    errors = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(1, 5000, 1)), axis=1)
    memory = 0.64 / 0.36**2  # the sum of k 0.64^k
    assert not assumption_tests.against_declared_spectrum(errors, 25.0, memory)
    assert "error_memory" in assumption_tests.against_declared_spectrum(errors, 25.0, 0.1 * memory)[0]


def test_the_bounds_on_a_spectrum_seldom_cross_it_and_come_close():
    noise = np.random.default_rng(0).normal(size=(300, 2000, 2))
    peaks, floors = (
        np.array([*map(f, 3 * noise)])
        for f in (assumption_tests.spectrum_reaches, assumption_tests.spectrum_falls_to)
    )
    assert np.sum(peaks > 9) <= 2 and np.sum(floors < 9) <= 2 and peaks.min() > 6.5 and floors.max() < 12


def test_a_model_that_came_from_data_makes_an_estimate(ss_posterior):
    model = ss_posterior.map()
    for options in (
        {"disturbance": model},
        {"disturbance": replace(ss_posterior.draw(), noise_cov=0.1)},
        {"generator": bs.Generator.from_plant(model)},
        {"disturbance": bs.Generator.from_data(ss_posterior.records).optimal_model()},
    ):
        certificate = bs.certify(ss_posterior, "spectral", **options)
        assert not certificate.guarantee and certificate.statement.startswith("This is an estimate")
    assert bs.certify(ss_posterior, "spectral", disturbance=ARMAX_MODEL).guarantee


def test_heavy_tails_speak_against_gaussian_noise():
    clean = lag_record(noise=0.0)
    post = bs.fit(
        bs.FIR(20), bs.Data(clean.y + 0.1 * np.random.default_rng(0).standard_t(3, (500, 1)), clean.u)
    )
    with pytest.warns(bs.SysIdWarning, match="heavier tails"):
        bs.confidence_set(post)
    with pytest.warns(bs.SysIdWarning, match="heavier tails"):
        assert not bs.certify(post, "spectral", error_peak=1, error_memory=1).guarantee
    assert bs.certify(post).guarantee


@pytest.mark.parametrize("method", ["sequential", "spectral"])
def test_the_baselines_recomputed_from_the_record(mimo_posterior, method):
    options = {"generator": bs.Generator.from_plant(TWO_BY_TWO)} if method == "spectral" else {}
    certificate, data = bs.certify(mimo_posterior, method, "map", **options), mimo_posterior.records[0]

    def loss(errors, clip=certificate.details.get("clip", np.inf)):  # noqa: B008
        return np.minimum(((errors * certificate.weights) ** 2).sum(axis=1), clip).mean()

    y = data.y[120:]
    expected = {
        "mean": loss(y - y.mean(axis=0)),
        "persistence": loss(y - data.y[119:-1]),
        "unclipped": loss(y - mimo_posterior.map().predict(data)[120:], np.inf),
    }
    assert certificate.baselines == pytest.approx(expected) == certificate.to_dict()["baselines"]
    assert certificate.informative and all(
        f"{value:.4g}" in certificate.breakdown() for value in expected.values()
    )


def test_no_baseline_crosses_from_one_record_to_the_next():
    records = [lag_record(300, seed, noise=0.3) for seed in (0, 1)]
    certificate = bs.certify(bs.fit(bs.StateSpace(1), records))
    steps = np.concatenate([np.diff(records[0].y[119:, 0]), np.diff(records[1].y[:, 0])])
    assert certificate.baselines["persistence"] == pytest.approx(
        np.minimum(steps**2, certificate.details["clip"]).mean()
    )


@pytest.mark.parametrize("rival", ["predicting the mean", "repeating the last sample"])
def test_a_bound_below_the_clip_need_not_be_informative(rival):
    u, e = np.random.default_rng(0).normal(size=(2, 600))
    structure, y = (bs.FIR(20), e) if rival == "predicting the mean" else (bs.StateSpace(1), np.cumsum(e))
    post = bs.fit(structure, bs.Data(y, u))
    certificate = bs.certify(post)
    assert not certificate.vacuous and not certificate.informative
    assert "NOT INFORMATIVE" in certificate.statement and rival in certificate.statement
    assert answers.guarantee(gather(post, [], confidence=0.95, seed=0)).headline == "Nothing useful"
    overview = Overview({"sequential": certificate}, None, {})
    assert overview.to_frame()["verdict"].item() == "not informative"


@pytest.mark.parametrize("signs", [[-1, 1], [1]])
def test_spikes_do_not_make_pure_noise_look_fitted(signs):
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=(2, 2000))
    y[50::100] += 100 * np.resize(signs, 20)
    nothing, records = [bs.Model(0, 0, 1, 0)], (bs.Data(y, u),)
    certificate = unseen._certificate(nothing, "model", None, records, 0.95, 1, 0.2, robust=True)
    assert certificate.details["clip"] < 20  # so a spike counts for little more than any other row
    assert -20 < certificate.fit_percent < 0
    printed = " ".join(str(certificate).split())
    assert f"a clipped fit of {certificate.fit_percent:.1f}%" in printed
    assert "free-run simulation" in certificate.scope and certificate.scope.startswith("Not covered")


def test_a_spectral_fit_has_no_clip(ss_posterior):
    certificate = bs.certify(ss_posterior, "spectral", disturbance=ARMAX_MODEL)
    spread = ss_posterior.records[0].y[120:].std()
    assert certificate.fit_percent == pytest.approx(100 * (1 - certificate.bound**0.5 / spread))
    assert "clipped" not in str(certificate)


def test_a_set_without_named_parameters_says_what_to_use(fir_posterior):
    region = bs.confidence_set(fir_posterior)
    with pytest.raises(bs.NotApplicableError, match="dc_gain_interval"):
        region.parameter_intervals()
    assert region.to_dict()["parameters"] == {}


def test_a_sets_error_is_read_beside_the_zero_model(fir_posterior):
    sharp, wide = (
        bs.confidence_set(fir_posterior),
        bs.confidence_set(bs.fit(bs.FIR(20), lag_record(150, noise=1.5))),
    )
    assert sharp.baselines["zero"] == pytest.approx(np.linalg.norm(fir_posterior.map().impulse(20)))
    assert sharp.informative and "NOT INFORMATIVE" not in str(sharp) and "logged without noise" in str(sharp)
    assert wide.h2_error().value > wide.baselines["zero"] and not wide.to_dict()["informative"]
    assert "NOT INFORMATIVE" in " ".join(str(wide).split())


def test_a_certificates_random_numbers_are_none_of_the_fits():
    fit = np.random.default_rng(3)
    used = {stream.random() for stream in (*fit.spawn(5000), fit)}
    own = {own_stream(3, purpose).random() for purpose in ("reference", "covered draws", "evidence")}
    assert len(own) == 3 and not own & used


def test_the_report_names_the_draws_that_were_certified(ss_posterior):
    broken = unconverged(ss_posterior)
    for post, own in ((ss_posterior, True), (broken, False)):
        detail = answers.guarantee(gather(post, [], confidence=0.95, seed=0)).lines[0]
        assert ("posterior draws" in detail, "a density fitted to" in detail) == (own, not own)
