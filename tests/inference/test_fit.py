"""The posterior against closed forms, quadrature, plain NumPyro and other packages."""

import arviz as az
import jax
import numpy as np
import pytest
from helpers import flat
from numpy.testing import assert_allclose, assert_array_equal
from plants import ARMAX_MODEL, TWO_BY_TWO, armax_record, lag_record
from scipy import linalg, optimize, signal, stats
from scipy.special import logsumexp

import bayes_sysid as bs
from bayes_sysid.lti.orthonormal import pair


def test_gaussian_fir_matches_its_closed_form():
    data, lam, taps = lag_record(60, noise=0.5), 40.0, 6
    data = bs.Data(7 * data.y, 0.3 * data.u)
    options = {"inverse_temperature": lam, "offset": False, "initial_state": "zero"}
    post = bs.fit(bs.FIR(taps, scale=5.0, decay=0.7), data, draws=2500, **options)

    X, y = linalg.toeplitz(data.u[:, 0], np.zeros(taps)), data.y[:, 0]
    prior, variance = 25 * 0.7 ** np.maximum(*np.indices((taps, taps))), 60 / (2 * lam)
    covariance = linalg.inv(linalg.inv(prior) + X.T @ X / variance)
    mean = covariance @ X.T @ y / variance
    ratio = linalg.solve(prior, covariance)
    kl = (np.trace(ratio) - taps + mean @ linalg.solve(prior, mean) - np.linalg.slogdet(ratio)[1]) / 2
    log_z = stats.multivariate_normal(cov=X @ prior @ X.T + variance * np.eye(60)).logpdf(y)

    assert_allclose(
        [post.map().impulse(taps).ravel(), post.mep().impulse(taps).ravel()], [mean, mean], atol=1e-9
    )
    standard = linalg.solve(
        linalg.cholesky(covariance, lower=True), (flat(post, "impulse_response")[:, :, 0, 0] - mean).T
    )
    assert_allclose(standard.mean(axis=1), 0, atol=4 / 100)
    assert_allclose(np.cov(standard), np.eye(taps), atol=4 * np.sqrt(2) / 100)
    found = bs.evidence(post)
    assert found.method == "exact" and found.kl == pytest.approx(kl, abs=1e-8)
    assert found.log_evidence == pytest.approx(log_z + 30 * np.log(2 * np.pi * variance), abs=1e-8)
    assert not bs.certify(post).vacuous


@pytest.fixture(scope="module")
def tc_posterior():
    return bs.fit(bs.FIR(20, "tc"), lag_record())


@pytest.mark.parametrize("method", ["importance", "annealed", "bridge"])
def test_fir_evidence_matches_quadrature_of_the_closed_form(tc_posterior, method):
    data, (sy, su) = tc_posterior.records[0], tc_posterior.scaling.scale
    u, y = (data.u[:, 0] - data.u.mean()) / su, ((data.y[:, 0] - data.y.mean()) / sy)[19:]
    X = np.column_stack([linalg.toeplitz(u, np.zeros(20))[19:], np.ones(len(y))])
    names = ("kernel_scale", "decay_rate", "noise_scale")
    logs = [np.log(flat(tc_posterior, name)).ravel() for name in names]
    grids = [np.linspace(-6, 6, 25) * values.std() + values.mean() for values in logs]
    table = np.empty((25, 25, 25))
    for i, j in np.ndindex(25, 25):
        kernel = np.exp(2 * grids[0][i] - np.exp(grids[1][j]) * np.maximum(*np.indices((20, 20))))
        U, s, _ = np.linalg.svd(
            X @ linalg.cholesky(linalg.block_diag(kernel, 100), lower=True), full_matrices=False
        )
        variances, along = np.exp(2 * grids[2])[:, None], (U.T @ y) ** 2
        table[i, j] = -((np.log(s**2 + variances) + along / (s**2 + variances)).sum(axis=1)) / 2
        table[i, j] -= ((len(y) - 21) * np.log(variances[:, 0]) + (y @ y - along.sum()) / variances[:, 0]) / 2
    priors = [
        stats.norm(*p).logpdf(g) + np.log(g[1] - g[0])
        for p, g in zip([(-1, 2), (np.log(4 / 24), 1), (np.log(0.1), 3)], grids, strict=True)
    ]
    expected = logsumexp(table + sum(np.ix_(*priors))) - len(y) * np.log(np.sqrt(2 * np.pi) * sy)
    found = bs.evidence(tc_posterior, method)
    assert found.log_evidence == pytest.approx(expected, abs=0.1)
    assert found.unbiased == (method != "bridge") and found.error < 0.05


