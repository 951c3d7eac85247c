"""Structures that the user writes, against the plain recursion."""

import pickle

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_structures import Laguerre, SaturatedLag, records
from plants import lag_record
from scipy import signal, stats

import bayes_sysid as bs
from bayes_sysid.core.draws import Draws
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.inference.arguments import build_problem


class Tank:
    """Its state is a dict, and is corrected by the measurement."""

    def prior(self, dims):
        rate = numpyro.sample("rate", dist.Uniform(0.0, 1.0))
        numpyro.deterministic("time_constant", dims.dt / rate)
        return {"rate": rate}

    def predictor(self, params, dims):
        def update(state, y, u):
            level = (state["level"] + y) / 2
            return {"level": level - params["rate"] * jnp.tanh(level) + 0.3 * u[0]}

        return bs.Predictor({"level": jnp.zeros(1)}, lambda state, u: state["level"] + 0.1 * u, update)


def tank_by_hand(rate, data, seen):
    """Row t's prediction, from a level of 1, with the outputs before row `seen` known."""
    level, predictions = 1.0, []
    for t, (y, u) in enumerate(zip(data.y[:, 0], data.u[:, 0], strict=True)):
        predictions.append(level + 0.1 * u)
        level = (level + (y if t < seen else predictions[-1])) / 2
        level += 0.3 * u - rate * np.tanh(level)
    return np.array(predictions)


def test_a_recursion_predicts_as_the_plain_loop_does():
    data = lag_record(2100)  # longer than one stretch
    problem = build_problem(Tank(), data)
    draws = Draws(
        {"rate": np.array([0.4]), "noise_scale": np.ones((1, 1))}, np.ones((1, 1)), np.ones((1, 1, 1))
    )
    model, short = problem.models(draws)[0], data[:30]
    errors = np.concatenate(list(problem.residuals(draws)), axis=1)
    assert_allclose(data.y[:, 0] - errors[0, :, 0], tank_by_hand(0.4, data, 2100), atol=1e-12)
    assert_allclose(model.simulate(short, initial_state=1.0)[:, 0], tank_by_hand(0.4, short, 0), atol=1e-12)
    expected = [tank_by_hand(0.4, short, t - 2)[t] for t in range(30)]
    assert_allclose(model.predict(short, 3, initial_state=1.0)[:, 0], expected, atol=1e-12)
    clean = bs.Data(tank_by_hand(0.4, short, 0), short.u)
    assert model.initial_state(clean) == pytest.approx(1.0, abs=1e-4)
    assert model._structure.reads((model.params, np.zeros(1)), problem.design.dims) == ([True], True, True)
    assert problem.design.structure.quantities == {"time_constant": ()}


@pytest.mark.slow
def test_a_nonlinear_structure_works_from_fit_to_certificate(tmp_path):
    train, test = records()[1].split(0.6)
    post = bs.fit(SaturatedLag(), train)
    summary = az.summary(post.idata, var_names=["limit", "gain", "pole"], round_to="none")
    assert post.diagnostics.converged and "unstable plant: not known" in str(post.diagnostics)
    assert (np.abs(summary["mean"] - [0.8, 2.0, 0.8]) < 4 * summary["sd"]).all()
    assert bs.compare(post, test).mean_squared_error["map"] == pytest.approx(0.05**2, rel=0.2)
    assert 0.05**2 < bs.certify(post).bound < 1.5 * 0.05**2 and bs.check_residuals(post).white
    assert bs.simulate(post, test).coverage == pytest.approx(0.9, abs=0.06)
    assert bs.forecast(post, test, np.full(60, 9.0)).mean[-1] == pytest.approx(1.6, abs=0.1)

    bs.save(post, path := tmp_path / "fit.nc")
    assert_array_equal(bs.load(path, structure=SaturatedLag()).map().predict(test), post.map().predict(test))
    assert_array_equal(pickle.loads(pickle.dumps(post)).draw().simulate(test), post.draw().simulate(test))
    with pytest.raises(bs.NotApplicableError, match="linear"):
        bs.confidence_set(post)


def test_a_linear_structure_gives_linear_models_and_keeps_its_hierarchical_prior():
    problem = build_problem(Laguerre(3), records()[0])
    draws = draw_from_prior(problem, np.random.default_rng(0), 400)
    standard = draws.params["weights"] / draws.params["size"][:, None] / 0.5 ** np.arange(3)
    assert stats.kstest(standard.ravel(), "norm").pvalue > 0.001

    a, weights = draws.params["pole"][0], draws.params["weights"][0]
    response, expected = signal.lfilter([0, np.sqrt(1 - a**2)], [1, -a], np.eye(20)[0]), 0.0
    for weight in weights:
        expected, response = expected + weight * response, signal.lfilter([-a, 1], [1, -a], response)
    assert_allclose(problem.models(draws.take([0]))[0].impulse(20).ravel(), expected, atol=1e-12)


def own(prior, predictor=lambda params: bs.LinearPredictor(0.5, 1.0, 1.0)):
    return type(
        "Mine", (), {"prior": lambda _, dims: prior(), "predictor": lambda _, p, dims: predictor(p)}
    )()


def one_site(name="a", prior=dist.Normal):
    return lambda: {"a": numpyro.sample(name, prior())}


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        (Tank, "an object of your own"),
        (own(dict), "no parameter"),
        (own(one_site("y")), "reserved"),
        (own(one_site(prior=lambda: dist.Bernoulli(0.5))), "continuous"),
        (
            own(lambda: numpyro.sample("b", dist.Uniform(0, numpyro.sample("a", dist.Gamma(2.0))))),
            "depends on",
        ),
        (own(one_site(), lambda p: (0.5, 1, 1, 0)), "must return a bs.Predictor"),
        (own(one_site(), lambda p: bs.LinearPredictor(0.5, [1, 2], 1)), "B of shape"),
        (own(one_site(), lambda p: bs.LinearPredictor(0.5 if p["a"] > 0 else 0, 1, 1)), "no Python `if`"),
        (own(one_site(), lambda p: bs.Predictor(0.0, lambda x, u: jnp.ones(2), print)), "returned 2 values"),
    ],
)
def test_a_structure_that_cannot_serve_is_refused(structure, message):
    with pytest.raises(ValueError, match=message):
        bs.fit(structure, lag_record(50))
