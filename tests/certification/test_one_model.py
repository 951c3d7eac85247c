"""The sequential certificate of one model, further ahead, on unseen rows and across temperatures."""

import math

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO, armax_record, lag_record, record_of
from scipy import signal, stats
from truths import least_squares

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.budget.nearby import Neighbourhood, Width
from bayes_sysid.certification.scored_rows import ScoredRows
from bayes_sysid.certification.sequential.bound import (
    Closeness,
    Rate,
    closeness_sums,
    one_model_bound,
    sequential_excess,
)
from bayes_sysid.certification.sequential.fitted import WIDTHS, certify_fitted
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.lti.predictors import further_ahead
from bayes_sysid.runtime.threads import float64

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")


def risks(errors, apart, margin, raised=1.0):
    """A model's risk at the clip 9, and its bound from the exact risk of the draws at the higher clip."""
    clip = (3 + raised * margin) ** 2
    drawn = np.minimum(((errors[None] - apart[:, :, None]) ** 2).sum(axis=-1), clip).mean()
    closeness = Closeness(*closeness_sums(apart, margin=margin, clip=clip) / apart.shape[1])
    return np.minimum((errors**2).sum(axis=-1), 9).mean(), drawn, closeness


@pytest.mark.quick
def test_the_one_model_inequality_holds_for_any_errors_and_draws():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        errors = rng.standard_t(2, (3, 4, 2)) * 10 ** rng.uniform(
            -1, 0.7
        )  # rows, equally likely outcomes, outputs
        apart = rng.standard_t(2, (rng.integers(1, 5), 3, 2)) * 10 ** rng.uniform(-2, 0.5)
        risk, drawn, closeness = risks(errors, apart, rng.uniform(0, 3))
        assert risk <= one_model_bound(drawn, closeness) * (1 + 1e-12)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("error", "apart", "weakened"),
    [(2.0, [0.5, -0.5], "spread"), (2.0, [0.5, 0.1], "squared_bias"), (3.0, [0.5, -0.5], "clip")],
)
def test_the_one_model_inequality_is_tight(error, apart, weakened):
    """It is an equality for a sure error that no draw's clip touches. A quarter less of any term breaks it."""
    errors, apart = np.full((1, 1, 1), error), np.reshape(apart, (-1, 1, 1))
    risk, drawn, closeness = risks(errors, apart, 0.5)
    assert one_model_bound(drawn, closeness) == pytest.approx(risk)
    if weakened == "clip":
        _, drawn, closeness = risks(errors, apart, 0.5, raised=0.75)
    else:
        factor = 1.25 if weakened == "spread" else 0.75**2
        closeness = closeness._replace(**{weakened: factor * getattr(closeness, weakened)})
    assert one_model_bound(drawn, closeness) < 0.99 * risk


@pytest.mark.quick
def test_the_overshoot_is_tight_and_a_diverging_draw_pays_the_clip():
    risk, drawn, closeness = risks(np.full((1, 1, 1), 2.0), np.full((1, 1, 1), 1.0), 0.0)
    assert one_model_bound(drawn, closeness) == pytest.approx(risk)
    assert one_model_bound(drawn, closeness._replace(squared_overshoot=0.75**2)) < 0.8 * risk
    assert_allclose(closeness_sums(np.full((1, 1, 1), np.nan), margin=1.0, clip=16.0), [0, 0, 16])
    assert one_model_bound(-1.0, closeness) == one_model_bound(0.1, Closeness(0, 1, 0)) == math.inf


@pytest.mark.quick
def test_the_horizon_divides_the_rows_by_no_more_than_it_must():
    """One coin decides k rows, so the k residue classes agree, and E exp f is 1 for the true risk as centre."""
    chance = 1 / 9
    odds, losses, rate = np.array([1 - chance, chance]), np.array([0.0, 9.0]), Rate(0.08, 0.0)
    margins = 1 - losses - sequential_excess(losses, rate=rate.value, centre=1.0)

    def moment(rows):  # f is the margin over what the bound charges for one nat
        return odds @ np.exp(margins / rate.terms(loss=0, excess=0, kl=1, nats=0, rows=rows)[2])

    assert moment(5 / 5) == pytest.approx(1) and moment(5 / (0.75 * 5)) > 1.005


