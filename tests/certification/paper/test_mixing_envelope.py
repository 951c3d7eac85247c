"""A structure's constants against its own predictors, and the fits that are refused. Nothing is sampled."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, theory_temperature
from bayes_sysid.certification.paper.envelope import Family
from bayes_sysid.certification.paper.setting import setting_of
from bayes_sysid.core.design import Design
from bayes_sysid.core.protocols import Dims
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.lti.predictors import shifted
from bayes_sysid.lti.system import markov

pytestmark = pytest.mark.quick

BOX = bs.UniformPrior(0.7)
LAGS = 120
GENERATOR = bs.Generator(0.5, [0.2, 0.4], [1, 0], 0.01 * np.eye(2), noise="uniform")
DATA = GENERATOR.simulate(400)


def family_of(structure, ny=1, nu=1):
    return Family(Design(structure, Dims(ny, nu), 1, False, True))


def response(family, theta):
    design = family.design
    with jax.enable_x64(True):
        params = {
            "pole_coordinates": jnp.asarray(theta[: family.poles].reshape(-1, design.dims.ny)),
            "bounded_coefficients": jnp.asarray(theta[family.poles :]),
        }
        template = jax.tree.map(np.asarray, design.structure.template(params, design.dims))
    return markov(
        shifted(design.linear.predictor(template, np.zeros(0), design.dims), design.structure.shift), LAGS
    )


def sizes(responses):
    return np.linalg.norm(responses, 2, axis=(-2, -1))


@pytest.mark.parametrize(
    ("structure", "ny", "nu", "slack"),
    [
        (bs.FIR(3, delay=2, prior=bs.UniformPrior((1.0, 0.5, 0.2))), 1, 1, 1.001),
        (bs.ARX(2, 1, feedthrough=True, delay=1, prior=BOX), 2, 1, 1.2),
        (bs.StateSpace(1, max_pole=0.6, prior=BOX), 1, 1, 5),
        (bs.StateSpace(1, "output", True, 6, max_pole=0.1, prior=BOX), 1, 1, 1.15),
        (bs.StateSpace(2, feedthrough=True, delay=3, max_pole=0.7, prior=BOX), 2, 1, 4),
        (bs.StateSpace(2, delay=3, max_pole=0.5, prior=BOX), 2, 0, 4),
    ],
)
def test_envelope_dominates_draws_and_corners(structure, ny, nu, slack):
    family, rng = family_of(structure, ny, nu), np.random.default_rng(0)
    thetas = rng.uniform(-1, 1, (40, len(family.radii)))
    thetas[:20, family.poles :] = np.sign(thetas[:20, family.poles :])
    thetas[:4, family.poles :], thetas[0, : family.poles] = 1.0, 0.0
    thetas *= family.radii
    responses = np.array([response(family, theta) for theta in thetas])
    envelope, bounds = sizes(responses).max(axis=0), family.bounds
    for found, bound in ((envelope.sum(), bounds.l1), (np.arange(LAGS) @ envelope, bounds.mixing)):
        assert found <= bound * (1 + 1e-12) <= slack * found

    for theta, own in zip(thetas, responses, strict=True):
        step = 1e-5 * rng.standard_normal(len(theta))
        assert sizes(response(family, theta + step) - own).sum() <= bounds.lipschitz * np.linalg.norm(step)


def test_lipschitz_constant_covers_the_pole_coordinates():
    family = family_of(bs.StateSpace(1, "output", max_pole=0.3, prior=bs.UniformPrior(100.0)))
    slopes = [
        sizes(response(family, np.array([a + 1e-6, 100.0])) - response(family, np.array([a, 100.0]))).sum()
        / 1e-6
        for a in np.linspace(-2.9, 2.9, 15)
    ]
    assert family.bounds.lipschitz / 6 < max(slopes) <= family.bounds.lipschitz


@pytest.mark.parametrize("std", [0.4, 0.02])
def test_cells_bound_an_exponential_moment_from_above(std):
    cells = family_of(bs.FIR(2, prior=bs.TruncatedGaussianPrior(std, 1.0))).cells
    density = stats.truncnorm(-1 / std, 1 / std, scale=std).pdf
    exact = (2 * integrate.quad(lambda x: density(x) * math.exp(3 * x), 0, 1, points=[std])[0]) ** 2
    assert exact < cells.mass @ np.exp(3 * cells.l1) < exact * math.exp(6 / 32)
    assert cells.mass.min() > 0


@pytest.mark.parametrize("theta", [0.1, -0.97, 1.0])
def test_local_density_against_quadrature(theta):
    local = family_of(bs.FIR(1, prior=bs.TruncatedGaussianPrior(0.5, 1.0))).local(np.array([theta]), 0.05)
    points = np.linspace(max(theta - 0.05, -1), min(theta + 0.05, 1), 2001)
    kl = -math.log(np.ptp(points)) - stats.truncnorm(-2, 2, scale=0.5).logpdf(points).mean()
    assert kl <= local.kappa < kl + 0.2
    assert np.abs(points - theta).mean() <= local.distance < 0.03


@pytest.mark.parametrize(
    ("structure", "data", "options", "reason"),
    [
        (bs.FIR(3, delay=1), DATA, {}, "needs a bounded prior"),
        (bs.StateSpace(2, "output", True), DATA, {}, "needs a bounded prior"),
        (bs.ARMAX(1, 1, 1), DATA, {}, "not for ARMAX"),
        (bs.ARX(1, 1, prior=BOX), DATA, {"offset": True}, "without an offset"),
        (bs.StateSpace(1, prior=BOX), DATA, {"initial_state": "estimate"}, "start from rest"),
        (bs.FIR(2, prior=bs.TruncatedGaussianPrior(1, (1, 2))), [DATA, DATA], {}, "one unbroken record"),
    ],
)
def test_refusal_gives_a_call_that_works(structure, data, options, reason):
    with pytest.raises(bs.NotApplicableError, match=reason) as caught:
        setting_of(build_problem(structure, data, **options), GENERATOR, None, None)
    arguments = re.search(r"Use bs\.fit(\(.*\)), with", str(caught.value))[1]
    assert (
        setting_of(build_problem(*eval(arguments, {"bs": bs, "data": data})), GENERATOR, None, None).form
        == "sharp"
    )


@pytest.mark.parametrize(
    ("generator", "bounds", "form", "message"),
    [
        (None, None, None, "Pass `generator=`"),
        (GENERATOR, DataBounds.from_generator(GENERATOR), None, "not both"),
        (None, {"l1": 2}, None, "must be a `DataBounds`"),
        (None, DataBounds(l1=2, mixing=2, channels=1, noise_bound=1), None, "among 2 channels"),
        (None, DataBounds(l1=2, mixing=2, channels=2, noise_bound=0.01), None, "allow at most 0.02828"),
        (None, DataBounds(l1=2, mixing=2, channels=2, psi2=1), "sharp", "needs bounded noise"),
        (GENERATOR, None, "best", "`form` must be"),
    ],
)
def test_constants_that_cannot_serve(generator, bounds, form, message):
    with pytest.raises(ValueError, match=message):
        setting_of(build_problem(bs.FIR(2, prior=BOX), DATA), generator, bounds, form)


def test_theory_temperature():
    structure, gaussian = bs.FIR(2, prior=BOX), DataBounds(l1=2, mixing=2, channels=2, psi2=0.3)
    assert_allclose(theory_temperature(structure, DATA, generator=GENERATOR), 20)
    lipschitz = theory_temperature(structure, DATA, loss="norm", data_bounds=gaussian)
    assert_allclose(lipschitz, 20 / (16 * math.log(400)))
    scale = 192 * 2.4 * 2 * 0.3 * math.sqrt(2 * (1 + math.log(3 / 0.1)))
    quadratic = theory_temperature(structure, DATA, 0.9, data_bounds=gaussian)
    assert_allclose(quadratic, 20 / (scale * math.log(400) ** 1.5))
