"""Each structure's map to a predictor, against SciPy's filters and against its own rescaling."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import draws_at
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from plants import TWO_BY_TWO, lag_record, record_of
from scipy import linalg, signal

import bayes_sysid as bs
from bayes_sysid.certification.budget.transfer import transfer
from bayes_sysid.core.draws import Draws
from bayes_sysid.data.scaling import Scaling
from bayes_sysid.families.polynomial.structure import polynomial_coordinates
from bayes_sysid.families.taps.kernels import tap_prior
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.lti.orthonormal import coordinates, pair
from bayes_sysid.lti.polynomials import stable_polynomial
from bayes_sysid.runtime.batches import take_rows

pytestmark = pytest.mark.quick

STRUCTURES = [
    bs.StateSpace(3, feedthrough=True, delay=2),
    bs.StateSpace(1, noise="output"),
    bs.FIR(4, "dc", delay=1),
    bs.ARX(2, 1, feedthrough=True),
    bs.ARMAX(1, 1, 2, feedthrough=True),
    bs.BoxJenkins(1, 1, 2, 2, delay=1),
    bs.StateSpace(2, delay=[21, 3]),
    bs.ARX(2, 2, delay=[0, 19]),
    bs.ARMAX(1, 1, 1, feedthrough=True, delay=[0, 2]),
]
SHAPES = st.tuples(st.integers(1, 6), st.integers(1, 3))
brief = settings(max_examples=40, deadline=None, derandomize=True)


def random_draws(problem, count=3):
    rng = np.random.default_rng(0)
    sizes = problem.coordinates.size, problem.design.count
    return draws_at(problem, *(0.4 * rng.normal(size=(count, size)) for size in sizes))


def user_errors(problem, draws):
    return np.concatenate(list(problem.residuals(draws)), axis=1) * problem.output_scale


@pytest.fixture(scope="module", params=STRUCTURES, ids=lambda s: f"{type(s).__name__} {s.delay}")
def problem(request):
    data = record_of(TWO_BY_TWO, 150)
    data = bs.Data(data.y * [3, 0.1] + [10, -2], data.u * [0.2, 7] + [1, 50])
    return build_problem(request.param, [data[:90], data[90:]])


@brief
@given(arrays(float, SHAPES, elements=st.floats(-30, 30)))
def test_every_pair_is_a_contraction(a):
    stacked = np.vstack(pair(a)[::-1])
    assert_allclose(stacked.T @ stacked, np.eye(len(a)), atol=1e-12)
    assert np.abs(np.triu(stacked, 1)).max() < 1e-12 and np.diag(stacked).min() > 0


@brief
@given(arrays(float, SHAPES, elements=st.floats(-1, 1)), st.integers(0, 99))
def test_coordinates_do_not_depend_on_the_state_basis(a, seed):
    A, C = pair(a)
    T = linalg.expm(0.5 * np.random.default_rng(seed).normal(size=A.shape))
    found, back = coordinates(T @ A @ linalg.inv(T), C @ linalg.inv(T))
    assert_allclose(found, a, atol=1e-7)
    assert_allclose(back @ T, np.eye(len(a)), atol=1e-7)


def test_a_polynomial_has_the_poles_of_its_orthonormal_pair():
    a = np.array([0.3, -0.7, 1.1])
    A = 0.9 * pair(-a[::-1, None])[0]
    with jax.enable_x64(True):
        assert_allclose(stable_polynomial(a, 0.9, 3), np.poly(A)[1:], atol=1e-12)
    assert_allclose(polynomial_coordinates(A, 0.9), a, atol=1e-10)


@pytest.mark.parametrize("kernel", ["tc", "dc", "ss", "ridge"])
def test_tap_kernels_match_their_formulas(kernel):
    k, l = np.indices((6, 6))
    later = np.maximum(k, l)
    expected = {
        "tc": 0.8**later,
        "dc": 0.8 ** ((k + l) / 2) * (-0.4) ** abs(k - l),
        "ss": (3 * 0.8 ** ((k + l + later) / 3) - 0.8**later) / 2,
        "ridge": np.eye(6),
    }[kernel]
    with jax.enable_x64(True):
        scale, precision, log_det, _ = map(
            np.asarray, jax.jit(tap_prior, static_argnums=(0, 1))(kernel, 6, -np.log(0.8), -0.4)
        )
    assert_allclose(np.outer(scale, scale) * linalg.inv(precision), expected, atol=1e-9)
    assert log_det == pytest.approx(np.linalg.slogdet(precision)[1], abs=1e-8)


def test_the_model_in_user_units_is_the_predictor_that_was_fitted(problem):
    draws, design, record = random_draws(problem), problem.design, problem.records[0]
    errors, found = user_errors(problem, draws), problem.quantities(draws)
    for index, model in enumerate(problem.models(draws)):
        # They may differ only by a free response, which is what another initial state gives.
        apart = (record.y - model.predict(record, initial_state=0))[design.skip :] - errors[
            index, : 90 - design.skip
        ]
        A = model.predictor.A
        free = np.vstack([model.C @ np.linalg.matrix_power(A, t) for t in range(90 - design.skip)])
        assert_allclose(free @ np.linalg.lstsq(free, apart.ravel())[0], apart.ravel(), atol=1e-8)
        lags = problem.impulse_lags
        assert_allclose(
            found["impulse_response"][index], model.impulse(lags[-1] + 1)[lags], rtol=1e-8, atol=1e-10
        )
        steps = problem.derived(draws).step_response(range(lags[0], 40, 3))[index]
        assert_allclose(steps, model.step(40)[lags[0] :: 3], rtol=1e-8, atol=1e-10)
        assert not model.impulse(lags[0] + 1)[:-1].any()
        assert problem.unstable(draws)[index] == (not model.stable)

    design, evaluator = problem.design, design.table(problem.signals, problem.rows)
    template = jax.tree.map(lambda part: part[0], problem.templates(draws))
    with jax.enable_x64(True):
        in_jax = jax.jit(lambda t, beta: evaluator.errors(t, design.full_vector(t, beta)))(
            template, draws.coefficients[0]
        )
    assert_allclose(np.asarray(in_jax) * problem.output_scale, errors[0], atol=1e-9)


def test_transfer_keeps_the_predictor_and_reports_its_jacobian(problem):
    center, scale = problem.scaling.center, problem.scaling.scale
    other = problem.taught(scaling=Scaling(center + scale * [0.5, -1, 2, 0.3], scale * [2, 0.7, 3, 0.4]))
    draws = random_draws(problem)
    moved = transfer(problem, other, draws)
    assert_allclose(user_errors(other, Draws(*moved[:2], None)), user_errors(problem, draws), atol=1e-9)

    with jax.enable_x64(True):
        theta, named = ravel_pytree(take_rows((draws.params, draws.coefficients), 0))
    near = np.asarray(theta) + 1e-5 * np.vstack([np.eye(len(theta)), -np.eye(len(theta))])
    with jax.enable_x64(True):
        near = Draws(*jax.tree.map(np.asarray, jax.vmap(named)(near)), None)
    ends = jax.tree.leaves(transfer(problem, other, near)[:2])
    ahead, behind = np.split(np.hstack([part.reshape(len(near), -1) for part in ends]), 2)
    expected = np.linalg.slogdet((ahead - behind) / 2e-5)[1]
    assert np.ravel(moved.log_jacobian)[0] == pytest.approx(expected, abs=1e-6)


def test_polynomial_models_match_lfilter():
    data = lag_record(80)
    y, u = data.y[:, 0], data.u[:, 0]

    def setting(structure):
        problem = build_problem(structure, data, offset=False, initial_state="zero").taught(
            scaling=Scaling.identity(2)
        )
        draws = random_draws(problem, 1)
        with jax.enable_x64(True):
            polynomials = {
                name[0]: np.r_[1, stable_polynomial(value.ravel(), structure.max_pole, value.size)]
                for name, value in draws.params.items()
                if name.endswith("_coordinates")
            }
        return polynomials, draws.coefficients[0], user_errors(problem, draws)[0, :, 0]

    p, (a1, b1, b2), errors = setting(bs.ARMAX(1, 2, 2))
    assert_allclose(
        errors, signal.lfilter([1, -a1], p["c"], y) - signal.lfilter([0, b1, b2], p["c"], u), atol=1e-10
    )
    p, b, errors = setting(bs.BoxJenkins(2, 1, 2, 1, delay=1))
    assert_allclose(
        errors, signal.lfilter(p["d"], p["c"], y - signal.lfilter([0, 0, *b], p["f"], u)), atol=1e-10
    )


def test_a_continuous_grey_box_is_sampled_as_scipy_does():
    def matrices(rate):
        return jnp.array([[-rate, 2.0], [0.0, -1e-3]]), jnp.array([0.0, 1.0]), jnp.array([1.0, 0.0]), 0

    data = lag_record(50)
    problem = build_problem(
        bs.GreyBox({"rate": dist.LogNormal(1.0, 0.5)}, matrices, continuous=True),
        bs.Data(data.y, data.u, 0.3),
    )
    model = problem.models(draws_at(problem, np.zeros((1, 2)), np.zeros((1, 2))))[0]
    system = (
        np.array([[-np.e, 2], [0, -1e-3]]),
        np.array([[0], [1.0]]),
        np.array([[1.0, 0]]),
        np.zeros((1, 1)),
    )
    A, B, *_ = signal.cont2discrete(system, 0.3)
    assert_allclose(np.hstack([model.A, model.B]), np.hstack([A, B]), rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: bs.StateSpace(0), "order"),
        (lambda: bs.StateSpace(2.5), "order"),
        (lambda: bs.StateSpace(10**6), "limit"),
        (lambda: bs.StateSpace(2, "white"), "noise"),
        (lambda: bs.StateSpace(2, delay=-1), "delay"),
        (lambda: bs.FIR(2, delay=[1, 1.5]), "delay"),
        (lambda: build_problem(bs.StateSpace(2, delay=[1, 2]), lag_record()), "2 entries.*1 inputs"),
        (lambda: bs.ProcessModel(4), "limit is 3"),
        (lambda: bs.ProcessModel(0), "integrator"),
        (lambda: bs.ProcessModel(1, underdamped=True), "lags=2"),
        (lambda: bs.ProcessModel([[None, None]]), "absent"),
        (lambda: bs.ProcessModel([[1, 2]], zero=[[True], [False]]), "shapes"),
        (lambda: build_problem(bs.ProcessModel([1, 2]), lag_record()), "a column for each input"),
        (lambda: bs.StateSpace(2, max_pole=1.0), "max_pole"),
        (lambda: bs.FIR(10**6), "limit"),
        (lambda: bs.FIR(5, "gauss"), "kernel"),
        (lambda: bs.FIR(5, decay=float("nan")), "decay"),
        (lambda: bs.FIR(5, correlation=0.5), "correlation"),
        (lambda: bs.FIR(5, prior="uniform"), "prior"),
        (lambda: bs.ARX(0, 0), "no coefficients"),
        (lambda: bs.BoxJenkins(0, 1, 1, 2), "nb"),
        (lambda: bs.GreyBox({"a": 1.0}, print), "distribution"),
        (lambda: build_problem(bs.GreyBox({"a": dist.Normal()}, lambda b: b), lag_record()), "keywords"),
        (
            lambda: build_problem(
                bs.GreyBox({"a": dist.Normal()}, lambda a: (a, [1, 2], 1, 0)), lag_record()
            ),
            "B of shape",
        ),
    ],
)
def test_bad_structures_are_refused_by_name(build, named):
    with pytest.raises(ValueError, match=named):
        build()
