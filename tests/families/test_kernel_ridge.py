"""Plain kernel ridge regression and its bounds, against formulas in the Gram matrix."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import altered
from numpy.testing import assert_allclose
from plants import lag_record
from scipy import linalg
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern
from sklearn.kernel_ridge import KernelRidge

import bayes_sysid as bs
from bayes_sysid.certification import ridge_certificate, ridge_variance_certificate

ROUGH = bs.KernelRegression("matern", smoothness=1.5, length_scale=0.5), Matern(0.5, nu=1.5)
KERNELS = [
    ROUGH,
    (bs.KernelRegression("matern", smoothness=0.5, length_scale=0.5), Matern(0.5, nu=0.5)),
    (bs.KernelRegression("gaussian", length_scale=0.5), RBF(0.5)),
    (bs.KernelRegression("linear", length_scale=1.0), DotProduct(0.0)),
]


def pairs(rows=25, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 2))
    return x, np.sin(2 * x[:, :1]) + x[:, 1:] / 2, rng.uniform(-0.1, 0.1, (rows, 1))


def distance(model, kernel, points, coefficients):
    """In the kernel's norm, from the function with these coefficients at these points."""
    c = np.vstack([model.coefficients, -coefficients])
    return np.sqrt(abs(np.sum(c * (kernel(np.vstack([model.centers, points])) @ c))))


@pytest.mark.parametrize(("structure", "kernel"), KERNELS)
def test_estimator_matches_scikit_learn(structure, kernel):
    (x, z, noise), new = pairs(), pairs(seed=1)[0]
    y = np.hstack([z + noise, 100 * z**2])
    fit = bs.kernel_ridge(structure, [bs.Data(y[:10], x[:10]), bs.Data(y[10:], x[10:])], ridge=0.01)
    peer = KernelRidge(alpha=25 * 0.01, kernel="precomputed").fit(kernel(x), y)
    assert_allclose(fit.model(new), peer.predict(kernel(new, x)), atol=1e-8)
    assert fit.norm**2 == pytest.approx(np.sum(peer.dual_coef_ * (kernel(x) @ peer.dual_coef_)))


def test_leave_one_out_matches_refitting_and_is_minimised():
    (x, z, noise), (structure, kernel) = pairs(), ROUGH
    y, gram = z + 5 * noise, kernel(x)

    def refitted(ridge):
        rest = [np.arange(25) != i for i in range(25)]
        guess = [
            gram[~r][:, r] @ np.linalg.solve(gram[r][:, r] + 25 * ridge * np.eye(24), y[r]) for r in rest
        ]
        return np.mean((np.vstack(guess) - y) ** 2)

    fit = bs.kernel_ridge(structure, bs.Data(y, x))
    assert fit.leave_one_out == pytest.approx(refitted(fit.ridge))
    assert fit.leave_one_out < min(refitted(fit.ridge * 2), refitted(fit.ridge / 2))


def test_interpolant_has_the_least_norm():
    x, y = np.array([[1.0, 0, 1], [0, 1, 1], [1, 1, 2]]), np.array([1.0, 2, 3])  # the third row adds nothing
    fit = bs.kernel_ridge(KERNELS[3][0], bs.Data(y, x), ridge=0)
    assert_allclose(fit.model(np.eye(3))[:, 0], [0, 1, 1], atol=1e-12)
    x, z, _ = pairs()
    model = bs.kernel_ridge(ROUGH[0], bs.Data(z, x), ridge=0).model
    assert distance(model, ROUGH[1], x, np.linalg.solve(ROUGH[1](x), z)) < 1e-6
    with pytest.warns(bs.SysIdWarning, match="not an interpolant"):
        bs.kernel_ridge(ROUGH[0], bs.Data([0.0, 1.0], [2.0, 2.0]), ridge=0)


def test_a_long_record_gets_few_centres():
    x, z, noise = pairs(20_000)
    model = bs.kernel_ridge(bs.KernelRegression(length_scale=1.0), bs.Data(z + noise, x)).model
    assert len(model.centers) < 200
    assert np.sqrt(np.mean((model(x) - z) ** 2)) < 2 * noise.std() * np.sqrt(50 / 20_000)


def test_schedules():
    assert bs.ridge_schedule(rows=10_000) == pytest.approx(0.1)
    assert bs.ridge_schedule(precision=100, exponent=1.5) == pytest.approx(1e-3)
    for outside in {"rows": 10, "exponent": 0.5}, {"precision": 10, "exponent": 2}, {}:
        with pytest.raises(ValueError, match="exponent|either"):
            bs.ridge_schedule(**outside)


