"""Mixing certificates of fitted posteriors, and the familiar estimators of Remarks D.5 to D.8."""

import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import unconverged
from numpy.testing import assert_allclose
from scipy import optimize, signal, special, stats

import bayes_sysid as bs
from bayes_sysid.certification import (
    DataBounds,
    excess_risk_bound,
    generalization_gap,
    h2_error_bound,
    hankel_error_bound,
    parameter_error_bound,
)
from bayes_sysid.certification.paper.oracle import _convex_floor
from bayes_sysid.certification.paper.setting import setting_of
from bayes_sysid.inference.arguments import build_problem

# y[t] = 0.8 u[t] + 0.3 u[t-1] + v[t], with u and v uniform and of deviations 1 and 0.1.
TAPS, RADII = np.array([0.8, 0.3]), np.array([1.0, 0.5])
GENERATOR = bs.Generator(0.0, [0.0, 0.3], [1.0, 0.0], [[0.65, 0.8], [0.8, 1.0]], noise="uniform")
N, FIT_TEMPERATURE = 2000, 300.0
DATA = GENERATOR.simulate(N)
Y, U = DATA.y[:, 0], DATA.u[:, 0]
PHI = np.column_stack([U, np.append(0.0, U[:-1])])
LEAST_SQUARES = np.linalg.lstsq(PHI, Y)[0]
BOXED = bs.FIR(2, prior=bs.UniformPrior(tuple(RADII)))
G, T_G, B, A, T_A = 1.3, 0.3, math.sqrt(6), 1.5, 0.5
KNOWN = {"generator": GENERATOR}

EMPIRICAL, KL, CONFIDENCE = "the mean loss on the record", "KL from the prior", "confidence and paid choices"
MOMENT, DISTANCE = "the record's randomness and the start from rest", "the change of loss near this model"


@pytest.fixture(scope="module")
def boxed():
    return bs.fit(BOXED, DATA, inverse_temperature=FIT_TEMPERATURE)


@pytest.fixture(scope="module")
def lag():
    """Bayes, on a first-order plant."""
    generator = bs.Generator(0.4, [0.0, 0.5], [1, 0], np.diag([0.04, 1.0]), noise="uniform")
    structure = bs.StateSpace(1, "output", max_pole=0.6, prior=bs.TruncatedGaussianPrior(0.2, 1.0))
    return bs.fit(structure, generator.simulate(500)), generator


def taps_of(model):
    return model.impulse(2).ravel()


def mean_square(taps):
    return np.mean((Y - PHI @ taps) ** 2)


def ridge(inverse_temperature, scale):
    structure = bs.FIR(2, kernel="ridge", scale=scale)
    return bs.fit(
        structure, DATA, inverse_temperature=inverse_temperature, offset=False, initial_state="zero"
    )


def gibbs_log_ratio(taps):
    """ln(rho / prior) of `boxed`. The box is over four deviations from the mean, so rho is Gaussian."""
    rho = stats.multivariate_normal(LEAST_SQUARES, np.linalg.inv(2 * FIT_TEMPERATURE * PHI.T @ PHI / N))
    return rho.logpdf(taps) + np.log(2 * RADII).sum()


def not_converged(posterior):
    return unconverged(posterior)


def test_d5_ridge_is_the_gibbs_map_and_mean():
    posterior, penalty = ridge(20.0, 0.1), N / (2 * 20.0 * 0.1**2)
    expected = np.linalg.solve(PHI.T @ PHI + penalty * np.eye(2), PHI.T @ Y)
    assert_allclose([taps_of(posterior.map()), taps_of(posterior.mep())], [expected] * 2, rtol=1e-8)
    with pytest.raises(bs.NotApplicableError, match=r"bs.FIR\(2, prior=bs.UniformPrior"):
        bs.certify(posterior, "mixing", **KNOWN)


def test_d6_maximum_likelihood_is_the_map_of_a_uniform_prior(boxed):
    assert_allclose(taps_of(boxed.map()), LEAST_SQUARES, atol=1e-6)