@pytest.mark.parametrize("name", ["ss_posterior", "mimo_posterior", "fir_posterior"])
def test_errors_further_ahead_are_those_of_the_models(request, name):
    post = request.getfixturevalue(name)
    problem, data = sample_of(post).problem, post.records[0]
    rows = ScoredRows.of(problem, 120, horizon=7)
    found = np.concatenate(list(rows.errors(problem, sample_of(post).draws.spread_out(3))), axis=1)
    assert len(rows) == problem.rows - 126 == found.shape[1]
    assert_allclose(found, [(data.y - m.predict(data, 7))[-len(rows) :] for m in post.models(3)], atol=1e-8)


@pytest.mark.quick
def test_errors_accumulate_across_stretches_and_not_across_records():
    errors, effects = (
        np.random.default_rng(0).normal(size=(1, 30, 1)),
        [np.full((1, 1, 1), h) for h in (0.5, -2, 3)],
    )
    found = np.concatenate(list(further_ahead(iter(np.split(errors, [2, 11], axis=1)), effects)), axis=1)
    assert_allclose(found.ravel(), signal.lfilter([1, 0.5, -2, 3], 1, errors.ravel()))
    records = lag_record(50), lag_record(40), lag_record(30)
    assert ScoredRows.after(records, 3, 60, horizon=4).starts == (66, 19, 6)


def test_the_draws_around_a_model_have_the_density_that_they_claim(ss_posterior):
    """Then the posterior's density over theirs, averaged over them, is the normaliser."""
    sample = sample_of(ss_posterior)

    @float64
    def log_ratios():
        near = Neighbourhood.about(sample, sample.point("map"), 0.2, np.array([0.3]))
        drawn = near.shape(Budgets(sample, 0.2, 0)).draws(Width(0.5, 1.0), 3000, np.random.default_rng(0))
        return sample.log_densities(drawn.draws)[0] - drawn.log_rho, sample.normalizer(
            np.random.default_rng(1)
        )

    logs, normalizer = log_ratios()
    assert np.exp(logs - normalizer.value).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("horizon", [1, 4])
def test_the_bound_of_one_model_recomputed_from_its_draws(ss_posterior, monkeypatch, horizon):
    budgets, made, data = Budgets(sample_of(ss_posterior), 0.2, 0), [], ss_posterior.records[0]
    plain = Budgets.of
    monkeypatch.setattr(Budgets, "of", lambda self, drawn: made.append(plain(self, drawn)) or made[-1])
    found = float64(certify_fitted)(budgets, "map", 0.9, horizon)
    assert len(made) == len(WIDTHS) + 1 and found.kl == made[-1].kl  # the pilots' draws are not used again

    clip, margin, rate, centre = (found.details[key] for key in ("clip", "margin", "rate", "centre"))
    scored, higher = ScoredRows.of(budgets.sample.problem, 120, horizon), (clip**0.5 + margin) ** 2
    drawn = np.concatenate(list(scored.errors(budgets.sample.problem, made[-1].draws)), axis=1)[..., 0]
    own = (data.y - ss_posterior.map().predict(data, horizon))[119 + horizon :, 0]
    nats = found.kl + math.log(10) + sum(found.prices.values())
    U = centre - np.log1p(rate * (centre - np.minimum(drawn**2, higher))).mean() / rate
    U += nats * horizon / (rate * len(own))
    shrunk = np.clip(own - drawn, -margin, margin)
    B, V = np.sqrt((shrunk.mean(axis=0) ** 2).mean()), (shrunk**2).mean()
    T = np.sqrt(np.minimum((own - drawn - shrunk) ** 2, higher).mean())
    assert found.bound == pytest.approx((B + np.sqrt((U**0.5 + T) ** 2 - V + B**2)) ** 2, rel=1e-6)
    assert (
        rate * (higher - centre) < 1
        and margin**2 <= clip
        and sum(found.terms.values()) == pytest.approx(found.bound)
    )
    assert found.empirical == pytest.approx(np.minimum(own**2, clip).mean())

    y = data.y[119 + horizon :, 0]
    assert found.rmse == pytest.approx([found.bound**0.5])
    constant = min(np.minimum((y - level) ** 2, clip).mean() for level in (y.mean(), np.median(y)))
    assert found.fit_percent == pytest.approx(100 * (1 - (found.bound / constant) ** 0.5))
    assert found.baselines["persistence"] == pytest.approx(
        np.minimum((y - data.y[119:-horizon, 0]) ** 2, clip).mean()
    )


