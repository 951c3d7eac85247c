"""Sets with a fading memory, their discs and intervals, and what sets say about a loop."""

import math

import numpy as np
import numpyro.distributions as dist
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO, A, B, armax_record, lag_record, record_of
from scipy import optimize, signal, stats
from truths import gain_limit, peak_sensitivity, tightest_memory

import bayes_sysid as bs
from bayes_sysid.certification.sets.any_order import error_limit
from bayes_sysid.certification.sets.discs import Family
from bayes_sysid.certification.sets.ellipsoid import Ellipsoid
from bayes_sysid.certification.sets.fading_memory import envelope, tail_sum
from bayes_sysid.certification.sets.proved import _loop, _ratio_range
from bayes_sysid.certification.sets.tap_region import TapRegion
from bayes_sysid.certification.sets.tap_set import powered
from bayes_sysid.lti.system import System, markov, observability
from bayes_sysid.lti.wiring import static

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")
ANGLES = np.linspace(0, np.pi, 50)
TAPS = np.array([(0, 1), (0, 2), (1, 1), (1, 2)])
BLOB = Ellipsoid(np.array([1.2, -0.5, 1.0, 0.5]), 0.02 * np.random.default_rng(0).normal(size=(4, 4)))


def surface(ellipsoid, count=20_000):
    z = np.random.default_rng(1).normal(size=(count, len(ellipsoid.centre)))
    return ellipsoid.centre + z / np.linalg.norm(z, axis=1, keepdims=True) @ ellipsoid.axes.T


def polynomials(taps, angles):
    q = np.exp(-1j * np.outer([1, 2], angles))
    return 1 - taps[:, :2] @ q, taps[:, 2:] @ q


@pytest.mark.quick
def test_the_error_limit_is_where_the_likelihood_ratio_meets_the_budget():
    errors = np.random.default_rng(0).normal(size=50)
    surprise = -stats.norm(0, 1.3).logpdf(errors + 0.2).sum()
    limit = error_limit(surprise=surprise, budget=4.0, rows=50)
    at_the_limit = errors * np.sqrt(limit / np.mean(errors**2))
    assert -stats.norm(0, limit**0.5).logpdf(at_the_limit).sum() == pytest.approx(surprise + 4.0)


@pytest.mark.quick
@pytest.mark.parametrize("delay", [0, 3, 9])
def test_the_tails_are_the_envelopes_sums(delay):
    memory, lags = bs.FadingMemory(2.0, 0.8), np.arange(6, 400)
    for power in (1, 2):
        assert tail_sum(memory, np.array(5), delay, power) == pytest.approx(
            (envelope(memory, lags, delay) ** power).sum()
        )


