"""Records with gaps, spikes and slow noise, from the fit to everything that is done with it."""

import re
import warnings
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import flat
from matplotlib.figure import Figure
from plants import ARMAX_MODEL, armax_record, lag_record, with_holes
from scipy import signal, stats

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.scored_rows import ScoredRows
from bayes_sysid.certification.sets.level_set import LevelSet
from bayes_sysid.certification.sets.search.slices import Slices, slices_of
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.faults import with_faults_set_aside
from bayes_sysid.inference.guide import expected_outputs, with_guide
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.runtime.batches import map_rows

SPIKES = [40, 41, 200, 333, 590]


def spiked(record, rows=SPIKES, value=60.0):
    y = record.y.copy()
    y[rows] = value
    return bs.Data(y, record.u, gaps="keep")


@pytest.fixture(scope="module")
def robust():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.ConvergenceWarning)  # so few draws cannot pass
        return bs.fit(
            bs.StateSpace(2), spiked(with_holes(armax_record(), 0.2)), robust=True, chains=1, draws=200
        )


@pytest.mark.slow
def test_a_robust_fit_finds_the_spikes_and_the_plant(robust, ss_posterior):
    assert robust.outliers[0].tolist() == SPIKES and robust.diagnostics.r_hat < 1.1
    assert (robust.records[0].y[SPIKES] == 60).all() and ss_posterior.outliers[0].size == 0
    longer = bs.fit(
        bs.StateSpace(2), robust.records[0], robust=True, draws=1000
    )  # the widths differ by only 4%
    taps, clean = (flat(post, "impulse_response")[..., 0, 0] for post in (longer, ss_posterior))
    assert (np.abs(taps.mean(axis=0) - ARMAX_MODEL.impulse(31)[1:, 0, 0]) < 4 * taps.std(axis=0)).all()
    assert 1.0 < taps[:, :5].std(axis=0).mean() / clean[:, :5].std(axis=0).mean() < 1.5  # a fifth is missing


@pytest.mark.slow
def test_scores_and_bands_run_through_the_gaps(robust):
    y = armax_record(seed=5).y.copy()
    y[300:320], y[-6:] = np.nan, np.nan
    test = spiked(with_holes(bs.Data(y, armax_record(seed=5).u, gaps="keep"), 0.3), [100])
    band, free = bs.predict(robust, test), bs.simulate(robust, test)
    width = (band.upper - band.lower)[:, 0]
    assert np.isfinite(width).all() and 0.85 < band.coverage[0] < 0.95 and "row 100" in band.notes[0]
    assert (
        width[319] == pytest.approx((free.upper - free.lower)[319, 0], rel=0.02)
        and width[319] > 1.5 * width.min()
    )
    ahead = bs.forecast(robust, test[:-1], test.u[-1:])
    assert (ahead.mean[0, 0], ahead.upper[0, 0]) == pytest.approx(
        (band.mean[-1, 0], band.upper[-1, 0]), abs=1e-3
    )

    scores = bs.compare(robust, test, start=100)
    kept = ~np.isnan(test.y[:, 0]) & (np.arange(600) > 100)
    errors = (test.y - robust.map().predict(spiked(test, [100], np.nan)))[kept]
    assert scores.mean_squared_error["map"] == pytest.approx((errors**2).mean())
    assert -0.6 < scores.log_score["map"] < 0.05 - stats.norm(0, 0.3).entropy()


def test_a_certificate_counts_every_spike_and_its_reference_sees_none_of_the_later_ones(robust):
    found, record = bs.certify(robust, estimate="map"), robust.records[0]
    scored = ~np.isnan(record.y[:, 0]) & (np.arange(600) >= 120)
    errors = (record.y - robust.map().predict(record, robust=True))[scored]
    assert found.rows == scored.sum() and (errors**2 > 1000).sum() == 3
    assert found.empirical == pytest.approx(np.minimum(errors**2, found.trivial).mean(), rel=1e-6)
    assert found.empirical < found.bound < 2.5 * found.empirical and found.informative
    lead_in = Budgets(sample_of(robust), 0.2, 0).reference.lead_in
    assert lead_in.learned.repairs[0].rows.tolist() == [40, 41] and len(lead_in.records[0]) == 120
    for refused in (
        lambda: bs.confidence_set(robust),
        lambda: bs.certify(robust, "spectral", error_peak=1, error_memory=1),
    ):
        with pytest.raises(bs.NotApplicableError, match="spikes"):
            refused()


