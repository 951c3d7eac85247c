"""What ArviZ is given, against the posterior's own models."""

import arviz as az
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import draws_at, flat
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from plants import TWO_BY_TWO, armax_record, lag_record, record_of
from scipy import stats

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.idata import draws_group


@pytest.fixture(scope="module")
def full(ss_posterior):
    return bs.to_arviz(ss_posterior, thin=2)


@pytest.mark.parametrize(
    "structure",
    [
        bs.StateSpace(2, feedthrough=True, delay=2),
        bs.ARX(2, 1),
        bs.FIR(5, delay=3),
        bs.ARMAX(1, 1, 1, feedthrough=True),
    ],
)
def test_each_variable_is_that_of_the_models(structure):
    data = record_of(TWO_BY_TWO, 80)
    problem, rng = (
        build_problem(structure, bs.Data(data.y * [3, 0.1], data.u * [0.2, 7])),
        np.random.default_rng(0),
    )
    draws = draws_at(
        problem, *(0.2 * rng.normal(size=(4, n)) for n in (problem.coordinates.size, problem.design.count))
    )
    group = {name: values for name, (_, values) in draws_group(problem, draws, (1, 4)).items()}
    assert ("A" in group) == ("poles" in group) == (type(structure) is not bs.FIR)
    for i, model in enumerate(problem.models(draws)):
        steps = group["step_response"][0, i]
        assert_allclose(group["dc_gain"][0, i], model.dc_gain(), rtol=1e-9)
        assert_allclose(
            steps, model.step(group["step_lag"][-1] + 1)[group["step_lag"]], rtol=1e-8, atol=1e-12
        )
        assert (np.abs(steps[-1] - model.dc_gain()) <= 0.005 * np.abs(steps).max(axis=0)).all()
        if "A" in group:
            for name in "ABCDK":
                assert_allclose(group[name][0, i], getattr(model, name), atol=1e-12)
            poles = group["poles"][0, i] @ [1, 1j]
            assert_allclose(np.poly(poles), np.poly(model.A)[: len(poles) + 1], atol=1e-9)


def test_a_slow_step_response_reaches_its_final_value():
    box = bs.GreyBox({"A": dist.Uniform(0.998, 0.999)}, lambda A: (A, 1 - A, 1.0, 0))
    problem = build_problem(box, lag_record())
    group = draws_group(problem, draws_at(problem, np.zeros((2, 2)), np.zeros((2, 1))), (1, 2))
    assert group["step_response"][1][0, 0, -1].item() == pytest.approx(1, abs=0.005)
    assert group["A"][0] == ["chain", "draw"]  # the user's own name stays theirs


@pytest.mark.parametrize("name", ["ss_posterior", "fir_posterior"])
def test_predictive_on_idata_predicts_the_record(request, name):
    post = request.getfixturevalue(name)
    samples = {key: flat(post, key)[::100] for key in post.idata["posterior"].data_vars}
    with jax.enable_x64(True):
        model = bs.numpyro_model(post.structure, post.records)
        drawn = Predictive(model, samples, return_sites=["prediction"])(jax.random.key(0), observe=False)
    expected = [model.predict(post.records[0])[-100:] for model in post.models(20)]
    assert_allclose(drawn["prediction"][:, -100:], expected, atol=1e-8)


@pytest.mark.newest
def test_the_further_groups_are_those_of_the_model(ss_posterior, full):
    model, data, first = ss_posterior.models(1)[0], ss_posterior.records[0], {"chain": 0, "draw": 0}
    expected = stats.norm(model.predict(data), np.sqrt(model.noise_cov)).logpdf(data.y)[-100:, 0]
    assert_allclose(full["log_likelihood"]["y"].isel(first)[-100:, 0], expected, atol=1e-7)
    noise = full["posterior"]["noise_scale"].isel(first).item()
    assert full["log_prior"]["noise_scale"].isel(first) == pytest.approx(
        stats.lognorm(3, scale=0.1).logpdf(noise)
    )
    assert (
        stats.kstest(
            np.log(full["prior"]["noise_scale"].values.ravel()), stats.norm(np.log(0.1), 3).cdf
        ).pvalue
        > 0.001
    )
    errors = full["posterior_predictive"]["y"] - full["observed_data"]["y"]
    assert float(errors.std()) == pytest.approx(0.3 * np.sqrt(2), rel=0.05)
    assert full["prior_predictive"]["y"].shape == (1, 500, 600, 1)


@pytest.mark.newest
def test_arviz_checks_and_compares_models(full, ss_posterior):
    import matplotlib.pyplot as plt

    old = az.__version__.startswith("0.")
    loo = az.loo(full)
    assert (loo["p_loo"] if old else loo.p) == pytest.approx(
        10, abs=3
    )  # poles, gains, offset, start and noise
    candidates = {"fir": bs.fit(bs.FIR(20), armax_record()), "ss": ss_posterior}
    assert (
        az.compare({name: bs.to_arviz(post, start=19, thin=4) for name, post in candidates.items()}).index[0]
        == "ss"
    )
    sensitivity = (az.psens if old else az.psense)(full, var_names=["dc_gain", "noise_std"])
    assert float(sensitivity["dc_gain"].max()) < 0.05  # 600 rows outweigh the prior
    az.plot_ppc(full, num_pp_samples=5) if old else az.plot_ppc_dist(
        full, num_samples=5, backend="matplotlib"
    )
    assert any(axes.has_data() for axes in plt.gcf().axes)
    plt.close("all")


@pytest.mark.newest
def test_loo_pit_is_uniform_under_the_true_structure(full):
    old = az.__version__.startswith("0.")
    pit = az.loo_pit(full, y="y") if old else az.loo_pit(full)["y"].values
    assert pit.shape == (600, 1) and stats.kstest(pit.ravel(), "uniform").pvalue > 0.01


def test_compare_gives_the_squared_error_and_the_log_score(mimo_posterior):
    test = record_of(TWO_BY_TWO, 200, seed=4)
    scores, models = bs.compare(mimo_posterior, test), mimo_posterior.models(100)
    errors = [(test.y - model.predict(test))[scores.start :] for model in models]
    densities = [
        stats.multivariate_normal(cov=m.noise_cov).pdf(e) for m, e in zip(models, errors, strict=True)
    ]
    assert scores.log_score["posterior"] == pytest.approx(np.log(np.mean(densities, axis=0)).mean())
    assert_allclose(scores.mean_squared_error["posterior"], (np.mean(errors, axis=0) ** 2).mean(axis=0))
    assert "one-step MSE [y1]" in str(scores) and "log score" in scores.to_frame()