def test_d7_bayes_is_gibbs_at_rows_over_twice_the_variance():
    variance, scale = 0.01, 0.005
    posterior = ridge(N / (2 * variance), scale)
    covariance = np.linalg.inv(np.eye(2) / scale**2 + PHI.T @ PHI / variance)
    mean = covariance @ PHI.T @ Y / variance
    draws = np.array([taps_of(model) for model in posterior.models(2000)])
    standard = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert_allclose(standard.mean(axis=1), 0, atol=4 / math.sqrt(2000))
    assert_allclose(np.cov(standard), np.eye(2), atol=4 * math.sqrt(2 / 2000))


def lag_loss(data, pole, gain):
    return np.mean((data.y[:, 0] - signal.lfilter([0, gain], [1, -pole], data.u[:, 0])) ** 2)


def test_d8_penalised_prediction_error_minimisation_is_the_map(lag):
    model, data = lag[0].map(), lag[0].records[0]
    lam = len(data) / (2 * model.noise_cov[0, 0])

    def penalised(p):  # one state has A = max_pole tanh(a), C = 1 / cosh(a), and B is the coefficient
        return lag_loss(data, 0.6 * math.tanh(p[0]), p[1] / math.cosh(p[0])) + p[1] ** 2 / (2 * lam * 0.2**2)

    a, b = optimize.minimize(
        penalised, [0.5, 0.5], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-15}
    ).x
    assert_allclose(
        [model.A[0, 0], model.impulse(2)[1, 0, 0]], [0.6 * math.tanh(a), b / math.cosh(a)], atol=1e-5
    )


@pytest.mark.slow
def test_lipschitz_gibbs_posterior_against_quadrature():
    data, lam = DATA[:200], 15.0
    structure = bs.FIR(1, prior=bs.TruncatedGaussianPrior(0.5, 0.9))
    posterior = bs.fit(structure, data, loss="huber", huber_threshold=0.2, inverse_temperature=lam)
    edges = np.linspace(-0.9, 0.9, 4001)
    grid = (edges[1:] + edges[:-1]) / 2
    losses = special.huber(0.2, Y[:200] - grid[:, None] * U[:200]).mean(axis=1) / 0.2
    prior = special.softmax(-(grid**2) / (2 * 0.5**2))
    log_z = special.logsumexp(-lam * losses, b=prior)
    rho = prior * np.exp(-lam * losses - log_z)
    mean, deviation = rho @ grid, math.sqrt(rho @ grid**2 - (rho @ grid) ** 2)

    draws = np.array([model.D[0, 0] for model in posterior.models(2000)])
    error = 4 * deviation / math.sqrt(posterior.diagnostics.ess)
    assert_allclose([posterior.mep().D[0, 0], draws.std()], [mean, deviation], atol=error)
    assert_allclose(posterior.map().D[0, 0], grid[rho.argmax()], atol=5e-4)

    result = bs.certify(posterior, "mixing", "draw", **KNOWN)
    loss = np.interp(posterior.draw().D[0, 0], grid, losses)
    assert_allclose(result.empirical, loss, rtol=1e-5)
    assert_allclose(result.kl, -lam * loss - log_z, atol=0.06)
    assert_allclose(result.trivial, special.huber(0.2, Y[:200]).mean() / 0.2)