@pytest.mark.quick
def test_a_tuned_ellipsoid_holds_the_region_and_touches_it():
    """For one functional, the best multipliers give its exact extreme over the region, which SLSQP finds too."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 5)) @ (np.eye(5) + 0.9)
    root = np.linalg.qr(np.column_stack([rows, 0.3 * rng.normal(size=40)]), mode="r")
    box, functional = np.array([5.0, 0.1, 0.05, 0.02, 0.01]), np.eye(1, 5)
    region = TapRegion(root, root[-1, -1] ** 2 + 2.0, 40, box)
    found = region.enclosure(lambda ellipsoid: powered(functional, 1.0, ellipsoid))
    inside = {"type": "ineq", "fun": lambda t: region.limit - np.sum((root @ np.r_[t, -1]) ** 2)}
    ends = np.array(
        [
            optimize.minimize(
                lambda t, d=d: d @ t, np.zeros(5), bounds=np.c_[-box, box], constraints=inside
            ).x
            for d in [functional[0], -functional[0], *rng.normal(size=(30, 5))]
        ]
    )
    assert np.linalg.norm(np.linalg.solve(found.axes, (ends - found.centre).T), axis=0).max() <= 1 + 1e-6
    widths = [2 * np.linalg.norm(e.axes[0]) for e in (found, region.plain)]
    assert widths[0] < 1.1 * (ends[1, 0] - ends[0, 0]) < 0.9 * widths[1] and not region.empty
    shifted = np.linalg.qr(np.column_stack([rows, rows[:, 1]]), mode="r")
    assert TapRegion(shifted, 2.0, 40, box).empty and not TapRegion(shifted, 2.0, 40, 20 * box).empty


@pytest.mark.quick
@pytest.mark.parametrize("tail", [0.0, 0.01])
def test_the_discs_hold_every_member_and_little_more(tail):
    family = Family(TAPS, [BLOB], np.full(2, tail), static(np.zeros((1, 1))))
    found, (a, b) = family.discs(ANGLES, family.outputs, family.inputs), polynomials(surface(BLOB), ANGLES)
    turns = tail * np.exp(2j * np.pi * np.random.default_rng(2).random((2, len(a), 1)))
    reached = (
        np.abs((b + turns[0]) / (a + turns[1]) - found.centre[:, 0, 0]).max(axis=0) / found.radius[:, 0, 0]
    )
    assert reached.min() > 0.75 and 0.97 < reached.max() <= 1
    if not tail:
        assert_allclose(_ratio_range(family, 1), np.quantile((b / a)[:, 0].real, [0, 1]), rtol=1e-3)


@pytest.mark.quick
def test_the_discs_cover_the_gaps_between_their_frequencies():
    family = Family(TAPS, [BLOB], np.zeros(2), static(np.zeros((1, 1))))
    cover = family.cover(family.outputs, family.inputs, lambda cover: cover.angles < 0)
    assert 2 * cover.half_widths.sum() == pytest.approx(np.pi)
    for side in (-1, 1):
        a, b = polynomials(
            np.vstack([BLOB.centre, surface(BLOB, 3000)]), cover.angles + side * cover.half_widths
        )
        assert (np.abs(b / a - b[0] / a[0]) <= cover.whole.radius[:, 0, 0]).all()
        assert (np.abs(b[0] / a[0] - cover.whole.centre[:, 0, 0]) <= cover.whole.drift[:, 0, 0]).all()


@pytest.mark.quick
@pytest.mark.parametrize(("numerator", "denominator"), [([1.0, 0.0], [1.0, 0.0]), ([1.0, -0.7], [1.0, -1.0])])
def test_the_loop_test_is_exact_over_an_ellipsoid(numerator, denominator):
    """The largest gain that passes is that at which the first member's roots leave the circle."""
    members, angles = surface(BLOB, 4000), np.linspace(1e-3, np.pi, 600)

    def growth(gain):
        a, b = np.c_[np.ones(len(members)), -members[:, :2]], np.c_[np.zeros(len(members)), members[:, 2:]]
        loop = signal.convolve(a, [denominator]) + gain * signal.convolve(b, [numerator])
        return np.abs(np.linalg.eigvals(np.eye(3, k=1) - loop[:, 1:, None] * np.eye(1, 3))).max() - 1

    def tested(gain):
        controller = System(*signal.tf2ss(gain * np.array(numerator), denominator))
        return _loop(Family(TAPS, [BLOB], np.zeros(2), controller), np.ones((1, 1)))

    limit = optimize.brentq(growth, 0.05, 2.0, xtol=1e-5)
    assert tested(0.985 * limit).fault is None and tested(1.0001 * limit).fault == "wide"
    assert tested(2 * limit).fault == "central"
    (a, b), response = polynomials(members, angles), signal.freqz(numerator, denominator, angles)[1]
    peak = np.abs(a / (a + 0.5 * limit * response * b)).max()
    assert peak <= tested(0.5 * limit).peak < 1.2 * peak


@pytest.fixture(scope="module")
def long_case():
    data = armax_record(6000)
    post = bs.fit(bs.StateSpace(2), data)
    return post, bs.confidence_set(post, memory=tightest_memory(ARMAX_MODEL, data))


def test_a_set_of_any_order_limits_the_true_matrices(long_case):
    (_, region), truth = long_case, ARMAX_MODEL.predictor
    found = region.matrix_error()
    assert found.exact and not found.vacuous and len(found.A) == 2 and "at most 2" in str(found)
    assert found.hankel_error == region.hankel_error("map", found.blocks, found.blocks + 1).value
    own, true = (np.vstack(observability(each.A, each.C, found.blocks)) for each in (found, truth))
    basis = np.linalg.lstsq(own, true)[0]
    assert np.linalg.norm(basis @ truth.A @ np.linalg.inv(basis) - found.A) < found.A_error
    assert np.linalg.norm(basis @ truth.B - found.B) < found.B_error < 0.5 * np.linalg.norm(found.B)
    assert np.linalg.norm(truth.C @ np.linalg.inv(basis) - found.C) < found.C_error

    # A state that the plant lacks cannot be shown to exist.
    spare = bs.Model(np.diag([0.5, 0.3, -0.2]), [1, 1, 1], [1, 1, 1], 0)
    assert region.matrix_error(spare).vacuous and "VACUOUS" in str(region.matrix_error(spare))


