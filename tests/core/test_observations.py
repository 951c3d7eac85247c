"""Student's noise and the user's own losses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import flat
from numpy.testing import assert_allclose, assert_array_equal
from plants import lag_record
from scipy import optimize, signal, stats

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem, observation_of
from bayes_sysid.solvers.choice import build_solver


@pytest.fixture(scope="module")
def heavy():
    rng = np.random.default_rng(0)
    u, e = rng.standard_normal(2000), 0.1 * rng.standard_t(2.5, 2000)
    train, test = bs.Data(
        signal.lfilter([0, 0.5], [1, -0.8], u) + signal.lfilter([1], [1, -0.8], e), u
    ).split(0.3)
    return bs.fit(bs.ARX(1, 1), train, loss="student"), test


def test_student_noise_agrees_with_maximum_likelihood(heavy):
    post, (y, u) = heavy[0], (heavy[0].records[0].y[:, 0], heavy[0].records[0].u[:, 0])

    def cost(theta):
        a, b, level, log_scale, log_df = theta
        return (
            -stats.t(np.exp(log_df), level, np.exp(log_scale)).logpdf(y[1:] - a * y[:-1] - b * u[:-1]).sum()
        )

    best = optimize.minimize(cost, [0.8, 0.5, 0, -2, 1]).x
    drawn = flat(post, "poles")[:, 0, 0], flat(post, "impulse_response")[:, 0], np.log(flat(post, "noise_df"))
    assert post.diagnostics.converged and post.loss == "student"
    for values, expected in zip(drawn, best[[0, 1, 4]], strict=True):
        assert abs(values.mean() - expected) < 0.4 * values.std()
    assert bs.certify(post).informative


def test_student_bands_and_scores_use_its_density(heavy):
    post, test = heavy
    assert bs.predict(post, test, level=0.5).coverage == pytest.approx(
        0.5, abs=0.05
    )  # a Gaussian's holds 0.7
    entropy = stats.t(2.5, scale=0.1).entropy()
    assert bs.compare(post, test).log_score["posterior"] == pytest.approx(-entropy, abs=0.1)


def test_a_loss_as_a_function_equals_the_same_loss_by_name():
    def l1(errors):
        return jnp.abs(errors).sum(axis=1)  # written for a table

    problems = [build_problem(bs.FIR(2), lag_record(50), loss=loss) for loss in ("l1", l1)]
    x = np.random.default_rng(0).normal(size=(5, 6))
    assert_allclose(*[build_solver(problem, "lag sums").potentials(x) for problem in problems], atol=1e-4)


def test_a_loss_that_is_no_density_needs_a_temperature(tmp_path):
    def bounded(errors):
        return 1 - jnp.exp(-(errors**2))

    data = lag_record(200)
    data = bs.Data(data.y + 9.0 * (np.arange(200) % 20 == 9)[:, None], data.u)
    with pytest.raises(ValueError, match="give an `inverse_temperature`"):
        bs.fit(bs.FIR(2), data, loss=bounded)
    post = bs.fit(bs.FIR(12, scale=0.5, decay=0.7), data, loss=bounded, inverse_temperature=2e4)
    assert post.loss == "custom" and post.diagnostics.converged
    assert_allclose(post.map().impulse(12), bs.Model(0.8, 0.5, 1, 0).impulse(12), atol=0.03)

    bs.save(post, path := tmp_path / "fit.nc")
    assert_array_equal(bs.load(path, loss=bounded).map().B, post.map().B)
    with pytest.raises(bs.DataError, match="loss `bounded`.*loss="):
        bs.load(path)
    with pytest.raises(bs.DataError, match="`loss` does not reproduce"):
        bs.load(path, loss=lambda errors: 2 * bounded(errors))


@pytest.mark.parametrize("loss", ["norm", "l1", "huber", "student", lambda e: (e**4).sum()])
def test_noise_is_drawn_from_its_density(loss):
    """The mean of -ln density over the draws is the entropy, which is found by quadrature."""
    observation, axis = observation_of(2, loss, None), np.linspace(-30, 30, 601)
    params = {"noise_scale": np.array([1.0, 0.7]), "noise_coupling": np.array([0.5]), "noise_df": 6.0}
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)

    @jax.jit
    def log_densities():
        on_grid, drawn = (
            observation.distribution(params, jnp.zeros((n, 2)), np.ones(2)) for n in (len(grid), 20_000)
        )
        return on_grid.log_prob(grid), drawn.log_prob(drawn.sample(jax.random.key(0)))

    with jax.enable_x64(True):
        logs, at_draws = map(np.asarray, log_densities())
    assert np.exp(logs).sum() * 0.01 == pytest.approx(1, abs=5e-3)
    assert at_draws.mean() == pytest.approx(np.exp(logs) @ logs * 0.01, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "student", "inverse_temperature": 1.0}, "leave out `inverse_temperature`"),
        ({"loss": lambda e: np.log1p(e)}, "must use jax.numpy"),
        ({"loss": jnp.sqrt}, "not finite"),
    ],
)
def test_a_loss_that_cannot_serve_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit(bs.FIR(2), lag_record(50), **options)