def test_any_model_gets_a_bound_just_above_its_own_risk(ss_posterior):
    data, fresh = ss_posterior.records[0], armax_record(20_000, seed=5)
    drawn = bs.certify(ss_posterior)
    assert bs.certify(ss_posterior, estimate="map").bound < 1.06 * drawn.bound
    for model, most in ((ARMAX_MODEL, 1.6), (least_squares(data, 2), 1.9), (bs.Model(0.5, 1, 1, 0), 2.6)):
        found = bs.certify(ss_posterior, estimate=model)
        risk = np.minimum((fresh.y - model.predict(fresh)) ** 2, found.details["clip"]).mean()
        assert risk < found.bound < most * risk and found.estimate == "model"
    assert not any("converged" in text for text in found.assumed)
    assert bs.certify(ss_posterior, estimate=bs.Model(3.0, 1, 1, 0)).vacuous

    generator = bs.Generator.from_plant(ARMAX_MODEL)
    assert 0.09 < bs.certify(ss_posterior, "spectral", ARMAX_MODEL, generator=generator).bound < 0.19
    with pytest.raises(bs.DataError, match="same channels"):
        bs.certify(ss_posterior, estimate=TWO_BY_TWO)
    with pytest.raises(ValueError, match="from_scipy"):
        bs.certify(ss_posterior, estimate=ARMAX_MODEL.to_scipy())


def test_a_printed_certificate_is_short_and_the_rest_is_one_call_away(mimo_posterior):
    found = bs.certify(mimo_posterior, estimate="map")
    lines = str(found).splitlines()
    assert lines[0].startswith("With probability at least 95%") and len(lines) <= 10
    assert all(name in found.breakdown() and name not in str(found) for name in found.terms)
    assert_allclose(np.square(np.multiply(found.rmse, found.weights)), found.bound)


def test_a_loop_is_held_against_a_longer_horizon():
    r, e = np.random.default_rng(0).normal(size=(2, 1000))
    y = signal.lfilter([0, 0.2], [1, -0.2], r) + signal.lfilter([0.3], [1, -0.2], e)
    data, model = bs.Data(y, 0.2 * r - 0.6 * y), bs.Model(0.8, 1, 1, 0, 0.8)
    assert bs.certify(model, data=data).guarantee
    with pytest.warns(bs.SysIdWarning, match="looks like feedback"):
        assert not bs.certify(model, data=data, horizon=3).guarantee


@pytest.mark.quick
def test_the_bound_on_unseen_rows_by_hand():
    data = armax_record(520, seed=4)
    found = bs.certify(ARMAX_MODEL, data=data, horizon=3)
    errors = (data.y - ARMAX_MODEL.predict(data, 3))[:, 0]
    clip, rate, centre = (found.details[key] for key in ("clip", "rate", "centre"))
    assert clip == pytest.approx(9 * np.mean(errors[20:120] ** 2)) and found.rows == 398 and found.kl == 0
    losses, nats = np.minimum(errors[122:] ** 2, clip), math.log(20) + sum(found.prices.values())
    assert found.bound == pytest.approx(
        centre - np.log1p(rate * (centre - losses)).mean() / rate + 3 * nats / (398 * rate)
    )
    variance = 0.09 * (1 + 0.9**2 + (1.4 * 0.9 - 0.4125) ** 2)
    assert stats.chi2(1, scale=variance).expect(lambda x: min(x, clip)) < found.bound < 1.6 * variance

    changed = bs.Data(np.vstack([data.y[:120], 1.02 * data.y[120:]]), data.u)
    assert bs.certify(ARMAX_MODEL, data=changed, horizon=3).details["clip"] == clip
    with pytest.raises(ValueError, match="data=test"):
        bs.certify(ARMAX_MODEL)
    with pytest.raises(bs.NotApplicableError, match="too few"):
        bs.certify(ARMAX_MODEL, data=data, horizon=200)


def test_rows_that_a_model_has_seen_give_no_guarantee(ss_posterior):
    train, test = ss_posterior.records[0], armax_record(seed=1)
    one, other = (
        bs.certify(ss_posterior.map(), data=test),
        bs.certify(ss_posterior, estimate="map", data=test),
    )
    assert one.guarantee and one.bound == other.bound < bs.certify(ss_posterior, data=[test]).bound
    for subject, rows in ((ss_posterior.map(), train[333:]), (ss_posterior, [test, train])):
        with pytest.warns(bs.SysIdWarning, match="fitted to some of these rows"):
            assert not bs.certify(subject, data=rows).guarantee