def test_first_order_evidence_and_kl_match_quadrature():
    data, lam = lag_record(40, noise=0.5), 30.0
    post = bs.fit(
        bs.StateSpace(1, "output"),
        data,
        inverse_temperature=lam,
        offset=False,
        initial_state="zero",
        draws=2000,
    )
    (sy, su), y = post.scaling.scale, data.y[:, 0]
    a, b, log_scale = np.linspace(-9, 9, 1201), np.linspace(-4, 4, 3200), np.linspace(-10, 8, 300)
    pole = 0.9999 * -np.tanh(a)
    pole_prior = stats.norm(0, 3).pdf(a) * np.exp(-0.02 * pole**2 / (1 - pole**2))
    gain_prior = (
        stats.norm(0, np.exp(log_scale)).pdf(b[:, None])
        @ stats.norm(-1, 1.5).pdf(log_scale)
        * np.diff(log_scale)[0]
    )
    x = (
        np.array([signal.lfilter([0, 1], [1, -p], data.u[:, 0]) for p in pole])
        / np.cosh(a)[:, None]
        * sy
        / su
    )
    energy = lam / 40 * (y @ y - 2 * np.outer(x @ y, b) + np.outer((x**2).sum(axis=1), b**2))
    weights = np.outer(pole_prior / pole_prior.sum(), gain_prior * np.diff(b)[0]) * np.exp(-energy)
    found = bs.evidence(post)
    assert found.log_evidence == pytest.approx(np.log(weights.sum()), abs=0.1)
    assert found.kl == pytest.approx(
        -(weights * energy).sum() / weights.sum() - np.log(weights.sum()), abs=0.1
    )


def test_the_map_is_regularised_prediction_error_minimisation(ss_posterior):
    data, scaling = ss_posterior.records[0], ss_posterior.scaling
    z = (np.hstack([data.y, data.u]) - scaling.center) / scaling.scale
    params = {key: value[0] for key, value in ss_posterior._sample.estimates.params.items()}
    scales = np.r_[np.tile(params["coefficient_scale"] + [0.1, 0], 2), 10, 30, 30]

    def residuals(theta):
        (A, C), beta = pair(theta[:2, None]), theta[2:]
        predicted = signal.dlsim((0.999 * A, beta[:4].reshape(2, 2), C, np.zeros((1, 2)), 1), z, x0=beta[5:])[
            1
        ]
        memory = np.trace(linalg.solve_discrete_lyapunov(0.999 * A.T, np.eye(2))) - 2
        penalties = theta[:2] * np.sqrt([2, 1]) / 1.5, beta / scales, np.sqrt(0.2 * memory)
        return np.hstack([(z[:, 0] - predicted[:, 0] - beta[4]) / params["noise_scale"], *penalties])

    found = optimize.least_squares(residuals, np.full(9, 0.1), xtol=1e-12, ftol=1e-14).x
    assert_allclose(
        np.r_[params["pole_coordinates"].ravel(), ss_posterior._sample.estimates.coefficients[0]],
        found,
        atol=1e-5,
    )


@pytest.mark.parametrize(("name", "truth"), [("ss_posterior", ARMAX_MODEL), ("mimo_posterior", TWO_BY_TWO)])
def test_the_truth_is_within_the_posterior(request, name, truth):
    post = request.getfixturevalue(name)
    assert post.diagnostics.converged
    for key, expected in [
        ("impulse_response", truth.impulse(31)[1:]),
        ("noise_std", np.sqrt(np.diag(truth.noise_cov))),
    ]:
        assert (np.abs(flat(post, key).mean(axis=0) - expected) < 4 * flat(post, key).std(axis=0)).all()
    assert_allclose(post.mep().impulse(31)[1:], flat(post, "impulse_response").mean(axis=0), atol=5e-3)


@pytest.mark.parametrize("size", [1e-150, 1e150])
@pytest.mark.slow
def test_units_and_offsets_change_nothing(mimo_posterior, size):
    data, sy, su = mimo_posterior.records[0], size * np.array([1e-1, 3]), size * np.array([2, 0.05])
    other = bs.Data((data.y + 300) * sy, (data.u - 50) * su)
    post, own = bs.fit(bs.StateSpace(2), other), mimo_posterior.map()
    assert_allclose(post.map().impulse(9) / sy[:, None] * su, own.impulse(9), atol=1e-5)
    assert_allclose(post.map().predict(other) / sy - 300, own.predict(data), atol=1e-4)
    assert bs.certify(post).bound == pytest.approx(bs.certify(mimo_posterior).bound, rel=0.02)


def test_the_order_of_channels_hardly_matters(mimo_posterior):
    """It matters only through the prior, which is stated in coordinates that follow that order."""
    data = mimo_posterior.records[0]
    swapped = (
        bs.fit(bs.StateSpace(2), bs.Data(data.y[:, ::-1], data.u[:, ::-1])).map().impulse(31)[1:, ::-1, ::-1]
    )
    spread = flat(mimo_posterior, "impulse_response").std(axis=0)
    assert (np.abs(swapped - mimo_posterior.map().impulse(31)[1:]) < 0.2 * spread).all()


