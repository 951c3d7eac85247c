"""A step test from the fit to a controller, and the baseline before a single step."""

import warnings
from dataclasses import replace

import control
import numpy as np
import pytest
from helpers import altered, flat, unconverged
from matplotlib.figure import Figure
from plant_tests import Path, TruePlant, simulated
from scipy import optimize

import bayes_sysid as bs
from bayes_sysid.core.given import SELECTION
from bayes_sysid.data.excitation import opens_with_a_lone_step
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.cautions import lost_baseline
from bayes_sysid.inference.exploration import explore
from bayes_sysid.inference.posterior import sample_of

DT, TRUE = 2.0, Path(-1.5, 17.4, (30.0,))  # in rows


def step_test(rows=600):
    rng = np.random.default_rng(0)
    u = np.repeat([0, 1, -0.5, 0.7, 0, -1], 100)[:rows]
    noise = 0.002 * rng.normal(size=rows).cumsum() + 0.02 * rng.normal(size=rows)
    return bs.Data(50 + TRUE.response(u) + noise, 30 + u, DT, output_names=["level"], input_names=["valve"])


@pytest.fixture(scope="module")
def post():
    return bs.fit(bs.ProcessModel(1), step_test())


def test_the_parameters_come_back_by_name_in_the_records_units(post, tmp_path):
    assert post.diagnostics.converged
    for name, value in {"gain": -1.5, "dead_time": 17.4 * DT, "time_constant": 30 * DT}.items():
        draws = flat(post, name)
        assert abs(draws.mean() - value) < 3 * draws.std() < 0.1 * abs(value)
        assert f"{name}[level, valve]" in post.summary().index and f"{name}[level, valve]: " in str(post)
    assert post.idata["posterior"]["time_constant"].dims == ("chain", "draw", "output", "input", "lag_number")
    found = bs.dynamics(post, draws=50)
    assert np.median(found.settling_time) == pytest.approx(DT * (17.4 + 30 * np.log(50)), rel=0.05)

    bs.save(post, tmp_path / "fit.nc")
    again = bs.load(tmp_path / "fit.nc")
    assert again.structure == bs.ProcessModel(1) and again.summary().equals(post.summary())
    np.testing.assert_array_equal(again.map().predict(step_test()), post.map().predict(step_test()))


@pytest.mark.slow
def test_the_report_the_certificate_and_the_set(post, tmp_path):
    certificate = bs.certify(post)
    assert 0.02**2 < certificate.bound < 2 * 0.02**2
    bs.report(post, tmp_path / "report.html", certificate=certificate)
    assert "dead_time[level, valve]" in (page := (tmp_path / "report.html").read_text()) and "exp(-3" in page

    region = bs.confidence_set(post)
    for name, (lower, upper, _) in region.parameter_intervals().items():
        draws = flat(post, name)
        assert lower < draws.min() and draws.max() < upper and upper - lower < 0.5 * abs(draws.mean())
    best = post.map()
    assert region.contains(best) and not region.contains(replace(best, B=1.5 * best.B))


def test_the_tuned_controller_is_near_the_best_for_the_true_plant(post):
    pi = bs.tune_pi(post, 1.6, 0.9, draws=100)
    gains, rates, plant = np.array([pi.gain]), np.array([pi.integral_gain * DT]), TruePlant([[TRUE]])
    assert 1.5 < plant.peak(gains, rates) <= 1.6 and 0.85 < rates / plant.best_rates(gains, rates) < 1
    for controller in (pi, pi.to_control(), control.tf([pi.gain, pi.integral_gain], [1, 0])):
        loop = bs.closed_loop(post, controller, draws=20)
        np.testing.assert_allclose(loop.peak_sensitivity, pi.peak_sensitivity[::5], rtol=1e-3)
    assert 0.9 <= pi.probability == np.mean(pi.peak_sensitivity <= 1.6) < 1
    assert bs.plots.loop_step(loop, ax=Figure()).lines[1].get_ydata()[-1] == pytest.approx(1, abs=0.02)