@pytest.mark.parametrize("form", ["sharp", "theorem", "corollary"])
def test_terms_by_hand(boxed, form):
    result = bs.certify(boxed, "mixing", "posterior", 0.9, form=form, **KNOWN)
    draws = np.array([taps_of(model) for model in boxed.models(200)])
    assert_allclose(result.kl, gibbs_log_ratio(draws).mean(), atol=0.05)

    # The upper corners of the 32 x 32 cells, or the box's corner alone.
    steps = np.ones(1) if form == "corollary" else np.arange(1, 33) / 32
    first, second = np.meshgrid(RADII[0] * steps, RADII[1] * steps)
    gain = (1 + first + second) * G
    spread = gain + 2 * (second * G + (1 + first + second) * T_G)
    lam, slope = result.details["inverse_temperature"], 2 * gain * B
    start_up = lam * slope * B * second * G / N

    def log_mean_exp(values):
        return special.logsumexp(values) - math.log(values.size)

    if form == "sharp":
        moment = log_mean_exp(start_up + (lam * slope * gain * B) ** 2 / (2 * N))
    elif form == "theorem":
        moment = (log_mean_exp(2 * start_up) + log_mean_exp(2 * (lam * slope * spread * B) ** 2 / N)) / 2
    else:
        assert_allclose(lam, math.sqrt(N))
        moment = (slope * B * T_A * G + (slope * spread * B) ** 2).item()
    delta = {"sharp": 0.1 / 6, "theorem": 0.05 / 6, "corollary": 0.05}[form] * 0.8 * 0.9
    expected = {
        EMPIRICAL: np.mean([mean_square(taps) for taps in draws]),
        KL: result.kl / lam,
        CONFIDENCE: -math.log(delta) / lam,
        MOMENT: moment / lam,
    }
    assert result.terms == pytest.approx(expected, rel=1e-7)
    assert_allclose([result.bound, result.trivial], [sum(expected.values()), np.mean(Y**2)], rtol=1e-7)
    assert result.guarantee and result.vacuous and result.details["samples_needed"] > 10**5


def test_draw_is_the_posteriors_own(boxed):
    result, taps = bs.certify(boxed, "mixing", "draw", seed=3, **KNOWN), taps_of(boxed.draw(3))
    assert_allclose(result.empirical, mean_square(taps))
    assert_allclose(result.kl, gibbs_log_ratio(taps), atol=0.05)


def test_uniform_bound_by_hand(boxed):
    taps = np.array([0.1, -0.05])
    result = generalization_gap(boxed, {"bounded_coefficients": taps}, form="corollary", **KNOWN)
    rms_y, rms_u, lam = math.sqrt(np.mean(Y**2)), math.sqrt(np.mean(U**2)), math.sqrt(N)
    slope = 2 * math.sqrt(2) * ((1 + A) * G * G * B**2 + (rms_y + A * rms_u) * rms_u)
    width = math.sqrt(6) / (lam * slope)
    assert_allclose(result.kl, np.log(RADII / width).sum())
    assert_allclose(result.terms[DISTANCE], slope * width * math.sqrt(2 / 3))
    assert_allclose(result.terms[CONFIDENCE], math.log(1 / 0.025) / lam)
    assert_allclose(result.empirical, mean_square(taps))

    corner = generalization_gap(boxed, {"bounded_coefficients": RADII}, form="corollary", **KNOWN)
    assert_allclose([corner.kl, corner.empirical], [result.kl + math.log(4), mean_square(RADII)])
    for values, message in (({"bounded_coefficients": [0, 0.6]}, "outside"), ({"taps": taps}, "keys")):
        with pytest.raises(ValueError, match=message):
            generalization_gap(boxed, values, **KNOWN)


@pytest.mark.parametrize("estimate", ["map", "mep"])
def test_both_signs_share_the_failure_probability(boxed, estimate):
    upper = bs.certify(boxed, "mixing", estimate, 0.975, **KNOWN)
    both = generalization_gap(boxed, estimate, 0.95, sign="both", **KNOWN)
    lower = generalization_gap(boxed, estimate, 0.975, sign=-1, **KNOWN)
    assert_allclose(upper.empirical, mean_square(taps_of(getattr(boxed, estimate)())))
    assert_allclose([both.bound, lower.bound], upper.bound - upper.empirical)
    assert lower.trivial == upper.empirical


def test_chains_that_have_not_converged(boxed):
    fresh = bs.certify(not_converged(boxed), "mixing", **KNOWN)
    assert_allclose(fresh.prices["the kind of draws"], math.log(10))
    assert_allclose(fresh.kl, gibbs_log_ratio(LEAST_SQUARES) - 1, atol=0.4)
    draw = bs.certify(not_converged(boxed), "mixing", "draw", **KNOWN)
    assert DISTANCE in draw.terms
    assert not any("converged" in line for line in fresh.assumed + draw.assumed)


