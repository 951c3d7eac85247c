"""The likelihood with gaps, against statsmodels' Kalman filter and against a dense Gaussian."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from plants import TWO_BY_TWO, lag_record, record_of, with_holes
from scipy import linalg, stats
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import bayes_sysid as bs
from bayes_sysid.core.draws import Draws
from bayes_sysid.core.gaps import Gaps
from bayes_sysid.core.joint import joint_model
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.solvers.choice import build_solver, choice_across_gaps


def kalman(A, B, C, D, Q, R, y, u, state, cov):
    """statsmodels' log likelihood of each row, and its one-step predictions with their covariances."""
    ny, n = C.shape
    solver = KalmanFilter(ny, n, tolerance=0)
    solver.bind(np.array(y))
    solver["design"], solver["transition"], solver["selection"] = C, A, np.eye(n)
    solver["state_cov"], solver["obs_cov"] = Q, R
    solver["state_intercept"], solver["obs_intercept"] = B @ u.T, D @ u.T
    solver.initialize_known(state, cov)
    return solver.filter()


def innovation_filter(model, data, state):
    """statsmodels takes independent noises, so the row's innovation joins the state."""
    (ny, n), noise = model.C.shape, linalg.block_diag(0 * model.A, model.noise_cov)
    A = np.block([[model.A, model.K], [np.zeros((ny, n + ny))]])
    B, C = np.pad(model.B, ((0, ny), (0, 0))), np.hstack([model.C, np.eye(ny)])
    y, u = data.y - model.y_offset, data.u - model.u_offset
    return kalman(A, B, C, model.D, noise, np.zeros((ny, ny)), y, u, np.pad(state, (0, ny)), noise)


def likelihoods(problem, x):
    """At the sampler's x: the draw, the NumPyro model's log likelihood of each row, and the solver's sum."""
    solver = build_solver(problem, choice_across_gaps(problem, problem.design.evaluator))
    point = solver.points(
        x[None, : solver.size], noise=x[None, -problem.design.count :] if problem.design.count else None
    )
    draws = solver.draws(point)

    @jax.jit
    def of_rows(sites):
        site = handlers.trace(handlers.substitute(joint_model(problem), sites)).get_trace()["y"]
        return site["fn"].log_prob(site["value"])

    with jax.enable_x64(True):
        rows = np.asarray(of_rows(take_rows(problem.sites(Draws(point.params, point.drawn, None)), 0)))
    return draws, rows, np.subtract(*solver.log_densities(draws))[0] - problem.log_units


@pytest.mark.parametrize(
    ("structure", "options", "share"),
    [
        (bs.StateSpace(2), {}, 0.3),
        (bs.StateSpace(2), {}, 0.95),
        (bs.FIR(3), {"disturbance": "coloured"}, 0.3),
    ],
)
def test_the_likelihood_is_that_of_statsmodels(structure, options, share):
    data = with_holes(record_of(TWO_BY_TWO, 250), share)
    problem = build_problem(structure, data, initial_state="zero", offset=False, **options)
    draws, rows, total = likelihoods(problem, 0.3 * np.random.default_rng(1).standard_normal(80))
    model = problem.models(draws)[0]
    expected = innovation_filter(model, data, np.zeros(model.order))
    np.testing.assert_allclose(rows, expected.llf_obs, rtol=1e-9, atol=1e-9)
    assert total == pytest.approx(expected.llf, abs=1e-8)


def test_rounding_gives_no_wild_plant_a_likelihood_above_that_of_no_error():
    """These holes have a long run where two lanes meet."""
    problem = build_problem(bs.StateSpace(2), with_holes(lag_record(100), 0.3, seed=8))
    solver, rng = build_solver(problem, "lag sums"), np.random.default_rng(0)
    point = solver.points(np.zeros((500, solver.size)))
    wild = Draws(point.params, 100 * rng.standard_normal(point.drawn.shape), None)
    found = np.subtract(*solver.log_densities(wild))
    peak = problem.counts[0] * stats.norm.logpdf(0, scale=point.params["noise_scale"][0, 0])
    assert np.isfinite(found).any() and not (found > peak).any()


