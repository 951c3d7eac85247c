"""Confidence sets: their inequalities, their membership test, and their extremes."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO, armax_record, lag_record, weak_pole_record
from scipy import linalg, optimize, signal, stats

import bayes_sysid as bs
from bayes_sysid.certification.sets.level_set import excess_risk_bound, set_threshold
from bayes_sysid.certification.sets.search import figures
from bayes_sysid.certification.sets.search.ascent import ascend
from bayes_sysid.lti.system import System

TAPS = 0.5 * 0.8 ** np.arange(19)


def fir_model(taps, level=0.0):
    return bs.Model(np.eye(19, k=1), taps[1:], np.eye(19)[0], taps[0], y_offset=level)


def room_of(region, predictor):
    """The nats that a predictor has to spare, at the best offset and the best state at the first scored row."""
    level, data = region._region, region._budget.sample.problem.records[0]
    z, (ny, n) = np.hstack([data.y, data.u])[level.first :], predictor.C.shape
    errors = z[:, :ny] - signal.dlsim((*predictor, 1), z)[1]
    free = [signal.dlsim((*predictor, 1), 0 * z, x0=state)[1] for state in np.eye(n)]
    columns, left = np.stack([*free, *(0 * errors + unit for unit in np.eye(ny))], axis=-1), errors
    for _ in range(10):
        W = np.linalg.inv(np.linalg.cholesky(left.T @ left))
        left = (
            errors - columns @ np.linalg.lstsq((W @ columns).reshape(-1, n + ny), (errors @ W.T).ravel())[0]
        )
    left /= level.problem.output_scale
    return level.threshold - level.statistic(left.T @ left / len(z))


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


def test_the_search_reaches_the_exact_extremes(fir_case):
    region = bs.confidence_set(fir_case[0])
    for summed, band in ((False, region.impulse_band(20)), (True, region.step_band(20))):
        lower, upper = figures.response_range(region._explorer, 20, summed)
        reached = (upper - lower) / (band.upper - band.lower)
        assert reached.min() > 1 and reached.max() < 1.0051  # the search adds half a percent
    found = figures.largest_error(region._explorer, fir_case[0]._sample.point("map"), "plant")
    assert region.h2_error().value * 0.999 < found <= region.h2_error().value * (1 + 1e-6)


def test_an_ascent_finds_known_maxima_and_keeps_off_a_wall():
    def objective(rows, points):  # Rosenbrock's valley, with a wall just behind its end
        values, slopes = (-np.array([*map(f, points)]) for f in (optimize.rosen, optimize.rosen_der))
        return np.where(points[:, 0] < 1.01, values, -np.inf), slopes

    starts = np.random.default_rng(0).uniform(-1.5, 1, (20, 2))
    assert_allclose(ascend(objective, starts, tolerance=1e-12).points, 1, atol=1e-4)


@pytest.mark.slow
def test_no_member_that_a_grid_finds_lies_outside_an_output_error_band():
    """Given two real poles, the step response is linear in two residues, so each pair has a closed form."""
    data, truth = weak_pole_record(0.99, 3)
    region = bs.confidence_set(bs.fit(bs.StateSpace(2, "output"), data))
    y, u, lags = data.y[100:, 0], data.u[100:, 0], np.array([1, 2, 5, 20, 49])
    most = (
        400
        * np.exp(2 * region._region.threshold / 400)
        / (2 * np.pi * np.e)
        * region._region.problem.output_scale**2
    )
    limits = []
    for poles in itertools.product(
        np.linspace(0.3, 0.65, 36), 0.9999 * np.tanh(np.linspace(-5, 5, 101) + 0.003)
    ):
        driven = [signal.lfilter([0, 1], [1, -pole], u) for pole in poles]
        Q, R = np.linalg.qr(np.column_stack([*driven, *np.power.outer(poles, np.arange(400)), np.ones(400)]))
        if (room := most.item() - np.sum((y - Q @ (Q.T @ y)) ** 2)) > 0:
            weights = (1 - np.power.outer(poles, lags).T) / (1 - np.array(poles)) @ np.linalg.inv(R)[:2]
            limits.append(weights @ Q.T @ y + np.outer([-1, 1], np.linalg.norm(weights, axis=1) * room**0.5))
    lowest, highest = np.min(limits, axis=(0, 1)), np.max(limits, axis=(0, 1))
    lower, upper = (side[lags, 0, 0] for side in region.step_band(50)[:2])
    assert (
        (lower <= lowest).all()
        and (highest <= upper).all()
        and (upper - lower < 1.3 * (highest - lowest)).all()
    )
    assert region.h2_error().value > np.linalg.norm(
        bs.Posterior(region._budget.sample).map().impulse(999) - truth.impulse(999)
    )


@pytest.mark.slow
def test_a_weak_slow_pole_stays_in_the_bands_and_an_unstable_member_is_not_hidden():
    data, truth = weak_pole_record(0.99, 0)
    region, angles = bs.confidence_set(bs.fit(bs.StateSpace(2), data)), [0.0, 0.003, 0.02, 1.0]
    gain, step = region.gain_band(angles), region.step_band(200)
    for band, response in ((gain, np.abs(truth.frequency_response(angles))), (step, truth.step(200))):
        assert (band.lower <= response).all() and (response <= band.upper).all()
    # The true fast pole, and an unstable one that the noise model nearly cancels.
    assert region.contains(bs.Model(np.diag([0.5, 1.0005]), [1, 0.003], [1, 1], 0, [0, 0.01]))
    assert region.h2_error() == (np.inf, False) and np.isinf(gain.upper[:, 0, 0]).tolist() == [True] + 3 * [
        False
    ]
    assert "at most" not in str(region) and "exact" not in str(region).replace("exactly as", "")


@pytest.mark.parametrize(("name", "truth"), [("ss_posterior", ARMAX_MODEL), ("mimo_posterior", TWO_BY_TWO)])
@pytest.mark.slow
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

    points, slices = region._explorer.survey
    members = region._explorer.described(points, slices)
    for index in range(0, len(points), len(points) // 5):  # the statistic again, from the rows themselves
        room = room_of(region, System(*(matrix[index] for matrix in members.predictors.system)))
        assert 0 < slices.room[index] <= room + 1e-6 and (
            post.records[0].ny > 1 or room < slices.room[index] + 1e-6
        )


def test_a_false_assumption_is_flagged(fir_posterior):
    with pytest.warns(bs.SysIdWarning, match="coloured"):
        bs.confidence_set(bs.fit(bs.FIR(20), armax_record(), disturbance="white"))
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