def test_the_tuner_warns_of_a_wide_posterior_and_of_failed_checks(post):
    def with_gains(factors):
        chains = sample_of(post).chains
        coefficients = chains.coefficients.copy()
        coefficients[..., 0] *= np.random.default_rng(0).choice(factors, coefficients.shape[:2])
        return altered(post, chains=replace(chains, coefficients=coefficients))

    with pytest.warns(bs.SysIdWarning, match="too wide: the controller has only"):
        assert bs.tune_pi(with_gains([1, 1, 1, 4]), draws=40).gain < 0
    with pytest.warns(bs.SysIdWarning, match="too wide: no controller"):
        assert bs.tune_pi(with_gains([1, 1, 1, -1]), draws=40).gain == 0
    with pytest.warns(bs.SysIdWarning, match="failed a check.*not converged"):
        bs.tune_pi(unconverged(post), draws=20, force=True)


def test_two_loops_are_paired_and_tuned_together(mimo_posterior):
    with warnings.catch_warnings():
        warnings.simplefilter("error", bs.SysIdWarning)
        both = bs.tune_pi(mimo_posterior, 1.5, 0.8, draws=10)
        one = bs.tune_pi(mimo_posterior, 1.5, 0.8, output="y1", input=1, draws=10)
    relative = bs.dynamics(mimo_posterior, draws=10).positive_relative_gain
    assert all(relative[int(y[1]), int(u[1])] == 1 for y, u in both.loops) and one.loops == (("y1", "u1"),)
    found = bs.closed_loop(mimo_posterior, both, draws=10).peak_sensitivity
    np.testing.assert_allclose(found, both.peak_sensitivity, rtol=2e-3)
    assert found.max() == pytest.approx(1.5, abs=0.01)
    assert bs.closed_loop(mimo_posterior, one, draws=10).stable.all()


@pytest.mark.slow
def test_the_baseline_before_a_single_step_is_used_or_missed_aloud():
    u = 1.0 * (np.arange(300) >= 10)
    data = bs.Data(
        5 + Path(2.0, 20, (60.0,)).response(u) + 0.02 * np.random.default_rng(0).normal(size=300), u
    )
    structures = [bs.StateSpace(1, "output", delay=delay) for delay in (10, 20, 30)]
    assert "row 10, but the first 20 rows" in lost_baseline(
        build_problem(structures[1], data, initial_state="estimate")
    )
    assert not lost_baseline(build_problem(bs.StateSpace(1, delay=2), data))
    assert not lost_baseline(build_problem(structures[1], step_test()))
    assert build_problem(bs.FIR(30), data).design.steady
    with warnings.catch_warnings():
        warnings.simplefilter("error", bs.SysIdWarning)
        best = bs.select(structures, data).best
    found = bs.dynamics(best, draws=50)
    assert best.structure.delay == 20
    mixed = bs.select([structures[2], bs.ProcessModel(1)], data, disturbance="white").best
    prices = sample_of(mixed).problem.prices
    assert mixed.structure == bs.ProcessModel(1) and prices[SELECTION] == prices[
        "the kind of start"
    ] == np.log(2)
    np.testing.assert_allclose(
        [np.median(found.dc_gain), np.median(found.time_constants)], [2, 60], rtol=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("level", [False, True])
def test_a_lone_step_is_not_put_down_to_the_start_when_a_lag_is_missing(level, tmp_path):
    u = 1.0 * (np.arange(200) >= 10)
    true = Path(0.02, 3, (20.0,), integrator=True) if level else Path(2.0, 3, (100.0, 20.0))
    drift = -0.01 * level * np.arange(200)
    data = bs.Data(5 + true.response(u) + drift + 0.01 * np.random.default_rng(0).normal(size=200), u)
    structure = bs.ProcessModel(1 - level, integrator=level)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.ConvergenceWarning)
        fitted = bs.fit(structure, data, disturbance="white", chains=2, draws=100)

    def errors(x):
        path = Path(x[1], x[2], () if level else (x[3],), integrator=level)
        return (x[0] + path.response(u) + level * x[3] * np.arange(200) - data.y[:, 0])[1:]  # the rows fitted

    _, gain, dead_time, last = optimize.least_squares(errors, [5, true.gain, 20.5, 0 if level else 100]).x
    for name, value in {"gain": gain, "dead_time": dead_time}.items():
        low, high = np.quantile(flat(fitted, name), [0.05, 0.95])
        assert 0.9 * value < low < value < high < 1.1 * value
    assert "from a steady start" in str(fitted)
    assert sample_of(fitted).problem.prices["the kind of start"] == np.log(2)
    if level:
        assert fitted.map().u_offset == pytest.approx(-last / gain, abs=0.05)
    bs.save(fitted, tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        bs.load(tmp_path / "fit.nc").map().simulate(data), fitted.map().simulate(data)
    )
    assert "only step" in lost_baseline(build_problem(structure, data, initial_state="estimate"))
    assert not lost_baseline(sample_of(fitted).problem)


