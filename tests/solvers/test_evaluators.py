"""Every fast route against the plain recursion, in value and in gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import draws_at
from numpy.testing import assert_allclose
from plants import TWO_BY_TWO, record_of
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.core.protocols import Dims
from bayes_sysid.data.scaling import Scaling, Signals
from bayes_sysid.families.filters import lag_sums as lag_sums_module
from bayes_sysid.families.filters.lag_sums import correlations, lag_sums
from bayes_sysid.families.filters.recursion import recursion
from bayes_sysid.families.taps.sums import factored_rows, normal_equations
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
from bayes_sysid.lti.system import System
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.sampling.density import objective
from bayes_sysid.solvers.gaussian import from_gram, from_rows

pytestmark = pytest.mark.quick

N_STATES, NY, NU = 3, 2, 1


@pytest.fixture(autouse=True)
def strict_float64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def records(lengths, seed=0):
    rng = np.random.default_rng(seed)
    data = [bs.Data(rng.normal(size=(n, NY)), rng.normal(size=(n, NU)) + 0.3) for n in lengths]
    return [Signals(record, Scaling.identity(NY + NU)) for record in data]


@jax.jit
@jax.value_and_grad
def plain(theta, signals):
    A, C, whitener, vector = theta
    gains, direct = jnp.split(vector, [(NY + NU + len(signals)) * N_STATES])
    gains, direct, total = gains.reshape(-1, N_STATES), direct.reshape(-1, NY), 0.0

    def step(x, z):
        return A @ x + z @ gains[: NY + NU], whitener @ (C @ x + z @ direct[:-1] + direct[-1])

    for index, z in enumerate(signals):
        total += (jax.lax.scan(step, gains[NY + NU + index], z)[1] ** 2).sum()
    return total


@jax.jit
@jax.value_and_grad
def fast(theta, evaluator):
    A, C, whitener, vector = theta
    template = System(A, jnp.zeros((N_STATES, NY + NU)), C, None)
    if hasattr(evaluator, "gram"):
        return vector @ evaluator.gram(template, whitener) @ vector
    by_columns = ((evaluator.root(template, whitener) @ vector) ** 2).sum()
    return (by_columns + ((evaluator.errors(template, vector) @ whitener.T) ** 2).sum()) / 2


def parameters(pole, count):
    rng = np.random.default_rng(1)
    basis = rng.normal(size=(N_STATES, N_STATES))
    turn = pole * np.array([[1, 0, 0], [0, np.cos(0.4), np.sin(0.4)], [0, -np.sin(0.4), np.cos(0.4)]])
    vector = rng.normal(size=(NY + NU + count) * N_STATES + (NY + NU + 1) * NY)
    return (
        basis @ turn @ np.linalg.inv(basis),
        rng.normal(size=(NY, N_STATES)),
        np.tril(rng.normal(size=(NY, NY))),
        vector,
    )


@pytest.mark.parametrize("route", ["lag sums", "recursion"])
@pytest.mark.parametrize("pole", [0.0, 0.5, 0.979, 0.9999])
def test_evaluators_match_the_plain_recursion(route, pole):
    signals, theta = records([5000, 3, 128]), parameters(pole, 3)
    evaluator = lag_sums(signals, 0.9999) if route == "lag sums" else recursion(signals, 5200)
    expected = plain(theta, [record.rows(0, len(record)) for record in signals])
    for got, wanted in zip(jax.tree.leaves(fast(theta, evaluator)), jax.tree.leaves(expected), strict=True):
        assert_allclose(got, wanted, rtol=1e-8, atol=1e-9 * np.abs(wanted).max())


def test_too_few_lags_are_never_a_silent_truncation():
    evaluator = lag_sums(records([5000, 3, 128]), max_pole=0.5)
    assert np.isfinite(fast(parameters(0.5, 3), evaluator)[0])
    assert np.isnan(fast(parameters(0.99, 3), evaluator)[0])


def plain_potential(problem, x):
    """-ln of the marginal density of x, from regressors that SciPy simulates one coefficient at a time."""
    design, point = problem.design, draws_at(problem, x[None], np.zeros((1, 0)))
    params, template = take_rows((point.params, problem.templates(point)), 0)
    whitener = problem.observation.whitener(params)

    def errors(coefficients):
        own, offset, initial = design.split(coefficients)
        system = (*design.structure.predictor(template, own, design.dims), 1)
        parts = [record.rows(0, len(record)) for record in problem.signals]
        runs = [z[:, :NY] - signal.dlsim(system, z, x0=x0)[1] for z, x0 in zip(parts, initial, strict=True)]
        return ((np.vstack(runs) - offset) @ whitener.T).ravel()

    scale = np.asarray(design.coefficient_prior(params, problem.scaling.scale).scale)
    target = errors(0 * scale)
    columns = np.vstack([np.column_stack([target - errors(c) for c in np.diag(scale)]), np.eye(len(scale))])
    root = np.abs(
        np.diag(np.linalg.qr(np.column_stack([columns, np.pad(target, (0, len(scale)))]), mode="r"))
    )
    per_row = NY * np.log(2 * np.pi) / 2 - np.linalg.slogdet(whitener)[1]
    return (
        root[-1] ** 2 / 2
        + np.log(root[:-1]).sum()
        + problem.rows * per_row
        - sum(problem.log_priors(x[None])[1:])[0]
    )


@pytest.mark.parametrize(
    ("noise", "evaluator"), [(1e-2, "lag sums"), (1e-4, "lag sums"), (1e-6, "recursion")]
)
def test_the_chosen_evaluator_is_exact_however_little_the_noise(noise, evaluator):
    """Errors are in nats, and for the gradient in nats for each posterior deviation."""
    plant = {name: getattr(TWO_BY_TWO, name) for name in "ABCDK"}
    model = bs.Model(**plant, noise_cov=noise**2 * np.eye(NY))
    problem = build_problem(bs.StateSpace(2), [record_of(model, 70, 0), record_of(model, 40, 1)])
    found = explore(problem, np.random.default_rng(0))
    assert found.evaluator == evaluator
    x, _, widths = found.modes[0]
    x, steps = x + widths.sum(axis=1) / 3, 0.01 * widths @ np.random.default_rng(1).normal(size=(len(x), 3))
    value, gradient = objective(found.solver)(x)
    slopes = [(plain_potential(problem, x + s) - plain_potential(problem, x - s)) / 0.02 for s in steps.T]
    assert value == pytest.approx(plain_potential(problem, x), abs=1e-3)
    assert_allclose(gradient @ steps / 0.01, slopes, atol=5e-3)


@pytest.mark.parametrize("history", [False, True])
def test_lag_sums_accumulate_over_chunks(monkeypatch, history):
    monkeypatch.setattr(lag_sums_module, "CHUNK_ROWS", 50)
    whole = records([230])[0]
    z = np.column_stack([whole.rows(0, 230), np.ones(230)])
    past = z if history else np.vstack([np.zeros((12, 4)), z[12:]])
    sums = correlations(Signals(whole.record, whole.scaling, skip=12), 9, history)
    for lag in range(10):
        assert_allclose(sums[:, :3, lag], z[12:].T @ past[12 - lag : 230 - lag, :3], atol=1e-10)


@pytest.mark.parametrize("skip", [0, 6])
def test_regression_sums_match_the_regressor_matrix(skip):
    structure, dims = bs.ARX(2, 3, feedthrough=True, delay=3), Dims(NY, NU)
    signals = [Signals(s.record, s.scaling, skip) for s in records([90, 8])]
    rows = []
    for record in signals:
        y, u = (np.pad(part, ((6, 0), (0, 0))) for part in (record.record.y, record.record.u))
        for t in range(6 + skip, len(y)):
            rows.append([*y[[t - 1, t - 2], 0], *y[[t - 1, t - 2], 1], *u[t - np.arange(3, 7), 0], 1, *y[t]])
    expected = np.array(rows).T @ np.array(rows)
    root = factored_rows(structure, dims, signals).rows
    assert_allclose(normal_equations(structure, dims, signals).products, expected, atol=1e-10)
    assert_allclose(root.T @ root, expected, atol=1e-10)


@pytest.mark.parametrize("marginal", [0.0, 1.0])
def test_integrating_out_matches_dense_algebra(marginal):
    rng = np.random.default_rng(2)
    X, t = rng.normal(size=(12, 4)), rng.normal(size=12)

    def dense(X, t):
        beta = jnp.linalg.solve(X.T @ X, X.T @ t)
        return (((t - X @ beta) ** 2).sum() + marginal * jnp.linalg.slogdet(X.T @ X)[1]) / 2

    expected = jax.jit(jax.value_and_grad(dense, (0, 1)))(X, t)
    for route in (
        lambda X, t: from_gram(X.T @ X, X.T @ t, t @ t, marginal),
        lambda X, t: from_rows(X, t, marginal),
    ):
        got = jax.jit(jax.value_and_grad(lambda X, t, route=route: route(X, t).value, (0, 1)))(X, t)
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-11), got, expected)