@pytest.mark.quick
def test_models_from_other_libraries():
    lag = 2 * (1 - np.exp(-np.arange(6) * 0.1 / 3))
    for model in (
        bs.Model.from_control(control.tf([2], [3, 1]), dt=0.1),
        bs.Model.from_scipy(signal.lti([2], [3, 1]), dt=0.1),
    ):
        assert_allclose(model.step(6).ravel(), lag, atol=1e-12)
    for back in (
        bs.Model.from_control(TWO_BY_TWO.to_control()),
        bs.Model.from_scipy(TWO_BY_TWO.to_scipy(), K=TWO_BY_TWO.K),
    ):
        assert_allclose(back.impulse(5), TWO_BY_TWO.impulse(5))
    table = control.tf(
        [[[1], [2]], [[3], [4]]], [[[1, -0.5], [1]], [[1, 0], [1, 0.2]]], 0.5, inputs=["a", "b"]
    )
    model = bs.Model.from_control(table, y_offset=[1, 2])
    assert_allclose(model.impulse(3), [[[0, 2], [0, 0]], [[1, 0], [3, 4]], [[0.5, 0], [0, -0.8]]], atol=1e-12)
    assert (model.dt, model.input_names, model.output_names) == (0.5, ("a", "b"), ("y0", "y1"))
    assert bs.Model.from_control(control.tf(3, 1)).dc_gain() == 3
    with pytest.raises(ValueError, match="continuous time"):
        bs.Model.from_scipy(signal.lti([2], [3, 1]))


def test_compare_takes_models_and_a_horizon(mimo_posterior):
    test = record_of(TWO_BY_TWO, 200, seed=4)
    scores = bs.compare(mimo_posterior, test, horizon=5, models={"truth": TWO_BY_TWO}, start=40)
    alone, y = bs.compare(TWO_BY_TWO, test, horizon=5, start=40), test.y[40:]
    errors = y - TWO_BY_TWO.predict(test, 5)[40:]
    for found, name in ((scores, "truth"), (alone, "model")):
        assert_allclose(
            found.k_step[name], 100 * (1 - np.sqrt((errors**2).mean(axis=0)) / y.std(axis=0)), atol=1e-6
        )
    noise = stats.multivariate_normal(cov=TWO_BY_TWO.noise_cov)
    assert alone.log_score["model"] == pytest.approx(noise.logpdf(y - TWO_BY_TWO.predict(test)[40:]).mean())
    assert_allclose(
        scores.k_step_persistence,
        100 * (1 - np.sqrt(((y - test.y[35:-5]) ** 2).mean(axis=0)) / y.std(axis=0)),
    )
    assert "5-step fit %" in str(scores) and (scores.k_step["map"] < scores.one_step["map"]).all()


def test_a_sweep_pays_for_its_choice(tmp_path):
    from matplotlib.figure import Figure

    structure, train, test = (
        bs.FIR(12, scale=0.5, decay=0.7),
        lag_record(noise=0.3),
        lag_record(seed=1, noise=0.3),
    )
    sweep = bs.temperature_sweep(structure, train, [2000, 3, 1e7], test=test)
    table = sweep.to_frame().set_index(["inverse_temperature", "estimate"])
    assert (
        sweep.best.inverse_temperature == 2000
        and len(table) == 12
        and (table["held_out"] < table["bound"])[2000].all()
    )
    assert (
        table["bound"][3, "map"] < table["bound"][3, "posterior"]
        and table["kl"][1e7, "posterior"] > table["kl"][2000, "posterior"]
    )
    assert table["held_out"][2000, "map"] == pytest.approx(
        bs.compare(sweep.best, test).mean_squared_error["map"].item()
    )
    assert len({row.certificate.details["clip"] for row in sweep.rows}) == 1
    for row in sweep.rows:
        prices = row.certificate.prices
        assert prices["the choice of temperature"] + prices["the choice of estimate"] == pytest.approx(
            math.log(12)
        )

    bs.save(sweep.best, tmp_path / "best.nc")
    plain = bs.fit(structure, train, inverse_temperature=2000)
    for estimate in ("posterior", "map"):
        paid, unpaid = (
            bs.certify(post, estimate=estimate) for post in (bs.load(tmp_path / "best.nc"), plain)
        )
        assert paid.prices["the choice of temperature"] == math.log(3) and paid.bound > unpaid.bound
    axes = bs.plots.temperature(sweep, ax=Figure())
    assert_allclose(axes[1, 0].lines[0].get_ydata(), table["bound"][:, "map"])