def test_a_seed_gives_the_same_draws_however_the_chains_share_threads(ss_posterior, monkeypatch):
    for cores in (1, 3):
        monkeypatch.setattr("bayes_sysid.runtime.threads.cores", lambda cores=cores: cores)
        again = bs.fit(bs.StateSpace(2), armax_record(), seed=0)
        assert_array_equal(flat(again, "impulse_response"), flat(ss_posterior, "impulse_response"))
    other = bs.fit(bs.StateSpace(2), armax_record(), seed=1)
    assert not np.array_equal(flat(other, "noise_std"), flat(ss_posterior, "noise_std"))


def test_new_records_and_delays_compile_nothing_and_change_no_setting(ss_posterior, caplog):
    bs.certify(ss_posterior)
    before = dict(jax.config.values), np.geterr()
    with jax.log_compiles():
        bs.certify(bs.fit(bs.StateSpace(2, delay=1), armax_record(900, seed=5)))
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]
    assert (dict(jax.config.values), np.geterr()) == before and jax.numpy.ones(1).dtype == np.float32


@pytest.mark.newest
def test_arviz_reads_the_posterior(mimo_posterior):
    idata, diagnostics = mimo_posterior.idata, mimo_posterior.diagnostics
    assert idata["posterior"]["impulse_response"].dims == ("chain", "draw", "lag", "output", "input")
    assert_array_equal(idata["observed_data"]["y"].values, mimo_posterior.records[0].y)
    assert "log_likelihood" not in idata and idata["sample_stats"]["diverging"].dtype == bool
    names = ["impulse_response", "noise_std", *mimo_posterior._sample.draws.params]
    idata = (
        idata["posterior"].to_dataset()[names] if hasattr(idata, "children") else idata["posterior"][names]
    )
    assert diagnostics.r_hat == pytest.approx(
        max(az.rhat(idata)[name].values.max() for name in names), abs=1e-9
    )
    assert diagnostics.ess == pytest.approx(min(az.ess(idata)[name].values.min() for name in names), rel=1e-6)
    assert len(az.summary(idata, var_names=["noise_std"])) == 2


def test_arviz_plots_the_posterior(mimo_posterior):
    import matplotlib.pyplot as plt

    for plot in (az.plot_trace, az.plot_pair):
        plot(mimo_posterior.idata, var_names=["noise_std"], backend="matplotlib")
        assert any(axes.has_data() for axes in plt.gcf().axes)
        plt.close("all")


def test_short_chains_warn_with_advice():
    with pytest.warns(bs.ConvergenceWarning, match="more `draws`"):
        post = bs.fit(bs.StateSpace(2), armax_record(), chains=2, draws=20)
    assert not post.diagnostics.converged and "NOT CONVERGED" in str(post.diagnostics)


U = lag_record(60).u[:, 0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (bs.Data(U[:6], U[1:7]), {}, "too short.*at least 10 rows"),
        (bs.Data(np.c_[U, np.full(60, 0.1)], U[::-1]), {}, r"output 1 \('y1'\) is constant.*row 59"),
        (bs.Data(U, np.zeros(60)), {}, "input 0.*constant"),
        (bs.Data(np.c_[U, 2 * U + 1], U[::-1]), {}, "output 1.*copy of output 0"),
        (bs.Data(U[::-1], np.c_[U, -U]), {}, "input 1.*copy of input 0"),
        (bs.Data(1e200 * U), {}, "units"),
        ([bs.Data(U), bs.Data(U, U)], {}, "same channels"),
        ([bs.Data(U)] * 201, {}, "limit"),
        ([], {}, "empty"),
        (U, {}, "bs.Data"),
        (bs.Data(U), {"loss": "cubic"}, "loss"),
        (bs.Data(U), {"inverse_temperature": -1}, "inverse_temperature"),
        (bs.Data(U), {"inverse_temperature": np.nan}, "inverse_temperature"),
        (bs.Data(U), {"huber_threshold": 2}, "huber"),
        (bs.Data(U), {"chains": 0}, "chains"),
        (bs.Data(U), {"draws": 10**9}, "limit"),
        (bs.Data(U), {"seed": 0.5}, "seed"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(monkeypatch, data, options, message):
    monkeypatch.delattr("bayes_sysid.inference.fit.build_solver")
    with pytest.raises(ValueError, match=message):
        bs.fit(bs.StateSpace(2), data, **options)


def test_divergences_count_among_the_steps_of_nuts_that_were_taken(ss_posterior):
    stepped = ss_posterior._sample.statistics["n_steps"] > 0
    assert 0 < stepped.mean() < 0.2  # jumps do the rest
    assert ss_posterior.diagnostics.transitions == stepped.sum()