def test_unbounded_noise_pays_for_the_draws_and_an_estimate_is_no_guarantee(boxed):
    result = bs.certify(boxed, "mixing", generator=bs.Generator.from_data(DATA))
    assert not result.guarantee and result.vacuous and math.isfinite(result.bound)
    assert_allclose(result.details["delta"], 0.05 / 4)
    assert_allclose(result.prices["the step from the posterior to its draws"], math.log(2 / 0.05))
    assert result.details["samples_needed"] > 10**9


@pytest.mark.parametrize("noise", [{"psi2": 1e200}, {"noise_bound": 1e200}, {"noise_bound": 1e80}])
@pytest.mark.parametrize("l1", [2.0, math.inf])
def test_huge_constants_are_vacuous(boxed, noise, l1):
    bounds = DataBounds(l1=l1, mixing=l1, channels=2, **noise)
    for result in (
        bs.certify(boxed, "mixing", "draw", data_bounds=bounds),
        bs.certify(boxed, "mixing", "map", data_bounds=bounds, form="corollary"),
        h2_error_bound(boxed, data_bounds=bounds, excitation=1.0),
    ):
        assert result.vacuous and result.bound > 1e100 and "nan" not in str(result)
        assert json.loads(result.to_json())["vacuous"]


@pytest.mark.parametrize("estimate", ["map", "mep", "draw"])
def test_oracle_inequality_and_its_corollaries(boxed, estimate):
    excess, taps = excess_risk_bound(boxed, estimate, 0.9, **KNOWN), taps_of(getattr(boxed, estimate)())
    gain = (1 + A) * G
    best = 2 * gain * B**2 * (gain * math.sqrt(2 * math.log(20) / N) + T_A * G / N)
    own = generalization_gap(boxed, estimate, 0.95, **KNOWN).bound
    assert_allclose(excess.bound, mean_square(taps) - mean_square(LEAST_SQUARES) + own + best, rtol=1e-7)

    parameters = parameter_error_bound(boxed, estimate, 0.9, **KNOWN)  # white input: the Hessian is 2 I
    assert excess.bound <= parameters.bound < 1.01 * excess.bound
    assert_allclose(parameters.trivial, ((np.abs(taps) + RADII) ** 2).sum())
    h2 = h2_error_bound(boxed, estimate, 0.9, excitation=0.5, **KNOWN)
    hankel = hankel_error_bound(boxed, estimate, 0.9, block_rows=3, block_columns=5, excitation=0.5, **KNOWN)
    assert_allclose([h2.bound, hankel.bound], [2 * excess.bound, math.sqrt(6 * excess.bound)])
    for result in (excess, parameters, h2, hankel):
        assert_allclose(sum(result.terms.values()), result.bound)


@pytest.mark.parametrize("loss", ["quadratic", "l1", "norm", "huber"])
def test_least_mean_loss_is_bounded_from_below(loss):
    problem = build_problem(
        bs.FIR(2, prior=bs.UniformPrior(0.5)), DATA, loss=loss
    )  # the box cuts off the first tap
    of = {"quadratic": np.square, "huber": lambda e: special.huber(1.0, e)}.get(loss, np.abs)
    least = min(of(Y - PHI @ [0.5, tap]).mean() for tap in np.linspace(0.2, 0.4, 2001))
    assert least - 1e-3 < _convex_floor(setting_of(problem, GENERATOR, None, None), np.full(2, 0.5)) <= least


def test_state_space_certificates(lag):
    posterior, generator = lag
    data = posterior.records[0]
    for estimate in ("map", "mep", "draw"):
        model = getattr(posterior, estimate)()
        result = bs.certify(posterior, "mixing", estimate, generator=generator)
        assert_allclose(result.empirical, lag_loss(data, model.A[0, 0], model.impulse(2)[1, 0, 0]))
        assert generator.true_error(model) < result.bound < math.inf

    result = h2_error_bound(posterior, generator=generator)
    floor = (
        result.empirical - result.terms["the mean loss above its least value"] * result.details["excitation"]
    )
    least = optimize.minimize(lambda p: lag_loss(data, *p), [0.4, 0.5]).fun
    assert least - 0.003 < floor <= least
    assert any("global mode" in line for line in result.assumed)
    with pytest.raises(bs.NotApplicableError, match="declare `convexity=`"):
        parameter_error_bound(posterior, generator=generator)