@pytest.mark.parametrize("horizon", [1, 3])
def test_certified_predictions_read_no_later_output(robust, horizon):
    sample, record = sample_of(robust), robust.records[0]
    y = record.y.copy()
    y[400:] += 0.5
    moved = replace(sample.problem, records=(bs.Data(y, record.u, gaps="keep"),))
    errors = [
        next(ScoredRows.of(p, 0, horizon).errors(p, sample.point("map")))[0, :, 0]
        for p in (sample.problem, moved)
    ]
    rows = np.flatnonzero(~np.isnan(y[:, 0]) & (np.arange(600) >= horizon - 1))
    change = errors[1] - errors[0] - 0.5 * (rows >= 400)
    assert np.abs(change[rows < 400 + horizon]).max() < 1e-9 < 0.05 < np.abs(change).max()


def test_it_is_saved_shown_and_given_to_arviz(robust, tmp_path):
    bs.save(robust, tmp_path / "fit.nc")
    again = bs.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(again.records[0].y, robust.records[0].y)
    assert again.outliers[0].tolist() == SPIKES
    assert bs.evidence(again, samples=100) == bs.evidence(robust, samples=100)
    marks = [
        line for line in np.ravel(bs.plots.data(robust, ax=Figure()))[0].lines if line.get_marker() == "x"
    ]
    assert marks[0].get_xdata().tolist() == SPIKES
    likelihood = bs.to_arviz(robust, prior_draws=5, thin=10)["log_likelihood"]["y"]
    assert (
        likelihood.sizes["row"] == np.isfinite(robust.records[0].y).sum() - 5
        and np.isfinite(likelihood).all()
    )


@pytest.mark.slow
def test_without_robust_the_fit_names_the_rows_in_outputs_and_inputs():
    record = armax_record()
    with pytest.warns(
        bs.SysIdWarning, match=r"'y0' has spikes at rows 40, 41, 200, 333 and 590\. .*robust=True"
    ):
        bs.fit(bs.StateSpace(2), spiked(record), robust=False)
    u = record.u.copy()
    u[77] = 100
    with pytest.warns(bs.SysIdWarning, match="input 'u0' has spikes at row 77"):
        bs.fit(bs.StateSpace(2), bs.Data(record.y, u), robust=False)
    post = bs.fit(bs.StateSpace(2), bs.Data(record.y, u))
    assert post.outliers[0].tolist() == [77]
    assert post.map().dc_gain() == pytest.approx(ARMAX_MODEL.dc_gain(), rel=0.1)


def test_a_few_spikes_in_a_long_record_are_filled_in_so_that_it_stays_quick():
    clean = lag_record(4000)
    problem = with_faults_set_aside(build_problem(bs.FIR(20), spiked(clean, [50, 3000])))
    assert problem.robust and not problem.has_gaps and np.abs(problem.cleaned[0].y - clean.y).max() < 0.25
    assert with_faults_set_aside(build_problem(bs.FIR(20), spiked(clean[:600], [50]))).has_gaps


def test_a_jump_is_taken_out_of_the_fit_and_of_later_scores_but_not_of_the_certificate(
    fir_posterior, tmp_path
):
    clean = lag_record()
    data = bs.Data(clean.y + 30 * (np.arange(500) >= 210)[:, None], clean.u)
    post = bs.fit(bs.FIR(20), data)
    bs.save(post, tmp_path / "fit.nc")
    (fault,) = bs.load(tmp_path / "fit.nc").faults
    assert (fault.kind, fault.rows.tolist()) == ("jump", [210]) and "another level at row 210" in repr(post)
    assert post.mep().dc_gain() == pytest.approx(fir_posterior.mep().dc_gain(), rel=0.01)
    assert bs.compare(post, data).simulation["map"] > 90 and post.outliers[0].size == 0
    found = bs.certify(post, estimate="map")
    assert found.rows == bs.certify(fir_posterior).rows and found.empirical > 0.2 * found.trivial