def test_bound_on_one_point_by_hand():
    """With G = 1, z = 2, y = 1.5 and ridge 1: f = 0.75, the bias is 1 and the gain 1/2."""
    fit = bs.kernel_ridge(KERNELS[2][0], bs.Data([1.5], [0.0]), ridge=1.0)
    for given in {"noise_free": [2.0]}, {"noise_bound": 0.5, "norm_bound": 2.0}:
        certificate = ridge_certificate(fit, **given)
        assert list(certificate.terms.values()) == pytest.approx([1.0, 0.25])
        assert certificate.trivial == pytest.approx(2) and not certificate.vacuous


@pytest.mark.parametrize("ridge", [0.0, 1e-4, 1e-1])
def test_bound_matches_the_formula_in_the_gram_matrix(ridge):
    (x, z, noise), (structure, kernel) = pairs(), ROUGH
    fit, (gamma, v) = bs.kernel_ridge(structure, bs.Data(z + noise, x), ridge=ridge), linalg.eigh(kernel(x))
    shrink, target = 25 * ridge / (gamma + 25 * ridge), np.linalg.solve(kernel(x), z)
    bias, size = np.sqrt(np.sum(shrink**2 * (v.T @ z)[:, 0] ** 2 / gamma)), np.sqrt(np.sum(target * z))
    amplified = np.max(np.sqrt(gamma) / (gamma + 25 * ridge)) * np.linalg.norm(noise)

    sharp = ridge_certificate(fit, noise_free=z)
    assert sharp.bound == pytest.approx(bias + amplified)
    assert sharp.empirical == pytest.approx(distance(fit.model, kernel, x, target))
    declared = ridge_certificate(fit, noise_bound=np.linalg.norm(noise) / 5, norm_bound=size)
    assert declared.bound == pytest.approx(size * shrink[0] + amplified)
    assert sharp.empirical < sharp.bound <= declared.bound * (1 + 1e-12)


def test_bounds_pay_for_a_low_rank():
    (x, z, _), kernel = pairs(), ROUGH[1]
    structure = bs.KernelRegression("matern", smoothness=1.5, length_scale=0.5, rank=5)
    fit, target = bs.kernel_ridge(structure, bs.Data(z, x), ridge=0.01), np.linalg.solve(kernel(x), z)
    certificate = ridge_certificate(fit, noise_bound=0.0, norm_bound=np.sqrt(np.sum(target * z)))
    assert distance(fit.model, kernel, x, target) < certificate.bound and certificate.vacuous
    paid = ridge_variance_certificate(fit, output_bound=2).terms["the low-rank approximation"]
    assert distance(fit.model, kernel, x, np.linalg.solve(kernel(x) + 0.25 * np.eye(25), z)) < paid
    with pytest.raises(bs.NotApplicableError, match="truncated"):
        ridge_certificate(fit, noise_free=z)


def test_bound_for_a_regularised_fir(fir_posterior):
    """The noise-free outputs are those of other taps, so the distance in the prior's norm is known."""
    data, model = lag_record(), fir_posterior.map()
    taps, center = model.impulse(20)[:, 0, 0], fir_posterior.scaling.center
    other = np.r_[0, 0.5 * 0.8 ** np.arange(19)]
    clean = np.convolve(data.u[:, 0] - center[1], other)[:500] + center[0]
    certificate = ridge_certificate(fir_posterior, noise_free=clean)

    params = fir_posterior._sample.point("map").params
    (sy, su), k = fir_posterior.scaling.scale, np.arange(20)
    variances = np.exp(-params["decay_rate"].item() * k) + params["kernel_tail"].item() ** 2 * np.exp(
        -4 * k / 24
    )
    correlations = np.tanh(params["correlation_coordinate"].item()) ** np.abs(k[:, None] - k)
    prior = (
        (params["kernel_scale"].item() * sy / su) ** 2
        * np.sqrt(np.outer(variances, variances))
        * correlations
    )
    level = (model.y_offset[0] - center[0]) / (10 * sy)
    squares = (taps - other) @ np.linalg.solve(prior, taps - other) + level**2
    assert certificate.empirical == pytest.approx(np.sqrt(squares), rel=1e-6)
    assert certificate.empirical < certificate.bound
    assert np.linalg.norm(taps - other) < certificate.details["tap_error"]


