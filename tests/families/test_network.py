"""Nonlinear state-space models, against the plain recursion, and from a messy log to a certificate."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from nonlinear_plants import smooth_noise
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.core.tables import padded_length
from bayes_sysid.families.network.network import MAX_POLE, radius_bound
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.search.nonlinear.descent import Descent, _slopes
from bayes_sysid.storage.objects import built, description


def problem_of(structure, *lengths, ny=2, nu=2):
    """Every channel's range is -10 to 10."""
    rng, records = np.random.default_rng(0), []
    for rows in lengths:
        y, u = rng.uniform(-9.5, 9.5, (rows, ny)), rng.uniform(-9.5, 9.5, (rows, nu))
        y[:2], u[:2] = [[-10], [10]], [[-10], [10]]
        records.append(bs.Data(y, u))
    return build_problem(structure, records, disturbance="white", robust=False)


def plain_run(p, x, u):
    rows, n = [], len(x)
    for row in u / 10:
        v = (p["directions"] @ np.r_[x, row])[:, None]
        bounded = v / (1 + (v / 3) ** 4) ** 0.25
        features = np.hstack([bounded**2, bounded**3, np.tanh(p["slopes"] * v + p["shifts"])])
        w = (p["weights"] * features).sum(axis=(1, 2))
        rows.append(10 * (p["bias"] + p["C"] @ x + p["D"] @ row + w[n:]))
        x = p["A"] @ x + (np.eye(n) - p["A"]) @ (p["B"] @ row + w[:n])
    return np.array(rows)


def test_two_records_with_delays_follow_the_plain_recursion():
    problem = problem_of(bs.NonlinearStateSpace(3, delay=[0, 2]), 40, 30)
    draws = draw_from_prior(problem, np.random.default_rng(1), 1)
    (model,), starts = problem.models(draws), draws.coefficients[0].reshape(2, 3)
    expected = []
    for record, start in zip(problem.records, starts, strict=True):
        late = np.column_stack([record.u[:, 0], np.r_[record.u[[0, 0], 1], record.u[:-2, 1]]])
        expected.append(plain_run(model.params, start, late))
        state = np.r_[start, record.u[0], record.u[0]]
        assert_allclose(model.simulate(record, state), expected[-1], atol=1e-9)
    with jax.enable_x64(True):
        assert_allclose(model.to_jax().simulate(record.u, state), expected[-1], atol=1e-9)
    errors = np.concatenate(list(problem.residuals(draws)), axis=1)[0]
    assert_allclose(problem.outputs - errors, np.vstack(expected), atol=1e-9)


def test_the_sensitivities_are_those_of_central_differences():
    with jax.enable_x64(True):
        descent = Descent.of(problem_of(bs.NonlinearStateSpace(2, signals=1), 40, 30, ny=1, nu=1))
        x = 0.3 * np.random.default_rng(2).normal(size=len(descent.free))
        steps = 1e-6 * np.eye(len(x))
        slopes = np.hstack([descent.at(x + h).errors - descent.at(x - h).errors for h in steps]) / 2e-6
        weights = np.pad(np.ones((70, 1)), ((0, padded_length(70) - 70), (0, 0)))
        found, errors = _slopes(descent.problem.design, descent.table, x, weights)
        assert_allclose(errors[:70], descent.at(x).errors[:, 0])
    assert_allclose(np.asarray(found)[:70], slopes, rtol=1e-5, atol=1e-5)


@pytest.mark.quick
def test_the_bound_on_the_poles_is_never_below_them_and_hardly_above():
    matrices = np.random.default_rng(0).normal(size=(200, 4, 4))
    matrices[0] = 0.9 * np.eye(4) + np.eye(4, k=1)
    with jax.enable_x64(True):
        ratios = jax.vmap(radius_bound)(matrices) / np.abs(np.linalg.eigvals(matrices)).max(axis=1)
        assert ratios.min() >= 1 - 1e-12 and ratios.max() < 1.001


def test_no_draw_of_the_prior_explodes():
    problem = problem_of(bs.NonlinearStateSpace(3, delay=[0, 2]), 40, 30)
    draws = draw_from_prior(problem, np.random.default_rng(3), 20)
    draws.params["network_scale"][:] = 10.0
    record = bs.Data(np.zeros((1000, 2)), np.random.default_rng(0).choice([-10.0, 10.0], (1000, 2)))
    for model in problem.models(draws):
        A, B, C, D, bias, weights = (model.params[name] for name in (*"ABCD", "bias", "weights"))
        assert np.abs(np.linalg.eigvals(A)).max() <= MAX_POLE
        largest = np.abs(weights).sum(axis=1) @ [3**2, 3**3, 1, 1]  # of each entry of w
        taps = np.array(signal.dimpulse((A, np.eye(3) - A, C, np.zeros((2, 3)), 1), n=len(record))[1])
        bound = np.abs(taps).sum(axis=1).T @ (np.abs(B).sum(axis=1) + largest[:3])
        bound += np.abs(bias) + np.abs(D).sum(axis=1) + largest[3:]
        assert (np.abs(model.simulate(record, np.zeros(7))) <= 10 * bound).all()