@pytest.mark.slow
def test_a_stochastic_grey_box_is_filtered_by_kalman():
    def matrices(rate, process, sensor):
        A = jnp.array([[-rate, rate], [0.2, -0.5]])
        return A, jnp.array([1.0, 0.0]), jnp.array([1.0, 0.0]), 0, jnp.array([process, 0.1]), sensor

    box = bs.GreyBox(
        dict.fromkeys(("rate", "process", "sensor"), dist.LogNormal(0.0, 1.0)), matrices, continuous=True
    )
    record = with_holes(lag_record(120), 0.3)
    data = bs.Data(record.y, record.u, 0.7, gaps="keep")
    draws, rows, total = likelihoods(
        build_problem(box, data, initial_state="zero"), np.array([0.4, -0.8, -1.5])
    )
    rate, process, sensor = (draws.params[name][0] for name in box.parameters)
    rates, C = np.array([[-rate, rate], [0.2, -0.5]]), np.eye(1, 2)
    A, intensity = linalg.expm(0.7 * rates), np.diag([process, 0.1])
    B = np.linalg.solve(rates, (A - np.eye(2))[:, :1])
    Q = linalg.solve_continuous_lyapunov(rates, A @ intensity @ A.T - intensity)
    steady = linalg.solve_discrete_are(A.T, C.T, Q, [[sensor]])
    expected = kalman(A, B, C, np.zeros((1, 1)), Q, [[sensor]], data.y, data.u, np.zeros(2), steady)
    np.testing.assert_allclose(rows, expected.llf_obs, rtol=1e-9, atol=1e-9)
    assert total == pytest.approx(expected.llf, abs=1e-8)


def test_a_model_predicts_through_gaps_as_statsmodels_does():
    data, state = with_holes(record_of(TWO_BY_TWO, 2100), 0.5), np.array([0.5, -1.0])
    expected = innovation_filter(TWO_BY_TWO, data, state)
    C, D = TWO_BY_TWO.C, TWO_BY_TWO.D
    predicted = expected.predicted_state[:2].T
    np.testing.assert_allclose(
        TWO_BY_TWO.predict(data, 1, state), predicted[:-1] @ C.T + data.u @ D.T, atol=1e-9
    )
    np.testing.assert_allclose(TWO_BY_TWO.final_state(data, state), predicted[-1], atol=1e-9)
    for row in (5, 700, 2099):  # three rows ahead is one row ahead with two more rows missing
        y = np.where(np.arange(len(data))[:, None] > row - 3, np.nan, data.y)
        blind = innovation_filter(TWO_BY_TWO, bs.Data(y, data.u, gaps="keep"), state).predicted_state[:2, row]
        np.testing.assert_allclose(TWO_BY_TWO.predict(data, 3, state)[row], C @ blind, atol=1e-9)


def test_placeholders_cancel_and_lanes_agree_with_a_dense_gaussian():
    feedback, rng = TWO_BY_TWO.noise_model, np.random.default_rng(0)
    seen = rng.random((64, 2)) < 0.6
    parts, y = np.split(seen, [25]), rng.standard_normal((64, 2))
    gaps, expected = Gaps.of(np.arange(2), 0, parts, [False, False], 64), 0.0
    taps = [np.eye(2)] + [feedback.C @ np.linalg.matrix_power(feedback.A, k) @ feedback.K for k in range(64)]
    for known, values in zip(parts, np.split(y, [25]), strict=True):
        count = len(known)
        H = np.block([[taps[t - s] * (t >= s) for s in range(count)] for t in range(count)])[known.ravel()]
        expected += stats.multivariate_normal(cov=H @ np.kron(np.eye(count), feedback.cov) @ H.T).logpdf(
            values[known]
        )

    @jax.jit
    def totals(errors):
        squares, rest, added = gaps.gram(feedback, errors[..., None], 4)
        rows = gaps.predictions(feedback, errors, 4).measured
        return added - squares[0, 0] / 2 - rest.log_size.sum(), -(
            rows.white**2
        ).sum() / 2 - rows.log_size.sum()

    for placeholder in (0.0, 30.0):
        full = [bs.Data(part, np.zeros_like(part)) for part in np.split(np.where(seen, y, placeholder), [25])]
        errors = np.vstack([part.y - TWO_BY_TWO.predict(part, 1, 0) for part in full])
        with jax.enable_x64(True):
            found = np.array(totals(errors)) - seen.sum() * np.log(2 * np.pi) / 2
        np.testing.assert_allclose(found, expected, rtol=1e-9)