def test_a_million_rows_beat_predicting_zero():
    posterior = bs.fit(BOXED, GENERATOR.simulate(10**6), inverse_temperature=1000.0)
    result = bs.certify(posterior, "mixing", "draw", **KNOWN)
    assert GENERATOR.true_error(posterior.draw()) < result.bound < 0.74
    assert not result.vacuous and not result.notes


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
@pytest.mark.slow
def test_after_a_selection_the_whole_failure_probability_is_divided(boxed, noise):
    generator = bs.Generator(GENERATOR.A, GENERATOR.K, GENERATOR.C, GENERATOR.noise_cov, noise=noise)
    chosen = bs.select([BOXED] * 4, DATA, inverse_temperature=FIT_TEMPERATURE).best
    point = {"bounded_coefficients": TAPS}
    for bound, estimate in [
        *((partial(bs.certify, method="mixing"), name) for name in ("posterior", "map", "mep", "draw")),
        *((function, "map") for function in (excess_risk_bound, parameter_error_bound, h2_error_bound)),
        (generalization_gap, point),
    ]:
        paid, alone, stricter = (
            bound(post, estimate=estimate, confidence=level, generator=generator)
            for post, level in ((chosen, 0.8), (boxed, 0.8), (boxed, 0.95))
        )
        assert paid.bound == pytest.approx(stricter.bound, rel=1e-9) and paid.bound > alone.bound
        assert paid.prices["the choice of structure"] == math.log(4) and paid.confidence == 0.8


def test_the_baselines_are_those_of_the_fits_loss(boxed):
    certificate = bs.certify(boxed, "mixing", "map", **KNOWN)
    expected = {"mean": Y.var(), "persistence": np.mean(np.diff(Y) ** 2), "unclipped": certificate.empirical}
    assert certificate.baselines == pytest.approx(expected) and certificate.guarantee
    zero = np.sum(taps_of(boxed.map()) ** 2)
    for bound in (parameter_error_bound, h2_error_bound):
        distance = bound(boxed, **KNOWN)
        assert distance.baselines == pytest.approx({"zero": zero})
        assert [replace(distance, bound=share * zero).informative for share in (0.9, 1.1)] == [True, False]


def test_the_record_can_refute_each_declared_constant(boxed):
    small = bs.Generator(GENERATOR.A, GENERATOR.K, GENERATOR.C, GENERATOR.noise_cov / 2)
    for bound, options, cause in (
        (excess_risk_bound, {"generator": small}, "does not fit the given generator"),
        (
            generalization_gap,
            {"data_bounds": DataBounds(l1=1, mixing=0, channels=2, psi2=1)},
            "spectrum reaches",
        ),
        (h2_error_bound, {**KNOWN, "excitation": 2.0}, "excitation=2 looks too large"),
        (parameter_error_bound, {**KNOWN, "convexity": 4.0}, "convexity=4 looks too large"),
    ):
        with pytest.warns(bs.SysIdWarning, match=cause):
            assert not bound(boxed, **options).guarantee
    assert h2_error_bound(boxed, **KNOWN, excitation=1.0).guarantee
    assert parameter_error_bound(boxed, **KNOWN, convexity=2.0).guarantee
    offset = bs.fit(BOXED, bs.Data(Y + 0.5, U), inverse_temperature=FIT_TEMPERATURE)
    with pytest.warns(bs.SysIdWarning, match="mean zero"):
        bs.certify(
            offset,
            "mixing",
            generator=bs.Generator(GENERATOR.A, GENERATOR.K, GENERATOR.C, GENERATOR.noise_cov),
        )