def test_a_pulse_that_the_plant_answers_is_no_spike():
    record, pulse = armax_record(), 100.0 * (np.arange(600) == 77)[:, None]
    answered = bs.Data(record.y + ARMAX_MODEL.simulate(bs.Data(pulse, pulse), 0), record.u + pulse)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        bs.fit(bs.StateSpace(2), answered)
        assert bs.fit(bs.StateSpace(2), answered, robust=True).outliers[0].size == 0


def test_a_left_out_value_has_the_mean_and_variance_of_a_first_order_process():
    model, y = bs.Model(0.8, np.zeros((1, 0)), 1, np.zeros((1, 0)), 0.8, noise_cov=0.25), lag_record(50).y
    mean, variance = expected_outputs(model, spiked(bs.Data(y), [20], np.nan))
    rows = np.array([10, 20, 30])
    np.testing.assert_allclose(mean[rows], 0.8 * (y[rows - 1] + y[rows + 1]) / 1.64, rtol=1e-5)
    np.testing.assert_allclose(variance[rows], 0.25 / 1.64, rtol=1e-5)


def test_a_model_that_fills_a_gap_with_wild_values_is_no_guide():
    problem, rng = build_problem(bs.StateSpace(2), with_holes(armax_record(), 0.3)), np.random.default_rng(0)
    assert len(with_guide(problem, ARMAX_MODEL, rng).learned.guide[0]) == np.isnan(problem.outputs).sum()
    assert with_guide(problem, replace(ARMAX_MODEL, B=1e4 * ARMAX_MODEL.B), rng).learned.guide is None


@pytest.mark.slow
def test_residual_tests_keep_their_level_and_their_power_with_gaps():
    def verdicts(model, seed, sparse):
        record = armax_record(1400, seed)
        weekly = spiked(record, np.arange(1400) % 7 > 0, np.nan)
        checks = bs.check_residuals(model, weekly if sparse else with_holes(record, 0.4, seed))
        return checks.white, checks.uncorrelated

    A, B, C, D = ARMAX_MODEL.plant
    for sparse in (False, True):
        assert np.mean([verdicts(ARMAX_MODEL, seed, sparse) for seed in range(40)]) >= 0.95
        assert not verdicts(bs.Model(A, 0.8 * B, C, D, ARMAX_MODEL.K), 0, sparse)[1]
    assert not verdicts(bs.Model(A, B, C, D), 0, False)[0]


def test_a_sparse_fir_fit_and_its_set_are_those_of_the_measured_rows():
    record = with_holes(lag_record(2000, noise=0.2), 0.95)
    structure, options = bs.FIR(30, "ridge", scale=0.5), {"offset": False, "inverse_temperature": 900.0}
    post = bs.fit(structure, record, **options)
    rows = np.flatnonzero(~np.isnan(record.y[29:, 0])) + 29
    X, weight = record.u[rows[:, None] - np.arange(30), 0], 2 * 900 / len(rows)
    taps = np.linalg.solve(weight * X.T @ X + 4 * np.eye(30), weight * X.T @ record.y[rows, 0])
    np.testing.assert_allclose(post.mep().impulse(30)[:, 0, 0], taps, atol=1e-9)
    region = bs.confidence_set(post, noise_std=0.25)
    assert region._region.rows == np.sum(rows >= 29 + int(0.2 * 1971))
    assert region.contains(bs.Model(0.8, 0.5, 1, 0)) and not region.contains(bs.Model(0.8, 0.9, 1, 0))


@pytest.mark.slow
def test_a_drift_widens_the_gain_until_it_holds_the_truth(tmp_path):
    rng = np.random.default_rng(3)
    u = np.repeat(rng.choice([-1.0, 1.0], 20), 30)
    y = (
        signal.lfilter([0, 0.3], [1, -0.8], u)
        + np.cumsum(0.04 * rng.normal(size=600))
        + 0.1 * rng.normal(size=600)
    )
    post = bs.fit(bs.StateSpace(1, "output"), bs.Data(y, u), disturbance="drift")
    gain, model = post.summary(0.99).loc["dc_gain[y0, u0]"], post.map()
    assert gain.lower < 1.5 < gain.upper and np.median(flat(post, "drift_ratio")) == pytest.approx(
        0.4, rel=0.25
    )
    assert (
        model.order == 2
        and model.poles() == pytest.approx([0.8], abs=0.02)
        and model.to_scipy().A.shape == (1, 1)
    )
    sample = sample_of(post)
    own = next(sample.problem.residuals(sample.point("map")))[0] * sample.problem.output_scale
    np.testing.assert_allclose((y[:, None] - model.predict(post.records[0]))[150:], own[150:], atol=1e-8)
    bs.save(post, tmp_path / "fit.nc")
    found = bs.certify(bs.load(tmp_path / "fit.nc"))
    assert bs.check_residuals(post).white and found.kl < 40 and found.bound < 1.6 * found.empirical