def test_the_noise_bound_is_for_each_output():
    """With G = 1 and no ridge the error is the noise itself, whose length here is the root of 2 times the bound."""
    fit = bs.kernel_ridge(KERNELS[2][0], bs.Data([[1.5, 0.5]], [[0.0]]), ridge=0)
    certificate = ridge_certificate(fit, noise_bound=0.5, norm_bound=2.0)
    assert certificate.bound == pytest.approx(np.linalg.norm(fit.model(0.0) - [1.0, 1.0]))
    assert "in each output" in certificate.assumed[0]


def test_a_map_that_is_off_the_ridge_estimate_is_refused_whatever_moved_it(fir_posterior):
    estimates, bounds = fir_posterior._sample.estimates, {"noise_bound": 0.1, "norm_bound": 10.0}

    def moved(factor):
        return altered(
            fir_posterior, estimates=replace(estimates, coefficients=factor * estimates.coefficients)
        )

    with pytest.raises(bs.NotApplicableError, match="not the ridge estimate"):
        ridge_certificate(moved(1.001), **bounds)
    plain, near = (ridge_certificate(post, **bounds) for post in (fir_posterior, moved(1 + 5e-7)))
    assert near.bound - plain.bound == pytest.approx(5e-7 * plain.details["norm"], rel=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")
def test_a_stable_fit_of_an_unstable_plant_is_refused():
    (reference, e), y = np.random.default_rng(0).normal(size=(2, 300)), np.zeros(300)
    for t in range(299):
        y[t + 1] = 1.05 * y[t] + (reference[t] - 0.5 * y[t]) + 0.01 * e[t]
    post = bs.fit(
        bs.ARX(1, 1), bs.Data(y, reference - 0.5 * y), stable=True, disturbance="white", chains=1, draws=8
    )
    with pytest.raises(bs.NotApplicableError, match="stable=True"):
        ridge_certificate(post, noise_bound=0.012, norm_bound=10.0)


def test_stability_by_hand_and_by_replacing_a_pair():
    """A constant kernel 0.01, where a constant with kappa^4 in place of kappa^2 would be too small."""
    structure, x = bs.KernelRegression("linear", length_scale=10.0), np.ones(100)
    one, other = (bs.kernel_ridge(structure, bs.Data(np.r_[y, x[1:]], x), ridge=1.0) for y in (1.0, -1.0))
    beta = one.stability(output_bound=1.0, kernel_bound=0.1)
    assert beta == pytest.approx(2.2**2 * 0.01 / 100)
    assert beta / 2 < abs((one.model(1.0) + 1) ** 2 - (other.model(1.0) + 1) ** 2).item() < beta


def test_variance_bound_covers_the_population_estimate():
    """For x uniform on [-1, 1] and E[y | x] = x / 2, the population slope is (1/6) / (1/3 + ridge)."""
    x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 10_000))
    fit = bs.kernel_ridge(KERNELS[3][0], bs.Data((x + noise) / 2, x), ridge=0.25)
    certificate = ridge_variance_certificate(fit, output_bound=1, kernel_bound=1, confidence=0.96)
    assert certificate.bound == pytest.approx(1 / (0.25 * 100 * 0.2))
    assert abs(fit.model(1.0).item() - 2 / 7) < certificate.bound and not certificate.vacuous


def test_conditions_that_fail_are_refused(ss_posterior):
    x, z, noise = pairs()
    data = bs.Data(z + noise, x)
    fit, lagged = bs.kernel_ridge(ROUGH[0], data, ridge=0.1), bs.KernelRegression(nb=1, length_scale=1.0)
    linear = bs.kernel_ridge(KERNELS[3][0], data, ridge=0.1)
    for call, message in (
        (lambda: ridge_certificate(fit, noise_bound=0.01, norm_bound=0.5), "too small"),
        (lambda: ridge_certificate(fit, noise_bound=0.1), "with `norm_bound`"),
        (lambda: ridge_certificate(linear, noise_free=z), "passes through"),
        (lambda: ridge_certificate(ss_posterior, noise_bound=1, norm_bound=1), "only for FIR"),
        (lambda: ridge_variance_certificate(fit, output_bound=0.5), "record reaches"),
        (lambda: ridge_variance_certificate(linear, output_bound=2), "kernel_bound"),
        (lambda: ridge_variance_certificate(linear, output_bound=2, kernel_bound=0.5), "record reaches"),
        (lambda: ridge_variance_certificate(bs.kernel_ridge(ROUGH[0], data), output_bound=2), "beforehand"),
        (lambda: bs.kernel_ridge(lagged, data, ridge=0.1).stability(output_bound=2), "overlap"),
        (lambda: bs.kernel_ridge(ROUGH[0], data, ridge=-1), "zero or more"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