def test_a_set_of_any_order_holds_the_truth(long_case):
    (post, region), truth = long_case, ARMAX_MODEL
    assert region.guarantee and region.informative and region.contains(truth)
    assert not region.contains(bs.Model(truth.A, 1.1 * truth.B, truth.C, 0, truth.K))
    apart = markov(truth.predictor, 200) - markov(post.map().predictor, 200)
    hankel = np.linalg.norm(apart[1 + np.add.outer(np.arange(4), np.arange(6))])
    h2, plant = region.h2_error(of="predictor"), region.h2_error()
    assert np.linalg.norm(apart) < h2.value < 0.2 * region.baselines["zero"] and h2.exact and plant.exact
    assert hankel < region.hankel_error("map", 4, 6).value <= 2 * h2.value
    assert np.linalg.norm(truth.impulse(200) - post.map().impulse(200)) < plant.value < 1
    wrong = bs.Model(0.9, 1, 1, 0.3, 0.1)
    distance = np.linalg.norm(markov(truth.predictor, 400) - markov(wrong.predictor, 400))
    assert distance < region.h2_error(wrong, "predictor").value < distance + 2.5 * h2.value

    discs, gain = region.frequency_band(ANGLES), region.dc_gain_interval()
    assert (np.abs(truth.frequency_response(ANGLES) - discs.centre) <= discs.radius).all()
    assert (
        gain.exact
        and 0.9 * truth.dc_gain() < gain.lower < truth.dc_gain() < gain.upper < 1.1 * truth.dc_gain()
    )
    for band, response in (
        (region.impulse_band(30), truth.impulse(30)),
        (region.step_band(30), truth.step(30)),
    ):
        assert (band.lower <= response).all() and (response <= band.upper).all() and band.upper.max() < 12


def test_its_limit_recomputed_from_the_draws(long_case):
    post, region = long_case
    data, drawn = post.records[0], post.models(200)
    errors = np.array([(data.y - model.predict(data))[1200:, 0] for model in drawn])
    surprise = -stats.norm(0, np.sqrt([m.noise_cov[0] for m in drawn])).logpdf(errors).sum(axis=1).mean()
    nats = region.kl + sum(region._budget.prices.values()) + math.log(20)
    limit = math.exp(2 * (surprise + nats) / 4800) / (2 * math.pi * math.e)
    assert region._region.limits * data.y.var() == pytest.approx(limit)
    taps, (only,) = region._proved.tap_set.taps, region._proved.tap_set.regions
    z = np.hstack([data.y, data.u]) / [data.y.std(), data.u.std()]
    rows = np.column_stack([np.ones(4800), *(z[1200 - lag : -lag, channel] for channel, lag in taps)])
    assert only.least == pytest.approx(np.linalg.lstsq(rows, z[1200:, 0])[1].item())
    assert 0 < only.limit / (4800 * region._region.limits.item()) - 1 < 0.6 / 4800  # what the tails add


def test_loops_are_certified_up_to_near_the_true_limit_and_never_beyond(long_case):
    region, limit = long_case[1], gain_limit(ARMAX_MODEL, np.ones((1, 1)))
    found = region.certify_loop(0.7 * limit)
    peak = peak_sensitivity(ARMAX_MODEL, np.full((1, 1), 0.7 * limit))
    assert found.stable and found.exact and found.guarantee and peak < found.peak_sensitivity < 2 * peak
    near = region.certify_loop(0.995 * limit)
    crossing = np.abs(np.angle(np.roots(np.array(A) + limit * np.array(B)))).max()
    assert (
        not near.stable
        and near.peak_sensitivity == np.inf
        and near.frequency == pytest.approx(crossing, abs=0.1)
    )
    assert "NOT SHOWN" in str(near) and "times the rows" in near.advice
    assert not any(region.certify_loop(gain).stable for gain in (1.0001 * limit, 5 * limit, -0.2))
    assert region.certify_loop(signal.dlti([0.03, -0.02], [1, -1], dt=1)).stable
    hidden = bs.Model(np.diag([0.0, 1.0]), [1, 0], [0.01, 0], 0)  # an integrator that the loop cannot reach
    assert not region.certify_loop(hidden).stable


@pytest.mark.slow
def test_two_outputs_get_a_set_each_and_a_small_gain_test():
    data = record_of(TWO_BY_TWO, 10_000)
    region = bs.confidence_set(bs.fit(bs.StateSpace(2), data), memory=tightest_memory(TWO_BY_TWO, data, 0.5))
    centre, radius = region.frequency_band(ANGLES)
    assert region.contains(TWO_BY_TWO) and np.isfinite(radius).all()
    assert (np.abs(TWO_BY_TWO.frequency_response(ANGLES) - centre) <= radius).all()
    direction = np.array([[1.0, 0.0], [0.0, -0.3]])
    found = region.certify_loop(0.2 * direction)
    assert peak_sensitivity(TWO_BY_TWO, 0.2 * direction) < found.peak_sensitivity < np.inf
    assert not region.certify_loop(1.001 * gain_limit(TWO_BY_TWO, direction) * direction).stable