@pytest.mark.slow
def test_a_stochastic_box_reports_its_parameters_and_their_functions(tmp_path):
    priors = {"pole": dist.Uniform(0.5, 1.0), "gain": dist.Normal(), "process": dist.LogNormal(-2.0, 1.0)}
    derived = {"steady": lambda pole, gain: gain / (1 - pole)}
    box = bs.GreyBox(
        priors, lambda pole, gain, process: (pole, gain, 1, 0, process**2, 0.01), derived=derived
    )
    u, w, v = np.random.default_rng(0).standard_normal((3, 300))
    post = bs.fit(box, bs.Data(signal.lfilter([0, 1], [1, -0.8], 0.5 * u + 0.2 * w) + 0.1 * v, u))
    table = post.summary(0.99)
    for name, truth in {"pole": 0.8, "process": 0.2, "steady": 2.5}.items():
        assert table.lower[name] < truth < table.upper[name] < 1.4 * truth
        printed = re.search(rf"{name}: ([\d.]+)", str(post))
        assert float(printed[1]) == pytest.approx(np.median(flat(post, name)), rel=2e-3)
    np.testing.assert_allclose(flat(post, "steady"), flat(post, "dc_gain")[:, 0, 0])
    bs.report(post, tmp_path / "page.html", certificate=bs.certify(post.map(), data=lag_record()))
    shown = re.search(r"<td>steady</td><td>([\d.]+)", (tmp_path / "page.html").read_text())
    assert float(shown[1]) == pytest.approx(np.median(flat(post, "steady")), abs=1e-3)


@pytest.mark.quick
def test_what_cannot_take_gaps_or_a_disturbance_says_so():
    record, kernel = with_holes(lag_record(), 0.3), bs.KernelRegression(nb=1, length_scale=1.0)
    for call in (bs.fit, bs.kernel_ridge, lambda _, data: bs.Generator.from_data(data)):
        with pytest.raises(bs.NotApplicableError, match='gaps="split"'):
            call(kernel, record)
    with pytest.raises(ValueError, match="not for a kernel regression"):
        bs.fit(kernel, lag_record(), disturbance="drift")
    with pytest.raises(bs.DataError, match="only 3 measured values"):
        bs.fit(bs.StateSpace(1), spiked(lag_record(), slice(3, None), np.nan))
    with pytest.raises(ValueError, match="function in `derived` failed"):
        bs.fit(
            bs.GreyBox({"a": dist.Normal()}, lambda a: (a, 1, 1, 0), derived={"b": lambda c: jnp.exp(c)}),
            record,
        )
    assert build_problem(bs.StateSpace(1), record, disturbance="coloured").design.structure == bs.StateSpace(
        1
    )


def test_an_output_error_set_searches_the_measured_rows_alone():
    record = with_holes(lag_record(120), 0.3)
    seen, problem = ~np.isnan(record.y[:, 0]), build_problem(bs.StateSpace(1, "output"), record)
    region = LevelSet(problem, 0, 0.05, 100.0)
    slices = slices_of(region, "recursion", np.eye(1), np.ones(1))
    member = map_rows(Slices.member, slices, np.array([[0.35, 0.0, 1.0]]))
    pole = member.template.A[0, 0, 0]
    columns = [signal.lfilter([0, 1], [1, -pole], record.u[:, 0]), pole ** np.arange(120), np.ones(120)]
    least = np.linalg.lstsq(np.transpose(columns)[seen], record.y[seen, 0])[1][0]
    assert region.rows == seen.sum() and member.room[0] == pytest.approx(100 - least / 2 / 0.05**2)
