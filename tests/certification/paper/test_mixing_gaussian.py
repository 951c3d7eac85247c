"""The mixing bounds for Remark D.5's regularised FIR, whose Gaussian prior has no envelope."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_sysid as bs
from bayes_sysid.certification import (
    DataBounds,
    excess_risk_bound,
    generalization_gap,
    h2_error_bound,
    matrix_error_bound,
    parameter_error_bound,
    theory_temperature,
)
from bayes_sysid.certification.paper.gaussian import box_price
from bayes_sysid.certification.paper.mixing import BOX, CONFIDENCE, DISTANCE, MOMENT
from bayes_sysid.certification.paper.oracle import BEST, SHORTFALL, _rivals
from bayes_sysid.certification.paper.setting import setting_of
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.lti.system import markov
from bayes_sysid.runtime.threads import float64

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")

# y[t] = 0.8 u[t] + 0.3 u[t-1] + v[t], with u and v uniform and of deviations 1 and 0.1.
GENERATOR = bs.Generator(0.0, [0.0, 0.3], [1.0, 0.0], [[0.65, 0.8], [0.8, 1.0]], noise="uniform")
TAPS, POWER, G, T_G, B = np.array([0.8, 0.3]), 0.74, 1.3, 0.3, math.sqrt(6)
N, LAMBDA = 2000, 30.0
DATA = GENERATOR.simulate(N)
Y, U = DATA.y[:, 0], DATA.u[:, 0]
PHI = np.column_stack([U, np.append(0.0, U[:-1])])
MEAN, COV = np.array([0.2, -0.1]), np.array([[0.25, 0.06], [0.06, 0.09]])
UNIT_BOX, PRIOR = np.array([0.7, 0.4]), stats.multivariate_normal(MEAN, COV)
STRUCTURE = bs.FIR(2, prior=bs.GaussianPrior(MEAN, COV))
AT_REST, KNOWN = {"offset": False, "initial_state": "zero"}, {"generator": GENERATOR}

SPREAD = np.linalg.inv(np.linalg.inv(COV) + 2 * LAMBDA * PHI.T @ PHI / N)
GIBBS = stats.multivariate_normal(SPREAD @ (np.linalg.solve(COV, MEAN) + 2 * LAMBDA * PHI.T @ Y / N), SPREAD)


@pytest.fixture(scope="module")
def post():
    return bs.fit(STRUCTURE, DATA, inverse_temperature=LAMBDA, **AT_REST)


def mean_square(taps):
    return np.mean((Y - PHI @ taps) ** 2)


def level_of(taps):
    return next(j for j in range(-99, 99) if (np.abs(taps) < 2 ** (j / 4) * UNIT_BOX).all())


def sharp_moment(lam, a, t_a):
    gain = (1 + a) * G
    return lam * 2 * gain * B**2 * t_a * G / N + (lam * 2 * gain**2 * B**2) ** 2 / (2 * N)


@pytest.mark.quick
def test_the_boxes_share_one_failure_probability():
    assert 1 - 1e-3 < sum(math.exp(-box_price(level)) for level in range(-2000, 2001)) < 1


@pytest.mark.quick
@pytest.mark.parametrize("cov", [COV, np.diag(COV), 0.04])
def test_local_density_against_quadrature(cov):
    structure = bs.FIR(2, prior=bs.GaussianPrior(MEAN, cov))
    family = setting_of(build_problem(structure, DATA, **AT_REST), GENERATOR, None, None).family
    theta = np.array([family.radii[0] - 0.05, -0.05])  # the box cuts one side of the cube
    middles = (np.arange(400) + 0.5) / 400
    steps = np.stack(np.meshgrid(0.25 * middles - 0.2, 0.4 * middles - 0.2), axis=-1)
    local = family.local(theta, 0.2)
    kl = -math.log(0.25 * 0.4) - stats.multivariate_normal(MEAN, cov).logpdf(theta + steps).mean()
    assert_allclose(local.kappa, kl, atol=1e-5)
    assert np.linalg.norm(steps, axis=-1).mean() < local.distance < 0.17


@pytest.mark.quick
def test_boxes_and_balls_cover_an_arx_model_of_two_outputs():
    rng = np.random.default_rng(0)
    data = bs.Data(rng.normal(size=(60, 2)) * [1, 50], 0.1 * rng.normal(size=60))
    problem = build_problem(bs.ARX(2, 1, delay=2, prior=bs.GaussianPrior(0.0, 1.0)), data, **AT_REST)
    family = setting_of(problem, None, DataBounds(l1=1, mixing=0, channels=3, psi2=1e3), None).family
    for taps in rng.normal(size=(10, 10)) * np.geomspace(1e-3, 1e3, 10)[:, None]:
        point = family.point({"coefficients": taps})
        weights = markov(problem.models(replace(point, noise_cov=np.eye(2)[None]))[0].predictor, 6)
        assert_allclose(np.sort(weights[weights != 0]), np.sort(taps))
        box, sizes = family.around(point), np.linalg.norm(weights, 2, axis=(1, 2))
        assert np.abs(taps).max() <= box.radii[0] < 2**0.25 * np.abs(taps).max()
        for bounds in (box.bounds, family.ball(np.linalg.norm(taps)).bounds):
            assert sizes.sum() <= bounds.l1 and np.arange(6) @ sizes <= bounds.mixing


@pytest.mark.parametrize("estimate", ["posterior", "draw"])
def test_draws_by_hand(post, estimate):
    result = bs.certify(post, "mixing", estimate, 0.9, **KNOWN)
    models = post.models(result.details["draws"]) if estimate == "posterior" else [post.draw()]
    draws = np.array([model.impulse(2).ravel() for model in models])
    level, lam = level_of(draws), result.details["inverse_temperature"]
    radii = 2 ** (level / 4) * UNIT_BOX
    share = 2 / (3 * (level + 1) * (level + 2))
    assert level > 0 and result.guarantee and result.vacuous
    assert_allclose(result.prices[BOX], -math.log(share))
    assert_allclose(result.details["delta"], 0.1 * share)
    assert_allclose(result.kl, np.mean(GIBBS.logpdf(draws) - PRIOR.logpdf(draws)))
    assert_allclose(result.empirical, np.mean([mean_square(taps) for taps in draws]))
    assert_allclose(result.terms[MOMENT], sharp_moment(lam, radii.sum(), radii[1]) / lam)
    assert result.terms[CONFIDENCE] * lam >= math.log(6 / (0.1 * share)) - 1e-9


@pytest.mark.parametrize("taps", [(0.05, -0.09), (30.0, 1.0), None])
def test_any_one_model_by_hand(post, taps):
    estimate, taps = ("map", GIBBS.mean) if taps is None else ({"coefficients": taps}, np.array(taps))
    result = generalization_gap(post, estimate, form="corollary", **KNOWN)
    level, lam = level_of(taps), math.sqrt(N)
    radii = 2 ** (level / 4) * UNIT_BOX
    a, t_a, rms_y, rms_u = radii.sum(), radii[1], math.sqrt(np.mean(Y**2)), math.sqrt(np.mean(U**2))
    slope = 2 * math.sqrt(2) * ((1 + a) * G * G * B**2 + (rms_y + a * rms_u) * rms_u)
    width = math.sqrt(6) / (lam * slope)
    assert (np.abs(taps) + width < radii).all()
    gain = (1 + a) * G
    spread = gain + 2 * (t_a * G + (1 + a) * T_G)
    share = 2 / (3 * (abs(level) + 1) * (abs(level) + 2))
    assert_allclose(result.empirical, mean_square(taps))
    assert_allclose(result.kl, -2 * math.log(2 * width) - PRIOR.logpdf(taps), atol=1e-4)
    assert_allclose(result.terms[DISTANCE], slope * width * math.sqrt(2 / 3))
    assert_allclose(result.terms[CONFIDENCE], -math.log(0.025 * share) / lam)
    assert_allclose(result.terms[MOMENT], (2 * gain * B**2 * t_a * G + (2 * gain * B**2 * spread) ** 2) / lam)


@pytest.mark.parametrize("from_generator", [True, False])
def test_the_oracle_inequality_is_against_all_taps(post, from_generator):
    known, power = KNOWN, POWER
    if not from_generator:
        known, power = {"data_bounds": DataBounds.from_generator(GENERATOR), "excitation": 1.0}, (G * B) ** 2
    excess = excess_risk_bound(post, "map", 0.9, **known)
    radius = math.sqrt(power)  # the input is white, of variance 1
    gain = (1 + math.sqrt(2) * radius) * G
    best = 2 * gain * B**2 * (gain * math.sqrt(2 * math.log(20) / N) + radius * G / N)
    assert np.linalg.norm(TAPS) < radius and best <= excess.terms[BEST] * (1 + 1e-9) < 1.005 * best
    least = mean_square(np.linalg.lstsq(PHI, Y)[0])
    assert_allclose(excess.terms[SHORTFALL], mean_square(GIBBS.mean) - least, rtol=1e-5)
    own = generalization_gap(post, "map", 0.95, **KNOWN).bound
    assert_allclose(excess.bound, excess.terms[SHORTFALL] + own + excess.terms[BEST])

    h2 = h2_error_bound(post, "map", 0.9, **known)
    assert_allclose(
        [h2.bound, h2.trivial], [excess.bound, (np.linalg.norm(GIBBS.mean) + radius) ** 2], rtol=5e-3
    )
    assert h2.vacuous and h2.guarantee
    if from_generator:
        assert_allclose(parameter_error_bound(post, "map", 0.9, **known).bound, h2.bound)


def test_unbounded_noise_pays_for_the_box_in_both_events(post):
    gaussian = bs.Generator(GENERATOR.A, GENERATOR.K, GENERATOR.C, GENERATOR.noise_cov)
    result = bs.certify(post, "mixing", generator=gaussian)
    assert result.vacuous and math.isfinite(result.bound)
    step = result.prices["the step from the posterior to its draws"]
    assert_allclose(step, math.log(2 / 0.05) + result.prices[BOX])


def test_refusals(post):
    with pytest.raises(bs.NotApplicableError, match="Declare `excitation=`"):
        excess_risk_bound(post, data_bounds=DataBounds.from_generator(GENERATOR))
    with pytest.raises(ValueError, match=r"keys \['coefficients'\]"):
        generalization_gap(post, {"bounded_coefficients": TAPS}, **KNOWN)
    with pytest.raises(bs.NotApplicableError, match="without an offset") as caught:
        setting_of(build_problem(STRUCTURE, DATA), GENERATOR, None, None)
    call = re.search(r"Use bs\.fit(\(.*\)), with", str(caught.value))[1]
    problem = eval(f"fit{call}", {"fit": build_problem, "structure": STRUCTURE, "data": DATA})
    assert setting_of(problem, GENERATOR, None, None).form == "sharp"
    lipschitz = setting_of(build_problem(STRUCTURE, DATA, loss="l1", **AT_REST), GENERATOR, None, None)
    with pytest.raises(bs.NotApplicableError, match="only for the quadratic loss"):
        _rivals(lipschitz, 1.0)
    assert_allclose(theory_temperature(STRUCTURE, DATA, **KNOWN), math.sqrt(N))


def test_too_few_rows_say_nothing_of_the_matrices(post):
    result = matrix_error_bound(post, **KNOWN)
    assert result.vacuous and result.bound == math.inf and "is not below" in result.statement
    assert result.details["samples_needed"] > 10**7


@pytest.mark.slow
@float64  # BLAS's own threads make so long a fit ten times slower on a busy machine
def test_two_million_rows_limit_the_risk_and_the_matrices():
    """y[t] = 0.7 u[t-1] + v[t], with u = +-1 and v = +-0.1."""
    u, v = np.random.default_rng(0).choice([-1.0, 1.0], (2, 2 * 10**6 + 1))
    data = bs.Data(0.7 * u[:-1] + 0.1 * v[1:], u[1:])
    known = {"data_bounds": DataBounds(l1=1.7, mixing=0.7, channels=2, noise_bound=1.0)}
    structure = bs.FIR(1, delay=1, prior=bs.GaussianPrior(0.0, 1.0))
    post = bs.fit(
        structure, data, inverse_temperature=theory_temperature(structure, data, **known), **AT_REST
    )
    risk, tap = bs.certify(post, "mixing", "map", **known), post.map().impulse(2)[1, 0, 0]
    assert 0.01 + (tap - 0.7) ** 2 < risk.bound and risk.informative and risk.guarantee

    result = matrix_error_bound(post, excitation=1.0, **known)
    error = math.sqrt(h2_error_bound(post, excitation=1.0, **known).bound)
    by_hand = [error / (tap - error), error / math.sqrt(tap), error * math.sqrt(tap) / (tap - error)]
    assert_allclose(list(result.terms.values()), by_hand)
    assert result.guarantee and not result.vacuous and result.bound == pytest.approx(sum(by_hand))
    assert_allclose(result.details["C"] @ result.details["B"], [[0, tap]])