@pytest.mark.slow
def test_the_descent_stays_with_the_dead_times_that_the_grid_found():
    trial = simulated("column", 113)  # a dead time of 23 rows has a false valley at 9
    found = explore(
        build_problem(trial.structure, trial.data), np.random.default_rng(0)
    ).model.to_continuous()
    np.testing.assert_allclose(found.dead_times, [[p.dead_time for p in row] for row in trial.paths], atol=1)


@pytest.mark.slow
def test_the_end_of_an_outage_is_not_taken_for_a_late_answer():
    trial = simulated("historian", 139)  # an outage hides most of the answer to the largest step
    found = explore(build_problem(trial.structure, trial.data, robust=True), np.random.default_rng(139))
    truth = trial.paths[0][0].step(200)
    np.testing.assert_allclose(found.model.step(200)[:, 0, 0], truth, atol=0.05 * abs(truth[-1]))


def test_what_counts_as_a_lone_step():
    rows, rng = np.arange(200), np.random.default_rng(0)
    step, pulse = 1.0 * (rows >= 10), 1.0 * ((rows >= 5) & (rows < 80))
    cases = [
        ([step], True),
        ([step + 0.03 * rng.normal(size=200)], True),
        ([step - (rows >= 190)], True),
        ([step, 1.0 * (rows % 100 >= 50)], True),
        ([pulse], False),
        ([1.0 * (rows >= 100), pulse], False),
        ([1.0 * rows], False),
        ([1.0 * (rows >= 190)], False),
    ]
    for inputs, expected in cases:
        assert opens_with_a_lone_step(bs.Data(rng.normal(size=200), np.transpose(inputs))) == expected


def test_the_bode_plot_shows_the_record_and_where_the_input_was_silent(post):
    gain, _ = bs.plots.bode(post, spectrum=True, ax=Figure())[:, 0]
    lines, measured = {line.get_label(): line for line in gain.lines}, bs.spectrum(step_test())
    (where, dots), model = lines["the record"].get_data(), lines["MAP"].get_data()
    assert np.abs(dots - np.interp(where, *model))[:5].max() < 3
    slow = bs.Data(step_test().y, np.sin(0.1 * np.arange(600)), DT)
    for data, silent in (
        (slow, True),
        (bs.Data(slow.y, np.random.default_rng(0).normal(size=600), DT), False),
    ):
        other = altered(post, problem=replace(sample_of(post).problem, records=(data,)))
        labels = [patch.get_label() for patch in bs.plots.bode(other, ax=Figure())[0, 0].collections]
        assert ("no input power" in labels) == silent
    with pytest.raises(bs.DataError, match="same channels"):
        bs.plots.bode(other, spectrum=measured, ax=Figure())
