"""A recursion of the user's own with gaps, faults and a disturbance. A linear one must agree with its matrices."""

import tracemalloc
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from own_structures import SaturatedLag
from plants import lag_record, with_holes
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.certification.scored_rows import ScoredRows
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.faults import what_the_fit_did
from bayes_sysid.runtime.threads import float64
from bayes_sysid.solvers.choice import build_solver


class Matrices:
    initial_std = 1.0

    def __init__(self, correction=0.0):
        self.correction = correction

    def prior(self, dims):
        return numpyro.sample("pole", dist.Uniform(0.3, 0.9)), numpyro.sample("gain", dist.Normal(1.0, 0.3))

    def predictor(self, params, dims):
        return bs.LinearPredictor(A=params[0], B=params[1], C=1.0, K=self.correction)


class Recursion(Matrices):
    def predictor(self, params, dims):
        def update(x, y, u):
            simulated = params[0] * x + params[1] * u
            return simulated + self.correction * (y - x) if self.correction else simulated

        return bs.Predictor(jnp.zeros(1), lambda x, u: x, update)


def saturated_record(seed, rows=600):
    """The limit is 0.8, the gain 2 and the pole 0.8. The level drifts slightly."""
    levels, white, steps = np.random.default_rng(seed).standard_normal((3, rows))
    u = levels[np.arange(rows) // 20]
    y = signal.lfilter([0, 0.4], [1, -0.8], 0.8 * np.tanh(u / 0.8))
    return bs.Data(y + 0.05 * white + 0.01 * steps.cumsum(), u)


@pytest.fixture(scope="module", params=["drift", pytest.param("coloured", marks=pytest.mark.slow)])
def twins(request):
    record = with_holes(lag_record(120), 0.3)
    options = {"disturbance": request.param, "robust": False, "offset": True}
    problems = [build_problem(kind(), record, **options) for kind in (Matrices, Recursion)]
    return record, problems, draw_from_prior(problems[0], np.random.default_rng(0), 3)


@float64
def test_the_density_across_gaps_is_that_of_the_matrices(twins):
    _, problems, draws = twins
    linear, recursive = (
        build_solver(problem, problem.design.evaluator, collapse=False).log_densities(draws)[0]
        for problem in problems
    )
    assert_allclose(recursive, linear, rtol=1e-7)


@pytest.mark.parametrize("horizon", [1, 4, None])
def test_runs_and_their_variances_are_those_of_the_matrices(twins, horizon):
    record, problems, draws = twins
    linear, recursive = (problem.models(draws)[0] for problem in problems)
    state = np.linspace(-1, 1, linear.order)
    runs = [
        m.predict(record, horizon, state) if horizon else m.simulate(record, state)
        for m in (linear, recursive)
    ]
    assert_allclose(*runs, atol=1e-8)
    assert_allclose(recursive.noise_variance(50, horizon), linear.noise_variance(50, horizon))
    assert_allclose(recursive.linearised([0.3]).step(20), linear.step(20), atol=1e-9)


@pytest.mark.parametrize("robust", [False, True])
def test_certificates_score_the_errors_of_the_matrices(twins, robust):
    record, problems, draws = twins
    y = record.y.copy()
    y[np.flatnonzero(~np.isnan(y))[50]] += 1e3
    records = (record._with_outputs(y),)
    rows = ScoredRows(records, (20,), horizon=3, robust=robust)
    linear, recursive = (
        np.concatenate(list(rows.errors(replace(problem, records=records), draws)), axis=1)
        for problem in problems
    )
    assert_allclose(recursive, linear, atol=1e-6)


@float64
def test_the_pytree_predicts_as_the_model_does(twins):
    _, problems, draws = twins
    model, record = problems[1].models(draws)[0], lag_record(60)
    tree = model.to_jax()
    assert_allclose(
        jax.jit(lambda m: m.predict(record.y, record.u))(tree), model.predict(record, 1, 0), atol=1e-9
    )


def test_a_predictor_that_reads_outputs_is_shown_its_own_prediction_in_a_gap():
    record = with_holes(lag_record(80), 0.3)
    problem = build_problem(Recursion(correction=0.2), record, disturbance="white", robust=False)
    draws = draw_from_prior(problem, np.random.default_rng(0), 1)
    pole, gain, x, expected = draws.params["pole"][0], draws.params["gain"][0], draws.coefficients[0, 0], []
    for y, u in zip(record.y[:, 0], record.u[:, 0], strict=True):
        expected.append(y - x)
        x = pole * x + gain * u + 0.2 * np.nan_to_num(y - x)
    assert_allclose(next(problem.residuals(draws))[0, :, 0], expected, atol=1e-10)
    assert "approximate" in what_the_fit_did(problem)[0]


class LimitedCorrection(Matrices):
    def predictor(self, params, dims):
        def update(x, y, u):
            return params[0] * x + params[1] * u + jnp.clip(y - x, -0.1, 0.1)

        return bs.Predictor(jnp.zeros(1), lambda x, u: x, update)


def test_a_prediction_three_rows_ahead_never_reads_the_last_two_outputs():
    record = lag_record(60)
    problem = build_problem(LimitedCorrection(), record, disturbance="white", robust=False)
    model = problem.models(draw_from_prior(problem, np.random.default_rng(0), 1))[0]
    moved = (record.y + shift * (np.arange(60) == 40)[:, None] for shift in (-100, 100))
    low, high = (model.predict(record._with_outputs(y), 3, 0) for y in moved)
    assert np.flatnonzero(low != high)[0] == 43


def test_a_correction_that_is_often_clipped_still_counts_as_reading_the_outputs():
    problem = build_problem(LimitedCorrection(), with_holes(lag_record(60), 0.3), disturbance="white")
    model = problem.models(draw_from_prior(problem, np.random.default_rng(0), 1))[0]
    assert model.noise_variance(10, 3) is None
    assert "approximate" in what_the_fit_did(problem)[0]


def test_the_start_is_that_of_generalised_least_squares(twins):
    """Derived here from the noise's impulse response, over a past that is long enough to forget its own start."""
    record, problems, draws = twins
    model = problems[1].models(draws)[0]
    first, noise = record[: model.start_up(record)], model.linearised([0.0])
    (seen,), past, states = np.nonzero(~np.isnan(first.y[:, 0])), 200_000, noise.order - 2
    taps = signal.lfilter(
        *np.real([np.poly(noise.A - noise.K @ noise.C), np.poly(noise.A)]), np.eye(1, past)[0]
    )
    lags = np.array([taps[lag:] @ taps[: past - lag] for lag in range(len(first))])
    covariance = model.noise_cov * lags[np.abs(seen[:, None] - seen)]
    errors = (first.y - model.simulate(first, 0))[seen, 0]
    decay = draws.params["pole"][0] ** seen
    weights = np.linalg.solve(covariance, decay)
    assert model.initial_state(record)[states] == pytest.approx(
        weights @ errors / (weights @ decay + 1), rel=1e-3
    )


def test_a_long_outage_at_the_start_takes_little_memory(twins):
    _, problems, draws = twins
    model, record = problems[1].models(draws)[0], lag_record(5000)
    record = record._with_outputs(np.where(np.arange(5000)[:, None] < 2400, np.nan, record.y))
    tracemalloc.start()
    state = model.initial_state(record)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(state).all() and peak < 2e7  # one matrix over those rows has 4.6e7 bytes


def test_a_linearisation_has_the_curves_slope():
    problem = build_problem(SaturatedLag(), saturated_record(0, 100), disturbance="white")
    draws = draw_from_prior(problem, np.random.default_rng(0), 1)
    limit, gain = draws.params["limit"][0], draws.params["gain"][0]
    linear = problem.models(draws)[0].linearised([0.5])
    assert linear.dc_gain().item() == pytest.approx(gain / np.cosh(0.5 / limit) ** 2)
    assert linear.y_offset.item() == pytest.approx(gain * limit * np.tanh(0.5 / limit))


@pytest.mark.slow
def test_a_messy_log_works_from_fit_to_certificate(tmp_path):
    clean = saturated_record(1, 900)
    y = clean.y.copy()
    y[[50, 333]] += 4.0
    y[200:230] = y[5::17] = np.nan
    data = bs.Data(y, clean.u, gaps="keep")
    post = bs.fit(SaturatedLag(), data[:600], inverse_temperature="calibrated")
    assert post.diagnostics.converged and post.disturbance != "white"
    assert [(fault.kind, fault.rows.tolist()) for fault in post.faults] == [("spike", [50, 333])]
    for name, truth in {"limit": 0.8, "gain": 2.0, "pole": 0.8}.items():
        draws = post.idata["posterior"][name].values
        assert abs(draws.mean() - truth) < 3.5 * draws.std() < 0.15 * truth

    verdict = bs.assess(post)
    assert verdict.level == "good" and {"bands", "simulation", "drift"} <= {c.topic for c in verdict.checks}
    assert bs.predict(post, data).coverage == pytest.approx(0.9, abs=0.04)
    assert 0.05**2 < bs.certify(post).bound < bs.certify(post, horizon=3).bound < 0.02
    band = bs.forecast(post, data, np.full(100, 9.0))
    assert np.diff((band.upper - band.lower)[[0, -1], 0]) > 0.05
    bs.save(post, path := tmp_path / "fit.nc")
    assert_allclose(bs.load(path, structure=SaturatedLag()).mep().predict(data), post.mep().predict(data))


@pytest.mark.slow
def test_the_verdict_finds_what_a_wrong_recursion_misses():
    u, e = np.random.default_rng(0).standard_normal((2, 600))
    y = signal.lfilter([0, 0, 0, 0, 0.4], [1, -0.8], np.tanh(u)) + 0.05 * e
    verdict = bs.assess(bs.fit(SaturatedLag(), bs.Data(y, u), disturbance="white"))
    assert any(check.topic == "misfit" and "follow the input" in check.text for check in verdict.checks)