def test_a_false_memory_is_refuted_and_a_proposed_one_is_an_estimate(ss_posterior):
    with pytest.warns(bs.SysIdWarning, match="against the declared memory"):
        refuted = bs.confidence_set(ss_posterior, memory=bs.FadingMemory(0.3, 0.5))
    assert (
        refuted.empty
        and not refuted.certify_loop(0.01).stable
        and refuted.h2_error(of="predictor").value == np.inf
    )
    proposed = bs.confidence_set(ss_posterior, memory="auto")
    assert (
        proposed.contains(ARMAX_MODEL)
        and not proposed.guarantee
        and "an estimate" in " ".join(str(proposed).split())
    )
    assert proposed.to_dict()["memory"]["rate"] == proposed.memory.rate < 0.75


def test_a_memory_narrows_an_fir_set():
    post, truth = bs.fit(bs.FIR(20), lag_record(noise=0.5)), bs.Model(0.8, 0.5, 1, 0)
    plain, narrowed = (bs.confidence_set(post, memory=m) for m in (None, bs.FadingMemory(0.7, 0.8)))
    assert narrowed.h2_error().value < plain.h2_error().value
    (wide_lower, wide_upper, _), (lower, upper, exact) = plain.impulse_band(20), narrowed.impulse_band(20)
    assert exact and (wide_lower <= lower).all() and (upper <= wide_upper).all()
    assert (lower <= truth.impulse(20)).all() and (truth.impulse(20) <= upper).all()
    assert (upper - lower)[-1] < 0.2 * (wide_upper - wide_lower)[-1] and narrowed.certify_loop(0.5).guarantee


@pytest.mark.slow
def test_a_searched_set_gives_numerical_loops_intervals_and_distances(long_case):
    post, limit = long_case[0], gain_limit(ARMAX_MODEL, np.ones((1, 1)))
    region = bs.confidence_set(post)
    found, peak = (
        region.certify_loop(0.7 * limit),
        peak_sensitivity(ARMAX_MODEL, np.full((1, 1), 0.7 * limit)),
    )
    assert found.stable and not found.exact and not found.guarantee and "at most" not in found.statement
    assert peak < found.peak_sensitivity < long_case[1].certify_loop(0.7 * limit).peak_sensitivity
    assert not region.certify_loop(1.0001 * limit).stable
    gain, proved = region.dc_gain_interval(), long_case[1].dc_gain_interval()
    assert proved.lower < gain.lower < ARMAX_MODEL.dc_gain() < gain.upper < proved.upper and not gain.exact
    assert region.h2_error(post.map()).value == pytest.approx(region.h2_error().value, rel=0.01)


@pytest.mark.slow
def test_a_grey_boxs_intervals_are_those_of_a_grid():
    box = bs.GreyBox(
        {"pole": dist.Uniform(0, 0.99), "gain": dist.Normal(0, 5)},
        lambda pole, gain: (pole, (1 - pole) * gain, 1.0, 0),
    )
    data = lag_record(300, noise=0.3)
    region = bs.confidence_set(bs.fit(box, data))
    most, y, members = (
        240 * math.exp(region._region.threshold / 120) / (2 * math.pi * math.e),
        data.y[60:, 0],
        [],
    )
    for pole in np.linspace(0.7, 0.9, 801):
        X = np.column_stack(
            [pole ** np.arange(240), signal.lfilter([0, 1 - pole], [1, -pole], data.u[60:, 0])]
        )
        best, squares = np.linalg.lstsq(X, y)[:2]
        if (room := most - squares.item()) > 0:
            members += [
                (pole, best[1] + side * np.sqrt(room * np.linalg.inv(X.T @ X)[1, 1])) for side in (-1, 1)
            ]
    found = region.parameter_intervals()
    for name, values in zip(("pole", "gain"), np.transpose(members), strict=True):
        assert_allclose(found[name][:2], [values.min(), values.max()], atol=0.01 * np.ptp(values))
    assert_allclose(np.ravel(region.dc_gain_interval()[:2]), found["gain"][:2], rtol=2e-3)


def test_the_plots_draw_the_sets_band(long_case):
    post, region = long_case
    axes = bs.plots.bode(post, frequencies=[0.1, 0.5, 1.0], region=region, ax=Figure())
    (outer,) = [band for band in axes[0, 0].collections if band.get_label() == "95% set (guaranteed)"]
    assert outer.get_paths()[0].vertices[:, 1].max() == pytest.approx(
        20 * np.log10(region.gain_band([0.1, 0.5]).upper.max())
    )
    assert (
        len(axes[1, 0].collections) == len(bs.plots.step(post, region=region, ax=Figure()).collections) == 2
    )