@pytest.mark.quick
def test_wrong_arguments_are_named_and_a_file_can_hold_the_structure():
    structure = bs.NonlinearStateSpace(3, signals=1, units=5, feedthrough=False, delay=[1, 0])
    assert built(description(structure)) == structure
    with pytest.raises(ValueError, match="`delay` has 2 entries"):
        problem_of(structure, 40, nu=1)
    with pytest.raises(ValueError, match="needs an input"):
        problem_of(structure, 40, nu=0)
    with pytest.raises(ValueError, match="fewer `signals` or `units`"):
        problem_of(bs.NonlinearStateSpace(12, signals=8, units=32), 40)
    with pytest.raises(ValueError, match="is limited to"):
        problem_of(bs.NonlinearStateSpace(12, signals=4, units=16), 20_000)
    with pytest.raises(ValueError, match="at most 200,000 values"):
        bs.identify(bs.Data(*np.random.default_rng(0).normal(size=(2, 200_001))), nonlinear=True)


def draining(rows, seed, noise=0.02):
    """A lag whose outflow grows with the cube of its level, so that u holds it at x where u = x + x^3."""
    rng = np.random.default_rng(seed)
    u, x = np.clip(smooth_noise(rng, rows, 0.1), -2, 2), np.zeros(rows)
    for t in range(1, rows):
        x[t] = x[t - 1] + 0.1 * (u[t - 1] - x[t - 1] - x[t - 1] ** 3)
    return x, u, signal.lfilter([noise], [1, -0.8], rng.normal(size=rows))


@pytest.mark.slow
def test_a_messy_log_works_from_fit_to_certificate(tmp_path):
    x, u, noise = draining(1500, 0)
    y = x + noise
    y[150:170], y[[60, 400]] = np.nan, 50.0
    data = bs.Data(y, u, gaps="keep")
    post = bs.fit(bs.NonlinearStateSpace(1, signals=1), data)
    assert post.diagnostics.state.startswith("approximate") and "pproximate" in str(post)
    assert post.outliers[0].tolist() == [60, 400] and post.disturbance != "white"

    x, u, noise = draining(20_000, 1)
    new = bs.Data(x + noise, u)
    band = bs.simulate(post, new)
    assert np.std(band.mean[:, 0] - x) < 0.02 * x.std() and 0.85 < band.coverage[0] < 0.97
    for level in (0.0, 0.8):
        gain = np.median(bs.dynamics(post.linearised(level + level**3)).dc_gain)
        assert gain == pytest.approx(1 / (1 + 3 * level**2), rel=0.1)
    assert bs.assess(post, new[:1000]).level != "bad"
    assert bs.compare(post, new[:1000]).simulation["mep"] > 90
    assert post.idata["posterior"]["B"].dims == ("chain", "draw", "state", "input")

    for horizon in (1, 4):
        risk = np.mean((post.map().predict(new, horizon) - new.y)[50:] ** 2)
        assert risk < bs.certify(post, estimate="map", horizon=horizon).bound < 0.1 * new.y.var()
    assert bs.certify(post).prices["the channels' ranges"] > 10

    bs.report(post, page := tmp_path / "report.html")
    assert "gain at" in page.read_text()
    bs.save(post, path := tmp_path / "fit.nc")
    loaded = bs.load(path)
    assert loaded.structure == post.structure and loaded.diagnostics == post.diagnostics
    assert_array_equal(bs.simulate(loaded, new[:200]).upper, bs.simulate(post, new[:200]).upper)


@pytest.mark.slow
def test_two_records_of_two_outputs_take_a_prior_and_another_loss():
    def record(seed):
        (first, u, noise), (second, v, other) = draining(400, seed), draining(400, seed + 10)
        truth = np.column_stack([first + second / 2, second])
        return bs.Data(truth + np.column_stack([noise, other])[::-1] / 3, np.column_stack([u, v])), truth

    priors = {"D": dist.Normal(np.zeros((2, 2)), 1e-4)}
    post = bs.fit(bs.NonlinearStateSpace(2), [record(0)[0], record(1)[0]], priors=priors, loss="huber")
    new, truth = record(2)
    assert np.std(post.mep().simulate(new) - truth) < 0.03 * truth.std()
    assert np.abs(post.idata["posterior"]["D"]).max() < 1e-3
