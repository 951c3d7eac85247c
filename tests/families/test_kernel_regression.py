"""Kernel posteriors and their models. Only one structure here has sampled parameters."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import draws_at
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import handlers
from scipy import stats
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge

import bayes_sysid as bs
from bayes_sysid.certification import ridge_certificate
from bayes_sysid.inference.arguments import build_problem

NOISE = 0.05
NARX = bs.KernelRegression(na=1, nb=1, rank=32, lead_in=0.2)
GIVEN, TEMPERATURE = bs.KernelRegression("matern", length_scale=(0.7, 30.0), scale=3.0), 200.0


def plant(y, u):
    return 5 + 0.7 * np.sin(y - 5) + np.tanh(u / 5)


def narx_record(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-10, 10, rows), 5 + NOISE * rng.standard_normal(rows)
    for t in range(1, rows):
        y[t] += plant(y[t - 1], u[t - 1]) - 5
    return bs.Data(y, u)


def pairs(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((40, 2)) * [1, 20] + [0, 7]
    return bs.Data(2 + 3 * np.sin(x[:, 0]) * np.cos(x[:, 1] / 20) + 0.3 * rng.standard_normal(40), x)


def fit_pairs(data):
    return bs.fit(GIVEN, data, inverse_temperature=TEMPERATURE, offset=False)


@pytest.fixture(scope="module")
def posterior():
    return bs.fit(NARX, narx_record(), seed=0)


@pytest.mark.parametrize("seed", [0, 1])  # the second record runs through the first one's compiled code
def test_given_amplitude_and_temperature_give_kernel_ridge(seed):
    data, new, kernel = pairs(seed), pairs(9), Matern([0.7, 30.0], nu=2.5)
    post, ridge = fit_pairs(data), 1 / (2 * TEMPERATURE * 3.0**2)
    peer = KernelRidge(alpha=len(data) * ridge, kernel="precomputed").fit(kernel(data.u), data.y)
    for model in post.map(), post.mep():
        assert_allclose(model(new.u), peer.predict(kernel(new.u, data.u)), atol=1e-8)
        assert_allclose(model.predict(new), model(new.u))

    plain = bs.kernel_ridge(GIVEN, data, ridge=ridge)
    assert plain.inverse_temperature(3.0) == pytest.approx(TEMPERATURE)
    one, other = (ridge_certificate(e, noise_bound=0.5, norm_bound=20) for e in (post, plain))
    assert one.terms == pytest.approx(other.terms | {"the MAP's rounding": 0.0}, rel=1e-6, abs=1e-10)


def test_evidence_and_spread_are_those_of_a_gaussian_process():
    data = pairs(0)
    post, noise = fit_pairs(data), len(data) / (2 * TEMPERATURE)
    prior = 3.0**2 * Matern([0.7, 30.0], nu=2.5)(data.u)
    total = prior + noise * np.eye(len(data))
    expected = stats.multivariate_normal(cov=total).logpdf(data.y[:, 0]) + 20 * np.log(2 * np.pi * noise)
    assert bs.evidence(post).log_evidence == pytest.approx(expected)
    spread = np.std([model(data.u)[:, 0] for model in post.models(400)], axis=0)
    assert_allclose(
        spread**2, np.diag(prior - prior @ np.linalg.solve(total, prior)), rtol=4 * np.sqrt(2 / 400)
    )


def test_nonlinear_arx_finds_the_plant(posterior):
    test = narx_record(150, seed=1)
    error = posterior.mep().predict(test)[1:] - plant(test.y[:-1], test.u[:-1])
    assert posterior.diagnostics.converged
    assert np.sqrt(np.mean(error**2)) < NOISE / 2
    assert float(posterior.idata.posterior["noise_std"].mean()) == pytest.approx(NOISE, rel=0.12)
    assert posterior.idata.posterior["amplitude"].dims == ("chain", "draw", "output")
    scores = bs.compare(posterior, test)
    assert scores.start == 1 and 88 < scores.simulation["posterior"] < scores.one_step["posterior"]


def test_numpyro_model_predicts_as_the_map_does(posterior):
    data, values = narx_record(), {"coefficients": posterior._sample.point("map").coefficients[0]}
    with jax.enable_x64(True):
        model = handlers.substitute(handlers.seed(bs.numpyro_model(NARX, data), 0), values)
        sites = handlers.trace(model).get_trace()
    assert_allclose(sites["prediction"]["value"], posterior.map().predict(data)[1:], atol=1e-8)


def test_sequential_certificate_covers_the_true_risk(posterior):
    data, certificate = narx_record(), bs.certify(posterior)
    first = certificate.details["lead_in_rows"]
    truth = plant(data.y[:-1], data.u[:-1])[first:]
    misses = np.array([model.predict(data)[1 + first :] - truth for model in posterior.models(200)])
    assert NOISE**2 + np.mean(misses**2) < certificate.bound < 4 * NOISE**2
    assert certificate.guarantee and not certificate.vacuous


@pytest.mark.parametrize("temperature", [None, 1e4])
def test_no_scored_row_shapes_the_prior(temperature):
    data, seen = narx_record(), 1 + int(0.2 * 599)
    later = (np.arange(600) >= seen)[:, None]

    def prior(structure, record):
        problem = build_problem(structure, record, inverse_temperature=temperature)
        return problem.design.structure._placement, *problem.scaling.center, *problem.scaling.scale

    changed = bs.Data(data.y + 40 * later, data.u * (1 + 9 * later))
    assert prior(NARX, data) == prior(NARX, changed)
    assert prior(NARX, data) != prior(NARX, bs.Data(data.y + np.roll(later, -1), data.u))
    assert prior(replace(NARX, lead_in=None), data) != prior(replace(NARX, lead_in=None), changed)


def test_certificates_that_would_be_wrong_are_refused(posterior):
    with pytest.raises(bs.NotApplicableError, match=r"KernelRegression\(\.\.\., lead_in=0.2\)"):
        bs.certify(fit_pairs(pairs(0)))
    with pytest.raises(bs.NotApplicableError, match=r"certify\(\.\.\., lead_in=0.2\)"):
        bs.certify(posterior, lead_in=0.1)
    with pytest.raises(bs.NotApplicableError, match="linear"):
        bs.certify(posterior, method="spectral", error_peak=1.0, error_memory=0.0)


@pytest.mark.parametrize("name", ["impulse", "step", "frequency_response", "poles", "A"])
def test_linear_analysis_is_refused(posterior, name):
    with pytest.raises(bs.NotApplicableError, match="linear system"):
        getattr(posterior.map(), name)
    assert not hasattr(posterior.map(), name)


def test_posterior_survives_a_file_and_a_pickle(posterior, tmp_path):
    bs.save(posterior, tmp_path / "kernel.nc")
    data, model = narx_record(30), posterior.map()
    for copy in bs.load(tmp_path / "kernel.nc").map(), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(data), model.predict(data))


def test_draws_that_run_together_run_as_they_would_alone(posterior):
    data, models = narx_record(30), posterior.models(7)
    together = list(bs.KernelModel.free_runs(models, data))
    assert_allclose(together, [model.simulate(data) for model in models], atol=1e-8)
    assert np.ptp(together, axis=0).max() > 1e-3


def test_predictions_match_a_plain_recursion():
    rng = np.random.default_rng(0)
    data = bs.Data(rng.standard_normal((30, 2)), rng.standard_normal(30))
    structure = bs.KernelRegression(na=2, nb=1, feedthrough=True, delay=2, length_scale=(2.0, 3.0, 1.5))
    model = bs.kernel_ridge(structure, data, ridge=1e-3).model
    assert model.initial_rows == 3
    assert_allclose(model.length_scale, [2, 2, 3, 3, 1.5, 1.5])

    def run(last_seen):
        y, u = data.y.copy(), data.u[:, 0]
        for t in range(max(last_seen + 1, 3), 30):
            y[t] = model([y[t - 1, 0], y[t - 2, 0], y[t - 1, 1], y[t - 2, 1], u[t - 2], u[t - 3]])[0]
        return y

    assert_allclose(model.simulate(data), run(0), atol=1e-12)
    for horizon in (1, 2, 5, 26, 27):
        assert_allclose(model.predict(data, horizon), [run(t - horizon)[t] for t in range(30)], atol=1e-12)


@pytest.mark.parametrize(("root", "stable"), [(0.95, True), (1.05, False)])
def test_the_linear_kernel_can_be_unstable(root, stable):
    u, y = np.random.default_rng(0).standard_normal(40), np.zeros(40)
    for t in range(2, 40):
        y[t] = (root + 0.5) * y[t - 1] - 0.5 * root * y[t - 2] + u[t - 1]
    model = bs.kernel_ridge(bs.KernelRegression("linear", na=2, nb=1), bs.Data(y, u), ridge=0).model
    assert model.stable == stable
    if not stable:
        with pytest.warns(bs.SysIdWarning, match="unstable"):
            model.simulate(bs.Data(y, u))


def test_length_scales_find_the_input_that_matters_in_any_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (150, 2))
    y = np.sin(5 * x[:, 0]) + 0.05 * rng.standard_normal(150)
    one, other = (
        bs.kernel_ridge(bs.KernelRegression(rank=40), bs.Data(a * y, x * b)).model.length_scale / b
        for a, b in ((1, 1), (1e3, np.array([1e-4, 50])))
    )
    assert 0.2 < one[0] < 1 and one[1] > 10 * one[0]
    assert_allclose(other, one)


def test_given_centres_are_in_the_data_units():
    grid = np.linspace(90, 110, 5)
    x = np.random.default_rng(0).uniform(90, 110, 50)
    problem = build_problem(bs.KernelRegression(length_scale=4.0, centers=grid), bs.Data(np.sin(x / 3), x))
    design = problem.design
    model = problem.models(draws_at(problem, np.zeros((1, 2)), np.zeros((1, design.count))))[0]
    assert_allclose(np.sort(model.centers[:, 0]), grid)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf"}, "must be one of"),
        ({"smoothness": 1.5}, "means nothing"),
        ({"kernel": "matern", "smoothness": 2}, "must be one of"),
        ({"length_scale": (1.0, -1.0)}, "length_scale"),
        ({"length_scale": (1.0, 2.0, 3.0)}, "2 channels are read"),
        ({"centers": [1.0, 2.0]}, "2 regressors"),
        ({"feedthrough": False}, "no regressor"),
        ({"lead_in": 0.05}, "too short"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit(bs.KernelRegression(**options), pairs(0))


def test_records_that_cannot_shape_the_prior():
    data = narx_record(100)
    with pytest.raises(bs.DataError, match="needs an input"):
        bs.fit(bs.KernelRegression(), bs.Data(data.y))
    with pytest.raises(bs.DataError, match="raise `lead_in`.*constant"):
        bs.fit(NARX, bs.Data(data.y, data.u[:, 0] * (np.arange(100) > 50)))
