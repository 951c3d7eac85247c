import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, PredictorBounds
from bayes_sysid.certification.paper import single
from bayes_sysid.certification.paper.single import Local
from bayes_sysid.lti.norms import difference, h2_norm, l1_norm, mixing_coefficient
from bayes_sysid.lti.system import System, markov, respond

pytestmark = pytest.mark.quick

GENERATOR = bs.Generator(0.5, [0.2, 0.4], [1, 0], 0.01 * np.eye(2), noise="uniform")
FAMILY = PredictorBounds.from_state_space(decay=0.5, b_norm=math.hypot(0.3, 0.5), c_norm=1)
CORNER = np.array([0.5, 0.3, 0.5])


def predictor(theta):
    return System(theta[None, :1], theta[None, 1:], np.ones((1, 1)), np.zeros((1, 2)))


def test_envelope_is_reached_at_the_corner():
    assert_allclose(
        [l1_norm(predictor(CORNER)), mixing_coefficient(predictor(CORNER))], [FAMILY.l1, FAMILY.mixing]
    )
    box = PredictorBounds.from_fir([[[0, 0]], [[3, 4]], [[0, 2]]])
    assert_allclose([box.l1, box.mixing, box.lipschitz], [7, 9, math.sqrt(2)])


def test_mixing_coefficient_exceeds_the_printed_bound():
    assert PredictorBounds.from_state_space(decay=0.5, b_norm=1, c_norm=1).mixing == pytest.approx(4)  # not 2


def test_lipschitz_constants_hold_between_pairs():
    data, record, rng = (
        DataBounds.from_generator(GENERATOR),
        GENERATOR.simulate(200),
        np.random.default_rng(0),
    )
    w = np.hstack([record.y, record.u])
    rms = {"regressor_rms": np.sqrt((w**2).sum(axis=1).mean()), "output_rms": np.sqrt((record.y**2).mean())}
    assert rms["regressor_rms"] <= single.rms_bound(data)
    for first, second in [(CORNER, 0.999 * CORNER), *(rng.uniform(-1, 1, (10, 2, 3)) * CORNER)]:
        pair, distance = (predictor(first), predictor(second)), np.linalg.norm(first - second)
        assert l1_norm(difference(*pair)) <= FAMILY.lipschitz * distance
        risks = [GENERATOR.true_error(p) for p in pair]
        assert np.ptp(risks) <= single.risk_slope("quadratic", data, FAMILY) * distance
        for loss, power in {"norm": 1, "quadratic": 2}.items():
            means = [np.mean(np.abs(record.y - respond(p, w, np.zeros(1))[0]) ** power) for p in pair]
            assert np.ptp(means) <= single.empirical_slope(loss, data, FAMILY, **rms) * distance


def test_lipschitz_constants_by_hand():
    data = DataBounds(l1=2, mixing=1, channels=4, noise_bound=1.5)
    family, rms = PredictorBounds(l1=4, mixing=1, lipschitz=7), {"regressor_rms": 3, "output_rms": 2}
    assert_allclose([single.risk_slope(loss, data, family) for loss in ("norm", "quadratic")], [42, 2520])
    assert_allclose(
        [single.empirical_slope(s, data, family, **rms) for s in ("norm", "quadratic")], [21, 588]
    )
    gaussian = DataBounds(l1=2, mixing=1, channels=4, psi2=3)
    assert_allclose(single.risk_slope("norm", gaussian, family), 42 * math.sqrt(math.log(2)))
    assert_allclose(single.rms_bound(gaussian, failure=2 * math.exp(-4)), 12)


def test_gaussian_kappa_by_quadrature():
    rho, prior = stats.norm(0.7, 0.1), stats.norm(-0.2, 1.5)
    kl = integrate.quad(lambda x: rho.pdf(x) * (rho.logpdf(x) - prior.logpdf(x)), -0.3, 1.7)[0]
    assert_allclose(single.local_gaussian([0.7], [-0.2], 2.25, width=0.1).kappa, kl)
    wide = single.local_gaussian(np.zeros(100), 0, np.eye(100), width=1)
    assert wide.kappa == pytest.approx(0) and wide.distance >= stats.chi(100).mean() > 9.9


def test_uniform_kappa_where_the_printed_one_is_wrong():
    line = single.local_ball(dimension=1, log_volume=math.log(2), radius=10 / 1000**0.5, clearance=1)
    cube = single.local_ball(dimension=10, log_volume=10 * math.log(2), radius=1000**-0.5, clearance=1)
    assert_allclose([line.kappa, cube.kappa], [1.15, 40.5], rtol=2e-3)
    with pytest.raises(ValueError, match="leaves"):
        single.local_ball(dimension=1, log_volume=math.log(2), radius=0.1, clearance=0.05)
    assert_allclose(single.local_shrunken(dimension=3, diameter=2, shrink=0.1), [math.log(1000), 0.2])


def test_compositions_by_hand():
    here, best = Local(3, 0.1), Local(5, 0.2)
    one, both = {"log_moment": 7, "lam": 10}, {"upper_moment": 7, "lower_moment": 6, "lam": 10, "slope": 2}
    assert_allclose(single.draw_gap(log_ratio=-2, **one), 0.5)
    assert_allclose(single.gibbs_draw_risk(log_evidence=-4, **one), 1.1)
    assert_allclose(single.uniform_gap(here, **one, slope=2, sample_slope=4), 1.6)
    assert_allclose(single.gibbs_gap(here, **one, sample_slope=4), 1.4)
    assert_allclose(single.gibbs_excess(best, **both), 2.7)
    assert_allclose(single.map_excess(here, best, **both, sample_slope=4, log_prior_ratio=1), 4.0)


@pytest.mark.parametrize("broken", [math.inf, math.nan])
def test_broken_terms_claim_nothing(broken):
    assert single.gibbs_draw_risk(log_evidence=broken, log_moment=1, lam=1) == math.inf
    assert single.gibbs_gap(Local(1, 1), log_moment=1, lam=1, sample_slope=broken) == math.inf
    assert single.draw_gap(log_ratio=1, log_moment=broken, lam=0.0) == math.inf
    assert single.h2_error(broken, excitation=1) == single.h2_error(1, excitation=0) == math.inf


def test_errors_follow_from_the_excess_risk():
    assert single.parameter_error(0.09, convexity=2) == pytest.approx(
        0.09
    )  # one tap, unit white input: exact
    best = GENERATOR.optimal_model().predictor
    for theta in np.random.default_rng(1).uniform(-1, 1, (5, 3)) * CORNER:
        error, m_w = difference(predictor(theta), best), GENERATOR.excitation()
        excess, taps = GENERATOR.true_error(predictor(theta)) - 0.01, markov(error, 8)
        assert h2_norm(error) ** 2 <= single.h2_error(excess, excitation=m_w) < 10 * h2_norm(error) ** 2
        hankel = taps[1 + np.add.outer(np.arange(3), np.arange(5))]
        bound = single.hankel_error(excess, excitation=m_w, block_rows=3, block_columns=5)
        assert np.linalg.norm(hankel) <= bound == pytest.approx(math.sqrt(3 * excess / m_w))
